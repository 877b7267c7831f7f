"""Puts new nodes into a graph, in the place of old ones or beside them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import onnx_ir as ir

from interchange.graph.naming import Names
from interchange.graph.queries import all_values, dependencies, named_values, nodes_inside
from interchange.tensors import Array, to_tensor


class Store:
    """Adds tensors to a model, under names that it does not have yet."""

    def __init__(self, model: ir.Model) -> None:
        self.names = Names(value.name or "" for value in all_values(model))

    def add(self, graph: ir.Graph | None, name: str, array: Array) -> ir.Value:
        assert graph is not None
        tensor = to_tensor(np.asarray(array, order="C"), self.names.unique(name))
        value = ir.val(tensor.name, tensor.dtype, array.shape, const_value=tensor)
        graph.register_initializer(value)
        return value


def splice(
    fragment: ir.Graph, inputs: Sequence[ir.Value], anchor: ir.Node, fresh: Callable[[], str]
) -> tuple[list[ir.Node], list[ir.Value]]:
    """Moves a graph's nodes to just before `anchor`, where they read `inputs` instead of its own.

    Returns the nodes, and a new value for each output. `fresh` gives their names.
    """
    outputs = list(fragment.outputs)
    fragment.outputs.clear()
    for index, value in enumerate(outputs):
        if value.producer() is None:
            fragment.append(copy := ir.node("Identity", [value]))
            outputs[index] = copy.outputs[0]
    for graph in (fragment, *fragment.subgraphs()):
        for value in named_values(graph).values():
            value.name = fresh()
        for node in graph:
            node.name = node.outputs[0].name
    for own, given in zip(fragment.inputs, inputs, strict=True):
        own.replace_all_uses_with(given)
    assert anchor.graph is not None
    for value in list(fragment.initializers.values()):
        anchor.graph.register_initializer(fragment.initializers.pop(value.name or ""))
    nodes = list(fragment)
    fragment.remove(nodes)
    anchor.prepend(nodes)
    return nodes, outputs


def replace_node(node: ir.Node, results: Sequence[ir.Value]) -> None:
    """Removes a node. `results` take over the names, types and uses of its named outputs."""
    if heir := results[0].producer():
        heir.name, heir.doc_string = node.name, heir.doc_string or node.doc_string
        heir.metadata_props.update(node.metadata_props)
    for old, new in zip((value for value in node.outputs if value.name), results, strict=True):
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        new.name, new.type, new.shape = old.name, old.type, old.shape
        new.doc_string = old.doc_string
        new.metadata_props.update(old.metadata_props)
    discard_unused(node.outputs)


def discard_unused(values: Iterable[ir.Value]) -> None:
    """Removes those of the values that nothing reads, and whatever only they needed."""
    pending = list(values)
    for value in pending:
        node = value.producer()
        results = [value] if node is None else node.outputs
        if any(v.uses() or v.is_graph_output() or v.is_graph_input() for v in results):
            continue
        if node is not None and node.graph is not None:
            pending += dependencies(node)
            for inner in nodes_inside(node):
                inner.resize_inputs(0)
            node.graph.remove(node, safe=True)
        elif value.is_initializer() and value.graph is not None:
            del value.graph.initializers[value.name or ""]


def hide_unfeedable_inputs(model: ir.Model) -> None:
    """Moves a model on to IR version 4. Before, each weight was an input that could not be fed."""
    if model.ir_version < 4:
        for graph in model.graphs():
            for value in [value for value in graph.inputs if value.is_initializer()]:
                graph.inputs.remove(value)
        model.ir_version = 4
