"""How far a tensor is from the reference's."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, log10, sqrt
from typing import Any

import numpy as np

from executor.validation.numerics.tolerance import (
    NOISE_MARGIN,
    SENTINEL,
    Tolerance,
    is_float,
    scale_of,
)
from interchange.files.arrays import widened
from interchange.tensors import Array, describe_tensor


@dataclass(frozen=True)
class Deviation:
    """How one tensor differs from what was expected."""

    error: float = 0.0
    """The largest absolute difference."""
    excess: float = 0.0
    """The largest ratio of a difference to what was allowed. Above 1, the tensors disagree."""
    snr_db: float = inf
    cosine: float = 1.0
    problem: str = ""
    """The disagreement in words."""
    ill_conditioned: bool = False
    """The tensors are far apart, but no further than rounding can drive them."""

    @property
    def agrees(self) -> bool:
        return self.excess <= 1

    @property
    def is_related(self) -> bool:
        """Whether the tensors, each scaled to length 1, are nearer to each other than to zero."""
        squared_distance = 2 - 2 * self.cosine
        return squared_distance < 1


def difference(actual: Array, expected: Array) -> Array:
    """Absolute differences in float64: 0 between equal NaN or infinities, else infinite there."""
    a, b = (np.asarray(widened(x), np.float64) for x in (actual, expected))
    error = np.asarray(np.abs(a - b))
    if not np.isfinite(error.sum()):
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        error = np.where(same, 0, np.where(np.isnan(error), inf, error))
    return error


@np.errstate(all="ignore")
def measure(
    actual: Any, exact: Any, native: Any = None, *, tolerance: Tolerance, floor: float = 0
) -> Deviation:
    """Compares a value with `exact`, the float64 result.

    `native` is the reference's result in the declared type, whose distance from `exact` shows what
    rounding alone does. `floor` is an absolute error to allow, in units of the spacing at 1.
    """
    if not isinstance(exact, np.ndarray) or not isinstance(actual, np.ndarray):
        return _measure_collection(actual, exact, native, tolerance)
    declared = exact if native is None else native
    same_type = actual.dtype == declared.dtype or (
        native is None and is_float(actual) and is_float(exact)
    )
    if actual.shape != exact.shape or not same_type:
        found, wanted = (describe_tensor(x.dtype, x.shape) for x in (actual, declared))
        return mismatch(f"gives {found} instead of {wanted}")
    if np.array_equal(actual, exact):
        return Deviation()
    if actual.dtype.kind == "c":
        parts = (x if x is None else np.stack([x.real, x.imag]) for x in (actual, exact, native))
        return measure(*parts, tolerance=tolerance)
    if actual.dtype.kind == "O":
        at = _index(int(np.argmax(actual != exact)), actual.shape)
        return mismatch(f"gives {actual[at]!r} instead of {exact[at]!r} at {list(at)}")
    if is_float(actual):
        return _measure_floats(actual, exact, native, tolerance, floor)
    return _measure_discrete(actual, exact, declared, tolerance)


def _measure_floats(
    actual: Array, exact: Array, native: Array | None, tolerance: Tolerance, floor: float
) -> Deviation:
    # What the type cannot hold is rightly infinite.
    rounded = exact.astype(actual.dtype)
    expected = np.asarray(rounded if tolerance.is_explicit else exact, np.float64)
    if not np.isfinite(rounded).all():
        expected = np.where(np.isfinite(rounded), expected, rounded.astype(np.float64))
    error = difference(actual, expected)
    finite = np.where(np.isfinite(expected), expected, 0)
    allowed = tolerance.allowance(finite, actual.dtype, floor)
    if native is not None and not tolerance.is_explicit:
        noise = difference(native, expected)
        noise = np.where(np.isfinite(noise), noise, 0)
        typical = scale_of(noise[np.abs(finite) < SENTINEL])
        allowed = allowed + NOISE_MARGIN * np.maximum(noise, typical)
    return _summary(actual, expected, error, np.where(error > 0, error / allowed, 0))


def _measure_discrete(
    actual: Array, exact: Array, native: Array, tolerance: Tolerance
) -> Deviation:
    error = difference(actual, exact)
    wrong = (actual != exact) & (actual != native) & ((actual == actual) | (exact == exact))
    ratio = np.where(wrong, inf, 0)
    if tolerance.is_explicit and actual.dtype.kind != "b":
        allowed = tolerance.allowance(widened(exact).astype(np.float64), actual.dtype, 0)
        ratio = np.where(wrong, np.where(error > 0, error, 1) / allowed, 0)
    return _summary(actual, exact, error, ratio)


def _summary(actual: Array, expected: Array, error: Array, ratio: Array) -> Deviation:
    if not error.size:
        return Deviation()
    worst = int(np.argmax(ratio))
    excess = float(ratio.flat[worst])
    a, b = (np.asarray(widened(x), np.float64).reshape(-1) for x in (actual, expected))
    if not float(b @ b) < SENTINEL**2:
        ordinary = np.abs(b) < SENTINEL
        a, b = a[ordinary], b[ordinary]
    signal, noise = float(b @ b), float((a - b) @ (a - b))
    snr_db = inf if noise == 0 else 10 * log10(signal / noise) if signal / noise > 0 else -inf
    lengths = sqrt(signal) * sqrt(float(a @ a))
    cosine = 1.0 if noise == 0 else float(a @ b) / lengths if 0 < lengths < inf else 0.0
    problem = ""
    if excess > 1:
        at = _index(worst, actual.shape)
        problem = (
            f"gives {_number(actual[at])} instead of {_number(expected[at])} at {list(at)}; "
            f"{int((ratio > 1).sum()):,} of {actual.size:,} values are off, by up to "
            f"{float(error.max()):.3g}"
        )
    return Deviation(float(error.max()), excess, snr_db, cosine, problem)


def _measure_collection(actual: Any, exact: Any, native: Any, tolerance: Tolerance) -> Deviation:
    if isinstance(exact, dict) and isinstance(actual, dict) and exact.keys() == actual.keys():
        keys = list(exact)
        actual, exact = (np.array([x[key] for key in keys]) for x in (actual, exact))
        return measure(actual, exact, tolerance=tolerance.computed_in("float32"))
    if isinstance(exact, list) and isinstance(actual, list):
        if len(actual) != len(exact):
            return mismatch(f"gives {len(actual)} items instead of {len(exact)}")
        natives = native if isinstance(native, list) and len(native) == len(exact) else None
        items = zip(actual, exact, natives or [None] * len(exact), strict=True)
        return worst_of([measure(*item, tolerance=tolerance) for item in items])
    if actual is None and exact is None:
        return Deviation()
    return mismatch(f"gives a {type(actual).__name__} that is not the expected one")


def worst_of(deviations: Sequence[Deviation]) -> Deviation:
    return max(deviations, key=lambda d: (d.excess, d.error), default=Deviation())


def mismatch(problem: str) -> Deviation:
    return Deviation(inf, inf, -inf, 0.0, problem)


def _index(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def _number(value: Any) -> str:
    return str(value) if np.asarray(value).dtype.kind in "iub" else f"{float(value):.7g}"
