"""The forms that a layer can take, each with what it costs and the error that it should add.

Rounding to a step adds noise whose variance is a twelfth of the step's square.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from executor.quantization.statistics import Inputs
from interchange.operators import traits
from interchange.tensors import Array
from interchange.transforms.precision.layers import Kind, Layer
from interchange.transforms.precision.rounding import Compensation, Grid, scales

# What slower arithmetic counts for, in bytes for each weight. Speed is worth some size, not more.
_FLOAT_ARITHMETIC, _UNSIGNED_ARITHMETIC, _SMOOTHING = 0.4, 0.15, 0.04
_STRENGTHS = (0.35, 0.5, 0.65, 0.8)  # How much of an input's outliers moves into the weights.
_HALF_STEP, _HALF_LIMIT = 2**-10.5, 65504
_CHUNK = 2**19


class Smoothing(NamedTuple):
    """Products read `(x - shift) / factors`."""

    factors: Array
    shift: Array


@dataclass(frozen=True, eq=False)
class Option:
    name: str
    cost: float
    error: float
    """Squared, and relative to the outputs."""
    grid: Grid | None = None
    rounds_inputs: bool = False
    smoothing: Smoothing | None = None


@dataclass
class Evidence:
    """What the samples show of one layer."""

    layer: Layer
    effects: Array
    """For each channel, the outputs' squared error from noise of variance 1 in its results."""
    compensation: Compensation
    inputs: Inputs | None = None
    """Those of its one product or convolution."""

    def _chunks(self) -> Iterator[tuple[Array, Array]]:
        matrix, rows = self.layer.matrix(), max(_CHUNK // self.layer.shape[1], 1)
        for start in range(0, len(matrix), rows):
            yield (
                matrix[start : start + rows].astype(np.float32),
                self.effects[start : start + rows],
            )

    def weight_error(self, grid: Grid, smoothing: Smoothing | None = None) -> float:
        factors = np.float32(1) if smoothing is None else smoothing.factors
        features = self.layer.shape[1]
        weights = np.broadcast_to(self.compensation.residual / factors**2, features)
        by_block = weights.reshape(-1, grid.block or features).sum(1)
        steps = ((scales(rows * factors, grid)[0].astype(float), e) for rows, e in self._chunks())
        return sum(float(effects @ step**2 @ by_block) for step, effects in steps) / 12

    def input_error(self, smoothing: Smoothing | None = None, *, is_static: bool = False) -> float:
        assert self.inputs is not None
        factors, shift = smoothing or (np.float32(1), np.float32(0))
        lows, highs = (
            (np.array(x) - shift) / factors for x in (self.inputs.lows, self.inputs.highs)
        )
        axis = None if is_static else 1
        steps = (highs.max(axis, initial=0) - lows.min(axis, initial=0)) / 255
        gain = sum(float(e @ np.square(rows * factors).sum(1)) for rows, e in self._chunks())
        return gain * float(np.mean(np.square(steps, dtype=float))) / 12

    def half_error(self) -> float:
        weights = np.broadcast_to(self.compensation.residual, self.layer.shape[1])
        if any(np.abs(rows).max() > _HALF_LIMIT for rows, _ in self._chunks()):
            return np.inf
        return sum(float(e @ rows**2 @ weights) for rows, e in self._chunks()) * _HALF_STEP**2 / 12


def best_smoothing(group: Sequence[Evidence], grid: Grid, *, is_static: bool) -> Smoothing:
    """For the layers that read one tensor, which then is smoothed and rounded only once."""
    inputs = group[0].inputs
    assert inputs is not None
    low, high = np.min(inputs.lows, 0), np.max(inputs.highs, 0)
    # A feature that the samples left nearly constant may still vary, so it is not magnified.
    spread = np.maximum(high - low, np.median(high - low) / 2 + 1e-12)
    top = np.max([np.abs(each.layer.matrix()).max(0) for each in group], 0).astype(np.float32)
    top = np.maximum(top, np.median(top) / 4 + 1e-12)
    tried = (spread**a / top ** (1 - a) for a in _STRENGTHS)
    ways = [Smoothing(factors / np.median(factors), (low + high) / 2) for factors in tried]
    return min(
        ways,
        key=lambda way: sum(
            e.weight_error(grid, way) + e.input_error(way, is_static=is_static) for e in group
        ),
    )


def options_for(
    evidence: Evidence, bits: int, activations: str, smoothing: Smoothing | None, own: bool
) -> list[Option]:
    layer = evidence.layer
    (channels, features), count = layer.shape, layer.tensor.size
    is_static = activations == "static"
    # Integer convolutions are only faster with static ranges.
    can_round = activations != "none" and evidence.inputs is not None
    can_round = can_round and bool(layer.nodes(Kind.PRODUCT) or is_static)
    slow = _FLOAT_ARITHMETIC * count * can_round
    found = [Option(layer.tensor.dtype.numpy().name, layer.tensor.nbytes + slow, 0)]
    if layer.tensor.dtype.itemsize > 2:
        found.append(Option("float16", 2 * count + slow, evidence.half_error()))
    # onnxruntime's own LSTM takes a scale for each channel, and no blocks.
    is_own_lstm = own and bits == 8 and len(traits(layer.readers[0].node).states) == 2
    grids = [Grid(8)] if is_own_lstm else [Grid(8), Grid(8, 32)]
    grids += [Grid(4, block) for block in (128, 64, 32, 16)] if bits == 4 else []
    for grid in (g for g in grids if features % (g.block or 1) == 0):
        size = grid.byte_size(channels, features)
        name = f"int{grid.bits}" + (f" in blocks of {grid.block}" if grid.block else "")
        name += ", with float arithmetic" * can_round
        found.append(Option(name, size + slow, evidence.weight_error(grid), grid))
    size = Grid(8).byte_size(channels, features)
    for way in [None, *[smoothing] * bool(smoothing)] if can_round else ():
        noise = evidence.input_error(way, is_static=is_static)
        for grid in [Grid(8, paired=True), *[Grid(8)] * (not is_static)]:
            cost = size + count * (
                _UNSIGNED_ARITHMETIC * (not grid.paired) + _SMOOTHING * bool(way)
            )
            found.append(
                Option("int8", cost, noise + evidence.weight_error(grid, way), grid, True, way)
            )
    return [option for option in found if np.isfinite(option.error)]
