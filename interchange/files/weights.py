"""The stored tensors of a model: finding, checking, sharing and replacing them."""

import copy
from collections.abc import Callable
from math import prod

import numpy as np
import onnx
import onnx_ir as ir

from interchange.errors import ModelError
from interchange.graph.queries import all_graphs
from interchange.tensors import Array, describe_tensor

# Smaller tensors always stay inside the model, where shape inference can read them.
SMALL_BYTES = 1024

_ELEMENT_TYPES = frozenset(ir.DataType) - {ir.DataType.UNDEFINED}


def replace_tensors(
    model: ir.Model, replacement: Callable[[ir.TensorProtocol], ir.TensorProtocol]
) -> None:
    """Puts `replacement(tensor)` in place of every initializer and tensor attribute."""
    owners: list[ir.Node | ir.Function] = list(model.functions.values())
    for graph in all_graphs(model):
        owners += graph
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replacement(value.const_value)
    for owner in owners:
        for name, attribute in owner.attributes.items() if owner.attributes else ():
            if tensors := _attribute_tensors(attribute):
                new = tuple(map(replacement, tensors))
                if any(a is not b for a, b in zip(new, tensors, strict=True)):
                    content = new[0] if attribute.type == ir.AttributeType.TENSOR else new
                    owner.attributes[name] = ir.Attr(
                        name, attribute.type, content, doc_string=attribute.doc_string
                    )


def stored_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    """Every initializer and tensor attribute."""
    tensors: list[ir.TensorProtocol] = []

    def note(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        tensors.append(tensor)
        return tensor

    replace_tensors(model, note)
    return tensors


def _attribute_tensors(attribute: ir.Attr) -> tuple[ir.TensorProtocol, ...]:
    if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
        return (attribute.value,)
    if attribute.type == ir.AttributeType.TENSORS and attribute.value is not None:
        return tuple(attribute.value)
    return ()


def alias(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """A tensor with the same data and a name of its own: renaming a value renames its tensor."""
    if isinstance(tensor, ir.Tensor | ir.PackedTensor | ir.StringTensor | ir.ExternalTensor):
        return copy.copy(tensor)
    if type(tensor) is ir.LazyTensor and not tensor.cache:
        return copy.copy(tensor)
    return ir.LazyTensor(
        lambda: tensor,
        tensor.dtype,
        ir.Shape(tensor.shape.numpy(), frozen=True),
        name=tensor.name,
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )


def from_bytes(data: Array, like: ir.TensorProtocol) -> ir.TensorProtocol:
    """A tensor declared as `like`, that is a view of its little-endian bytes."""
    _check_declaration(like)
    check_length(like, len(data), byte_size(like), "bytes")
    data.flags.writeable = False
    tensor: ir.TensorProtocol
    if like.dtype.bitwidth < 8:
        tensor = ir.PackedTensor(data, like.dtype, shape=like.shape.numpy())
    else:
        dtype = like.dtype.numpy()
        array = data.view(dtype).reshape(like.shape.numpy())
        tensor = ir.Tensor(array if np.little_endian else array.byteswap(), like.dtype)
    tensor.name, tensor.doc_string = like.name, like.doc_string
    tensor.metadata_props.update(like.metadata_props)
    return tensor


def raw_bytes(tensor: ir.TensorProtocol) -> bytes | memoryview:
    """A tensor's bytes as a file holds them, without a copy where that is possible."""
    if tensor.dtype.bitwidth < 8 or not np.little_endian:
        return tensor.tobytes()
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data


def byte_size(tensor: ir.TensorProtocol) -> int:
    """The bytes that a tensor's elements take in a file."""
    if isinstance(tensor, ir.StringTensor):
        return sum(map(len, tensor.string_data()))
    if tensor.dtype == ir.DataType.STRING:
        return 0
    return -(-prod(tensor.shape.numpy()) * tensor.dtype.bitwidth // 8)


def _check_declaration(tensor: ir.TensorProtocol) -> None:
    """Refuses a tensor whose type or shape cannot be."""
    shape = tensor.shape.numpy()
    code = tensor.raw.data_type if isinstance(tensor, ir.serde.TensorProtoTensor) else tensor.dtype
    possible = min(shape, default=0) >= 0 and len(shape) <= 64 and prod(filter(None, shape)) < 2**59
    if code not in _ELEMENT_TYPES or not possible:
        raise ModelError(
            f"The stored tensor {tensor.name!r} has no known element type, or an impossible shape "
            f"{list(shape)}. The file is damaged: export or download it again."
        )


def check_tensor(tensor: ir.TensorProtocol) -> None:
    """Refuses a tensor whose data does not fill its shape. onnx-ir would read no data as zeros."""
    _check_declaration(tensor)
    shape = tensor.shape.numpy()
    if isinstance(tensor, ir.StringTensor):
        check_length(
            tensor, np.size(np.array(tensor.string_data(), object)), prod(shape), "strings"
        )
    elif isinstance(tensor, ir.serde.TensorProtoTensor):
        if tensor.raw.HasField("raw_data"):
            check_length(tensor, len(tensor.raw.raw_data), byte_size(tensor), "bytes")
        else:
            entries = getattr(tensor.raw, onnx.helper.tensor_dtype_to_field(tensor.dtype))
            packed = tensor.dtype != ir.DataType.STRING and tensor.dtype.bitwidth in (2, 4)
            needed = byte_size(tensor) if packed else prod(shape)
            parts = 2 if tensor.dtype.numpy().kind == "c" else 1
            check_length(tensor, len(entries), needed * parts, "values")


def check_length(tensor: ir.TensorProtocol, held: int, needed: int, unit: str) -> None:
    if held != needed:
        declared = describe_tensor(tensor.dtype.numpy(), tensor.shape.numpy())
        raise ModelError(
            f"The stored tensor {tensor.name!r} is {declared}, which takes {needed:,} {unit}, but "
            f"it holds {held:,}. The file is damaged: export or download it again."
        )
