"""Normalisations fused with the sums and embeddings before them."""

import numpy as np

from executor.reference.kernels.arguments import checked_axis
from executor.reference.kernels.microsoft import microsoft_kernel, plus, standard, standard_outputs
from executor.reference.kernels.numerics import computes_wide
from executor.reference.kernels.reduction import reduce_mean
from executor.reference.registry import kernel
from interchange.tensors import Array, DType


@kernel("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Array, Array]:
    y = standard("RMSNormalization", x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return y, _inverse_rms(x, axis, epsilon)


def _inverse_rms(x: Array, axis: int, epsilon: float) -> Array:
    squares = np.square(x, dtype=np.result_type(x, np.float32))
    axes = tuple(range(checked_axis(axis, x.ndim), x.ndim))
    return np.asarray(1 / np.sqrt(reduce_mean(squares, axes, True) + epsilon))


@microsoft_kernel("SkipLayerNormalization")
def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float,
    float_type: DType,
) -> tuple[Array, ...]:
    total = _wide_sum(x, skip, bias)
    gamma, beta = gamma.astype(total.dtype), None if beta is None else beta.astype(total.dtype)
    stash = 11 if float_type == np.float64 else 1
    y, mean, inverse = standard_outputs(
        "LayerNormalization", total, gamma, beta, epsilon=epsilon, stash_type=stash
    )
    return y.astype(x.dtype, copy=False), mean, inverse, total.astype(x.dtype, copy=False)


@microsoft_kernel("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float
) -> tuple[Array, ...]:
    total = _wide_sum(x, skip, bias)
    y, inverse = simplified_layer_normalization(
        total, gamma, axis=-1, epsilon=epsilon, stash_type=1
    )
    return y, np.zeros_like(inverse), inverse, total.astype(x.dtype, copy=False)


def _wide_sum(x: Array, skip: Array, bias: Array | None) -> Array:
    return plus(np.add(x, skip, dtype=np.result_type(x, np.float32)), bias)


@microsoft_kernel("EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float,
    mask_index_type: int = 1,  # whether the second output is of use; it is the same either way
) -> tuple[Array, Array, Array]:
    if position_ids is None:
        position_ids = np.arange(input_ids.shape[1])
    segment = None
    if segments is not None and segment_ids is not None:
        segment = standard("Gather", segments, segment_ids)
    total = _wide_sum(
        standard("Gather", words, input_ids), standard("Gather", positions, position_ids), segment
    )
    gamma, beta = gamma.astype(total.dtype), beta.astype(total.dtype)
    y = standard("LayerNormalization", total, gamma, beta, epsilon=epsilon)
    lengths = np.zeros(len(input_ids)) if mask is None else (mask == 1).sum(1)
    return y.astype(words.dtype), lengths.astype(np.int32), total.astype(words.dtype)


@microsoft_kernel("GroupNorm")
@computes_wide
def group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    groups: int,
    activation: int,
    channels_last: int,
    epsilon: float,
) -> Array:
    channel_axis = -1 if channels_last else 1
    x = np.moveaxis(x, channel_axis, 1)
    y = standard("GroupNormalization", x, gamma, beta, num_groups=groups, epsilon=epsilon)
    return np.moveaxis(y * standard("Sigmoid", y) if activation else y, 1, channel_axis)
