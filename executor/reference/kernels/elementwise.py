"""Arithmetic, comparison, logic and the plain mathematical functions, with broadcasting."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from executor.reference.kernels.arguments import check_choice
from executor.reference.kernels.numerics import computes_wide, is_integer
from executor.reference.registry import kernel
from interchange.tensors import Array

_UNARY: dict[str, np.ufunc] = {
    "Abs": np.absolute,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_BINARY: dict[str, np.ufunc] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}


def _register(op_type: str, ufunc: np.ufunc) -> None:
    """Binds a node straight to a ufunc, so that no Python frame stands between them.

    The fixed signatures refuse a surplus input, which the ufunc would write its result to.
    """

    def unary(x: Array | None) -> np.ufunc:
        return ufunc

    def binary(a: Array | None, b: Array | None) -> np.ufunc:
        return ufunc

    kernel(op_type, prepares=True)(unary if ufunc.nin == 1 else binary)


for _op_type, _ufunc in (_UNARY | _BINARY).items():
    _register(_op_type, _ufunc)


def divide(a: Array, b: Array) -> Array:
    """The quotient. That of integers is truncated toward zero."""
    if not is_integer(a):
        return np.divide(a, b)
    _check_divisor(a, b)
    return np.asarray((a - np.fmod(a, b)) // b)


@kernel("Div", prepares=True)
def _prepare_div(a: Array | None, b: Array | None) -> Callable[[Array, Array], Array]:
    known = a if b is None else b
    return divide if known is None or is_integer(known) else np.divide


@kernel("Mod")
def mod(a: Array, b: Array, *, fmod: int) -> Array:
    check_choice("fmod", fmod, (0, 1))
    if is_integer(b):
        _check_divisor(a, b)
    return np.asarray(np.fmod(a, b) if fmod else np.remainder(a, b))


def _check_divisor(a: Array, b: Array) -> None:
    if a.size and np.count_nonzero(b) < b.size:
        raise ValueError("integer division by zero")


@kernel("Pow")
def power(base: Array, exponent: Array) -> Array:
    """A power in the type of the base, whatever that of the exponent."""
    if is_integer(base):
        return _integer_power(base, exponent)
    if exponent.size == 1 and exponent.ndim <= base.ndim:
        value = exponent.item()
        if value == 2:
            return np.square(base)
        if value == 3 and base.itemsize >= 4:
            cube: Array = np.square(base)
            cube *= base
            return cube
    if exponent.dtype == base.dtype:
        return np.asarray(np.power(base, exponent))
    return np.asarray(np.power(base.astype(np.float64), exponent.astype(np.float64)), base.dtype)


def _integer_power(base: Array, exponent: Array) -> Array:
    if not is_integer(exponent):
        real = exponent.astype(np.float64)
        whole = (real == np.trunc(real)) & (np.abs(real) < 2.0**63)
        exact = _integer_power(base, np.where(whole, real, 1).astype(np.int64))
        return np.where(whole, exact, np.power(base, real).astype(base.dtype))
    negative = exponent < 0
    if np.any(negative & (base == 0)):
        raise ValueError("integer division by zero: 0 is raised to a negative power")
    # Unsigned arithmetic wraps as signed does, and takes every exponent without a promotion.
    result = np.power(base.astype(np.uint64), np.abs(exponent).astype(np.uint64))
    return np.where(negative & (np.abs(base) != 1), 0, result).astype(base.dtype)


@kernel("BitShift")
def bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    check_choice("direction", direction, ("LEFT", "RIGHT"))
    return np.asarray(x << y if direction == "LEFT" else x >> y)


@kernel("Max")
def maximum(*inputs: Array) -> Array:
    return reduce(np.maximum, inputs)


@kernel("Min")
def minimum(*inputs: Array) -> Array:
    return reduce(np.minimum, inputs)


@kernel("Sum")
@computes_wide
def total(*inputs: Array) -> Array:
    return reduce(np.add, inputs)


@kernel("Mean")
@computes_wide
def mean(*inputs: Array) -> Array:
    return total(*inputs) / len(inputs)


@kernel("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@kernel("Clip")
def clip(x: Array, min: Array | None = None, max: Array | None = None) -> Array:
    """Bounds the values. Where the bounds cross, the upper one wins."""
    low, high = (None if b is None else np.asarray(b, x.dtype).reshape(()) for b in (min, max))
    if low is None and high is None:
        return x.copy()
    return np.asarray(np.clip(x, low, high), x.dtype)


@kernel("IsInf")
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    wanted = np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))
    return np.asarray(np.isinf(x) & wanted)
