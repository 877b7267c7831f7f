"""Changes the rate of a signal that arrives in blocks."""

from collections.abc import Iterable, Iterator
from math import gcd

import numpy as np

from interchange.tensors import Array

_ZERO_CROSSINGS = 10


def resampled(blocks: Iterable[Array], rate: int, target: int) -> Iterator[Array]:
    """What `scipy.signal.resample_poly` gives for the whole signal, along the first axis."""
    from scipy import signal

    up, down = (value // gcd(rate, target) for value in (target, rate))
    reach = _ZERO_CROSSINGS * max(up, down)
    taps = signal.firwin(2 * reach + 1, 1 / max(up, down), window=("kaiser", 5.0))
    # Cuts at multiples of `down` keep the filter's phase. The margin covers its reach.
    margin = (reach // (up * down) + 1) * down
    held, done = None, 0

    def converted(samples: Array) -> Array:
        result = signal.resample_poly(samples, up, down, window=taps)  # type: ignore[call-overload]
        return np.asarray(result, np.float32)

    for block in blocks:
        held = block if held is None else np.concatenate([held, block])
        ready = (len(held) - margin) // down * down
        if ready > done:
            yield converted(held)[done * up // down : ready * up // down]
            done = min(ready, margin)
            held = held[ready - done :]
    if held is not None:
        yield converted(held)[done * up // down :]
