"""Checks the calls to a model's own functions."""

from functools import cache

import onnx_ir as ir

from interchange.errors import ModelError, listing
from interchange.graph.constants import is_constant_node
from interchange.graph.queries import nested_graphs, node_label, subgraphs
from interchange.limits import check_nesting, current_limits, exceeded


def check_calls(model: ir.Model) -> None:
    """Refuses functions that call themselves, nest too deep, or stand for too many nodes."""
    needed = cache(_needed_attributes)
    measured: dict[ir.Function, tuple[int, int]] = {}

    def measure(graph: ir.Graph, depth: int, callers: tuple[ir.Function, ...]) -> tuple[int, int]:
        """The levels below a graph, and its nodes once every call is inlined."""
        check_nesting(depth)
        inner = []
        for node in graph:
            inner += [measure(body, depth + 1, callers) for body in subgraphs(node)]
            if (function := model.functions.get(node.op_identifier())) is None:
                continue
            _check_call(node, function, needed(function))
            if function in callers:
                chain = " -> ".join(repr(f.name) for f in (*callers, function))
                raise ModelError(f"A function calls itself ({chain}), which ONNX forbids.")
            if function not in measured:
                measured[function] = measure(function.graph, depth + 1, (*callers, function))
            inner.append(measured[function])
        levels = max((levels + 1 for levels, _ in inner), default=0)
        check_nesting(depth + levels)
        return levels, len(graph) + sum(nodes for _, nodes in inner)

    _, nodes = measure(model.graph, 0, ())
    if nodes > current_limits().inlined_nodes:
        raise exceeded("inlined_nodes", f"The model's function calls stand for {nodes:,} nodes")
    for function in model.functions.values():
        if function not in measured:
            measure(function.graph, 0, (function,))


def _check_call(node: ir.Node, function: ir.Function, needed: list[str]) -> None:
    call = f"{node_label(node)} calls the function {function.name!r}"
    if missing := [name for name in needed if name not in node.attributes]:
        raise ModelError(
            f"{call} without the attribute {listing(missing)}, which has no default. Give it one."
        )
    if len(node.inputs) > len(function.inputs) or len(node.outputs) > len(function.outputs):
        raise ModelError(
            f"{call} with {len(node.inputs)} inputs and {len(node.outputs)} outputs, but it has "
            f"only {len(function.inputs)} and {len(function.outputs)}. Export the model again."
        )


def _needed_attributes(function: ir.Function) -> list[str]:
    """The attributes without which one of a function's Constant nodes would have no value."""
    defaults = {name for name, given in function.attributes.items() if given.value is not None}
    nodes = (node for graph in nested_graphs(function.graph) for node in graph)
    attributes = (a for node in filter(is_constant_node, nodes) for a in node.attributes.values())
    names = {a.ref_attr_name for a in attributes if a.ref_attr_name}
    return sorted(names - defaults)
