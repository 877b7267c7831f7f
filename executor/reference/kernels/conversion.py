"""Conversions between element types."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from executor.reference.kernels.arguments import check_choice
from executor.reference.kernels.numerics import is_integer_type
from executor.reference.registry import kernel
from interchange.tensors import Array, DType, numpy_type, onnx_type

_NATIVE = frozenset(map(np.dtype, "?bBhHiIlLqQefd"))
_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
_FNUZ_TYPES = frozenset(map(np.dtype, (ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz)))


@kernel("Cast", since=24, prepares=True)
def _prepare_cast(
    x: Array | None, *, to: int, saturate: int | None, round_mode: str | None
) -> Callable[[Array], Array]:
    dtype, saturates, rounding = numpy_type(to), saturate != 0, round_mode or "up"
    return lambda x: convert(x, dtype, saturates, rounding)


@kernel("CastLike", since=24)
def cast_like(x: Array, like: Array, *, saturate: int | None, round_mode: str | None) -> Array:
    return convert(x, like.dtype, saturate != 0, round_mode or "up")


@kernel("Cast", prepares=True)
def _prepare_cast_1(x: Array | None, *, to: int, saturate: int | None) -> Callable[[Array], Array]:
    dtype, saturates = numpy_type(to), saturate != 0
    return lambda x: _convert_1(x, dtype, saturates)


@kernel("CastLike")
def cast_like_15(x: Array, like: Array, *, saturate: int | None) -> Array:
    return _convert_1(x, like.dtype, saturate != 0)


def _convert_1(x: Array, dtype: DType, saturate: bool) -> Array:
    """Before opset 24, infinities do not saturate in the FNUZ types: they become NaN."""
    y = convert(x, dtype, saturate)
    if dtype in _FNUZ_TYPES:
        return np.where(np.isinf(convert(x, np.dtype(np.float64))), np.array(np.nan, dtype), y)
    return y


def convert(x: Array, dtype: DType, saturate: bool = True, round_mode: str = "up") -> Array:
    """An array in another element type, by the rules of Cast."""
    if x.dtype == dtype:
        return x
    if x.dtype in _NATIVE and dtype in _NATIVE:
        return x.astype(dtype)
    if dtype.kind == "O":
        return _to_text(x)
    if x.dtype.kind == "O":
        x = _from_text(x, dtype)
    elif x.dtype not in _NATIVE and x.dtype.kind != "c":
        x = x.astype(np.int8 if is_integer_type(x.dtype) else np.float32)
    if dtype in _NATIVE or dtype.kind == "c" or is_integer_type(dtype):
        return x.astype(dtype)
    if dtype == _E8M0:
        return _to_power_of_two(x.astype(np.float64), saturate, round_mode)
    x = _to_float32_without_ties(x)
    if saturate and dtype.itemsize == 1:
        largest = float(onnx_type(dtype).max)
        x = np.asarray(x.clip(-largest, largest))
    return x.astype(dtype)


def _to_float32_without_ties(x: Array) -> Array:
    """Rounds to odd, so that rounding on to a narrower float gives what one rounding would."""
    narrow = x.astype(np.float32, copy=False)
    if np.can_cast(x.dtype, np.float32):
        return narrow
    exact = x.astype(np.float64)
    inexact = np.isfinite(narrow) & (narrow != exact)
    truncated = narrow.view(np.uint32) - (inexact & (np.abs(narrow) > np.abs(exact)))
    return np.asarray(truncated | inexact).view(np.float32)


def _to_power_of_two(x: Array, saturate: bool, round_mode: str) -> Array:
    """Encodes magnitudes as float8e8m0, whose byte is the exponent plus 127, or 255 for NaN."""
    check_choice("round_mode", round_mode, ("up", "down", "nearest"))
    magnitude = np.abs(x)
    bounded = np.clip(magnitude, 2.0**-127, 2.0**127)
    fraction, exponent = np.frexp(bounded)
    if round_mode != "down":
        exponent = exponent + (fraction > 0.5 if round_mode == "up" else fraction >= 0.75)
    invalid = np.isnan(x) if saturate else bounded != magnitude
    return np.asarray(np.where(invalid, 255, exponent + 126).astype(np.uint8).view(_E8M0))


def _to_text(x: Array) -> Array:
    if x.dtype == bool or is_integer_type(x.dtype):
        texts = [str(int(number)) for number in x.flat]
    else:
        texts = list(map(_float_text, (x if x.dtype in _NATIVE else x.astype(np.float32)).flat))
    return np.array(texts, object).reshape(x.shape)


def _float_text(number: Any) -> str:
    text = np.format_float_positional(number, trim="-")
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _from_text(texts: Array, dtype: DType) -> Array:
    """The numbers that strings spell, in a type that holds all that `dtype` can."""
    if is_integer_type(dtype):
        wrapped = [_parse_integer(text) % 2**64 for text in texts.flat]
        return np.array(wrapped, np.uint64).view(np.int64).reshape(texts.shape)
    return np.array([float(text) for text in texts.flat]).reshape(texts.shape)


def _parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        return int(float(text))


@kernel("BitCast")
def bit_cast(x: Array, *, to: int, float_type: DType) -> Array:
    dtype = numpy_type(to)
    if float_type == np.float64 and {x.itemsize, dtype.itemsize} == {4, 8}:
        # One side was float32 in the model, and those are the bits that are meant.
        x = x.astype(np.float32) if x.dtype == np.float64 else x
        dtype = np.dtype(np.float32) if dtype == np.float64 else dtype
    if "O" in (x.dtype.kind, dtype.kind) or _bit_width(x.dtype) != _bit_width(dtype):
        raise ValueError(f"the bits of {x.dtype} cannot be read as {dtype}")
    return x.view(dtype)


def _bit_width(dtype: DType) -> int:
    return onnx_type(dtype).bitwidth
