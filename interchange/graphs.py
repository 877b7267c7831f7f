"""Questions about an onnx-ir graph that every part of the project asks."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from interchange.tensors import Array, to_array

Dim: TypeAlias = int | str | None

RANDOM_OPERATORS = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)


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
    pending = [*(function.graph for function in model.functions.values()), model.graph]
    while pending:
        graph = pending.pop()
        yield graph
        pending += [body for node in graph if node.attributes for body in subgraphs(node)]


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Every node of a model, in its subgraphs and functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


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


def declared_shape(value: ir.Value) -> tuple[Dim, ...] | None:
    """The shape that a file declares. Exporters also write an unknown size as -1, `?` or ``."""
    if value.shape is None:
        return None
    sizes = (size if isinstance(size, int) else size.value for size in value.shape)
    return tuple(None if _is_placeholder(size) else size for size in sizes)


def _is_placeholder(size: Dim) -> bool:
    return size < 0 if isinstance(size, int) else size in ("", "?", "-1", "*", "None")


def node_label(node: ir.Node) -> str:
    """A node's name, or for an unnamed node the name of its first output."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


@cache
def find_schema(domain: str, op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    """The version of an operator that an opset selects, if onnx defines one."""
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def attribute_types(schema: onnx.defs.OpSchema) -> Mapping[str, ir.AttributeType]:
    """The type of each attribute that a schema has."""
    formals: Mapping[str, Any] = schema.attributes  # Their stubs omit the enumeration's members.
    return {name: ir.AttributeType[formal.type.name] for name, formal in formals.items()}


@cache
def default_attributes(schema: onnx.defs.OpSchema) -> Mapping[str, Any]:
    """The attributes for which a schema has a default, decoded."""
    return {
        name: attribute_value(ir.serde.deserialize_attribute(attribute.default_value))
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type != onnx.AttributeProto.UNDEFINED
    }


def attribute_value(attribute: ir.Attr) -> Any:
    """An attribute as a number, `str`, array or graph, or as a tuple of those."""
    value = attribute.value
    match attribute.type:
        case ir.AttributeType.TENSOR:
            return to_array(value)
        case ir.AttributeType.TENSORS:
            return tuple(to_array(tensor) for tensor in value)
        case ir.AttributeType.INTS | ir.AttributeType.FLOATS | ir.AttributeType.STRINGS:
            return tuple(value)
        case _:
            return value


def constant_array(attributes: Mapping[str, Any]) -> Array:
    """The value of a Constant node, from its one decoded attribute."""
    if len(attributes) != 1:
        raise ValueError(f"a Constant takes exactly one attribute, not {len(attributes)}")
    ((name, value),) = attributes.items()
    types = {"value_float": np.float32, "value_int": np.int64, "value_string": object}
    return np.asarray(value, types.get(name.removesuffix("s")))
