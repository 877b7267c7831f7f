"""Normalisations over batches, instances, groups, layers and neighbouring channels."""

from math import prod

import numpy as np

from executor.reference.kernels.arguments import checked_axes, checked_axis, chosen, per_channel
from executor.reference.kernels.numerics import computes_wide, working_type
from executor.reference.kernels.reduction import reduce_l1, reduce_l2, reduce_mean
from executor.reference.kernels.short_rows import broadcast_into
from executor.reference.registry import kernel
from interchange.tensors import Array, numpy_type


def standardize(x: Array, axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    """A new array with zero mean and unit variance from `axis` on; the mean; 1 / deviation."""
    rows = x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))
    mean = reduce_mean(rows, (1,), True)
    centered = rows - mean
    inverse = 1 / np.sqrt(_mean_square(centered) + epsilon)
    centered *= inverse
    reduced = x.shape[:axis] + (1,) * (x.ndim - axis)
    return centered.reshape(x.shape), mean.reshape(reduced), inverse.reshape(reduced)


def _mean_square(rows: Array) -> Array:
    # BLAS needs no temporary, but its sums are not pairwise, which long rows need.
    if rows.shape[1] > 8192:
        return reduce_mean(np.square(rows), (1,), True)
    return np.asarray(np.vecdot(rows, rows)[:, None] / rows.shape[1])


def _stash(stash_type: int) -> np.dtype:
    """Some files have 0, which names no type. onnxruntime takes it for the default."""
    return numpy_type(stash_type or 1)


def _stashed(x: Array, stash_type: int) -> Array:
    """In the type of the statistics: what `stash_type` asks, but never less than x or float32."""
    return x.astype(working_type(x.dtype, _stash(stash_type)), copy=False)


@kernel("LayerNormalization")
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    wide = _stashed(x, stash_type)
    y, mean, inverse = standardize(wide, checked_axis(axis, x.ndim), epsilon)
    y *= scale
    if bias is not None:
        y += bias
    stash = _stash(stash_type)
    return y.astype(x.dtype, copy=False), mean.astype(stash), inverse.astype(stash)


@kernel("RMSNormalization", since=23)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    axis = checked_axis(axis, x.ndim)
    wide = _stashed(x, stash_type)
    rows = wide.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))
    y = (rows / np.sqrt(_mean_square(rows) + epsilon)).reshape(x.shape)
    return np.asarray(y * np.broadcast_to(scale, x.shape), scale.dtype)


@kernel("InstanceNormalization")
@computes_wide
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return _scale_channels(standardize(x, 2, epsilon)[0], scale, bias)


@kernel("GroupNormalization", since=21)
def group_normalization(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Array:
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"{x.shape[1]} channels cannot be split into {num_groups} groups")
    wide = _stashed(x, stash_type)
    groups = wide.reshape(len(x), num_groups, prod(x.shape[1:]) // num_groups)
    y = standardize(groups, 2, epsilon)[0].reshape(x.shape)
    return _scale_channels(y, scale, bias).astype(x.dtype, copy=False)


@kernel("GroupNormalization", since=18)
def group_normalization_18(
    x: Array, scale: Array, bias: Array, *, epsilon: float, num_groups: int
) -> Array:
    # This version has one scale and one bias for each group, not for each channel.
    scale, bias = (np.repeat(v, x.shape[1] // max(num_groups, 1)) for v in (scale, bias))
    return group_normalization(x, scale, bias, epsilon=epsilon, num_groups=num_groups)


def _scale_channels(y: Array, scale: Array, bias: Array) -> Array:
    broadcast_into(y, np.multiply, y, per_channel(scale, y))
    return broadcast_into(y, np.add, y, per_channel(bias, y))


@kernel("BatchNormalization", since=14)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> tuple[Array, ...]:
    return _normalize_batch(x, [scale, bias, mean, variance], epsilon, momentum, training_mode)[:3]


@kernel("BatchNormalization", since=7)
def batch_normalization_7(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    output_count: int,
    spatial: int = 1,
) -> tuple[Array, ...]:
    # Before opset 14, a node trains if it lists more than one output.
    data = x if spatial else x.reshape(len(x), prod(x.shape[1:]))
    parameters = [value.reshape(-1) for value in (scale, bias, mean, variance)]
    y, *statistics = _normalize_batch(data, parameters, epsilon, momentum, output_count > 1)
    return y.reshape(x.shape), *(value.reshape(mean.shape) for value in statistics)


def _normalize_batch(
    x: Array, parameters: list[Array], epsilon: float, momentum: float, training: int
) -> tuple[Array, ...]:
    """The result and, in training, the running and the current mean and variance."""
    dtype = working_type(x.dtype)
    data = (x[:, None] if x.ndim == 1 else x).astype(dtype, copy=False)
    stored = parameters[2].dtype
    scale, bias, mean, variance = (per_channel(v, data).ravel().astype(dtype) for v in parameters)
    statistics: list[Array] = []
    if training:
        axes = (0, *range(2, data.ndim))
        count = np.float64(len(data) * prod(data.shape[2:]))
        centre = data.sum(axes, np.float64) / count
        current = [centre, np.square(data - per_channel(centre, data)).sum(axes) / count]
        pairs = zip((mean, variance), current, strict=True)
        statistics = [old * momentum + new * (1 - momentum) for old, new in pairs] + current
        mean, variance = (value.astype(dtype) for value in current)
    factor = scale / np.sqrt(variance + epsilon)
    centered = broadcast_into(np.empty_like(data), np.subtract, data, per_channel(mean, data))
    y = _scale_channels(centered, factor, bias)
    return y.reshape(x.shape).astype(x.dtype, copy=False), *(v.astype(stored) for v in statistics)


@kernel("LpNormalization")
@computes_wide
def lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    norm = chosen("p", p, {1: reduce_l1, 2: reduce_l2})(x, (checked_axis(axis, x.ndim),), True)
    return np.asarray(x / np.where(norm == 0, 1, norm), x.dtype)


@kernel("MeanVarianceNormalization", since=9)
@computes_wide
def mean_variance_normalization(x: Array, *, axes: tuple[int, ...], epsilon: float = 1e-9) -> Array:
    if x.size == 0:
        return x
    axes = tuple(checked_axes(axes or range(x.ndim), x.ndim))
    centered = x - reduce_mean(x, axes, True)
    deviation = np.sqrt(reduce_mean(np.square(centered), axes, True))
    return np.asarray(centered / (deviation + epsilon))


@kernel("LRN")
@computes_wide
def lrn(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    if size < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    squares = np.square(x)
    sums = squares.copy()
    for shift in range(1, min(size // 2 + 1, x.shape[1])):
        sums[:, :-shift] += squares[:, shift:]
        if shift <= (size - 1) // 2:
            sums[:, shift:] += squares[:, :-shift]
    return np.asarray(x / (bias + alpha / size * sums) ** beta)
