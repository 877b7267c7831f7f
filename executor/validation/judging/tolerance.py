"""How far a tensor is from the judge's, and how far it may be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, log10, sqrt
from typing import Any

import numpy as np

from interchange.errors import InputError
from interchange.files.arrays import widened
from interchange.tensors import FLOAT_TYPES, Array, describe_tensor

# For each precision: the spacing of numbers at 1, the relative error of a sound kernel, and the
# size below which a number may be lost, since runtimes flush denormal numbers to zero.
_PRECISIONS = {
    "float64": (2.0**-52, 1e-9, 2.0**-1022),
    "float32": (2.0**-23, 3e-5, 2.0**-126),
    "tf32": (2.0**-10, 4e-3, 2.0**-126),
    "float16": (2.0**-10, 4e-3, 2.0**-24),
    "bfloat16": (2.0**-7, 3e-2, 2.0**-126),
}
_EXACT = (0.0, 0.0, 0.0)
# Another order of summation gives another rounding error: this is how much larger it may be.
NOISE_MARGIN = 8
# Values beyond this stand for infinity, as in attention masks. They say nothing of the scale.
_SENTINEL = 1e30


@dataclass(frozen=True)
class Tolerance:
    """The user's bounds, or else bounds that follow from the precision and the tensor."""

    rtol: float | None = None
    atol: float | None = None
    precision: str = "as declared"
    """A precision that was computed in, which counts where it is coarser than the tensor's."""
    strictness: float = 1.0

    def __post_init__(self) -> None:
        for name, bound in (("rtol", self.rtol), ("atol", self.atol)):
            if bound is not None and not 0 <= bound < inf:
                raise InputError(f"{name} must be a number of 0 or more, not {bound!r}.")

    @property
    def is_explicit(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def computed_in(self, precision: str) -> "Tolerance":
        coarsest = max(self.precision, precision, key=lambda name: _PRECISIONS.get(name, _EXACT))
        return replace(self, precision=coarsest)

    def spacing(self, dtype: np.dtype[Any]) -> float:
        return self._row(dtype)[0]

    def _row(self, dtype: np.dtype[Any]) -> tuple[float, float, float]:
        return max(_PRECISIONS[dtype.name], _PRECISIONS.get(self.precision, _EXACT))

    def allowance(self, expected: Array, dtype: np.dtype[Any], floor: float) -> Array:
        """The error allowed in each element, before the reference's own is added."""
        size = np.abs(expected)
        if self.is_explicit:
            rtol = self.rtol or 0.0
            return rtol * size + (rtol * scale_of(size) if self.atol is None else self.atol)
        spacing, rtol, least = self._row(dtype)
        scale = _scale_of_bulk(size) if self.strictness > 1 else scale_of(size)
        return rtol / self.strictness * (size + scale) + floor * spacing + least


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


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in FLOAT_TYPES


def scale_of(values: Array) -> float:
    """The root mean square of the ordinary values."""
    flat = np.asarray(values, np.float64).reshape(-1)
    total = float(flat @ flat)
    if not total < _SENTINEL**2:
        flat = flat[np.abs(flat) < _SENTINEL]
        total = float(flat @ flat)
    return sqrt(total / max(flat.size, 1))


def _scale_of_bulk(sizes: Array) -> float:
    """Like `scale_of`, but outliers such as a mask's -1e9 do not hide the values beside them."""
    scale, nonzero = scale_of(sizes), sizes[sizes > 0]
    bulk = 1000 * float(np.quantile(nonzero, 0.25)) if nonzero.size else scale
    return min(scale, max(bulk, 1e-8 * scale))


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
    same_type = actual.dtype == declared.dtype or (native is None and is_float(actual))
    if actual.shape != exact.shape or not same_type:
        found, wanted = (describe_tensor(x.dtype, x.shape) for x in (actual, declared))
        return _mismatch(f"gives {found} instead of {wanted}")
    if np.array_equal(actual, exact):
        return Deviation()
    if actual.dtype.kind == "c":
        parts = (x if x is None else np.stack([x.real, x.imag]) for x in (actual, exact, native))
        return measure(*parts, tolerance=tolerance)
    if actual.dtype.kind == "O":
        at = _index(int(np.argmax(actual != exact)), actual.shape)
        return _mismatch(f"gives {actual[at]!r} instead of {exact[at]!r} at {list(at)}")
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
        typical = scale_of(noise[np.abs(finite) < _SENTINEL])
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
    if not float(b @ b) < _SENTINEL**2:
        ordinary = np.abs(b) < _SENTINEL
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
            return _mismatch(f"gives {len(actual)} items instead of {len(exact)}")
        natives = native if isinstance(native, list) and len(native) == len(exact) else None
        items = zip(actual, exact, natives or [None] * len(exact), strict=True)
        return worst_of([measure(*item, tolerance=tolerance) for item in items])
    if actual is None and exact is None:
        return Deviation()
    return _mismatch(f"gives a {type(actual).__name__} that is not the expected one")


def worst_of(deviations: Sequence[Deviation]) -> Deviation:
    return max(deviations, key=lambda d: (d.excess, d.error), default=Deviation())


def _mismatch(problem: str) -> Deviation:
    return Deviation(inf, inf, -inf, 0.0, problem)


def _index(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def _number(value: Any) -> str:
    return str(value) if np.asarray(value).dtype.kind in "iub" else f"{float(value):.7g}"
