"""Gradients around quantisation, which stops them unless they go straight through.

Here a quantised tensor that carries a gradient arrives as float32.
"""

from typing import Any

import ml_dtypes

from interchange.autodiff.axes import along, count_up, flat
from interchange.autodiff.dtypes import SINGLE, converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.registry import decomposition, straight_through_form
from interchange.builder import op
from interchange.builder.expression import Call
from interchange.builder.sizes import rank_of, size_of
from interchange.builder.value import Value
from interchange.tensors import DType


def _laid_over(x: Value, parameter: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point as floats that broadcast with `x`."""
    values = converted(parameter, SINGLE)
    if block_size:
        return op.gather(values, op.div(count_up(size_of(x, axis)), block_size), axis=axis)
    if parameter.type.shape in ((), (1,)):
        return op.reshape(values, [])
    return along(flat(values), axis, x)


def _centered(x: Value, zero: Value | None, axis: int, block_size: int = 0) -> Value:
    x = converted(x, SINGLE)
    return x if zero is None else x - _laid_over(x, zero, axis, block_size)


def _in_range(steps: Value, zero: Value | float, dtype: DType) -> Value:
    """Quantisation without its rounding. A value that saturates has no gradient."""
    is_float = "float" in dtype.name
    describe: Any = ml_dtypes.finfo if is_float else ml_dtypes.iinfo
    limits = describe(dtype)
    stored = (steps if is_float else op.round(steps)) + zero
    return only_where((stored >= float(limits.min)) & (stored <= float(limits.max)), steps)


@decomposition("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int,
    block_size: int,
    call: Call,
    **_: int,
) -> Value:
    y = _centered(x, zero, axis, block_size) * _laid_over(x, scale, axis, block_size)
    return converted(y, call.outputs[0].type.dtype)


@decomposition("DynamicQuantizeLinear")
def dynamic_scale(x: Value, *, call: Call) -> tuple[Value, Value]:
    """Only the scale has a slope. The range that it spreads over 255 steps always holds 0."""
    high, low = op.reduce_max(x, keepdims=0), op.reduce_min(x, keepdims=0)
    return Value(call.outputs[0]), (op.max(0, high) - op.min(0, low)) / 255


@straight_through_form("Ceil", "Floor", "Round")
def unrounded(x: Value) -> Value:
    return x


@straight_through_form("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int,
    block_size: int,
    call: Call,
    **_: int,
) -> Value:
    steps = converted(x, SINGLE) / _laid_over(x, scale, axis, block_size)
    shift = 0.0 if zero is None else _laid_over(x, zero, axis, block_size)
    return _in_range(steps, shift, call.outputs[0].type.dtype)


@straight_through_form("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value, *, call: Call) -> Value:
    return x / Value(call.outputs[1])


@straight_through_form("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    a, b = converted(a, SINGLE), converted(b, SINGLE)
    a = a if a_zero is None else a - _per_row(a_zero)
    return op.matmul(a, b if b_zero is None else b - converted(b_zero, SINGLE))


def _per_row(parameter: Value) -> Value:
    values = converted(parameter, SINGLE)
    is_vector = rank_of(values) == 1 and values.type.shape != (1,)
    return op.unsqueeze(values, [1]) if is_vector else values


@straight_through_form("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **window: Any
) -> Value:
    return op.conv(_centered(x, x_zero, 1), _centered(w, w_zero, 0), **window)


@straight_through_form("QLinearMatMul")
def qlinear_matmul(*inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    scale = _per_row(a_scale) * converted(b_scale, SINGLE) / _per_row(y_scale)
    return _in_range(matmul_integer(a, b, a_zero, b_zero) * scale, _per_row(y_zero), y_zero.dtype)


@straight_through_form("QLinearConv")
def qlinear_conv(*inputs: Value, **window: Any) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    y = conv_integer(x, w, x_zero, w_zero, **window)
    y = y + _laid_over(y, bias[0], 1) if bias else y
    steps = y * (x_scale * _laid_over(y, w_scale, 1) / y_scale)
    return _in_range(steps, converted(y_zero, SINGLE), y_zero.dtype)
