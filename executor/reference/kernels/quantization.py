"""Linear quantisation, and exact products and convolutions of quantised tensors."""

from functools import cache
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import along, checked_axis, per_channel
from executor.reference.kernels.conversion import convert
from executor.reference.kernels.convolution import conv
from executor.reference.kernels.linear_algebra import matmul
from executor.reference.kernels.numerics import is_integer_type, working_type
from executor.reference.registry import kernel
from interchange.tensors import FLOAT_TYPES, Array, DType, numpy_type, onnx_type

_FLOAT32 = np.dtype(np.float32)
_UINT8 = np.dtype(np.uint8)


def _spread(parameter: Array, x: Array, axis: int | None, block_size: int | None) -> Array:
    """A scale or zero point for a tensor, an axis or blocks, shaped to broadcast against `x`."""
    if parameter.size == 1 and parameter.ndim <= 1:
        return parameter.reshape(())
    axis = checked_axis(1 if axis is None else axis, x.ndim)
    size = x.shape[axis]
    expected = [size]
    if block_size:
        expected = [*x.shape[:axis], -(-size // block_size), *x.shape[axis + 1 :]]
    if list(parameter.shape) != expected:
        raise ValueError(f"the scale and the zero point must be scalars, or have shape {expected}")
    if block_size:
        return parameter.take(np.arange(size) // block_size, axis)
    return parameter.reshape(size, *(1,) * (x.ndim - axis - 1))


def round_to_type(
    scaled: Array, zero_point: Array | None, dtype: DType, saturate: bool = True
) -> Array:
    """Quantises values that are already divided by their scale. Ties round to even."""
    wide = np.dtype(np.float64) if scaled.dtype == np.float64 or dtype.itemsize > 2 else _FLOAT32
    values: Array = np.asarray(scaled, wide)
    if not is_integer_type(dtype):
        shifted = values if zero_point is None else values + zero_point.astype(wide)
        return convert(np.asarray(shifted), dtype, saturate)
    values = np.asarray(np.rint(values))
    if zero_point is not None:
        values += zero_point.astype(wide)
    return convert(values.clip(*_integer_range(dtype), values), dtype)


@cache
def _integer_range(dtype: DType) -> tuple[int, int]:
    element = onnx_type(dtype)
    return int(element.min), int(element.max)


@kernel("QuantizeLinear")
def quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int | None = None,
    block_size: int | None = None,
    output_dtype: int | None = None,
    precision: int | None = None,
    saturate: int | None = None,
) -> Array:
    dtype = numpy_type(output_dtype) if output_dtype else _UINT8
    if zero_point is not None:
        if output_dtype and zero_point.dtype != dtype:
            raise ValueError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        dtype, zero_point = zero_point.dtype, _spread(zero_point, x, axis, block_size)
    dividing = numpy_type(precision) if precision else scale.dtype
    if dividing not in FLOAT_TYPES:
        dividing = np.dtype(np.float64) if is_integer_type(dividing) else _FLOAT32
    scaled = convert(x, dividing) / _spread(convert(scale, dividing), x, axis, block_size)
    return round_to_type(scaled, zero_point, dtype, saturate != 0)


@kernel("DequantizeLinear")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int | None = None,
    block_size: int | None = None,
    output_dtype: int | None = None,
) -> Array:
    dtype = numpy_type(output_dtype) if output_dtype else scale.dtype
    if dtype not in FLOAT_TYPES:
        raise ValueError(f"with a scale of type {scale.dtype}, output_dtype must name a float type")
    wide = working_type(dtype)
    values = x.astype(wide)
    if zero_point is not None:
        values -= _spread(zero_point.astype(wide), x, axis, block_size)
    values *= _spread(scale.astype(wide), x, axis, block_size)
    return values.astype(dtype, copy=False)


@kernel("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    """The uint8 codes, scale and zero point that span the values of `x` and 0."""
    lowest, highest = x.min(initial=0), x.max(initial=0)
    scale = np.asarray(1 if lowest == highest else (highest - lowest) / 255, x.dtype)
    zero_point = round_to_type(-lowest / scale, None, _UINT8)
    return round_to_type(x / scale, zero_point, _UINT8), scale, zero_point


def _per_row(parameter: Array) -> Array:
    return parameter.reshape(-1, 1) if parameter.ndim == 1 and parameter.size > 1 else parameter


def _centered(x: Array, zero_point: Array | None, dtype: DType = _FLOAT32) -> Array:
    values = x.astype(dtype)
    if zero_point is not None:
        values -= zero_point.astype(dtype).reshape(zero_point.shape * (zero_point.size != 1))
    return values


def _largest_offset(x: Array, zero_point: Array | None) -> int:
    """How far a value of this type can lie from its zero point."""
    lowest, highest = _integer_range(x.dtype)
    points = np.zeros(1, int) if zero_point is None or not x.size else zero_point.astype(int)
    return int(max(highest - points.min(), points.max() - lowest))


@kernel("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    """The exact int32 product, by float32 BLAS on runs too short for a sum to pass 2^24."""
    run = 2**24 // (_largest_offset(a, a_zero_point) * _largest_offset(b, b_zero_point))
    left = _centered(a, None if a_zero_point is None else _per_row(a_zero_point))
    right = _centered(b, b_zero_point)
    inner = max(b.ndim - 2, 0)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[inner]:
        raise ValueError("the columns of the first matrix must match the rows of the second")
    runs = (slice(start, start + run) for start in range(0, max(a.shape[-1], 1), run))
    parts = (matmul(left[..., k], right[along(inner, k)]).astype(np.int32) for k in runs)
    total = next(parts)
    for part in parts:
        total += part
    return total


@kernel("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    if is_integer_type(a.dtype) and is_integer_type(b.dtype):
        total = matmul_integer(a, b, a_zero_point, b_zero_point)
    else:
        total = matmul(_centered(a, _per_row(a_zero_point)), _centered(b, b_zero_point))
    wide = working_type(y_scale.dtype)
    factor = _per_row(a_scale).astype(wide) * b_scale.astype(wide) / y_scale.astype(wide)
    if b.ndim == 1 and factor.ndim > 1:
        factor = factor[..., 0]
    scaled = (total.astype(wide) * factor).reshape(total.shape)
    return round_to_type(scaled, y_zero_point.reshape(()), y_zero_point.dtype)


@kernel("ConvInteger", since=10)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    **attributes: Any,
) -> Array:
    if x_zero_point is not None and x_zero_point.size != 1:
        raise ValueError("x_zero_point must be one number")
    if w_zero_point is not None:
        w_zero_point = w_zero_point.reshape(-1, *[1] * (w.ndim - 1))
    # float64 holds these sums exactly, and unlike integers it goes through BLAS.
    wide = np.dtype(np.float64)
    sums = conv(_centered(x, x_zero_point, wide), _centered(w, w_zero_point, wide), **attributes)
    return sums.astype(np.int64).astype(np.int32)


@kernel("QLinearConv", since=10)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    b: Array | None = None,
    **attributes: Any,
) -> Array:
    sums = conv_integer(x, w, x_zero_point, w_zero_point, **attributes)
    if b is not None:
        sums += per_channel(b, sums)
    if x_scale.size != 1 or y_scale.size != 1 or w_scale.size not in (1, len(w)):
        raise ValueError("each scale must be one number, but w_scale may have one for each filter")
    scale = (x_scale * w_scale / y_scale).reshape(-1, *[1] * (x.ndim - 2))
    zero_point = y_zero_point.reshape(())
    return round_to_type(sums.astype(scale.dtype) * scale, zero_point, zero_point.dtype)
