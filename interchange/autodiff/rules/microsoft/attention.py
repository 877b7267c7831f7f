"""Fused attention, with or without its projections, a cache and rotary positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interchange.autodiff.axes import (
    count_up,
    flat,
    larger,
    quotient,
    required_rank,
    reshaped,
    scalar,
    sizes_of,
    swap_last_axes,
)
from interchange.autodiff.dtypes import INDEX, SINGLE, converted, widened
from interchange.autodiff.registry import Gradients
from interchange.autodiff.rules.attention import rotate_pairs
from interchange.autodiff.rules.microsoft import fused, plus, refuse
from interchange.builder import op
from interchange.builder.calls import assume
from interchange.builder.expression import Call
from interchange.builder.leaves import constant
from interchange.builder.sizes import Size, as_shape, filled, size_of
from interchange.builder.value import Value
from interchange.operators import MICROSOFT, traits_of

_DEFAULTS = traits_of("Attention", MICROSOFT).defaults


def _split_heads(x: Value, count: Size) -> Value:
    heads = reshaped(x, size_of(x, 0), size_of(x, 1), count, quotient(size_of(x, 2), count))
    return op.transpose(heads, perm=[0, 2, 1, 3])


def _part(x: Value, start: Size, length: Size) -> Value:
    return op.slice(x, as_shape([start]), as_shape([start + length]))


def _kept_keys(mask: Value, batch: Size, queries: Size, keys: Size) -> Value:
    """Any of the encodings of a mask, as booleans that broadcast against the scores."""
    rank = required_rank(mask)
    if rank == 4:  # A square of the greatest length, of which these queries and keys are a part.
        corner, end = as_shape([keys - queries, 0]), as_shape([keys, keys])
        return op.slice(mask, corner, end, [2, 3]) > 0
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
    scores = widened(plus((q * factor) @ swap_last_axes(k), bias))
    if mask is not None:
        kept = _kept_keys(mask, batch, queries, keys)
        scores = scores + converted(~kept, scores.dtype) * mask_filter_value
    if unidirectional:
        last = op.unsqueeze(count_up(queries), [1]) + (size_of(past[0], 2) if past else 0)
        is_seen = (count_up(keys) <= last) | op.equal(scalar(queries), 1)
        scores = op.where(is_seen, scores, float(np.finfo(SINGLE).min))
    y = op.transpose(converted(op.softmax(scores), v.dtype) @ v, perm=[0, 2, 1, 3])
    y = reshaped(y, batch, queries, size_of(v, 1) * size_of(v, 3))
    return y, k, v, converted(scores, v.dtype)


def attend_projected(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = _DEFAULTS["mask_filter_value"],
    unidirectional: int = 0,
    rotary_embedding_dim: int = 0,  # is for do_rotary
    call: Call,
    **unsupported: int,
) -> Gradients:
    """Self-attention over queries, keys and values that lie side by side."""
    refuse(**unsupported)
    sizes = {"split": qkv_hidden_sizes} if qkv_hidden_sizes else {"num_outputs": 3}
    qkv = [_split_heads(part, num_heads) for part in op.split(projected, axis=-1, **sizes)]
    seen = [] if past is None else [op.gather(past, part) for part in (0, 1)]
    y, k, v, _ = _attend(qkv, seen, mask, bias, scale, mask_filter_value, unidirectional)
    if len(call.outputs) == 1:
        return y
    return y, op.concat(op.unsqueeze(k, [0]), op.unsqueeze(v, [0]), axis=0)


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
    call: Call,
    **attributes: Any,
) -> Gradients:
    refuse(past_sequence_length=past_sequence_length)
    projected = plus(x @ weights, bias)
    return attend_projected(projected, mask, past, attention_bias, call=call, **attributes)


def _unpacked(x: Value, count: int) -> list[Value]:
    """The parts of an input that is packed as [batch, time, heads, parts, head size]."""
    shape = size_of(x, 0), size_of(x, 1), size_of(x, 2) * size_of(x, 4)
    return [reshaped(part, *shape) for part in op.split(x, axis=3, num_outputs=count)]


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
    refuse(past_sequence_length=shared_buffer)
    parts = _unpacked(q, 3) if k is None else [q, *(_unpacked(k, 2) if v is None else (k, v))]
    qkv, width = [], size_of(parts[0], 2)
    for index, x in enumerate(parts):
        # Keys and values of rank 4 come from a cross-attention cache, and already hold their bias.
        if index == 0 or required_rank(x) == 3:
            own = None if bias is None else _part(bias, index * width, size_of(x, 2))
            x = _split_heads(plus(x, own), num_heads)
        qkv.append(x)
    seen = [x for x in (past_key, past_value) if x is not None]
    return _attend(qkv, seen, mask, attention_bias, scale, mask_filter_value, unidirectional)


@fused("RotaryEmbedding")
def rotary(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int,
    num_heads: int,
    rotary_embedding_dim: int,
    is_packed_batching: int = 0,
    scale: float,
) -> Value:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    if required_rank(positions) < 2:  # only the first position
        positions = op.unsqueeze(positions + count_up(size_of(x, -2)), [0])
    if required_rank(x) == 4:
        return _rotated(x, positions, cos, sin, interleaved, rotary_embedding_dim or size_of(x, 3))
    heads = _split_heads(x, num_heads or quotient(size_of(x, 2), 2 * size_of(cos, 1)))
    size = rotary_embedding_dim or size_of(heads, 3)
    return _merged_heads(_rotated(heads, positions, cos, sin, interleaved, size), x)


def _rotated(
    x: Value, positions: Value, cos: Value, sin: Value, interleaved: int, size: Size
) -> Value:
    """Turns the first `size` features of [batch, heads, time, features]."""
    ends = as_shape([quotient(size, 2)])
    cos, sin = (op.slice(op.gather(table, positions), [0], ends, [2]) for table in (cos, sin))
    return rotate_pairs(x, op.unsqueeze(cos, [1]), op.unsqueeze(sin, [1]), interleaved, size)


def _merged_heads(x: Value, like: Value) -> Value:
    width = size_of(x, 1) * size_of(x, 3)
    return reshaped(op.transpose(x, perm=[0, 2, 1, 3]), size_of(like, 0), size_of(like, 1), width)


@fused("GroupQueryAttention")
def group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *further_inputs: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float,
    softcap: float,
    local_window_size: int,
    do_rotary: int,
    rotary_interleaved: int,
    smooth_softmax: int,
    qk_norm_epsilon: float,  # is for weights that come after head_sink
    **further: Any,
) -> Gradients:
    defaults = traits_of("GroupQueryAttention", MICROSOFT).defaults
    refuse(**{name: value != defaults.get(name) for name, value in further.items()})
    refuse(inputs_after_head_sink=further_inputs)
    x, counts = q, [num_heads, kv_num_heads, kv_num_heads]
    if k is None or v is None:
        q, k, v = op.split(_split_heads(q, sum(counts)), counts, axis=1)
    else:
        q, k, v = map(_split_heads, (q, k, v), counts)

    # A first prompt may be padded on the right; later tokens end at each row's length.
    time, total = size_of(x, 1), scalar(total_length)
    lengths = op.reshape(converted(last_positions, INDEX), [-1, 1]) + 1
    is_first = op.equal(total, scalar(time))
    starts = op.where(is_first, 0, lengths - time)
    places = starts + count_up(time)
    if do_rotary and cos is not None and sin is not None:
        turns, size = places, 2 * size_of(cos, 1)
        if position_ids is not None:  # A first prompt reads only the first.
            turns = op.where(is_first, places + op.gather(flat(position_ids), 0), position_ids)
        q, k = (_rotated(part, turns, cos, sin, rotary_interleaved, size) for part in (q, k))
    k, v = _cached(k, past_key, starts, total), _cached(v, past_value, starts, total)

    # The heads that share their keys count as further queries, so that no key is repeated.
    batch, keys, size = size_of(x, 0), size_of(k, 2), size_of(q, 3)
    grouped = batch, kv_num_heads, time * (num_heads // kv_num_heads)
    factor = scale or op.reciprocal(op.sqrt(scalar(size, q.dtype)))
    scores = _product(reshaped(q * factor, *grouped, size), swap_last_axes(k))
    scores = widened(reshaped(scores, batch, num_heads, time, keys))
    scores = op.tanh(scores / softcap) * softcap if softcap else scores
    if attention_bias is not None:  # A cache may have room for more keys than the bias covers.
        room = as_shape([0, keys - size_of(attention_bias, 3)])
        scores = scores + widened(op.pad(attention_bias, room, axes=[3]))
    ages = op.unsqueeze(places, [1, 3]) - count_up(keys)
    is_hidden = (ages < 0) | (count_up(keys) >= op.unsqueeze(lengths, [1, 3]))
    if local_window_size >= 0:  # A padded query has no window.
        is_hidden |= (ages >= local_window_size) & op.unsqueeze(places < lengths, [1, 3])
    hidden = converted(is_hidden, scores.dtype) * float(np.finfo(SINGLE).min)
    scores = assume(scores + hidden, scores.type)
    if head_sink is None and smooth_softmax == 1:
        head_sink = constant(0, scores.dtype)
    shares = reshaped(converted(_softmax_with_sink(scores, head_sink), v.dtype), *grouped, keys)
    return _merged_heads(reshaped(_product(shares, v), batch, num_heads, time, size), x), k, v


def _product(a: Value, b: Value) -> Value:
    """MatMul of operands that have the same batch axes, so that nothing is to be summed back."""
    assert a.type.shape is not None
    assert b.type.shape is not None
    return a @ assume(b, b.type.with_shape(a.type.shape[:-2] + b.type.shape[-2:]))


def _cached(new: Value, past: Value | None, starts: Value, total: Value) -> Value:
    """The cache with each row's new entries from its start on, and zeros after them."""
    if past is None:
        return new
    (batch, heads, time, size), seen = sizes_of(new), size_of(past, 2)
    blank = filled(as_shape([batch, heads, 1, size]), 0, new.dtype)
    joined, room = op.concat(past, new, blank, axis=2), larger(seen, op.reshape(total, [1]))
    places = count_up(room)
    rows = op.where(places < starts, places, seen + op.min(places - starts, time))
    first_rows = op.reshape(
        count_up(batch * heads) * (seen + time + 1), as_shape([batch, heads, 1])
    )
    table = reshaped(joined, batch * heads * (seen + time + 1), size)
    return reshaped(
        op.gather(table, first_rows + op.unsqueeze(rows, [1])), batch, heads, room, size
    )


def _softmax_with_sink(scores: Value, sinks: Value | None) -> Value:
    """A head's sink is one more score, whose share goes to no value."""
    if sinks is None:
        return op.softmax(scores)
    column = op.expand(
        op.reshape(widened(sinks), [-1, 1, 1]), as_shape([*sizes_of(scores, 0, 3), 1])
    )
    return op.slice(op.softmax(op.concat(scores, column, axis=3)), [0], [-1], [3])
