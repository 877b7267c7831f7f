"""What a model should give, and how firmly."""

from dataclasses import replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from executor.reference.precision import widen
from executor.validation.numerics.deviation import Deviation, difference, measure, only
from executor.validation.numerics.reference import Feeds, Reference
from executor.validation.numerics.rounding import RoundingNoise
from executor.validation.numerics.tolerance import NOISE_MARGIN, Tolerance, is_float
from interchange.errors import ExecutionError
from interchange.tensors import Array

# A difference that rounding explains gets a note if it shows in the first three digits of the
# tensor, unless it is below what numpy.allclose lets pass beside a 1.
_REMARKABLE_DB, _REMARKABLE_ERROR = 60, 1e-5
# A value on a threshold crosses it in half of all disturbed runs, so these miss one in 16.
_TRIALS = 4


class Expectation:
    """What a model should give for one set of feeds."""

    def __init__(
        self, reference: Reference, feeds: Feeds, native: dict[str, Any] | None = None
    ) -> None:
        self.reference = reference
        self.feeds = feeds
        self.native = reference.native(feeds) if native is None else native
        self.float64_failure: str | None = None
        """Why `exact` had to fall back on the declared types, if it did."""
        self._trials: dict[tuple[Tolerance, int], dict[str, Any]] = {}

    @cached_property
    def exact(self) -> dict[str, Any]:
        try:
            exact = self.reference.exact(self.feeds)
        except ExecutionError as error:
            exact, self.float64_failure = {}, str(error)
        # Where rounding decides a shape, float64 says nothing of the values.
        return {
            name: exact[name] if name in exact and _alike(exact[name], value) else widen(value)
            for name, value in self.native.items()
        }

    def expected(self) -> dict[str, Any]:
        """The float64 results, in the declared types."""
        with np.errstate(all="ignore"):
            return {
                name: self.exact[name].astype(value.dtype) if is_float(value) else value
                for name, value in self.native.items()
            }

    def assess(
        self,
        name: str,
        actual: Any,
        tolerance: Tolerance,
        *,
        floor: float = 0,
        trials: int = _TRIALS,
        is_real: Array | None = None,
    ) -> Deviation:
        """Measures an output. One that is off gets a conditioning check, with disturbed runs.

        Where `is_real` is false, the elements are padding, and do not count.
        """
        actual, exact, native = (
            only(is_real, x) for x in (actual, self.exact[name], self.native[name])
        )
        deviation = measure(actual, exact, native, tolerance=tolerance, floor=floor)
        if not deviation.agrees and not tolerance.is_explicit:
            disturbed = (self._trial(tolerance, trial).get(name) for trial in range(trials))
            if any(_reaches(only(is_real, trial), actual, exact) for trial in disturbed):
                deviation = replace(deviation, excess=1.0)
        remarkable = deviation.snr_db < _REMARKABLE_DB and deviation.error > _REMARKABLE_ERROR
        explained = deviation.agrees and not tolerance.is_explicit
        coarse = is_float(actual) and tolerance.is_coarse(actual.dtype)
        return replace(deviation, ill_conditioned=explained and remarkable and not coarse)

    def _trial(self, tolerance: Tolerance, trial: int) -> dict[str, Any]:
        if (tolerance, trial) not in self._trials:
            noise = RoundingNoise(tolerance, trial)
            try:
                self._trials[tolerance, trial] = self.reference.disturbed(self.feeds, noise)
            except ExecutionError:
                self._trials[tolerance, trial] = {}
        return self._trials[tolerance, trial]


def _alike(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(first.shape == second.shape)
    return type(first) is type(second)


@np.errstate(all="ignore")
def is_spoilt(actual: Any, exact: Any) -> bool:
    """Whether NaN or infinity stands for a number that is nowhere near the end of its type."""
    if not is_float(actual) or np.shape(exact) != actual.shape:
        return False
    is_ordinary = np.isfinite((2 * exact).astype(actual.dtype))
    return bool((is_ordinary & ~np.isfinite(actual)).any())


@np.errstate(all="ignore")
def _reaches(trial: Any, actual: Any, exact: Any) -> bool:
    """Whether a disturbed run strays about as far as `actual`, both at most and in all."""
    arrays = [x for x in (trial, actual, exact) if isinstance(x, np.ndarray)]
    if len(arrays) < 3 or trial.dtype != actual.dtype or trial.dtype.kind in "Oc":
        return False
    if trial.shape != exact.shape or actual.shape != exact.shape:
        return bool(trial.shape != exact.shape != actual.shape and trial.ndim == actual.ndim)
    if is_spoilt(actual, exact):
        return False
    noise, error = difference(trial, exact), difference(actual, exact)
    if np.isinf(error).any() and not np.isinf(noise[np.isinf(error)]).any():
        return False
    if not noise.any():
        return False
    noise, error = (np.where(x < inf, x, 0).ravel() for x in (noise, error))
    return all(size(error) <= NOISE_MARGIN * size(noise) for size in (np.max, np.linalg.norm))
