"""What depends on what in a graph and its bodies."""

from collections.abc import Collection, Iterable

import onnx_ir as ir

from interchange.graph.moves import branch_results
from interchange.graph.queries import dependencies, subgraphs
from interchange.operators import traits


def bodies(node: ir.Node) -> dict[str, ir.Graph]:
    attributes = node.attributes.items()
    return {name: a.value for name, a in attributes if a.type == ir.AttributeType.GRAPH}


def constant_values(graph: ir.Graph, found: set[ir.Value] | None = None) -> set[ir.Value]:
    """The weights of a graph and its bodies, and whatever is computed from weights alone."""
    found = set() if found is None else found
    found.update(graph.initializers.values())
    for node in graph:
        for body in subgraphs(node):
            constant_values(body, found)
        if found.issuperset(dependencies(node)):
            found.update(node.outputs)
    return found


def descendants(graph: ir.Graph, nodes: set[ir.Node]) -> set[ir.Value]:
    """The values of a graph that depend on any of `nodes`, which may lie in its bodies."""
    found: set[ir.Value] = set()
    for node in graph:
        inner = (inside for body in subgraphs(node) for inside in body.all_nodes())
        if node in nodes or not found.isdisjoint(dependencies(node)) or not nodes.isdisjoint(inner):
            found.update(node.outputs)
    return found


def is_used(value: ir.Value) -> bool:
    return bool(value.name) and (bool(value.uses()) or value.is_graph_output())


def upstream(starts: Iterable[ir.Value], barriers: Collection[ir.Value] = ()) -> set[ir.Value]:
    """The values that `starts` are computed from, inside bodies too, without passing a barrier."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        if (node := (value := pending.pop()).producer()) is None:
            continue
        if branches := branch_results(value):
            sources = [node.inputs[0], *branches]
        else:
            sources = [*dependencies(node), *(v for b in subgraphs(node) for v in b.outputs)]
        for source in sources:
            if source is not None and source not in reached and source not in barriers:
                reached.add(source)
                pending.append(source)
    return reached


def downstream(graph: ir.Graph, starts: Iterable[ir.Value]) -> set[ir.Value]:
    """`starts` and the values computed from their elements, inside bodies too.

    Reading only a shape does not count. A body's inputs depend on all that its node reads.
    """
    reached = set(starts)
    for node in graph:
        unread = traits(node).unread
        read = [] if unread else dependencies(node)
        read += [v for i, v in enumerate(node.inputs) if unread and v and i not in unread]
        if not reached.isdisjoint(read):
            reached.update(node.outputs)
            for body in subgraphs(node):
                reached = downstream(body, [*reached, *body.inputs])
    return reached


def first_output(node: ir.Node) -> ir.Value:
    """The first one that is not left out."""
    return next(value for value in node.outputs if value.name)
