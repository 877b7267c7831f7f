"""Cuts a group of nodes out of a model, as a model of its own."""

from collections.abc import Sequence

import onnx_ir as ir

from interchange.graph.queries import dependencies


def entries(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What a group of nodes reads but does not compute, weights included."""
    computed = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys(value for node in nodes for value in dependencies(node))
    return [value for value in read if value not in computed]


def exits(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What a group of one graph's nodes gives to the rest, and the results that nothing reads."""
    inside = set(nodes)
    graph = nodes[0].graph
    assert graph is not None
    wanted = {value for node in graph if node not in inside for value in dependencies(node)}
    wanted.update(graph.outputs)
    wanted.update(node.outputs[0] for node in nodes if not any(v.uses() for v in node.outputs))
    return [value for node in nodes for value in node.outputs if value in wanted and value.name]


def ancestors(nodes: Sequence[ir.Node], values: Sequence[ir.Value]) -> list[ir.Node]:
    """Those of the sorted `nodes` that `values` are computed by."""
    needed, found = set(values), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed.update(dependencies(node))
    return found[::-1]


def extract(model: ir.Model, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> ir.Model:
    """A model of copies of the sorted `nodes`, which may come from a subgraph.

    Weights that they read stay weights, and are shared. Every other entry becomes an input, with
    the type and shape that it declares, if any.
    """
    read = entries(nodes)
    view = ir.GraphView(
        [value for value in read if value.is_graph_input() or not value.is_initializer()],
        outputs,
        nodes=nodes,
        initializers=[value for value in read if value.is_initializer()],
        opset_imports=dict(model.opset_imports),
        name=model.graph.name or "extract",
    )
    functions = [function.clone() for function in model.functions.values()]
    # Before version 4, each weight had to be an input too.
    return ir.Model(view.clone(), ir_version=max(model.ir_version, 4), functions=functions)
