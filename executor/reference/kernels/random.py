"""Operators that draw random numbers. Asking for `rng` keeps them from being folded."""

from collections.abc import Sequence

import numpy as np
from numpy.random import RandomState

from executor.reference.kernels.arguments import checked_shape
from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.tensors import Array, DType, numpy_type

_DRAWN_AS = np.dtype(np.float64)


def _result_type(dtype: int | None, like: Array) -> DType:
    return numpy_type(dtype) if dtype else like.dtype


def _normal(
    rng: RandomState, shape: Sequence[int], dtype: DType, mean: float, scale: float
) -> Array:
    return rng.normal(mean, scale, checked_shape(shape, _DRAWN_AS)).astype(dtype, copy=False)


def _uniform(
    rng: RandomState, shape: Sequence[int], dtype: DType, low: float, high: float
) -> Array:
    draws = rng.uniform(low, high, checked_shape(shape, _DRAWN_AS)).astype(dtype, copy=False)
    # Rounding may carry a draw up to `high`, which the interval leaves out.
    bounds = np.array([high, low]).astype(dtype)
    return np.where(draws == bounds[0], np.nextafter(*bounds), draws)


@kernel("RandomNormal")
def random_normal(
    *, shape: Sequence[int], dtype: int, mean: float, scale: float, rng: RandomState
) -> Array:
    return _normal(rng, shape, numpy_type(dtype), mean, scale)


@kernel("RandomNormalLike")
def random_normal_like(
    like: Array, *, dtype: int | None, mean: float, scale: float, rng: RandomState
) -> Array:
    return _normal(rng, like.shape, _result_type(dtype, like), mean, scale)


@kernel("RandomUniform")
def random_uniform(
    *, shape: Sequence[int], dtype: int, low: float, high: float, rng: RandomState
) -> Array:
    return _uniform(rng, shape, numpy_type(dtype), low, high)


@kernel("RandomUniformLike")
def random_uniform_like(
    like: Array, *, dtype: int | None, low: float, high: float, rng: RandomState
) -> Array:
    return _uniform(rng, like.shape, _result_type(dtype, like), low, high)


@kernel("Bernoulli")
def bernoulli(probability: Array, *, dtype: int | None, rng: RandomState) -> Array:
    chance = probability.astype(np.float64)
    if not np.all((chance >= 0) & (chance <= 1)):
        raise ValueError("probabilities must lie between 0 and 1")
    return np.asarray(rng.random_sample(chance.shape) < chance, _result_type(dtype, probability))


@kernel("Multinomial")
def multinomial(logits: Array, *, dtype: int, sample_size: int, rng: RandomState) -> Array:
    if logits.ndim != 2:
        raise ValueError("the input must have the shape [batch, classes]")
    draws = rng.random_sample(checked_shape([len(logits), sample_size], _DRAWN_AS))
    wide = logits.astype(np.float64)
    totals = np.exp(wide - wide.max(1, keepdims=True)).cumsum(1)
    if np.isnan(totals).any():
        raise ValueError("each row needs a finite log-probability, and no NaN or +infinity")
    samples = np.empty(draws.shape, numpy_type(dtype))
    for row, total in enumerate(totals):
        samples[row] = total.searchsorted(draws[row] * total[-1], "right")
    return samples


@kernel("Dropout", since=12)
def dropout(
    data: Array, ratio: Array | None = None, training: Array | None = None, *, rng: RandomState
) -> tuple[Array, Array]:
    if training is None or not training.item():
        return data, np.broadcast_to(True, data.shape)
    dropped = 0.5 if ratio is None else float(ratio.item())
    if not 0 <= dropped < 1:
        raise ValueError(f"the ratio must be at least 0 and below 1, not {dropped}")
    mask = np.asarray(rng.random_sample(data.shape) >= dropped)
    return _scale(data, mask, factor=1 / (1 - dropped)).astype(data.dtype, copy=False), mask


@computes_wide
def _scale(data: Array, mask: Array, *, factor: float) -> Array:
    return np.asarray(data * mask * factor)


@kernel("Dropout", since=10)
def dropout_10(data: Array, *, ratio: float) -> tuple[Array, Array]:
    """Before opset 12 there is no training mode, so nothing is dropped."""
    return data, np.broadcast_to(True, data.shape)


@kernel("Dropout", since=7)
def dropout_7(data: Array, *, ratio: float) -> tuple[Array, Array]:
    """Before opset 10, the mask has the type of the data."""
    return data, np.broadcast_to(np.ones((), data.dtype), data.shape)
