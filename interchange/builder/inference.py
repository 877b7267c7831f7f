"""The types of a call's outputs, from ONNX's inference for that one node."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from interchange.builder.attributes import encoded
from interchange.builder.expression import Term
from interchange.builder.known_values import exact_value
from interchange.builder.shape_rules import refine
from interchange.builder.types import Type
from interchange.errors import BuildError
from interchange.tensors import Array, DType, to_tensor

# Only these operators read a float input to find a shape. Others would just miss the cache.
_SHAPED_BY_FLOATS = frozenset({"OneHot", "Range", "Resize"})


class _FrozenArray(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    elements: tuple[Any, ...]

    def thawed(self) -> Array:
        return np.array(self.elements, self.dtype).reshape(self.shape)


def infer(
    schema: OpSchema,
    inputs: Sequence[Term | None],
    attributes: Mapping[str, Any],
    output_count: int,
    *,
    use_shapes: bool = True,
) -> Sequence[Type]:
    """The output types, or a BuildError. Without `use_shapes`, only element types are checked."""
    name = schema.name
    types = tuple(t and (t.type if use_shapes else t.type.with_shape(None)) for t in inputs)
    values = tuple(
        _frozen(exact_value(term))
        if use_shapes and term and (term.type.dtype.kind == "i" or name in _SHAPED_BY_FLOATS)
        else None
        for term in inputs
    )
    frozen = tuple((key, _frozen(value)) for key, value in attributes.items())
    try:
        first, *rest = _infer(schema, types, values, frozen, output_count)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        given = ", ".join(str(term.type) if term else "None" for term in inputs)
        settings = "".join(f", {key}={value!r}" for key, value in attributes.items())
        cause = re.sub(r"\[\w+Error\] ?", "", str(error)).strip().rstrip(".")
        raise BuildError(f"{name}({given}{settings}): {cause}.") from None
    return [refine(name, inputs, attributes, first) if use_shapes else first, *rest]


def _frozen(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return _FrozenArray(value.dtype, value.shape, tuple(value.flat))
    if isinstance(value, ir.TypeAndShape):
        return _FrozenType(value.type)
    hashable: Hashable = value
    return hashable


class _FrozenType(NamedTuple):
    type: Any

    def thawed(self) -> ir.TypeAndShape:
        return ir.TypeAndShape(self.type, None)


@lru_cache(maxsize=4096)
def _infer(
    schema: OpSchema,
    types: tuple[Type | None, ...],
    values: tuple[_FrozenArray | None, ...],
    attributes: tuple[tuple[str, Any], ...],
    output_count: int,
) -> tuple[Type, ...]:
    thawed = {
        k: v.thawed() if isinstance(v, _FrozenArray | _FrozenType) else v for k, v in attributes
    }
    node = node_proto(schema, types, thawed, output_count)
    inferred = onnx.shape_inference.infer_node_outputs(
        schema,
        node,
        {name: type_proto(t) for name, t in zip(node.input, types, strict=True) if t},
        {
            name: ir.serde.serialize_tensor(to_tensor(value.thawed()))
            for name, value in zip(node.input, values, strict=True)
            if value
        },
    )
    # A few operators infer nothing for some outputs, all of which have the first input's type.
    default = types[0].dtype if types and types[0] else np.dtype(np.float32)
    return tuple(_from_proto(inferred.get(name, onnx.TypeProto()), default) for name in node.output)


def node_proto(
    schema: OpSchema, types: Sequence[Type | None], attributes: Mapping[str, Any], output_count: int
) -> onnx.NodeProto:
    """A node that stands for a call in questions to onnx."""
    return onnx.NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=[f"x{index}" if given else "" for index, given in enumerate(types)],
        output=[f"y{index}" for index in range(output_count)],
        attribute=[ir.serde.serialize_attribute(encoded(schema, *a)) for a in attributes.items()],
    )


@lru_cache(maxsize=4096)
def type_proto(of: Type) -> onnx.TypeProto:
    return ir.serde.serialize_value(of.to_value("x", symbols=True)).type


def _from_proto(proto: onnx.TypeProto, default: DType) -> Type:
    if proto.WhichOneof("value") != "tensor_type":
        container = ir.serde.deserialize_type_proto_for_type(proto)
        return Type.declared(ir.Value(type=container), default)
    tensor = proto.tensor_type
    dtype = ir.DataType(tensor.elem_type).numpy() if tensor.elem_type else default
    if not tensor.HasField("shape"):
        return Type(dtype, None)
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") else size.dim_param or None
        for size in tensor.shape.dim
    )
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"the result would have the shape {list(sizes)}")
    return Type(dtype, sizes)
