"""What onnx's schemas say of an operator, and attributes as plain values."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from interchange.tensors import Array, to_array

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
MOVED_TO_INPUTS: Mapping[str, tuple[int, list[str]]] = {
    "Clip": (11, ["min", "max"]),
    "Pad": (11, ["pads", "value"]),
    "ReduceSum": (13, ["axes"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Squeeze": (13, ["axes"]),
    "Unsqueeze": (13, ["axes"]),
    **{f"Reduce{name}": (18, ["axes"]) for name in _REDUCTIONS},
}
"""The opset in which some of an operator's attributes became its second and further inputs."""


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
