"""Small pieces of arithmetic that kernels of several families share."""

from collections.abc import Callable, Mapping
from functools import wraps
from math import prod
from typing import Any, TypeVar, cast

import numpy as np

from interchange.errors import listing
from interchange.limits import check_tensor_size, current_limits
from interchange.tensors import HALF_TYPES, Array, DType

Function = TypeVar("Function", bound=Callable[..., Any])
Choice = TypeVar("Choice")


def computes_wide(function: Function) -> Function:
    """Makes a kernel compute half-precision inputs in float32, and round its results once.

    The first input's type decides, and every float32 result is rounded to it.
    """

    @wraps(function)
    def wide(first: Array, *rest: Any, **attributes: Any) -> Any:
        if first.dtype not in HALF_TYPES:
            return function(first, *rest, **attributes)
        inputs = (_widened(value) for value in (first, *rest))
        results = function(*inputs, **attributes)
        if isinstance(results, tuple):
            return tuple(_rounded(result, first) for result in results)
        return _rounded(results, first)

    return cast(Function, wide)


def _widened(value: Array | None) -> Array | None:
    return value.astype(np.float32) if value is not None and value.dtype in HALF_TYPES else value


def _rounded(result: Array | None, like: Array) -> Array | None:
    return (
        result.astype(like.dtype) if result is not None and result.dtype == np.float32 else result
    )


def checked_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def allocate(shape: tuple[int, ...], dtype: DType, fill: Any = None) -> Array:
    """A new array, if it is within the size limit. Without `fill` it is not initialised."""
    if prod(shape) * dtype.itemsize > current_limits().tensor_bytes:
        check_tensor_size(shape, dtype)
    if fill is None:
        return np.empty(shape, dtype)
    return np.zeros(shape, dtype) if fill == 0 else np.full(shape, fill, dtype)


def per_channel(values: Array, like: Array) -> Array:
    """One value for each channel of an [N, C, ...] tensor, shaped to broadcast against it."""
    if values.shape != like.shape[1:2]:
        raise ValueError(f"{like.shape[1]} channels need as many values, not {list(values.shape)}")
    return values.reshape(values.shape + (1,) * (like.ndim - 2))


def chosen(attribute: str, name: str, choices: Mapping[str, Choice]) -> Choice:
    """What the value of a text attribute stands for."""
    if name not in choices:
        raise ValueError(f"{attribute} must be one of {listing(choices)}, not {name!r}")
    return choices[name]
