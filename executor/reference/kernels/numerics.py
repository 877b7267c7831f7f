"""The element types in which kernels compute."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from interchange.tensors import HALF_TYPES, Array, DType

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


def working_type(*dtypes: DType) -> DType:
    """float64 if that is among the types, and otherwise float32."""
    return np.dtype(np.float64 if np.float64 in dtypes else np.float32)


def is_integer(x: Array) -> bool:
    """Whether an array has one of the integer types that carry arithmetic."""
    return x.dtype.kind in "iu"


def is_integer_type(dtype: DType) -> bool:
    """Whether a type holds integers, those narrower than a byte included."""
    return dtype.kind in "iu" or dtype.name.startswith(("int", "uint"))


def lowest(x: Array) -> float:
    """The value of an array's type that no other lies below."""
    return np.iinfo(x.dtype).min if is_integer(x) else False if x.dtype == bool else -np.inf
