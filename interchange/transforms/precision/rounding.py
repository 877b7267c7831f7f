"""Rounds a matrix of [channels, features] to integer codes.

Features are rounded one after another, and each takes up the errors of those before it as far as
their inputs are correlated. That is GPTQ (Frantar et al., 2022) in the form that needs no inverse.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interchange.tensors import Array

_CHUNK = 2**19  # Elements that are rounded at a time, which bounds the temporaries.
_BATCH = 64  # Features whose errors are passed on in one matrix product.
_CLIPPINGS = (1.0, 0.94, 0.88, 0.82)  # Of a block's range. With 16 levels, finer steps repay it.
_PAIR_LIMIT = 128
"""Without VNNI, x86 adds two products of uint8 and int8 in 16 bits, and saturates silently. So two
neighbouring codes may add up to no more than 32767 / 255."""


@dataclass(frozen=True)
class Grid:
    """The levels of a weight. Four bits have a zero point; more are symmetric."""

    bits: int
    block: int | None = None
    """The features that share a scale. None is all those of a channel."""
    paired: bool = False
    """Whether neighbouring codes keep to the limit that the fastest integer kernels have."""

    @property
    def limits(self) -> tuple[int, int]:
        top = 2 ** (self.bits - 1) - 1
        return (0, 15) if self.bits == 4 else (-top, top)

    def byte_size(self, channels: int, features: int) -> float:
        per_scale = (2 if self.block else 4) + 0.5 * (self.bits == 4)
        scales = channels * features // (self.block or features)
        return channels * features * (0.5 if self.bits == 4 else 1) + scales * per_scale


class FeatureGroup(NamedTuple):
    """Features whose errors offset each other."""

    order: Array
    """Their positions, in the order of rounding."""
    feedback: Array
    """[i, j] is the share of the i-th one's error that is added to the j-th. Strictly upper."""


@dataclass
class Compensation:
    spans: list[FeatureGroup]
    residual: Array
    """For each feature, the weight of that part of its squared error which none can take up."""

    @classmethod
    def none(cls, features: int) -> "Compensation":
        """Plain rounding."""
        return cls([], np.ones(features, np.float32))

    @classmethod
    def of(cls, hessians: list[Array], damping: float) -> "Compensation":
        """From the blocks along the diagonal of the error's Hessian, which it overwrites."""
        from scipy.linalg import cholesky  # Slow to import. Unlike NumPy's, it works in place.

        spans, residuals, start = [], [], 0
        floor = np.mean(np.concatenate([block.diagonal() for block in hessians])) * damping / 10
        for block in hessians:
            order = np.argsort(block.diagonal(), kind="stable")
            hessian = block[np.ix_(order, order)].astype(np.float64)
            hessian[np.diag_indices(len(order))] += hessian.diagonal() * damping + floor
            factor = cholesky(hessian.T, overwrite_a=True, check_finite=False).T[::-1, ::-1]
            np.divide(factor, factor.diagonal(), out=block)
            np.fill_diagonal(block, 0)
            spans.append(FeatureGroup(start + order[::-1], block))
            residuals.append(factor.diagonal()[::-1][np.argsort(order)] ** 2)
            start += len(order)
            del hessian, factor  # Or they would stand beside the next ones.
        return cls(spans, np.concatenate(residuals))


class Codes(NamedTuple):
    """A matrix that is near `(codes - zero) * scale`, with a scale for each channel and block."""

    grid: Grid
    codes: Array
    scale: Array
    zero: Array | None

    def decoded(self) -> Array:
        blocks = self.codes.reshape(*self.scale.shape, -1).astype(np.float32)
        blocks -= 0 if self.zero is None else self.zero[..., None]
        return (blocks * self.scale[..., None]).reshape(self.codes.shape)


def scales(matrix: Array, grid: Grid, clipping: float = 1.0) -> tuple[Array, Array | None]:
    """The scale and any zero point of each channel and block."""
    blocks = matrix.reshape(len(matrix), -1, grid.block or matrix.shape[1])
    low, high = (bound * clipping for bound in (blocks.min(2, initial=0), blocks.max(2, initial=0)))
    scale = (high - low if grid.bits == 4 else np.maximum(high, -low)) / grid.limits[1]
    if grid.paired:
        sums = matrix[:, :-1:2] + matrix[:, 1::2]
        scale = np.maximum(scale, abs(sums).max(1, initial=0, keepdims=True) / _PAIR_LIMIT)
    dtype = np.float16 if grid.block else np.float32
    scale = np.maximum(scale.astype(dtype), np.finfo(dtype).tiny / 2**10 if grid.block else 1e-20)
    return scale, np.rint(-low / scale).clip(0, 15).astype(np.int8) if grid.bits == 4 else None


def round_matrix(
    matrix: Array, grid: Grid, compensation: Compensation, smoothing: Array | None = None
) -> Codes:
    """The codes of `matrix * smoothing`, for inputs that are divided by `smoothing`."""
    factors = np.ones(matrix.shape[1], np.float32) if smoothing is None else smoothing
    rows = max(_CHUNK // matrix.shape[1], 1)
    chunks = (matrix[start : start + rows] * factors for start in range(0, len(matrix), rows))
    parts = [_round_chunk(chunk, grid, compensation, factors) for chunk in chunks]
    codes, scale, zero = zip(*parts, strict=True)
    zeros = np.concatenate(zero) if grid.bits == 4 else None
    return Codes(grid, np.concatenate(codes), np.concatenate(scale), zeros)


def _round_chunk(
    matrix: Array, grid: Grid, compensation: Compensation, factors: Array
) -> tuple[Array, Array, Array | None]:
    scale, zero = _best_scales(matrix, grid, compensation.residual / factors**2)
    # From here on, a row holds one feature, in units of its steps.
    width = grid.block or matrix.shape[1]
    steps = np.repeat(scale.T.astype(np.float32), width, 0)
    levels = matrix.T / steps + (0 if zero is None else np.repeat(zero.T, width, 0))
    steps /= factors[:, None]
    low, high = grid.limits
    codes = np.zeros((len(levels) + 1, len(matrix)), np.float32)  # The last may lack a neighbour.

    def settle(feature: int, wanted: Array) -> None:
        least, most = low, high
        if grid.paired:
            other = codes[feature ^ 1]
            least, most = (
                np.maximum(-_PAIR_LIMIT - other, low),
                np.minimum(_PAIR_LIMIT - other, high),
            )
        np.minimum(np.maximum(np.rint(wanted), least), most, out=codes[feature])

    for order, feedback in compensation.spans:
        errors = np.zeros((len(order), len(matrix)), np.float32)
        for start in range(0, len(order), _BATCH):
            owed = feedback[:start, start : start + _BATCH].T @ errors[:start]
            for at, feature in enumerate(order[start : start + _BATCH].tolist(), start):
                extra = owed[at - start] + feedback[start:at, at] @ errors[start:at]
                settle(feature, levels[feature] + extra / steps[feature])
                errors[at] = (levels[feature] - codes[feature]) * steps[feature]
    if not compensation.spans:
        for feature, wanted in enumerate(levels):
            settle(feature, wanted)
    return codes[:-1].T.astype(np.int8), scale, zero


def _best_scales(matrix: Array, grid: Grid, importance: Array) -> tuple[Array, Array | None]:
    """For four bits, those of the clipping that leaves the least error in each block."""
    if grid.bits != 4:
        return scales(matrix, grid)
    options = [scales(matrix, grid, clipping) for clipping in _CLIPPINGS]
    blocks = matrix.reshape(*options[0][0].shape, -1)
    weights = (importance / importance.max()).astype(np.float32).reshape(blocks.shape[1:])

    def error(scale: Array, zero: Array) -> Array:
        step, least = scale[..., None].astype(np.float32), -zero[..., None].astype(np.float32)
        difference = np.rint(blocks / step).clip(least, least + 15) * step - blocks
        return np.einsum("cbf,bf->cb", difference**2, weights)  # type: ignore[no-any-return]

    best = np.argmin([error(scale, zero) for scale, zero in options if zero is not None], 0)
    return np.choose(best, [s for s, _ in options]), np.choose(best, [z for _, z in options])
