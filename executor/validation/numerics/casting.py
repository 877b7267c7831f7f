"""Comparing tensors of two sides that chose different element types."""

from typing import Any

import numpy as np

from executor.reference.precision import widen
from executor.validation.numerics.deviation import Deviation, measure, mismatch
from executor.validation.numerics.tolerance import Tolerance
from interchange.files.arrays import widened
from interchange.tensors import DType

_KINDS = {
    "b": "booleans",
    "c": "complex numbers",
    "f": "floats",
    "i": "integers",
    "u": "integers",
}


def kind_of(dtype: DType) -> str:
    """Types of one kind are the same to a comparison, as long as they hold the same values."""
    return _KINDS.get(widened(np.empty(0, dtype)).dtype.kind, "strings")


def is_whole(dtype: DType) -> bool:
    return kind_of(dtype) in ("booleans", "integers")


def measure_across_types(actual: Any, exact: Any, tolerance: Tolerance) -> Deviation:
    if _differ_in_type(actual, exact):
        if kind_of(actual.dtype) != kind_of(exact.dtype):
            return mismatch(f"gives {kind_of(actual.dtype)} instead of {kind_of(exact.dtype)}")
        actual, exact = widened(actual), widened(exact)
        common = np.promote_types(actual.dtype, exact.dtype)
        actual, exact = (x.astype(common, copy=False) for x in (actual, exact))
    return measure(widen(actual), widen(exact), tolerance=tolerance)


def forced_like(value: Any, model: Any) -> Any:
    """A value in the type of another of its kind, even if it overflows there."""
    if not _differ_in_type(value, model) or kind_of(value.dtype) != kind_of(model.dtype):
        return value
    with np.errstate(all="ignore"):
        return value.astype(model.dtype)


def like(value: Any, model: Any) -> Any:
    """A value in the type of another of its kind, unless it overflows there."""
    if (cast := forced_like(value, model)) is value:
        return value
    if is_whole(value.dtype):
        fits = np.array_equal(widened(cast), widened(value))
    else:
        fits = np.array_equal(np.isfinite(cast), np.isfinite(value))
    return cast if fits else value


def _differ_in_type(first: Any, second: Any) -> bool:
    are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return are_arrays and first.dtype != second.dtype
