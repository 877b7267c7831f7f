"""Arithmetic, rounding and bounds, on each element."""

import builtins
from collections.abc import Callable

from interchange.builder import op
from interchange.builder.leaves import as_value, constant
from interchange.builder.sizes import filled, rank_of, shape_of
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import integer
from interchange.ops.elementwise.comparison import where
from interchange.ops.promotion import (
    BOOL,
    floats,
    promote,
    result_type,
    to,
    upcast,
    widened,
    with_upcast,
)

__all__ = [
    "abs",
    "absolute",
    "add",
    "ceil",
    "clamp",
    "clip",
    "copysign",
    "div",
    "divide",
    "fix",
    "floor",
    "floor_divide",
    "frac",
    "maximum",
    "minimum",
    "mul",
    "multiply",
    "neg",
    "negative",
    "positive",
    "pow",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "square",
    "squared_difference",
    "sub",
    "subtract",
    "trunc",
]


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Value:
    """`input + alpha * other`."""
    a, b = promote(input, other)
    return (op.or_ if a.dtype == BOOL else op.add)(a, _scaled(b, alpha))


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Value:
    """`input - alpha * other`."""
    a, b = promote(input, other)
    if a.dtype == BOOL:
        raise BuildError("Bools cannot be subtracted. Use `^`, or convert one with `to`.")
    return op.sub(a, _scaled(b, alpha))


def _scaled(x: Value, alpha: float) -> Value:
    if type(alpha) is int and alpha == 1:
        return x
    if not x.type.is_float and result_type(alpha).kind == "f":
        raise BuildError(f"For {x.type}, alpha must be an integer, not {alpha!r}.")
    return mul(*promote(x, alpha, dtype=x.dtype))


def mul(input: Operand, other: Operand) -> Value:
    """`input * other`."""
    a, b = promote(input, other)
    return op.and_(a, b) if a.dtype == BOOL else op.mul(a, b)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Value:
    """`input / other`: a float, unless `rounding_mode` is "trunc" or "floor"."""
    if rounding_mode is None:
        return op.div(*floats(input, other))
    a, b = promote(input, other)
    if rounding_mode == "trunc":
        return trunc(op.div(a, b)) if a.type.is_float else op.div(a, b)
    if rounding_mode != "floor":
        raise BuildError(f"rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}.")
    rest, wraps = _truncated_remainder(a, b)
    multiple = where(b == 0, a, a - rest) if a.type.is_float else a - rest  # By 0, `rest` is NaN.
    return op.sub(round(op.div(multiple, b)), to(wraps, a.dtype))


def floor_divide(input: Operand, other: Operand) -> Value:
    """`input // other`, as in Python."""
    return div(input, other, rounding_mode="floor")


def remainder(input: Operand, other: Operand) -> Value:
    """`input % other`, with the sign of `other` as in Python."""
    a, b = promote(input, other)
    if not a.type.is_float:
        return op.mod(a, b)
    rest, wraps = _truncated_remainder(a, b)
    return where(wraps, rest + b, rest)


def _truncated_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    """C's remainder, and where Python's differs from it."""
    # onnxruntime takes fmod of integers through floats, which loses digits.
    rest = op.mod(a, b, fmod=1) if a.type.is_float else a - op.div(a, b) * b
    return rest, (rest != 0) & ((rest < 0) ^ (b < 0))


def pow(input: Operand, exponent: Operand) -> Value:
    """`input ** exponent`. A negative base takes any whole exponent."""
    a, b = promote(input, exponent)
    if a.type.is_float or not isinstance(exponent, int):
        return with_upcast(op.pow, a, b)
    if exponent < 0:
        raise BuildError(f"{a.type} has no integer power {exponent}. Use a float exponent.")
    # Repeated squaring is exact, whereas onnxruntime's Pow loses digits above 2**53.
    result = a if exponent else filled(shape_of(a), 1, a.dtype)
    for bit in f"{exponent:b}"[1:]:
        result = mul(mul(result, result), a) if bit == "1" else mul(result, result)
    return Value(result.term)


def square(input: Operand) -> Value:
    """`input * input`."""
    (x,) = promote(input, dtype=result_type(input, 2))
    return op.mul(x, x)


def squared_difference(input: Operand, other: Operand) -> Value:
    """`(input - other) ** 2`."""
    return square(sub(input, other))


def reciprocal(input: Operand) -> Value:
    """`1 / input`."""
    return with_upcast(op.reciprocal, *floats(input))


def positive(input: Operand) -> Value:
    """`+input`."""
    return Value(_signed(input, "positive").term)


def neg(input: Operand) -> Value:
    """`-input`."""
    x = _signed(input, "neg")
    return op.sub(0, x) if x.dtype.kind == "u" else op.neg(x)


def abs(input: Operand) -> Value:
    """The magnitude of each element. Its gradient at 0 is 0."""
    return op.abs(_signed(input, "abs"))


def _signed(input: Operand, function: str) -> Value:
    x = as_value(input)
    if x.dtype == BOOL:
        raise BuildError(f"{function} needs numbers, not {x.type}. To invert a mask, use `~`.")
    return x


def sign(input: Operand) -> Value:
    """-1, 0 or 1, for each element."""
    x = as_value(input)
    return Value(x.term) if x.dtype == BOOL else op.sign(x)


def signbit(x: Value) -> Value:
    """Whether a float is negative. Only its reciprocal tells -0.0 from 0.0."""
    return (x < 0) | (op.reciprocal(x) < 0)


def copysign(input: Operand, other: Operand) -> Value:
    """The magnitude of `input` with the sign of `other`, that of a zero included."""
    (a, b), dtype = widened(input, other)
    # Passing through Sign gives `other` a gradient of zeros, as in PyTorch, instead of none.
    signs = op.where(b < 0, op.sign(b), op.where(signbit(b), constant(-1, a.dtype), 1))
    return to(op.abs(a) * signs, dtype)


def _rounded(rounding: Callable[[Value], Value], input: Operand) -> Value:
    x = as_value(input)
    return with_upcast(rounding, x) if x.type.is_float else Value(x.term)


def floor(input: Operand) -> Value:
    """Rounds down."""
    return _rounded(op.floor, input)


def ceil(input: Operand) -> Value:
    """Rounds up."""
    return _rounded(op.ceil, input)


def trunc(input: Operand) -> Value:
    """Rounds towards zero."""
    return _rounded(lambda x: op.where(x < 0, op.ceil(x), op.floor(x)), input)


def round(input: Operand, *, decimals: int = 0) -> Value:
    """Rounds to the nearest, and halves to the even neighbour."""
    if integer(decimals, "decimals") == 0:
        return _rounded(op.round, input)
    if not as_value(input).type.is_float:
        raise BuildError(f"Only floats can be rounded to decimals, not {as_value(input).type}.")
    (x,), dtype = widened(input)
    scale = 10.0 ** builtins.abs(decimals)
    return to(op.round(x * scale) / scale if decimals > 0 else op.round(x / scale) * scale, dtype)


def frac(input: Operand) -> Value:
    """The part after the point, with the sign of `input`. Its gradient is 1."""
    x = as_value(input)
    return sub(x, trunc(x))


def maximum(input: Operand, other: Operand) -> Value:
    """The larger of each pair. A tie sends the gradient to `input`."""
    return with_upcast(op.max, *promote(input, other))


def minimum(input: Operand, other: Operand) -> Value:
    """The smaller of each pair. A tie sends the gradient to `input`."""
    return with_upcast(op.min, *promote(input, other))


def clamp(input: Operand, min: Operand | None = None, max: Operand | None = None) -> Value:
    """Bounds each element. One that lies on a bound keeps its gradient."""
    if min is None and max is None:
        raise BuildError("clamp needs min, max or both.")
    dtype = result_type(*(x for x in (input, min, max) if x is not None))
    x, low, high = (
        None if given is None else upcast(*promote(given, dtype=dtype))
        for given in (input, min, max)
    )
    assert x is not None
    # Without one of its bounds, Clip would turn an infinity into the largest finite number.
    if low is not None and high is not None and rank_of(low) == rank_of(high) == 0:
        return to(op.clip(x, low, high), dtype)
    x = x if low is None else op.max(x, low)
    return to(x if high is None else op.min(x, high), dtype)


absolute = abs
clip = clamp
divide = div
fix = trunc
multiply = mul
negative = neg
subtract = sub
