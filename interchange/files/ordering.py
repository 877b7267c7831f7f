"""Puts nodes in an order in which they can run, and explains why none exists."""

from collections.abc import Mapping

import onnx_ir as ir

from interchange.errors import ModelError, suggestion
from interchange.graph.queries import named_values, node_label, subgraphs

# Each value that a graph takes from outside, with a node that reads it (None for an output).
_Outside = dict[ir.Value, ir.Node | None]


def sort_graph(graph: ir.Graph) -> None:
    """Sorts an outermost graph and its subgraphs in place. Nodes move only where they must."""
    for value, reader in _sort(graph).items():
        user = f"{node_label(reader)} ({reader.op_type}) reads" if reader else "The graph returns"
        names = named_values(reader.graph if reader and reader.graph else graph)
        raise ModelError(
            f"{user} {value.name!r}, which no node, input or initializer defines. "
            f"{suggestion(value.name or '', list(names)[:5000])}"
        )


def _sort(graph: ir.Graph) -> _Outside:
    defined = {*graph.inputs, *graph.initializers.values()}
    outside: _Outside = {}
    sources: dict[ir.Node, list[ir.Node]] = {}
    in_order = True
    for node in graph:
        read: _Outside = {value: node for value in node.inputs if value is not None}
        for body in subgraphs(node) if node.attributes else ():
            read |= _sort(body)
        producers = []
        for value, reader in read.items():
            producer = value.producer()
            if producer is not None and producer.graph is graph:
                producers.append(producer)
                in_order = in_order and producer in sources
            elif value not in defined:
                outside.setdefault(value, reader)
        sources[node] = producers
    for value in graph.outputs:
        if value not in defined and value.producer() not in sources:
            outside.setdefault(value, None)
    if not in_order:
        graph.extend(_topological(sources))
    return outside


def _topological(sources: Mapping[ir.Node, list[ir.Node]]) -> list[ir.Node]:
    done: dict[ir.Node, None] = {}
    for start in sources:
        path = {start: iter(sources[start])}
        stack = [start]
        while stack:
            source = next((node for node in path[stack[-1]] if node not in done), None)
            if source is None:
                del path[stack[-1]]
                done[stack.pop()] = None
            elif source in path:
                raise _cycle(stack[stack.index(source) :])
            else:
                path[source] = iter(sources[source])
                stack.append(source)
    return list(done)


def _cycle(nodes: list[ir.Node]) -> ModelError:
    labels = [node_label(node) for node in (nodes[0], *reversed(nodes))]
    shown = labels if len(labels) <= 8 else [*labels[:5], "...", *labels[-2:]]
    return ModelError(
        f"The graph has a cycle: {' -> '.join(shown)}. No node may depend on its own output: "
        "write a recurrence with Loop or Scan."
    )
