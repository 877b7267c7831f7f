"""onnxruntime's fused operators, differentiated as the standard ones that they stand for."""

from collections.abc import Sequence
from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from interchange.autodiff.axes import (
    axes_of,
    count_up,
    quotient,
    required_rank,
    reshaped,
    scalar,
    swap_last_axes,
)
from interchange.autodiff.cotangents import zeros_like
from interchange.autodiff.dtypes import INDEX, SINGLE, converted, widened
from interchange.autodiff.registry import Gradients, decomposition, discrete, straight_through_form
from interchange.autodiff.rules import quantization
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.expression import Call
from interchange.builder.sizes import Size, as_shape, rank_of, size_of
from interchange.builder.upgrades.retired import RETIRED
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.operators import MICROSOFT
from interchange.operators.microsoft import FUSED_ACTIVATIONS
from interchange.tensors import numpy_type

fused = partial(decomposition, domain=MICROSOFT)
unrounded = partial(straight_through_form, domain=MICROSOFT)


def _refuse(**features: object) -> None:
    for name, value in features.items():
        if isinstance(value, Value) or value:
            raise BuildError(f"there is no gradient rule for this operator with {name}.")


def _plus(x: Value, *terms: Value | None) -> Value:
    return sum((term for term in terms if term is not None), x)


@fused("BiasAdd")
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@fused("BiasGelu", "Gelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    return op.gelu(_plus(x, bias))


@fused("FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return op.gelu(_plus(x, bias), approximate="tanh")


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
    _refuse(**{f"the activation {activation!r}": activation not in FUSED_ACTIVATIONS})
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
    _refuse(so_many_activation_params=len(activation_params) > len(names))
    y = _plus(apply("Conv", [x, w, b], geometry)[0], addend)
    return _activated(y, activation, **dict(zip(names, activation_params, strict=False)))


@decomposition("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, Value]:
    x, axes = widened(x), list(range(axis, 0)) if axis < 0 else axes_of(x, axis)
    factor = op.reciprocal(op.sqrt(op.reduce_mean(x * x, axes) + epsilon))
    return converted(x * factor, scale.dtype) * scale, converted(factor, numpy_type(stash_type))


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
    total = _plus(x, skip, bias)
    return *apply("LayerNormalization", [total, gamma, beta], {"epsilon": epsilon}, 3), total


@fused("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float
) -> Gradients:
    total = _plus(x, skip, bias)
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


def _split_heads(x: Value, count: int) -> Value:
    heads = reshaped(x, size_of(x, 0), size_of(x, 1), count, quotient(size_of(x, 2), count))
    return op.transpose(heads, perm=[0, 2, 1, 3])


def _part(x: Value, start: Size, length: Size) -> Value:
    return op.slice(x, as_shape([start]), as_shape([start + length]))


def _kept_keys(mask: Value, batch: Size, keys: Size) -> Value:
    """Any of the encodings of a mask, as booleans that broadcast against the scores."""
    rank = required_rank(mask)
    _refuse(a_mask_of_rank_4=rank > 3)
    if rank > 1:
        return op.unsqueeze(mask > 0, [1, 2][: 4 - rank])
    # Each row's end and, if there are twice as many numbers as rows, each row's start.
    bounds = op.reshape(converted(mask, INDEX), [-1, 1, 1, 1])
    ends, starts = (_part(op.concat(bounds, bounds, axis=0), at, batch) for at in (0, batch))
    starts = op.where(op.equal(op.size(mask), scalar(2 * batch)), starts, 0)
    return (starts <= count_up(keys)) & (count_up(keys) < ends)


def _attend(
    qkv: Sequence[Value],
    past: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
) -> tuple[Value, Value, Value, Value]:
    """The result, the keys and values with their past, and the masked scores."""
    q, k, v = qkv
    if past:
        k, v = op.concat(past[0], k, axis=2), op.concat(past[1], v, axis=2)
    batch, queries, keys = size_of(q, 0), size_of(q, 2), size_of(k, 2)
    factor = scale or op.reciprocal(op.sqrt(scalar(size_of(q, 3), q.dtype)))
    scores = widened(_plus((q * factor) @ swap_last_axes(k), bias))
    if mask is not None:
        kept = _kept_keys(mask, batch, keys)
        scores = scores + converted(~kept, scores.dtype) * mask_filter_value
    if unidirectional:
        last = op.unsqueeze(count_up(queries), [1]) + (size_of(past[0], 2) if past else 0)
        is_seen = (count_up(keys) <= last) | op.equal(scalar(queries), 1)
        scores = op.where(is_seen, scores, float(np.finfo(SINGLE).min))
    y = op.transpose(converted(op.softmax(scores), v.dtype) @ v, perm=[0, 2, 1, 3])
    y = reshaped(y, batch, queries, size_of(v, 1) * size_of(v, 3))
    return y, k, v, converted(scores, v.dtype)


@fused("Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int],
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
    do_rotary: int,
    rotary_embedding_dim: int | None,  # is for do_rotary
    past_present_share_buffer: int,
    call: Call,
) -> Gradients:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    _refuse(past_sequence_length=past_sequence_length)
    sizes = {"split": qkv_hidden_sizes} if qkv_hidden_sizes else {"num_outputs": 3}
    qkv = [_split_heads(p, num_heads) for p in op.split(_plus(x @ weights, bias), axis=-1, **sizes)]
    seen = [] if past is None else [op.gather(past, part) for part in (0, 1)]
    y, k, v, _ = _attend(qkv, seen, mask, attention_bias, scale, mask_filter_value, unidirectional)
    if len(call.outputs) == 1:
        return y
    return y, op.concat(op.unsqueeze(k, [0]), op.unsqueeze(v, [0]), axis=0)


@fused("MultiHeadAttention")
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *shared_buffer: Value | None,
    num_heads: int,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
) -> Gradients:
    _refuse(packed_inputs=k is None or v is None, past_sequence_length=shared_buffer)
    assert k is not None
    assert v is not None
    qkv, width = [], size_of(q, 2)
    for index, x in enumerate((q, k, v)):
        # Keys and values of rank 4 come from a cross-attention cache, and already hold their bias.
        if index == 0 or required_rank(x) == 3:
            own = None if bias is None else _part(bias, index * width, size_of(x, 2))
            x = _split_heads(_plus(x, own), num_heads)
        qkv.append(x)
    seen = [x for x in (past_key, past_value) if x is not None]
    return _attend(qkv, seen, mask, attention_bias, scale, mask_filter_value, unidirectional)


discrete("MurmurHash3", "Tokenizer", domain=MICROSOFT)
fused("DequantizeLinear")(quantization.dequantize_linear)
unrounded("QuantizeLinear")(quantization.quantize_linear)


@unrounded("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    return _plus(quantization.matmul_integer(a, b, None, zero) * scale, bias)


@unrounded("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = converted(quantization.matmul_integer(a, b, a_zero, b_zero), b_scale.dtype)
    return _plus(sums * (a_scale * b_scale), bias)
