"""Comparisons, logic and selection."""

from collections.abc import Callable
from functools import partial

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.promotion import BOOL, promote, to, upcast, widened, with_upcast

__all__ = [
    "eq",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "isinf",
    "isnan",
    "le",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "lt",
    "masked_fill",
    "ne",
    "not_equal",
    "where",
]


def _compare(operator: Callable[[Value, Value], Value], a: Operand, b: Operand) -> Value:
    x, y = promote(a, b)
    return operator(upcast(x), upcast(y))


def eq(input: Operand, other: Operand) -> Value:
    """`input == other`, for each element."""
    return _compare(op.equal, input, other)


def ne(input: Operand, other: Operand) -> Value:
    """`input != other`, for each element."""
    return op.not_(eq(input, other))


def lt(input: Operand, other: Operand) -> Value:
    """`input < other`, for each element."""
    return _compare(op.less, input, other)


def le(input: Operand, other: Operand) -> Value:
    """`input <= other`, for each element."""
    return _compare(op.less_or_equal, input, other)


def gt(input: Operand, other: Operand) -> Value:
    """`input > other`, for each element."""
    return _compare(op.greater, input, other)


def ge(input: Operand, other: Operand) -> Value:
    """`input >= other`, for each element."""
    return _compare(op.greater_or_equal, input, other)


def isnan(input: Operand) -> Value:
    """Whether each element is NaN."""
    (x,), _ = widened(input)
    return op.is_nan(x)


def isinf(input: Operand) -> Value:
    """Whether each element is infinite."""
    (x,), _ = widened(input)
    return op.is_inf(x)


def logical_not(input: Operand) -> Value:
    """Whether each element is zero."""
    return op.not_(to(input, BOOL))


def logical_and(input: Operand, other: Operand) -> Value:
    """Whether both elements are non-zero."""
    return op.and_(to(input, BOOL), to(other, BOOL))


def logical_or(input: Operand, other: Operand) -> Value:
    """Whether either element is non-zero."""
    return op.or_(to(input, BOOL), to(other, BOOL))


def bitwise_not(input: Operand) -> Value:
    x = as_value(input)
    return op.not_(x) if x.dtype == BOOL else op.bitwise_not(x)


def bitwise_and(input: Operand, other: Operand) -> Value:
    a, b = promote(input, other)
    return op.and_(a, b) if a.dtype == BOOL else op.bitwise_and(a, b)


def bitwise_or(input: Operand, other: Operand) -> Value:
    a, b = promote(input, other)
    return op.or_(a, b) if a.dtype == BOOL else op.bitwise_or(a, b)


def bitwise_xor(input: Operand, other: Operand) -> Value:
    a, b = promote(input, other)
    return op.xor(a, b) if a.dtype == BOOL else op.bitwise_xor(a, b)


def where(condition: Operand, input: Operand, other: Operand) -> Value:
    """`input` where `condition` holds and `other` elsewhere. The unchosen one gets no gradient."""
    mask = as_value(condition)
    if mask.dtype != BOOL:
        raise BuildError(f"A condition must be bool, not {mask.type}. Compare it: `mask != 0`.")
    return with_upcast(partial(op.where, mask), *promote(input, other))


def masked_fill(input: Operand, mask: Operand, value: Operand) -> Value:
    """`input`, with `value` where `mask` holds."""
    x = as_value(input)
    return where(mask, *promote(value, x, dtype=x.dtype))


greater = gt
greater_equal = ge
less = lt
less_equal = le
not_equal = ne
