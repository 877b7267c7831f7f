"""Circular and hyperbolic functions.

onnxruntime has most of them for float32 alone, so float64 gets a formula in those that it has.
"""

import math
from collections.abc import Callable

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.marks import detach
from interchange.builder.value import Operand, Value
from interchange.ops.elementwise.arithmetic import signbit
from interchange.ops.elementwise.exponential import LN2, common_scale, expm1, log1p, polynomial
from interchange.ops.promotion import (
    FLOAT32,
    FLOAT64,
    floats,
    operator_or_formula,
    to,
    widened,
    with_upcast,
)

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "rad2deg",
    "sin",
    "sinc",
    "sinh",
    "tan",
    "tanh",
]

Unary = Callable[[Value], Value]

_HUGE = 1e8  # Beyond it, `x * x + 1` equals `x * x` in float64.


def sin(input: Operand) -> Value:
    """The sine."""
    return with_upcast(op.sin, *floats(input))


def cos(input: Operand) -> Value:
    """The cosine."""
    return with_upcast(op.cos, *floats(input))


def tan(input: Operand) -> Value:
    """The tangent."""
    return operator_or_formula(op.tan, lambda x: op.sin(x) / op.cos(x), input)


def asin(input: Operand) -> Value:
    """The inverse sine."""
    return operator_or_formula(op.asin, lambda x: atan2(x, op.sqrt((1 - x) * (1 + x))), input)


def acos(input: Operand) -> Value:
    """The inverse cosine."""
    return operator_or_formula(op.acos, lambda x: atan2(op.sqrt((1 - x) * (1 + x)), x), input)


def atan(input: Operand) -> Value:
    """The inverse tangent."""
    return operator_or_formula(op.atan, lambda x: atan2(x, 1), input)


def atan2(input: Operand, other: Operand) -> Value:
    """The angle of the point (`other`, `input`), from -pi to pi."""
    (y, x), dtype = widened(input, other)
    is_steep = op.abs(y) > op.abs(x)
    scale = common_scale(y, x)
    u, v = x / scale, y / scale
    # Infinities count as 1 and dwarf the rest. The origin takes its angle from the signs alone.
    is_extreme = op.is_inf(x) | op.is_inf(y) | ((x == 0) & (y == 0))
    u, v = (op.where(is_extreme, op.sign(t) * to(op.is_inf(t), t.dtype), t) for t in (u, v))
    run = op.where(is_steep, v, u)
    angle = _gentle_atan(op.where(is_steep, u, v) / op.where(run == 0, 1, run))
    half_turn = op.where(signbit(y), constant(-math.pi, y.dtype), math.pi)
    level = angle + op.where(signbit(x), half_turn, 0)
    return to(op.where(is_steep, half_turn * 0.5 - angle, level), dtype)


def _gentle_atan(x: Value) -> Value:
    """The inverse tangent on [-1, 1]."""
    if x.dtype != FLOAT64:
        return op.atan(x)
    # Turning back by the float32 angle leaves one so small that it equals its tangent.
    rough = detach(to(op.atan(to(x, FLOAT32)), FLOAT64))
    sine, cosine = op.sin(rough), op.cos(rough)
    rest = (x * cosine - sine) / (cosine + x * sine)
    return rough + rest * (1 - rest * rest / 3)  # The cube is there for higher derivatives.


def sinh(input: Operand) -> Value:
    """The hyperbolic sine."""

    def by_halves(x: Value) -> Value:
        half = x * 0.5
        return (expm1(half) - expm1(-half)) * 0.5 * (op.exp(half) + op.exp(-half))

    return operator_or_formula(op.sinh, by_halves, input)


def cosh(input: Operand) -> Value:
    """The hyperbolic cosine."""

    def by_halves(x: Value) -> Value:
        half = sinh(x * 0.5)
        return 1 + 2 * half * half

    return operator_or_formula(op.cosh, by_halves, input)


def tanh(input: Operand) -> Value:
    """The hyperbolic tangent."""
    return with_upcast(op.tanh, *floats(input))


def asinh(input: Operand) -> Value:
    """The inverse hyperbolic sine."""

    def by_logarithm(x: Value) -> Value:
        sign = op.where(x < 0, constant(-1, x.dtype), 1)
        return sign * _or_log_of_twice(
            x * sign, lambda t: log1p(t + t * t / (1 + op.sqrt(1 + t * t)))
        )

    return operator_or_formula(op.asinh, by_logarithm, input)


def acosh(input: Operand) -> Value:
    """The inverse hyperbolic cosine."""

    def moderate(x: Value) -> Value:
        return log1p(x - 1 + op.sqrt(x - 1) * op.sqrt(x + 1))

    return operator_or_formula(op.acosh, lambda x: _or_log_of_twice(x, moderate), input)


def _or_log_of_twice(x: Value, moderate: Unary) -> Value:
    is_huge = x > _HUGE
    far = op.log(op.where(is_huge, x, 2)) + LN2
    return op.where(is_huge, far, moderate(op.where(is_huge, 2, x)))


def atanh(input: Operand) -> Value:
    """The inverse hyperbolic tangent."""
    return operator_or_formula(op.atanh, lambda x: (log1p(x) - log1p(-x)) * 0.5, input)


def sinc(input: Operand) -> Value:
    """`sin(pi * input) / (pi * input)`, and 1 at 0."""
    (x,), dtype = widened(input)
    angle = x * math.pi
    is_small = op.abs(angle) < 1
    near, far = op.where(is_small, angle, 0), op.where(is_small, 1, angle)
    count = 10 if x.dtype == FLOAT64 else 6
    series = polynomial(near * near, [(-1) ** k / math.factorial(2 * k + 1) for k in range(count)])
    return to(op.where(is_small, series, op.sin(far) / far), dtype)


def deg2rad(input: Operand) -> Value:
    """Degrees as radians."""
    (x,), dtype = widened(input)
    return to(x * (math.pi / 180), dtype)


def rad2deg(input: Operand) -> Value:
    """Radians as degrees."""
    (x,), dtype = widened(input)
    return to(x * (180 / math.pi), dtype)


arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
