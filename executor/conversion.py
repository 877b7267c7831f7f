"""Converts what a user holds to an array of a given type, but only where its meaning is kept."""

from numbers import Integral, Number
from typing import Any

import ml_dtypes
import numpy as np

from interchange.errors import InputError
from interchange.files.arrays import widened
from interchange.limits import check_tensor_size
from interchange.tensors import FLOAT_TYPES, Array, DType

# They know NumPy's types as well as their own, but carry no annotations.
_iinfo: Any = ml_dtypes.iinfo
_finfo: Any = ml_dtypes.finfo


def as_array(given: Any, dtype: DType | None, subject: str) -> Array:
    """A contiguous array of `dtype`, or of its own type. `subject` starts each message."""
    array = _unwrapped(given, dtype, subject)
    if dtype is None:
        dtype = np.dtype(object) if array.dtype.kind in "SUT" else array.dtype.newbyteorder("=")
    if array.dtype == dtype and array.flags.c_contiguous and dtype.kind != "O":
        return array
    check_tensor_size(array.shape, dtype)
    if dtype.kind == "O":
        return _strings(array, subject)
    if array.dtype.newbyteorder("=") == dtype:
        return array.astype(dtype, order="C")
    if not array.size:
        return np.zeros(array.shape, dtype)
    subject = f"{subject} must be {dtype.name}"
    numbers = _numbers(array, dtype, subject)
    with np.errstate(all="ignore"):
        if dtype.kind == "b" or "int" in dtype.name:
            return _integers(numbers, dtype, subject)
        return _floats(numbers, dtype, subject)


def _unwrapped(given: Any, dtype: DType | None, subject: str) -> Array:
    if type(given) is np.ndarray:
        return given
    if np.ma.is_masked(given):
        raise InputError(f"{subject} has masked values. Fill them first, with .filled(value).")
    try:
        if hasattr(given, "detach"):  # PyTorch, which has float types that NumPy cannot see.
            tensor = given.detach().cpu()
            narrow = tensor.is_floating_point() and tensor.element_size() < 4
            return np.asarray((tensor.float() if narrow else tensor).numpy(force=True))
        if dtype is not None and dtype.kind == "O":
            return np.asarray(given, object)
        array = np.asarray(given)
        # A list of large integers and floats has just lost digits.
        rounded = array.dtype.kind == "f" and dtype is not None and dtype.kind in "iu"
        return np.asarray(given, object) if rounded and isinstance(given, list | tuple) else array
    except (ValueError, TypeError, RuntimeError) as error:
        ragged = "inhomogeneous" in str(error)
        cause = "its rows differ in length. Pad them" if ragged else str(error).rstrip(".")
        raise InputError(f"{subject} is not an array: {cause}.") from error


def _strings(array: Array, subject: str) -> Array:
    texts = np.empty(array.size, object)
    for position, item in enumerate(array.reshape(-1)):
        try:
            text = item.decode() if isinstance(item, bytes) else item
            text.encode()
        except (AttributeError, UnicodeError):
            raise _refusal(f"{subject} must be UTF-8 strings", item) from None
        texts[position] = str(text)
    return texts.reshape(array.shape)


def _numbers(array: Array, dtype: DType, subject: str) -> Array:
    array = widened(array)
    if array.dtype.kind == "O":
        items = array.reshape(-1).tolist()
        for item in items:
            if not isinstance(item, Number | np.bool_):
                raise _refusal(subject, item, ", which is not a number")
        if dtype.kind in "iu" and all(map(_is_whole, items)):
            return np.array(list(map(int, items)), object).reshape(array.shape)
        try:
            array = array.astype(np.complex128)
        except OverflowError:
            raise _refusal(subject, max(items, key=abs), ", which overflows") from None
    if array.dtype.kind not in "biufc":
        raise _refusal(subject, array.flat[0], ", which is not a number")
    if array.dtype.kind == "c" and dtype.kind != "c":
        _refuse_any(array.imag != 0, array, subject, ", which is not real")
        return array.real
    return array


def _is_whole(number: Any) -> bool:
    return isinstance(number, Integral) or (isinstance(number, float) and number.is_integer())


def _integers(array: Array, dtype: DType, subject: str) -> Array:
    if array.dtype.kind == "f":
        broken = ~np.isfinite(array) | (array != np.trunc(array))
        _refuse_any(broken, array, subject, ", which is not a whole number. Round it first")
    info = None if dtype.kind == "b" else _iinfo(dtype)
    lowest, highest = (int(info.min), int(info.max)) if info else (0, 1)
    for extreme in (int(array.min()), int(array.max())):
        if not lowest <= extreme <= highest:
            raise _refusal(subject, extreme, f", which is outside {lowest} to {highest}")
    return array.astype(dtype, order="C")


def _floats(array: Array, dtype: DType, subject: str) -> Array:
    converted = array.astype(dtype, order="C")
    if dtype in FLOAT_TYPES or dtype.kind == "c":
        lost = np.isfinite(array) & ~np.isfinite(converted)
    else:  # The narrow types saturate, or have no infinity, no NaN or no sign.
        back = converted.astype(np.float64)
        beyond = (np.abs(array.astype(np.float64)) > float(_finfo(dtype).max)) & (back != array)
        lost = beyond | (np.isnan(back) != np.isnan(array))
    _refuse_any(lost, array, subject, ", which overflows that type")
    return converted


def _refuse_any(wrong: Array, array: Array, subject: str, reason: str) -> None:
    if wrong.any():
        raise _refusal(subject, array[wrong][0], reason)


def _refusal(subject: str, item: Any, reason: str = "") -> InputError:
    item = item.item() if isinstance(item, np.generic) else item
    huge = isinstance(item, int) and item.bit_length() > 128
    shown = "a huge number" if huge else repr(item)[:60]
    return InputError(f"{subject}, but holds {shown}{reason}.")
