"""Small pieces of arithmetic that kernels of several families share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from interchange.tensors import HALF_TYPES, Array

Function = TypeVar("Function", bound=Callable[..., Any])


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
