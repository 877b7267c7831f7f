"""Attention in its softmax and its linear forms, and rotary embeddings."""

from math import sqrt

import numpy as np

from executor.reference.kernels.activation import softmax
from executor.reference.kernels.arguments import allocate, chosen
from executor.reference.kernels.linear_algebra import matmul
from executor.reference.kernels.numerics import computes_wide, working_type
from executor.reference.program import Subgraph
from executor.reference.registry import kernel
from interchange.limits import check_deadline
from interchange.tensors import Array, DType, numpy_type


@kernel("Attention", since=23)
def attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> tuple[Array, Array, Array, Array]:
    """Half-precision inputs are rounded after each stage, as in the operator's function body."""
    if (past_key is None) != (past_value is None):
        raise ValueError("past_key and past_value must be given together")
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise ValueError("qk_matmul_output_mode must be 0 to 3, and window sizes at least -1")
    packed = q.ndim == 3
    q, k, v = (
        split_heads(q, q_num_heads),
        split_heads(k, kv_num_heads),
        split_heads(v, kv_num_heads),
    )
    if k.shape[:3] != v.shape[:3]:
        raise ValueError("K and V must have the same batch size, heads and length")
    offset: Array | int = 0
    if past_key is not None and past_value is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
        offset = past_key.shape[2]
    elif nonpad_kv_seqlen is not None:
        offset = nonpad_kv_seqlen.reshape(-1, 1, 1, 1) - q.shape[2]

    scale = 1 / sqrt(q.shape[3]) if scale is None else scale
    root = q.dtype.type(sqrt(abs(scale)))
    scores = _product_by_heads(q * (root if scale >= 0 else -root), (k * root).mT)
    cap = q.dtype.type(softcap)
    capped = cap * np.tanh(scores / cap) if softcap else scores

    keys = np.arange(k.shape[2])
    ahead = keys - np.arange(q.shape[2])[:, None] - offset
    hidden = ahead > (0 if is_causal else right_window_size if right_window_size >= 0 else np.inf)
    if left_window_size >= 0:
        hidden |= ahead < -left_window_size
    if nonpad_kv_seqlen is not None:
        hidden = hidden | (keys >= nonpad_kv_seqlen.reshape(-1, 1, 1, 1))
    bias = _bias(hidden, attn_mask, q.dtype)
    biased = capped + np.broadcast_to(bias, capped.shape)

    precision = q.dtype if softmax_precision is None else numpy_type(softmax_precision)
    weights = softmax(biased.astype(precision, copy=False), axis=-1).astype(q.dtype, copy=False)
    if (blind := (bias == -np.inf).all(-1, keepdims=True)).any():
        weights = np.where(blind, q.dtype.type(0), weights)
    y = _product_by_heads(weights.astype(v.dtype, copy=False), v).astype(q.dtype, copy=False)
    stages = (scores, capped, biased, weights)
    return merge_heads(y) if packed else y, k, v, stages[qk_matmul_output_mode]


def _bias(hidden: Array, mask: Array | None, dtype: DType) -> Array:
    zero, blocked = dtype.type(0), dtype.type(-np.inf)
    bias: Array = np.where(hidden, blocked, zero)
    if mask is None:
        return bias
    mask = np.where(mask, zero, blocked) if mask.dtype == bool else mask.astype(dtype, copy=False)
    if mask.ndim and (missing := hidden.shape[-1] - mask.shape[-1]) > 0:
        mask = np.concatenate([mask, np.full((*mask.shape[:-1], missing), blocked)], -1)
    return np.asarray(bias + mask)


def split_heads(x: Array, heads: int | None) -> Array:
    """[batch, length, heads * size] as [batch, heads, length, size]. Rank 4 is already split."""
    if x.ndim == 4 and (not heads or x.shape[1] == heads):
        return x
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise ValueError(f"the shape {list(x.shape)} cannot be split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    """[batch, heads, length, size] as [batch, length, heads * size]."""
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def _product_by_heads(a: Array, b: Array) -> Array:
    """`a @ b`, where adjacent heads of `a` share one head of `b`."""
    batch, heads, length, size = a.shape
    shared = b.shape[1]
    if len(b) != batch or not shared or heads % shared:
        raise ValueError(f"the batches differ, or {heads} query heads cannot share {shared} heads")
    product = matmul(a.reshape(batch, shared, heads // shared * length, size), b)
    return product.reshape(batch, heads, length, b.shape[3])


@kernel("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    prob_mod: Subgraph | None,
    scale: float | None,
    score_mod: Subgraph | None,
    softmax_precision: int | None,
) -> Array:
    if not q.ndim == k.ndim == v.ndim == 4 or k.shape[:3] != v.shape[:3]:
        raise ValueError("Q, K and V must have rank 4; K and V may differ only in the last size")
    wide = working_type(q.dtype)
    precision = wide if softmax_precision is None else numpy_type(softmax_precision)
    scores = _product_by_heads(q.astype(wide), k.astype(wide).mT)
    scores *= 1 / sqrt(q.shape[3]) if scale is None else scale
    scores = _modified(scores.astype(precision, copy=False), score_mod)
    weights = _modified(softmax(scores, axis=-1), prob_mod)
    return _product_by_heads(weights.astype(wide, copy=False), v.astype(wide)).astype(q.dtype)


def _modified(values: Array, modifier: Subgraph | None) -> Array:
    if modifier is None:
        return values
    results: tuple[Array, ...] = modifier(values)
    if [(result.shape, result.dtype) for result in results] != [(values.shape, values.dtype)]:
        raise ValueError(
            "a modifier must return one tensor of the shape and type that it was given"
        )
    return results[0]


# Whether the state decays, and whether an update first takes out what the state predicts.
_UPDATE_RULES = {
    "linear": (False, False),
    "gated": (True, False),
    "delta": (False, True),
    "gated_delta": (True, True),
}


@kernel("LinearAttention", since=27)
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    chunk_size: int,  # Only a hint: it does not change the results.
    kv_num_heads: int,
    output_count: int,
    q_num_heads: int,
    scale: float,
    update_rule: str,
    v_num_heads: int = 0,
) -> tuple[Array, Array, Array]:
    if chosen("update_rule", update_rule, _UPDATE_RULES) != (decay is not None, beta is not None):
        raise ValueError("the gated rules alone take decay, and the delta rules alone take beta")
    heads = v_num_heads or kv_num_heads
    wide = working_type(query.dtype)
    q = split_heads(query.astype(wide), q_num_heads)
    k = split_heads(key.astype(wide), kv_num_heads)
    v = split_heads(value.astype(wide), heads)
    if q_num_heads % kv_num_heads or heads % kv_num_heads or (v_num_heads and q.shape != k.shape):
        raise ValueError("q_num_heads or v_num_heads, not both, may be a multiple of kv_num_heads")
    if not q.shape[::2] == k.shape[::2] == v.shape[::2]:
        raise ValueError("query, key and value must have the same batch size and length")
    q, k = (x.repeat(heads // kv_num_heads, 1) for x in (q, k))
    batch, _, steps, size = k.shape
    state = allocate((batch, heads, size, v.shape[3]), wide, 0)
    if past_state is not None:
        if past_state.shape != state.shape:
            raise ValueError(f"past_state must have the shape {list(state.shape)}")
        state[:] = past_state
    gates = None if decay is None else np.exp(split_heads(decay.astype(wide), heads))
    stored = query.dtype if past_state is None else past_state.dtype
    states = allocate((batch, steps if output_count > 2 else 0, *state.shape[1:]), stored)
    y = allocate((*q.shape[:3], v.shape[3]), wide)
    for t in range(steps):
        check_deadline()
        if gates is not None:
            state *= gates[:, :, t, :, None]
        update = v[:, :, t, None]
        if beta is not None:
            update = beta[:, t, :, None, None].astype(wide) * (update - k[:, :, t, None] @ state)
        state += k[:, :, t, :, None] * update
        y[:, :, t, None] = _product_by_heads(q[:, :, t, None], state)
        states[:, t : t + 1] = state[:, None]
    y *= scale or 1 / sqrt(size)
    return merge_heads(y).astype(query.dtype, copy=False), state.astype(stored), states


@kernel("RotaryEmbedding", since=23)
@computes_wide
def rotary_embedding(
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, None if x.ndim == 4 else num_heads)
    size = rotary_embedding_dim or heads.shape[3]
    half = size // 2
    if position_ids is not None:
        cos_cache, sin_cache = cos_cache[position_ids], sin_cache[position_ids]
    if (
        size % 2
        or size > heads.shape[3]
        or not cos_cache.shape[2:] == sin_cache.shape[2:] == (half,)
    ):
        raise ValueError(f"{size} rotated values must be even, fit a head, and be twice the caches")
    cos, sin = cos_cache[:, None], sin_cache[:, None]
    first, second = np.s_[0:size:2, 1:size:2] if interleaved else np.s_[:half, half:size]
    y = heads.copy()
    y[..., first] = cos * heads[..., first] - sin * heads[..., second]
    y[..., second] = sin * heads[..., first] + cos * heads[..., second]
    return y if x.ndim == 4 else merge_heads(y)
