"""Element types and arrays, as both packages speak of them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from interchange.plain_text import inert

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Dim: TypeAlias = int | str | None

HALF_TYPES: frozenset[DType] = frozenset(map(np.dtype, (np.float16, ml_dtypes.bfloat16)))
# The types that carry arithmetic and gradients. Narrower floats are only storage.
FLOAT_TYPES: frozenset[DType] = HALF_TYPES | {np.dtype(np.float32), np.dtype(np.float64)}


def numpy_type(code: int) -> DType:
    """The NumPy type for an ONNX element type. Strings are Python `str` in object arrays."""
    return ir.DataType(code).numpy()


def onnx_type(dtype: DType) -> ir.DataType:
    """The ONNX element type for a NumPy type."""
    return ir.DataType.STRING if dtype.kind in "OSUT" else ir.DataType.from_numpy(dtype)


def to_array(tensor: ir.TensorProtocol) -> Array:
    """A stored tensor as a read-only array. Embedded data is copied, so convert it once."""
    if tensor.dtype == ir.DataType.STRING:
        texts = [text.decode() for text in ir.serde.serialize_tensor(tensor).string_data]
        array = np.array(texts, dtype=object).reshape(tensor.shape.numpy())
    else:
        array = np.asarray(tensor.numpy()).view()
    array.flags.writeable = False
    return array


def to_tensor(array: Array, name: str | None = None) -> ir.TensorProtocol:
    """An array as a tensor that a model can store."""
    if array.dtype.kind in "OSUT":
        texts = [text if isinstance(text, bytes) else str(text).encode() for text in array.flat]
        return ir.StringTensor(texts, shape=ir.Shape(array.shape), name=name)
    return ir.Tensor(array, name=name)


def describe_tensor(dtype: DType | None, shape: Sequence[Dim] | None) -> str:
    """A type and shape as messages write them: `float32[batch,?,8]`."""
    element = "?" if dtype is None else "string" if dtype.kind == "O" else dtype.name
    if shape is None:
        return f"{element}[...]"
    return f"{element}[{','.join('?' if size is None else inert(str(size)) for size in shape)}]"
