"""Calls and types as the protobuf messages in which onnx takes questions and gives answers."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from interchange.builder.attributes import encoded
from interchange.builder.types import Type
from interchange.files.protos import Parts, restore_maps, rewrite_for_ir
from interchange.tensors import DType, numpy_type, onnx_type


def node_proto(
    schema: OpSchema, inputs: Sequence[object], attributes: Mapping[str, Any], output_count: int
) -> onnx.NodeProto:
    """A node that stands for a call in questions to onnx. A false input is omitted."""
    return onnx.NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=[f"x{index}" if given else "" for index, given in enumerate(inputs)],
        output=[f"y{index}" for index in range(output_count)],
        attribute=[ir.serde.serialize_attribute(encoded(schema, *a)) for a in attributes.items()],
    )


@lru_cache(maxsize=4096)
def type_proto(of: Type) -> onnx.TypeProto:
    if of.container is None:
        return onnx.helper.make_tensor_type_proto(onnx_type(of.dtype), of.shape)
    holder = _holder(ir.serde.serialize_value(of.to_value("x", symbols=True)).type)
    restore_maps(holder)
    return holder.graph.input[0].type


def _holder(proto: onnx.TypeProto) -> onnx.ModelProto:
    """A model around one type, since onnx-ir holds a map only in the disguise that files get."""
    return onnx.ModelProto(graph=onnx.GraphProto(input=[onnx.ValueInfoProto(type=proto)]))


def type_from_proto(proto: onnx.TypeProto, default: DType) -> Type:
    if proto.WhichOneof("value") != "tensor_type":
        holder = _holder(proto)
        rewrite_for_ir(Parts(holder))
        container = ir.serde.deserialize_type_proto_for_type(holder.graph.input[0].type)
        return Type.declared(ir.Value(type=container), default)
    tensor = proto.tensor_type
    dtype = numpy_type(tensor.elem_type) if tensor.elem_type else default
    if not tensor.HasField("shape"):
        return Type(dtype, None)
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") else size.dim_param or None
        for size in tensor.shape.dim
    )
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError(f"the result would have the shape {list(sizes)}")
    return Type(dtype, sizes)
