"""Fused activations, products, normalisations and embeddings."""

from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from interchange.autodiff.axes import along, count_up, required_rank, swap_last_axes
from interchange.autodiff.cotangents import zeros_like
from interchange.autodiff.dtypes import converted, widened
from interchange.autodiff.registry import Gradients, decomposition
from interchange.autodiff.rules.microsoft import fused, plus, refuse
from interchange.autodiff.rules.normalization import Standardized, trailing_axes
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import rank_of, reshape_like, size_of
from interchange.builder.upgrades.retired import RETIRED
from interchange.builder.value import Value
from interchange.operators.microsoft import FUSED_ACTIVATIONS
from interchange.tensors import numpy_type


@fused("BiasAdd")
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@fused("BiasGelu", "Gelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    return op.gelu(plus(x, bias))


@fused("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return op.gelu(plus(x, bias), approximate="tanh")


@fused("GemmFastGelu")
def gemm_fast_gelu(x: Value, w: Value, bias: Value | None = None) -> Value:
    return fast_gelu(x @ w, bias)


@fused("QuickGelu")
def quick_gelu(x: Value, *, alpha: float) -> Value:
    return x * op.sigmoid(x * alpha)


@fused("BiasSplitGelu")
def bias_split_gelu(x: Value, bias: Value) -> Value:
    values, gates = op.split(x + bias, axis=-1, num_outputs=2)
    return values * gates * (op.erf(gates * sqrt(0.5)) + 1) * 0.5  # Gelu needs opset 20.


@fused("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float,
    transA: int,
    transB: int,
    transBatchA: int,
    transBatchB: int,
) -> Value:
    y = _arranged(a, transBatchA, transA) @ _arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


def _arranged(x: Value, rows_lead: int, transposed: int) -> Value:
    if rows_lead and (rank := required_rank(x)) > 2:
        x = op.transpose(x, perm=[*range(1, rank - 1), 0, rank - 1])
    return swap_last_axes(x) if transposed and rank_of(x) != 1 else x


def _activated(y: Value, activation: str, **parameters: Any) -> Value:
    given = {name: value for name, value in parameters.items() if value is not None}
    if not activation:
        return y
    refuse(**{f"the activation {activation!r}": activation not in FUSED_ACTIVATIONS})
    if activation in RETIRED:
        return RETIRED[activation](y, **given)
    return op.clip(y, **given) if activation == "Clip" else apply(activation, [y], given)[0]


@fused("FusedGemm")
def fused_gemm(
    *inputs: Value,
    activation: str,
    activation_alpha: float | None,
    activation_beta: float | None,
    activation_gamma: float | None,
    **attributes: Any,
) -> Value:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(apply("Gemm", inputs, attributes)[0], activation, **given)


@fused("FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str,
    activation_params: Sequence[float],
    **geometry: Any,
) -> Value:
    names = FUSED_ACTIVATIONS.get(activation, ())
    refuse(so_many_activation_params=len(activation_params) > len(names))
    y = plus(apply("Conv", [x, w, b], geometry)[0], addend)
    return _activated(y, activation, **dict(zip(names, activation_params, strict=False)))


def channels_first(x: Value, channels_last: int = 1) -> Value:
    if not channels_last:
        return x
    last = required_rank(x) - 1
    return op.transpose(x, perm=[0, last, *range(1, last)])


def channels_back(x: Value, channels_last: int = 1) -> Value:
    return op.transpose(x, perm=[0, *range(2, required_rank(x)), 1]) if channels_last else x


@fused("NhwcConv")
def nhwc_conv(x: Value, w: Value, b: Value | None = None, **geometry: Any) -> Value:
    return channels_back(op.conv(channels_first(x), channels_first(w), b, **geometry))


@fused("CDist")
def pairwise_distances(a: Value, b: Value, *, metric: str) -> Value:
    refuse(**{f"the metric {metric!r}": metric not in ("euclidean", "sqeuclidean")})
    norm = op.reduce_l2 if metric == "euclidean" else op.reduce_sum_square
    return norm(op.unsqueeze(a, [1]) - b, [-1], keepdims=0)


@fused("GroupNorm")
def group_norm(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    groups: int,
    activation: int,
    channels_last: int,
    epsilon: float,
) -> Value:
    wide, ones = widened(channels_first(x, channels_last)), np.ones(groups)
    normal = op.instance_normalization(
        op.reshape(wide, [0, groups, -1]), ones, 0 * ones, epsilon=epsilon
    )
    gamma, beta = (along(converted(part, wide.dtype), 1, wide) for part in (gamma, beta))
    y = reshape_like(normal, wide) * gamma + beta
    return converted(channels_back(y * op.sigmoid(y) if activation else y, channels_last), x.dtype)


@decomposition("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, Value]:
    normal = Standardized.of(x, trailing_axes(x, axis), epsilon, is_centered=False)
    y = converted(normal.values, scale.dtype) * scale
    return y, converted(normal.factor, numpy_type(stash_type))


@fused("SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float,
) -> Gradients:
    total = plus(x, skip, bias)
    return *apply("LayerNormalization", [total, gamma, beta], {"epsilon": epsilon}, 3), total


@fused("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float
) -> Gradients:
    total = plus(x, skip, bias)
    y, factor = simplified_layer_normalization(total, gamma, axis=-1, epsilon=epsilon, stash_type=1)
    return y, zeros_like(factor), factor, total


@fused("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float,
    mask_index_type: int,  # With `mask`, it bears only on the second output, which is an integer.
) -> Gradients:
    places = count_up(size_of(ids, 1)) if position_ids is None else position_ids
    total = op.gather(words, ids) + op.gather(positions, places)
    if segments is not None and segment_ids is not None:
        total = total + op.gather(segments, segment_ids)
    return apply("LayerNormalization", [total, gamma, beta], {"epsilon": epsilon})[0], None, total
