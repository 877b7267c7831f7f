"""Changes the rate of a signal that arrives in blocks."""

from collections.abc import Iterable, Iterator
from math import gcd

import numpy as np

from interchange.tensors import Array

_ZERO_CROSSINGS = 10


class Resampler:
    """Gives what `scipy.signal.resample_poly` does for the whole signal, along the first axis."""

    def __init__(self, rate: int, target: int, held: Array | None = None) -> None:
        from scipy import signal

        self._up, self._down = (value // gcd(rate, target) for value in (target, rate))
        most = max(self._up, self._down)
        reach = _ZERO_CROSSINGS * most
        self._taps = signal.firwin(2 * reach + 1, 1 / most, window=("kaiser", 5.0))
        # Cuts at multiples of `down` keep the filter's phase. The margin covers its reach.
        self._margin = (reach // (self._up * self._down) + 1) * self._down
        self.held = held
        """A margin of samples that have been converted, then those that wait for later ones."""

    def __call__(self, blocks: Iterable[Array], *, goes_on: bool = False) -> Iterator[Array]:
        """With `goes_on`, the last samples stay in `held`, rather than be followed by silence."""
        margin, down = self._margin, self._down
        for block in blocks:
            if self.held is None:
                self.held = np.zeros((margin, *block.shape[1:]), block.dtype)
            self.held = np.concatenate([self.held, block])
            if (ready := (len(self.held) - 2 * margin) // down * down) > 0:
                converted, self.held = self._converted(self.held), self.held[ready:]
                yield converted[: ready * self._up // down]
        if self.held is not None and not goes_on:
            converted, self.held = self._converted(self.held), None
            yield converted

    def _converted(self, samples: Array) -> Array:
        from scipy import signal

        result = signal.resample_poly(samples, self._up, self._down, window=self._taps)  # type: ignore[call-overload]
        return np.asarray(result[self._margin * self._up // self._down :], np.float32)
