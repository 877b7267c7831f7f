"""PyTorch's type promotion, and the wider types in which runtimes can compute."""

from collections.abc import Callable
from functools import cache

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.leaves import as_dtype, as_value, constant
from interchange.builder.value import NamedSize, Operand, Value
from interchange.errors import BuildError
from interchange.tensors import FLOAT_TYPES, HALF_TYPES, DType

BOOL: DType = np.dtype(bool)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

_PLAIN_TYPES = {"b": BOOL, "i": INT64, "u": INT64, "f": FLOAT32}
# Opset 18 or onnxruntime lacks many operators for the types on the left.
_UPCASTS: dict[DType, DType] = {
    **{np.dtype(n): np.dtype(np.int32) for n in ("bool", "int8", "uint8", "int16", "uint16")},
    np.dtype(np.uint32): INT64,
    np.dtype(ml_dtypes.bfloat16): FLOAT32,
}


def to(input: Operand, dtype: DTypeLike) -> Value:
    """`input` converted to another element type."""
    x, wanted = as_value(input), as_dtype(dtype)
    return Value(x.term) if x.dtype == wanted else op.cast(x, to=wanted)


def result_type(*operands: Operand) -> DType:
    """The type of a result. Within bools, integers or floats, a tensor with dimensions outranks
    one without, which outranks a Python number."""
    first = operands[0]
    if isinstance(first, Value):
        own = first.term.type.dtype
        for x in operands[1:]:
            if not (x.dtype == own if isinstance(x, Value) else _yields_to(x, own)):
                break
        else:
            return own
    tiers: dict[int, DType] = {}
    for tier, dtype in map(_standing, operands):
        tiers[tier] = _promoted(tiers.get(tier, dtype), dtype)
    result, *weaker = (tiers[tier] for tier in sorted(tiers))
    for dtype in weaker:
        if dtype != result and category(dtype) > category(result):
            result = dtype
    return result


def promote(*operands: Operand, dtype: DType | None = None) -> list[Value]:
    """The operands as values of one type: `dtype`, or else that of their result."""
    if dtype is None:
        dtype = result_type(*operands)
    return [x if isinstance(x, Value) and x.dtype == dtype else _cast(x, dtype) for x in operands]


def _cast(x: Operand, dtype: DType) -> Value:
    # A number is made in the type at once: by way of float32 it would be rounded.
    return to(x, dtype) if isinstance(x, Value | NamedSize) else constant(x, dtype)


def float_type(*operands: Operand) -> DType:
    """The type of a result that cannot be an integer."""
    dtype = result_type(*operands)
    return dtype if category(dtype) == 2 else FLOAT32


def floats(*operands: Operand) -> list[Value]:
    return promote(*operands, dtype=float_type(*operands))


def widened(*operands: Operand) -> tuple[list[Value], DType]:
    """The operands in a type that is precise enough for a formula, and the type of its result."""
    dtype = float_type(*operands)
    return promote(*operands, dtype=FLOAT32 if dtype in HALF_TYPES else dtype), dtype


def with_upcast(function: Callable[..., Value], *values: Value) -> Value:
    """Applies a type-preserving function, through a wider type where runtimes lack this one."""
    dtype = values[0].dtype
    if dtype not in _UPCASTS:
        return function(*values)
    return op.cast(function(*map(upcast, values)), to=dtype)


def operator_or_formula(
    operator: Callable[[Value], Value], formula: Callable[[Value], Value], input: Operand
) -> Value:
    """float64 gets the formula: attributes are float32, and onnxruntime lacks most kernels."""
    (x,) = floats(input)
    return formula(x) if x.dtype == FLOAT64 else with_upcast(operator, x)


def upcast(x: Value) -> Value:
    """`x` in a wider type, if runtimes lack operators for its own."""
    return op.cast(x, to=_UPCASTS[x.dtype]) if x.dtype in _UPCASTS else x


def extreme(dtype: DType, sign: int) -> float:
    """The highest value of a type, or with a negative sign the lowest."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign > 0 if dtype.kind == "b" else sign * np.inf


def _yields_to(operand: Operand, dtype: DType) -> bool:
    return type(operand) in (int, float) and dtype.kind == "f"


def _standing(operand: Operand) -> tuple[int, DType]:
    if isinstance(operand, Value):
        return int(operand.type.shape == ()), operand.dtype
    if type(operand) is float:
        return 2, FLOAT32
    if type(operand) in (int, NamedSize):
        return 2, INT64
    if isinstance(operand, np.ndarray):
        return int(operand.ndim == 0), as_dtype(operand.dtype)
    value = constant(operand)
    if hasattr(operand, "dtype") and not isinstance(operand, np.generic):
        return _standing(value)
    return 2, _PLAIN_TYPES.get(value.dtype.kind, value.dtype)


def category(dtype: DType) -> int:
    """0 for bool, 1 for integers and 2 for floats."""
    if dtype in FLOAT_TYPES:
        return 2
    if dtype.kind not in "biu":
        raise BuildError(f"Expected numbers or bools, but got {dtype}. Convert it with `to`.")
    return int(dtype.kind != "b")


@cache
def _promoted(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if category(a) != category(b):
        return max(a, b, key=category)
    if {a, b} == HALF_TYPES:
        return FLOAT32
    if a in FLOAT_TYPES:
        return a if a.itemsize > b.itemsize else b
    if (common := np.promote_types(a, b)).kind == "f":
        raise BuildError(f"No integer type holds both {a} and {b}. Convert one with `to`.")
    return common
