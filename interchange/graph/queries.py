"""Questions about an onnx-ir graph that every part of the project asks."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx_ir as ir

from interchange.errors import InputError, listing, suggestion
from interchange.graph.constants import constant
from interchange.operators.schemas import attribute_value, default_attributes, find_schema
from interchange.operators.traits import Use, traits
from interchange.tensors import Dim


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    """The bodies that a node holds in its attributes."""
    for attribute in node.attributes.values():
        if attribute.is_ref():
            continue
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.value
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.value


def all_graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, each function's graph, and all their subgraphs."""
    return nested_graphs(*(function.graph for function in model.functions.values()), model.graph)


def nested_graphs(*roots: ir.Graph) -> Iterator[ir.Graph]:
    """Some graphs, from the last, and all their subgraphs. It outruns onnx-ir's own walk."""
    pending = list(roots)
    while pending:
        graph = pending.pop()
        yield graph
        pending += [body for node in graph if node.attributes for body in subgraphs(node)]


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Every node of a model, in its subgraphs and functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def all_values(model: ir.Model) -> list[ir.Value]:
    """Those that have a name, the main graph's first. Two bodies may use one name."""
    return [value for graph in model.graphs() for value in named_values(graph).values()]


def nodes_inside(node: ir.Node) -> list[ir.Node]:
    return [inner for body in subgraphs(node) for inner in body.all_nodes()]


def resolved_attributes(node: ir.Node, arguments: Mapping[str, ir.Attr]) -> dict[str, ir.Attr]:
    """Those that a node has, with references to its function's read from a call's `arguments`."""
    resolved = {
        name: arguments.get(attr.ref_attr_name) if attr.ref_attr_name else attr
        for name, attr in node.attributes.items()
    }
    return {name: attr for name, attr in resolved.items() if attr and attr.value is not None}


def captured_values(graph: ir.Graph) -> list[ir.Value]:
    """The values of enclosing graphs that a body reads, in order of first use."""
    local = {*graph.inputs, *graph.initializers.values()}
    local.update(value for node in graph for value in node.outputs)
    read = [value for node in graph for value in dependencies(node)] + list(graph.outputs)
    return [value for value in dict.fromkeys(read) if value not in local]


def dependencies(node: ir.Node) -> list[ir.Value]:
    """Every value that a node reads: its inputs, then what its bodies capture."""
    values = [value for value in node.inputs if value is not None]
    for body in subgraphs(node):
        values += captured_values(body)
    return values


def named_values(graph: ir.Graph) -> dict[str, ir.Value]:
    """The inputs, initializers and node outputs of one graph, by name."""
    produced = (value for node in graph for value in node.outputs)
    values = (*graph.inputs, *graph.initializers.values(), *produced)
    return {value.name: value for value in values if value.name}


def find_values(graph: ir.Graph, names: Iterable[str]) -> list[ir.Value]:
    """The values of one graph that a user names, each once."""
    values = named_values(graph)
    wanted = dict.fromkeys([names] if isinstance(names, str) else names)
    for name in (name for name in wanted if name not in values):
        if any(name in named_values(body) for body in graph.subgraphs()):
            raise InputError(
                f"{name!r} lies inside a branch or loop body, so it has no single value. Choose a "
                "tensor of the main graph."
            )
        if node := next((node for node in graph if node.name == name), None):
            results = listing(value.name for value in node.outputs if value.name)
            raise InputError(f"{name!r} is a node, not a tensor. It computes {results}.")
        raise InputError(f"The model has no tensor {name!r}. {suggestion(name, values)}")
    return [values[name] for name in wanted]


def declared_shape(value: ir.Value) -> tuple[Dim, ...] | None:
    """The shape that a file declares. Exporters also write an unknown size as -1, `?` or ``."""
    if value.shape is None:
        return None
    sizes = (size if isinstance(size, int) else size.value for size in value.shape)
    return tuple(None if _is_placeholder(size) else size for size in sizes)


def _is_placeholder(size: Dim) -> bool:
    return size < 0 if isinstance(size, int) else size in ("", "?", "-1", "*", "None")


def operator_name(node: Use) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def node_label(node: ir.Node) -> str:
    """A node's name, or for an unnamed node the name of its first output."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def node_attributes(node: ir.Node, opsets: Mapping[str, int]) -> dict[str, Any]:
    """A node's attributes as plain values, with its version's defaults for those it leaves out."""
    schema = find_schema(node.domain, node.op_type, opsets.get(node.domain, 1))
    given = {name: attribute_value(a) for name, a in node.attributes.items() if not a.is_ref()}
    return {**default_attributes(schema), **given} if schema else given


def is_random(node: ir.Node) -> bool:
    """Whether a node may draw random numbers. A Dropout does if its training mode is on."""
    facts = traits(node)
    if facts.random_if is None or not any(node.inputs[facts.random_if :]):
        return facts.random
    mode = constant(node.inputs[facts.random_if])
    return mode is None or bool(mode.any())
