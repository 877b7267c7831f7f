"""Operators that make a tensor from a description of it."""

import math

import numpy as np

from executor.reference.kernels.arguments import checked_axis, checked_shape, integers
from executor.reference.kernels.numerics import is_integer
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.tensors import Array, DType, numpy_type


@kernel("ConstantOfShape")
def constant_of_shape(shape: Array, *, value: Array | None, float_type: DType) -> Array:
    fill = np.zeros((), float_type) if value is None else value.reshape(())
    result = np.empty(checked_shape(integers(shape), fill.dtype), fill.dtype)
    result[...] = fill
    return result


@kernel("Range")
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int | None) -> Array:
    """Floats are computed in float64, which is at least what any `stash_type` asks for."""
    if not delta.item():
        raise ValueError("delta must not be 0")
    if is_integer(start):
        count = -((start.item() - limit.item()) // delta.item())
    else:
        steps = (limit.item() - start.item()) / delta.item()
        if not math.isfinite(steps):
            raise ValueError("the range has no finite length")
        count = math.ceil(steps)
    (count,) = checked_shape([max(count, 0)], start.dtype)
    values: Array = np.arange(count, dtype=np.int64 if is_integer(start) else np.float64)
    values *= delta.item()
    values += start.item()
    return values.astype(start.dtype, copy=False)


@kernel("EyeLike")
def eye_like(like: Array, *, dtype: int | None, k: int) -> Array:
    if like.ndim != 2:
        raise ValueError("the input must have rank 2")
    rows, columns = like.shape
    return np.eye(rows, columns, k, numpy_type(dtype) if dtype else like.dtype)


@kernel("OneHot", since=11)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    labels = indices.astype(np.int64)
    labels = np.where(labels < 0, labels + int(depth.item()), labels)
    return one_hot_9(labels, depth, values, axis=axis)


@kernel("OneHot", since=9)
def one_hot_9(indices: Array, depth: Array, values: Array, *, axis: int) -> Array:
    """Before opset 11, a negative index does not count from the end: it selects nothing."""
    classes = int(depth.item())
    if classes < 1 or values.shape != (2,):
        raise ValueError("depth must be positive, and values must be [off_value, on_value]")
    axis = checked_axis(axis, indices.ndim + 1)
    check_tensor_size([*indices.shape[:axis], classes, *indices.shape[axis:]], values.dtype)
    check_tensor_size([classes], np.dtype(np.int64))
    positions = np.arange(classes).reshape(-1, *(1,) * (indices.ndim - axis))
    hits = np.expand_dims(indices.astype(np.int64), axis) == positions
    return np.where(hits, values[1:], values[:1])
