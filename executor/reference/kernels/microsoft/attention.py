"""Fused attention, with or without its projections, a cache and rotary positions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from executor.reference.kernels.attention import merge_heads, split_heads
from executor.reference.kernels.microsoft import (
    microsoft_kernel,
    plus,
    refuse,
    refuse_changed,
    standard,
)
from executor.reference.kernels.numerics import computes_wide
from interchange.tensors import Array


def _scores(q: Array, k: Array, scale: float) -> Array:
    return standard("MatMul", q * (scale or q.shape[-1] ** -0.5), k.mT)


def _kept_keys(mask: Array, batch: int, queries: int, keys: int) -> Array:
    """Any of the encodings of a mask, as booleans that broadcast against the scores."""
    if mask.ndim == 1 and len(mask) in (batch, 2 * batch, 3 * batch + 2):
        starts = mask[batch:, None] if len(mask) == 2 * batch else 0
        mask = (starts <= np.arange(keys)) & (np.arange(keys) < mask[:batch, None])
    if mask.ndim == 2:
        return mask[:, None, None] > 0
    if mask.ndim == 3:
        return mask[:, None] > 0
    if mask.ndim == 4:
        return mask[:, :, keys - queries : keys, :keys] > 0
    raise ValueError(f"a mask of shape {list(mask.shape)} does not suit a batch of {batch}")


def _attend(
    qkv: Sequence[Array],
    past: Sequence[Array] | None,
    mask: Array | None,
    bias: Array | None,
    *,
    scale: float,
    mask_filter_value: float,
    unidirectional: int,
) -> tuple[Array, Array, Array, Array]:
    """The result, the keys and values with their past, and the masked scores."""
    q, k, v = qkv
    seen = 0 if past is None else past[0].shape[2]
    if past is not None:
        k, v = np.concatenate([past[0], k], axis=2), np.concatenate([past[1], v], axis=2)
    queries, keys = q.shape[2], k.shape[2]
    if bias is not None and bias.shape[-1] != keys:
        raise ValueError(f"the attention bias covers {bias.shape[-1]} keys, but there are {keys}")
    scores = plus(_scores(q, k, scale), bias)
    if mask is not None:
        kept = _kept_keys(mask, len(q), queries, keys)
        scores += np.where(kept, 0, mask_filter_value).astype(scores.dtype)
    if unidirectional and queries > 1:
        scores = np.where(np.tri(queries, keys, seen, bool), scores, np.finfo(scores.dtype).min)
    return merge_heads(standard("MatMul", standard("Softmax", scores), v)), k, v, scores


def attend_projected(
    projected: Array,
    mask: Array | None,
    past: Array | None,
    bias: Array | None = None,
    *,
    num_heads: int | None = None,
    qkv_hidden_sizes: Sequence[int],
    do_rotary: int,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int,
    **attributes: Any,
) -> tuple[Array, Array | None]:
    """Self-attention over queries, keys and values that lie side by side."""
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parts = np.split(projected, np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, axis=-1)
    qkv = [split_heads(part, num_heads) for part in parts]
    y, k, v, _ = _attend(qkv, None if past is None else list(past), mask, bias, **attributes)
    return y, np.stack([k, v]) if k.shape == v.shape else None


@microsoft_kernel("Attention")
@computes_wide
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    **attributes: Any,
) -> tuple[Array, Array | None]:
    refuse(past_sequence_length=past_sequence_length)
    projected = plus(standard("MatMul", x, weights), bias)
    return attend_projected(projected, mask, past, attention_bias, **attributes)


@microsoft_kernel("MultiHeadAttention")
@computes_wide
def multi_head_attention(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    **attributes: Any,
) -> tuple[Array, ...]:
    refuse(cache_indirection=cache_indirection)
    qkv = [part for x in (q, k, v) if x is not None for part in _unpacked(x)]
    width = qkv[0].shape[2]
    biases = [None] * 3 if bias is None else np.split(bias, [width, 2 * width])
    # Keys and values of rank 4 come from a cross-attention cache, and already hold their bias.
    qkv = [
        x if x.ndim == 4 else split_heads(plus(x, b), num_heads)
        for x, b in zip(qkv, biases, strict=True)
    ]
    past = None if past_key is None or past_value is None else (past_key, past_value)
    if past is None or past_sequence_length is None:
        return _attend(qkv, past, mask, attention_bias, **attributes)
    # The past is then a buffer of fixed size, which is filled this far.
    seen, room = past_sequence_length.item(), past[0].shape[2]
    if not 0 <= seen <= room - qkv[1].shape[2]:
        raise ValueError(f"past_sequence_length {seen} leaves no room in a cache of {room} steps")
    y, *used, scores = _attend(
        qkv, [x[:, :, :seen] for x in past], mask, attention_bias, **attributes
    )
    rests = (x[:, :, used[0].shape[2] :] for x in past)
    return y, *(np.concatenate(parts, axis=2) for parts in zip(used, rests, strict=True)), scores


def _unpacked(x: Array) -> list[Array]:
    """The parts of an input that is packed as [batch, time, heads, parts, head size]."""
    if x.ndim != 5:
        return [x]
    batch, time, heads, parts, size = x.shape
    return [x[:, :, :, part].reshape(batch, time, heads * size) for part in range(parts)]


@microsoft_kernel("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int,
    num_heads: int,
    rotary_embedding_dim: int,
    is_packed_batching: int = 0,
    scale: float,
) -> Array:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    if position_ids.ndim < 2:  # only the first position
        position_ids = np.tile(position_ids.item() + np.arange(x.shape[-2]), (len(x), 1))
    heads = x
    if x.ndim == 3:
        heads = split_heads(x, num_heads or x.shape[2] // (2 * cos_cache.shape[1]))
    size = rotary_embedding_dim or heads.shape[3]
    y = _rotated(
        heads, position_ids, cos_cache[:, : size // 2], sin_cache[:, : size // 2], interleaved
    )
    return merge_heads(y) if x.ndim == 3 else y


@microsoft_kernel("MRotaryEmbedding")
@computes_wide
def multimodal_rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int,
    scale: float,
    **attributes: Any,
) -> Array:
    """Each frequency turns by one of a token's three positions: in time, height or width."""
    streams, frequencies = np.repeat(range(3), mrope_section), np.arange(sum(mrope_section))
    if mrope_layout:
        streams = frequencies % 3
        streams *= frequencies < 3 * np.array(mrope_section)[streams]
    positions = position_ids.reshape(3, -1)[streams].T
    cos, sin = (scale * cache[positions, frequencies] for cache in (cos_cache, sin_cache))
    tokens = np.arange(len(positions)).reshape(position_ids.shape[1:])
    return rotary_embedding(x, tokens, cos, sin, scale=1, **attributes)


def _rotated(x: Array, positions: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    attributes: dict[str, Any] = {
        "interleaved": interleaved,
        "rotary_embedding_dim": 2 * cos.shape[1],
    }
    return standard("RotaryEmbedding", x, cos, sin, positions, **attributes)


@microsoft_kernel("GroupQueryAttention")
@computes_wide
def group_query_attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_positions: Array,
    total_length: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    softcap: float,
    local_window_size: int,
    do_rotary: int,
    rotary_interleaved: int,
    smooth_softmax: int,
    sliding_window_cache: int,
    causal: int,
    qk_norm_epsilon: float,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    **further: Any,
) -> tuple[Array, Array, Array]:
    refuse_changed("GroupQueryAttention", further)
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    if k is None or v is None:
        heads = split_heads(q, num_heads + 2 * kv_num_heads)
        q, k, v = np.split(heads, [num_heads, num_heads + kv_num_heads], axis=1)
    else:
        q, k, v = split_heads(q, num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    time, total = q.shape[2], total_length.item()
    lengths = last_positions.reshape(-1, 1) + 1
    if past_key is not None and past_key.shape[3] != k.shape[3]:
        raise ValueError(f"the cache has heads of size {past_key.shape[3]}, not {k.shape[3]}")
    if 1 < time < total and len(q) > 1:
        raise ValueError("several new tokens after cached ones need a batch of 1")
    if time < total and lengths.min() < time:
        raise ValueError(f"a row of length {lengths.min()} cannot hold {time} new tokens")
    # A first prompt may be padded on the right; later tokens end at each row's length.
    places = np.arange(time) + (0 * lengths if time == total else lengths - time)
    if q_norm_weight is not None:
        q = standard(
            "RMSNormalization", q, q_norm_weight, epsilon=q_norm_epsilon or qk_norm_epsilon
        )
        k = standard(
            "RMSNormalization", k, k_norm_weight, epsilon=k_norm_epsilon or qk_norm_epsilon
        )
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        turns = places if position_ids is None else position_ids
        if position_ids is not None and time == total:  # A first prompt reads only the first.
            turns = places + position_ids.flat[0]
        q, k = (_rotated(x, turns, cos_cache, sin_cache, rotary_interleaved) for x in (q, k))
    if sliding_window_cache:
        if past_key is None or past_value is None or not 0 < local_window_size <= past_key.shape[2]:
            raise ValueError("sliding_window_cache needs a cache that holds local_window_size")
        room = past_key.shape[2]
        evicted = partial(_evicted, room=room, window=local_window_size)
        # In between, every position has its own row, as in a cache that keeps everything.
        past_key, past_value = (
            _shifted(x, -evicted(places[:, :1]), total) for x in (past_key, past_value)
        )
    k, v = _cached(k, past_key, places, total), _cached(v, past_value, places, total)
    keys, values = (x[:, :, :total].repeat(num_heads // kv_num_heads, axis=1) for x in (k, v))
    if sliding_window_cache:
        k, v = (_shifted(x, evicted(lengths), room) for x in (k, v))

    scores = _scores(q, keys, scale)
    scores = plus(softcap * np.tanh(scores / softcap) if softcap else scores, attention_bias)
    ages = places[:, None, :, None] - np.arange(total)
    window = total if local_window_size < 0 else local_window_size
    is_seen = np.arange(total) < lengths[:, None, None]
    if causal:  # A padded query has no window, since what lies in that may be padding alone.
        is_seen = is_seen & (ages >= 0) & ((ages < window) | (places >= lengths)[:, None, :, None])
    scores = np.where(is_seen, scores, -np.inf)
    if head_sink is None and smooth_softmax == 1:
        head_sink = np.zeros(num_heads, scores.dtype)
    return merge_heads(standard("MatMul", _softmax_with_sink(scores, head_sink), values)), k, v


def _cached(new: Array, past: Array | None, places: Array, total: int) -> Array:
    """The cache with each row's new entries at their places, and zeros after them."""
    seen = 0 if past is None else past.shape[2]
    cache = np.zeros((*new.shape[:2], max(seen, total), new.shape[3]), new.dtype)
    if past is not None:
        cache[:, :, :seen] = np.where(np.arange(seen)[:, None] < places[:, None, :1, None], past, 0)
    np.put_along_axis(cache, places[:, None, :, None], new, axis=2)
    return cache


def _evicted(lengths: Array, room: int, window: int) -> Array:
    """How many positions a sliding cache has dropped. It drops all that it can spare at once."""
    step = room - window + 1
    return np.asarray(-(-(lengths - room).clip(0) // step) * step)


def _shifted(cache: Array, starts: Array, count: int) -> Array:
    """`count` positions from each row's start on, with zeros for those outside the cache."""
    places = (starts + np.arange(count))[:, None, :, None]
    found = np.take_along_axis(cache, places.clip(0, cache.shape[2] - 1), axis=2)
    return np.where((places >= 0) & (places < cache.shape[2]), found, 0)


def _softmax_with_sink(scores: Array, sinks: Array | None) -> Array:
    """A head's sink is one more score, whose share goes to no value."""
    if sinks is None:
        return standard("Softmax", scores)
    column = np.broadcast_to(sinks[:, None, None], (*scores.shape[:3], 1))
    return standard("Softmax", np.concatenate([scores, column], axis=3))[..., :-1]
