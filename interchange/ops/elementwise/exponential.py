"""Exponentials, logarithms and roots, composed so that values and gradients stay accurate.

Where a formula has two branches, each gets only operands that are safe for it: a zero gradient
times an infinite slope would otherwise make NaN.
"""

import math
from collections.abc import Sequence

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.marks import detach
from interchange.builder.value import Operand, Value
from interchange.ops.promotion import floats, to, widened, with_upcast

__all__ = [
    "exp",
    "exp2",
    "expm1",
    "hypot",
    "ldexp",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "rsqrt",
    "sqrt",
    "xlogy",
]

LN2 = math.log(2)


def exp(input: Operand) -> Value:
    """e to the power of each element."""
    return with_upcast(op.exp, *floats(input))


def exp2(input: Operand) -> Value:
    """2 to the power of each element."""
    return with_upcast(lambda x: op.pow(constant(2, x.dtype), x), *floats(input))


def expm1(input: Operand) -> Value:
    """`exp(input) - 1`, accurate near 0."""
    (x,), dtype = widened(input)
    is_small = op.abs(x) < 0.5
    tangent = op.tanh(op.where(is_small, x, 0) * 0.5)
    return to(op.where(is_small, tangent / (0.5 - 0.5 * tangent), op.exp(x) - 1), dtype)


def log(input: Operand) -> Value:
    """The natural logarithm."""
    return with_upcast(op.log, *floats(input))


def log2(input: Operand) -> Value:
    """The logarithm to base 2."""
    (x,), dtype = widened(input)
    return to(op.log(x) / LN2, dtype)


def log10(input: Operand) -> Value:
    """The logarithm to base 10."""
    (x,), dtype = widened(input)
    return to(op.log(x) / math.log(10), dtype)


def log1p(input: Operand) -> Value:
    """`log(1 + input)`, accurate near 0."""
    (x,), dtype = widened(input)
    # The second term puts back what rounding `1 + x` loses.
    small = op.where(op.abs(x) < 0.5, x, 0)
    rounded = 1 + small
    return to(op.log(1 + x) + (small - (rounded - 1)) / rounded, dtype)


def sqrt(input: Operand) -> Value:
    """The square root."""
    return with_upcast(op.sqrt, *floats(input))


def rsqrt(input: Operand) -> Value:
    """`1 / sqrt(input)`."""
    return with_upcast(lambda x: op.reciprocal(op.sqrt(x)), *floats(input))


def ldexp(input: Operand, other: Operand) -> Value:
    """`input * 2 ** other`, even where that power alone would overflow."""
    (x, exponent), dtype = widened(input, other)
    half = op.floor(op.clip(exponent, -2046, 2046) * 0.5)
    return to(x * exp2(half) * exp2(exponent - half), dtype)


def xlogy(input: Operand, other: Operand) -> Value:
    """`input * log(other)`, and 0 where `input` is 0."""
    (x, y), dtype = widened(input, other)
    is_void = (x == 0) & ((y <= 0) | op.is_inf(y))
    return to(x * op.log(op.where(is_void, 1, y)), dtype)


def logaddexp(input: Operand, other: Operand) -> Value:
    """`log(exp(input) + exp(other))`, without overflow."""
    (a, b), dtype = widened(input, other)
    larger, gap = _larger_and_gap(a, b)
    return to(larger + log1p(op.exp(gap)), dtype)


def logaddexp2(input: Operand, other: Operand) -> Value:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    (a, b), dtype = widened(input, other)
    larger, gap = _larger_and_gap(a, b)
    return to(larger + log1p(exp2(gap)) / LN2, dtype)


def _larger_and_gap(a: Value, b: Value) -> tuple[Value, Value]:
    # In a tie Max follows `a` and Min follows `b`, so that each gets half of the gradient.
    larger = op.max(a, b)
    gap = op.min(b, a) - larger
    return larger, op.where(op.is_nan(gap), 0, gap)


def hypot(input: Operand, other: Operand) -> Value:
    """`sqrt(input ** 2 + other ** 2)`, without overflow or underflow."""
    (a, b), dtype = widened(input, other)
    scale = common_scale(a, b)
    x, y = a / scale, b / scale
    length = scale * root_of_sum(x * x + y * y, 2)
    return to(op.where(op.is_inf(a) | op.is_inf(b), math.inf, length), dtype)


def common_scale(a: Value, b: Value) -> Value:
    """A positive, finite number that brings the larger of each pair to 1. It has no gradient."""
    largest = op.max(op.abs(a), op.abs(b))
    return detach(op.where((largest > 0) & (largest < math.inf), largest, 1))


def root_of_sum(total: Value, degree: float) -> Value:
    """The root that ends a norm. Its gradient at 0 is 0, as in PyTorch."""
    is_zero = total == 0
    safe = op.where(is_zero, 1, total)
    root = op.sqrt(safe) if degree == 2 else op.pow(safe, 1 / degree)
    return op.where(is_zero, 0 if degree > 0 else math.inf, root)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """`coefficients[0] + coefficients[1] * x + ...`, by Horner's rule."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]
