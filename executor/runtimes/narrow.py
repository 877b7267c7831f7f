"""Element types that NumPy lacks (bfloat16, float8, int4...), as the bytes that runtimes hold."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from interchange.tensors import Array, DType, onnx_type


def is_narrow(dtype: DType) -> bool:
    """Whether the type comes from ml_dtypes."""
    return dtype.isbuiltin == 2


def to_bytes(array: Array) -> Array:
    """The array's storage. Elements of under 8 bits are packed."""
    return np.frombuffer(ir.Tensor(np.ascontiguousarray(array)).tobytes(), np.uint8)


def from_bytes(data: bytes, dtype: DType, shape: Sequence[int]) -> Array:
    proto = onnx.TensorProto(raw_data=data, data_type=onnx_type(dtype), dims=shape)
    return np.array(ir.serde.deserialize_tensor(proto).numpy())
