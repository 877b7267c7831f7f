"""Attributes: from what users write, to what a call keeps, to what a file holds."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.defs import OpSchema

from interchange.builder.leaves import as_dtype
from interchange.errors import BuildError, suggestion
from interchange.operators.schemas import attribute_types, default_attributes
from interchange.tensors import onnx_type, to_tensor

ELEMENT_TYPE_ATTRIBUTES = frozenset({"dtype", "output_datatype", "output_dtype", "to"})


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str.__str__(value)


def _single(value: Any) -> float:
    return float(np.float32(value))  # As the file will hold it, so that gradients agree.


_CONVERTERS: dict[ir.AttributeType, Callable[[Any], Any]] = {
    ir.AttributeType.INT: lambda value: int(operator.index(value)),
    ir.AttributeType.FLOAT: _single,
    ir.AttributeType.STRING: _text,
    ir.AttributeType.INTS: lambda values: tuple(map(operator.index, values)),
    ir.AttributeType.FLOATS: lambda values: tuple(map(_single, values)),
    ir.AttributeType.STRINGS: lambda values: tuple(map(_text, values)),
    ir.AttributeType.TENSOR: np.array,
}


def normalized(schema: OpSchema, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes in the schema's own types, without those that are unset or at a default."""
    result = {}
    for name, value in attributes.items():
        if value is None:
            continue
        kinds = attribute_types(schema)
        if name not in kinds:
            raise BuildError(f"{schema.name} has no attribute {name!r}. {suggestion(name, kinds)}")
        if name in ELEMENT_TYPE_ATTRIBUTES and not isinstance(value, int):
            value = onnx_type(as_dtype(value))
        try:
            value = _CONVERTERS.get(kinds[name], lambda same: same)(value)
        except (TypeError, ValueError):
            expected = kinds[name].name.lower()
            raise BuildError(f"{schema.name}: {name} must be {expected}, not {value!r}.") from None
        defaults = default_attributes(schema)
        if name not in defaults or value != defaults[name]:
            result[name] = value
    return result


def encoded(schema: OpSchema | None, name: str, value: Any) -> ir.Attr:
    """An attribute for an onnx-ir node. Without a schema, the value's own type decides."""
    kind = attribute_types(schema).get(name) if schema else None
    if isinstance(value, np.ndarray):
        value = to_tensor(value)
    if kind is None:
        return ir.convenience.convert_attribute(name, value)
    return ir.Attr(name, kind, value)
