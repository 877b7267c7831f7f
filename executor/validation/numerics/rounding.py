"""Disturbs a run as another runtime's rounding would, to see what rounding alone can do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.numerics.tolerance import Tolerance, is_float, scale_of
from interchange.operators.traits import UNKNOWN, Traits, traits
from interchange.tensors import HALF_TYPES, Array

# A vectorised kernel is off by a few spacings. One for a half type rounds only once, at its end.
_KERNEL_SPACINGS = 4
# A number is round if these last bits of its fraction are zero: 12 of 23, and 2 of a half type's.
_LAST_BITS, _LAST_HALF_BITS = 0xFFF, 0x3


class RoundingNoise:
    """A hook that adds a few spacings of noise to each result.

    The noise is a function of the value, so that true ties stay ties. Round numbers such as 0 and
    2.5 were most likely computed without error, and are left alone.
    """

    def __init__(self, tolerance: Tolerance, trial: int) -> None:
        self._tolerance = tolerance
        self.is_coarse = tolerance.is_coarse(np.dtype(np.float32))
        self._salt = np.uint64((2 * trial + 1) * 0x9E3779B97F4A7C15 % 2**64)

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        if (facts := traits(node)).rounds:
            outputs[:] = [self.disturbed(value, facts) for value in outputs]

    @np.errstate(all="ignore")
    def disturbed(self, value: Any, facts: Traits = UNKNOWN) -> Any:
        if not is_float(value) or not value.size:
            return value
        exact = value.astype(np.float64)
        size = np.abs(exact) + (scale_of(exact) if facts.accumulates else 0)
        size += facts.approximated
        size *= 1 if self._tolerance.is_coarse(value.dtype) else _KERNEL_SPACINGS
        bits = value.view(f"u{value.itemsize}")
        inexact = bits & (_LAST_HALF_BITS if value.dtype in HALF_TYPES else _LAST_BITS) != 0
        keys = exact
        if facts.cancels:
            inexact, keys = np.True_, np.arange(value.size, dtype=float).reshape(value.shape)
        noise = self._noise(keys) * size * self._tolerance.spacing(value.dtype)
        moved = (exact + noise).astype(value.dtype)
        return np.where(inexact & np.isfinite(moved), moved, value)

    def _noise(self, values: Array) -> Array:
        """A number from -1 to 1 for each value, by hashing its bits."""
        bits = np.ascontiguousarray(values).view(np.uint64)
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(31))) * self._salt
        return (bits.view(np.int64) / 2.0**63).reshape(values.shape)
