"""Disturbs a run as another runtime's rounding would, to see what rounding alone can do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.numerics.families import APPROXIMATED, EXACT, SUMMING
from executor.validation.numerics.tolerance import Tolerance, is_float, scale_of
from interchange.tensors import HALF_TYPES, Array


class RoundingNoise:
    """A hook that adds a few spacings of noise to each result.

    The noise is a function of the value, so that true ties stay ties. Round numbers such as 0 and
    2.5 were most likely computed without error, and are left alone.
    """

    def __init__(self, tolerance: Tolerance, trial: int) -> None:
        self._tolerance = tolerance
        self._salt = np.uint64((2 * trial + 1) * 0x9E3779B97F4A7C15 % 2**64)

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        if node.op_type not in EXACT:
            outputs[:] = [self.disturbed(value, node.op_type) for value in outputs]

    @np.errstate(all="ignore")
    def disturbed(self, value: Any, op_type: str = "") -> Any:
        if not is_float(value) or not value.size:
            return value
        exact = value.astype(np.float64)
        size = np.abs(exact) + (scale_of(exact) if op_type in SUMMING else 0)
        size += op_type in APPROXIMATED
        spacing = self._tolerance.spacing(value.dtype)
        bits = value.view(f"u{value.itemsize}")
        inexact = bits & (0x3 if value.dtype in HALF_TYPES else 0xFFF) != 0
        keys = exact
        if op_type in ("DFT", "STFT"):  # Their zeros come out as tiny numbers of either sign.
            inexact, keys = np.True_, np.arange(value.size, dtype=float).reshape(value.shape)
        # Kernels for the half types compute in float32, and round only once.
        noise = self._noise(keys) * size * (spacing if spacing > 1e-4 else 4 * spacing)
        moved = (exact + noise).astype(value.dtype)
        return np.where(inexact & np.isfinite(moved), moved, value)

    def _noise(self, values: Array) -> Array:
        """A number from -1 to 1 for each value, by hashing its bits."""
        bits = np.ascontiguousarray(values).view(np.uint64)
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(31))) * self._salt
        return (bits.view(np.int64) / 2.0**63).reshape(values.shape)
