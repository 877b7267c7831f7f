"""Elementwise operators and small products, from others."""

from functools import reduce

import numpy as np

from interchange.autodiff.axes import swap_last_axes
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import rank_of
from interchange.builder.value import Value
from interchange.transforms.rewriting import equivalent


@equivalent("Clip")
def as_maximum_and_minimum(x: Value, low: Value | None, high: Value | None) -> Value:
    """as Max and then Min"""
    x = x if low is None else op.max(x, low)
    return op.identity(x) if high is None else op.min(x, high)


@equivalent("Max", "Min")
def two_at_a_time(*inputs: Value, op_type: str) -> Value | None:
    """on two operands at a time"""
    return reduce(lambda a, b: apply(op_type, [a, b], {})[0], inputs) if len(inputs) > 2 else None


@equivalent("Sum", "Mean")
def as_additions(*inputs: Value, op_type: str) -> Value:
    """as a chain of Add"""
    total = reduce(op.add, inputs)
    return total / len(inputs) if op_type == "Mean" else total


@equivalent("Max", "Min")
def as_selection(a: Value, b: Value, *, op_type: str) -> Value | None:
    """as a comparison and Where"""
    if b is None:
        return None
    is_first = a > b if op_type == "Max" else a < b
    return op.where(op.or_(is_first, op.is_nan(a)) if a.type.is_float else is_first, a, b)


@equivalent("Where")
def as_logic(condition: Value, a: Value, b: Value) -> Value | None:
    """as And and Or"""
    return (condition & a) | (~condition & b) if a.dtype.kind == "b" else None


@equivalent("Div")
def from_magnitudes(a: Value, b: Value) -> Value | None:
    """on magnitudes, with the sign put back"""
    if a.dtype.kind != "i":
        return None
    # Negative numbers have room for every magnitude, that of the lowest included.
    below = [op.where(x > 0, -x, x) for x in (a, b)]
    quotient = op.div(*below)
    return op.where(op.xor(a > 0, b > 0), -quotient, quotient)


@equivalent("Mod")
def from_the_quotient(a: Value, b: Value, *, fmod: int) -> Value | None:
    """from the integer quotient"""
    if a.dtype.kind not in "iu":
        return None
    rest = a - op.div(a, b) * b
    if fmod or a.dtype.kind == "u":
        return rest
    return op.where(op.xor(rest < 0, b < 0) & ~op.equal(rest, 0), rest + b, rest)


@equivalent("Pow")
def as_products(x: Value, *, Y: np.ndarray) -> Value | None:
    """as repeated multiplication"""
    if Y.size != 1 or Y.ndim > (rank_of(x) or 0) or Y.item() not in range(2, 9):
        return None
    return reduce(op.mul, [x] * int(Y.item()))


@equivalent("Round")
def from_floor(x: Value) -> Value:
    """from Floor, with ties to even"""
    below = op.floor(x)
    is_odd = below - 2 * op.floor(below / 2) > 0
    return op.where((x - below > 0.5) | (op.equal(x - below, 0.5) & is_odd), below + 1, below)


@equivalent("Sign")
def from_comparisons(x: Value) -> Value:
    """from comparisons"""
    positive = op.where(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else op.where(x < 0, -1, positive)


@equivalent("IsNaN")
def as_inequality(x: Value) -> Value:
    """as x != x"""
    return ~op.equal(x, x)


@equivalent("IsInf")
def as_equality(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    """as a comparison with infinity"""
    sides = ((np.inf, detect_positive), (-np.inf, detect_negative))
    return reduce(op.or_, [op.equal(x, limit) for limit, counts in sides if counts] or [x < x])


@equivalent("Softplus")
def without_overflow(x: Value) -> Value:
    """in a form that cannot overflow"""
    small = op.exp(-op.abs(x))
    # Adding 1 would lose the digits of a tiny number, for which this series is as good.
    return op.relu(x) + op.where(small < 1e-3, small * (1 - small / 2), op.log(1 + small))


@equivalent("Sigmoid")
def sigmoid_from_an_exponential(x: Value) -> Value | None:
    """from Exp"""
    small = op.exp(-op.abs(x))
    return op.where(x < 0, small, 1) / (1 + small) if x.dtype.itemsize >= 4 else None


@equivalent("Tanh")
def tanh_from_an_exponential(x: Value) -> Value | None:
    """from Exp"""
    small = op.exp(op.abs(x) * -2)
    return op.where(x < 0, small - 1, 1 - small) / (1 + small) if x.dtype.itemsize >= 4 else None


@equivalent("Gemm")
def as_matrix_product(
    a: Value, b: Value, c: Value | None, *, alpha: float, beta: float, transA: int, transB: int
) -> Value | None:
    """as MatMul and Add"""
    if not a.type.is_float and (alpha, beta) != (1, 1):
        return None
    y = op.matmul(swap_last_axes(a) if transA else a, swap_last_axes(b) if transB else b)
    y = y if alpha == 1 else y * alpha
    return y if c is None or not beta else y + (c if beta == 1 else c * beta)


@equivalent("MatMul")
def on_matrices(a: Value, b: Value) -> Value | None:
    """with its vectors as matrices"""
    ranks = rank_of(a), rank_of(b)
    if None in ranks or 1 not in ranks:
        return None
    y = op.matmul(
        op.unsqueeze(a, [0]) if a.ndim == 1 else a, op.unsqueeze(b, [1]) if b.ndim == 1 else b
    )
    return op.squeeze(y, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


@equivalent("MatMulInteger")
def without_saturation(
    a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value | None:
    """on unsigned bytes, whose products no processor saturates"""
    if b.dtype != np.int8:
        return None

    def unsigned(x: Value) -> Value:
        return op.cast(op.cast(x, to=np.int32) + 128, to=np.uint8)

    return op.matmul_integer(
        a, unsigned(b), a_zero, np.uint8(128) if b_zero is None else unsigned(b_zero)
    )
