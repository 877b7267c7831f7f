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

_BLOCK = 2**16
_PLAIN_EXCESS = 0.5  # Leaves room for the bound to differ in float64.
_LEAST_SIGNAL = 1e-20  # Below this, the squares of errors are lost in float32.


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


def only(is_real: Array | None, tensor: Any) -> Any:
    """A tensor with zeros in its padding, where they add to neither the signal nor the error."""
    if is_real is None or not isinstance(tensor, np.ndarray) or tensor.ndim != is_real.ndim:
        return tensor
    if any(own != size != 1 for own, size in zip(tensor.shape, is_real.shape, strict=True)):
        return tensor
    return np.where(is_real, tensor, np.zeros((), tensor.dtype))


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


@np.errstate(all="ignore")
def near(actual: Any, native: Any, tolerance: Tolerance) -> Deviation | None:
    """The deviation from the reference's result in the declared type, if that plainly passes.

    The reference's own error is always allowed, so float64 could not overturn this. It takes a few
    passes over blocks that stay in the cache, where `measure` holds several copies in float64.
    """
    if type(actual) is not np.ndarray or type(native) is not np.ndarray or tolerance.is_explicit:
        return None
    if actual.shape != native.shape or actual.dtype != native.dtype or tolerance.strictness > 1:
        return None
    if actual.dtype not in (np.float32, np.float64):
        return Deviation() if not is_float(actual) and np.array_equal(actual, native) else None
    a, b = actual.reshape(-1), native.reshape(-1)
    blocks = [slice(start, start + _BLOCK) for start in range(0, a.size, _BLOCK)]
    signal = sum(float(b[at] @ b[at]) for at in blocks)
    if not _LEAST_SIGNAL < signal < inf:
        return Deviation() if np.isfinite(b).all() and np.array_equal(a, b) else None
    scale, error, ratio, noise = sqrt(signal / b.size), 0.0, 0.0, 0.0
    for at in blocks:
        off = np.abs(a[at] - b[at])
        noise, error = noise + float(off @ off), max(error, float(off.max()))
        ratio = max(ratio, float((off / (np.abs(b[at]) + scale)).max()))
    excess = ratio / tolerance.relative(actual.dtype)
    if not (noise < inf and excess <= _PLAIN_EXCESS and scale < SENTINEL / b.size):
        return None
    snr_db = 10 * log10(signal / noise) if noise else inf
    return Deviation(error, excess, snr_db, 1 - noise / signal / 2)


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
