"""Attention, and rotary position embeddings."""

import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.bounds import is_finite
from interchange.builder.calls import prefer
from interchange.builder.leaves import as_dtype, as_value, constant
from interchange.builder.sizes import as_shape, reshape_like
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import SizeLike, as_size, flag, integers, positive
from interchange.ops.creation import arange
from interchange.ops.dropouts import dropout
from interchange.ops.indexing import embedding
from interchange.ops.linear_algebra import alike
from interchange.ops.promotion import (
    BOOL,
    FLOAT32,
    FLOAT64,
    floats,
    promote,
    to,
    upcast,
)
from interchange.ops.repetition import repeat_interleave
from interchange.ops.shape import cat, chunk, stack

__all__ = ["rotary_embedding", "rotary_tables", "scaled_dot_product_attention"]


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """`softmax(query @ key.mT * scale + mask) @ value`, for [..., heads, positions, features].

    A mask of bools is true where a query may look, and one of floats is added. A query that may
    look nowhere gives zeros. With `enable_gqa`, runs of query heads share one of keys and values.
    """
    return attend(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)[0]


def attend(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Value, Value]:
    """The result of attention, and its weights."""
    given = alike("attention", query, key, value)
    q, k, v = map(upcast, given)
    _check_shapes(q, k, v, 2 + flag(enable_gqa, "enable_gqa"))
    keys, values = (_for_each_head(x, q) if enable_gqa else x for x in (k, v))
    scores = q @ keys.mT
    scores = scores / _root(q) if scale is None else scores * scale
    bias = alive = None
    if flag(is_causal, "is_causal"):
        bias = _bias(arange(q.size(-2))[:, None] >= arange(k.size(-2)), scores)
    if mask is not None:
        bias = _bias(mask, scores) if bias is None else bias + _bias(mask, scores)
        if not is_finite(bias.term):  # The guard keeps runtimes from fusing the pattern.
            # Found on the mask, which is smaller than the scores. Softmax gives NaN in those rows.
            alive = bias.amax(-1, keepdim=True) != -math.inf
            bias = op.where(alive, bias, 0)
    weights = dropout(op.softmax(scores if bias is None else scores + bias), dropout_p)
    y = weights @ values
    is_fusable = q.dtype != FLOAT64 and q.ndim == k.ndim == v.ndim == 4 and not dropout_p
    if is_fusable and may_be_equal(k.shape[:2], v.shape[:2]):
        whole = None if mask is None or bias is None else _spread(bias, q, k)
        causal = int(is_causal and mask is None)
        q, k, v = _aligned([q, k, v], 1 if enable_gqa else 2)
        y = prefer(op.attention(q, k, v, whole, is_causal=causal, scale=scale), y)
    if alive is not None:
        y, weights = (x * to(alive, x.dtype) for x in (y, weights))
    return to(y, given[0].dtype), to(weights, given[0].dtype)


def _check_shapes(q: Value, k: Value, v: Value, least: int) -> None:
    if (
        not q.type.is_float
        or min(q.ndim, k.ndim, v.ndim) < least
        or not may_be_equal((q.shape[-1], k.shape[-2]), (k.shape[-1], v.shape[-2]))
    ):
        raise BuildError(
            "Attention needs floats: a query [..., L, E], a key [..., S, E] and a value "
            f"[..., S, V], but got {q.type}, {k.type} and {v.type}."
        )


def _for_each_head(shared: Value, q: Value) -> Value:
    heads, groups = q.size(-3), shared.size(-3)
    if isinstance(heads, int) and isinstance(groups, int) and heads % groups:
        raise BuildError(f"The heads of {q.type} do not divide among those of {shared.type}.")
    return repeat_interleave(shared, heads // groups, -3)


def _root(q: Value) -> Operand:
    size = q.size(-1)
    return math.sqrt(size) if isinstance(size, int) else op.sqrt(to(size, q.dtype))


def _bias(given: Operand, scores: Value) -> Value:
    mask = as_value(given)
    pairs = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
    fits = mask.ndim <= scores.ndim and all(a == 1 or may_be_equal((a,), (b,)) for a, b in pairs)
    if not fits or not (mask.dtype == BOOL or mask.type.is_float):
        raise BuildError(
            f"An attention mask must hold bools or floats, and broadcast to the scores, "
            f"{scores.type}, but is {mask.type}."
        )
    if mask.dtype == BOOL:
        return op.where(mask, constant(0, scores.dtype), -math.inf)
    return to(mask, scores.dtype)


def _aligned(operands: Sequence[Value], count: int) -> Sequence[Value]:
    """Attention does not broadcast, so this does, in the first `count` dimensions."""
    if len({(x.type.shape or ())[:count] for x in operands}) == 1:
        return operands
    sizes = op.max(*(op.shape(x, end=count) for x in operands))
    return [op.expand(x, as_shape([sizes, *[1] * (4 - count)])) for x in operands]


def _spread(bias: Value, q: Value, k: Value) -> Value:
    """Attention would pad a mask that is shorter than the keys, not broadcast it."""
    return op.expand(bias, as_shape([1, 1, q.size(2), k.size(2)]))


def rotary_tables(
    positions: SizeLike, dim: int, base: float = 10000.0, *, dtype: DTypeLike = "float32"
) -> tuple[Value, Value]:
    """The cosines and sines [..., dim / 2] for `rotary_embedding`, at an array of `positions` or at
    that many from 0."""
    places = as_value(as_size(positions))
    places = places if places.ndim else arange(places)
    if positive(dim, "dim") % 2:
        raise BuildError(f"Features rotate in pairs, so dim must be even, not {dim}.")
    wide = FLOAT64 if as_dtype(dtype) == FLOAT64 else FLOAT32
    rates = constant([base ** (-index / dim) for index in range(0, dim, 2)], wide)
    angles = to(places, wide)[..., None] * rates
    return to(angles.cos(), dtype), to(angles.sin(), dtype)


def rotary_embedding(
    X: Operand,
    cos_cache: Operand,
    sin_cache: Operand,
    position_ids: Operand | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """Rotates pairs of features by their position's angles, as `torch.onnx.ops.rotary_embedding`.

    Args:
        X: [batch, heads, time, size], or with `num_heads` [batch, time, heads * size].
        cos_cache: [batch, time, rotated / 2], with or without the batch. With `position_ids`, one
            row for each position.
        sin_cache: The same, for the sines.
        position_ids: [batch, time], with or without the batch.
        interleaved: Whether neighbours pair up. Otherwise the first half pairs with the second.
        num_heads: Needed if `X` has three dimensions.
        rotary_embedding_dim: How many leading features of a head rotate; by default all.
    """
    (given,) = floats(X)
    x, *tables = map(upcast, promote(given, cos_cache, sin_cache, dtype=given.dtype))
    if x.ndim != 4 and (x.ndim != 3 or num_heads < 1):
        raise BuildError(f"rotary_embedding needs 4 dimensions, or 3 and num_heads: {x.type}.")
    if position_ids is not None:
        tables = [embedding(integers(position_ids, "position_ids"), table) for table in tables]
    heads = x if x.ndim == 4 else x.unflatten(2, (num_heads, -1))
    count = rotary_embedding_dim or heads.size(3)
    for table in tables:
        sizes = table.size(-1) * 2, count
        if table.ndim not in (2, 3) or (
            all(isinstance(n, int) for n in sizes) and len(set(sizes)) > 1
        ):
            raise BuildError(
                f"To rotate {heads.type}, each position needs half as many angles as there are "
                f"features to rotate, but got {table.type}."
            )
    cos, sin = (table.unsqueeze(-3 if x.ndim == 4 else -2) for table in tables)
    part = heads[..., :count] if rotary_embedding_dim else heads
    a, b = (part[..., ::2], part[..., 1::2]) if interleaved else chunk(part, 2, -1)
    turned = [a * cos - b * sin, b * cos + a * sin]
    y = stack(turned, -1).flatten(-2) if interleaved else cat(turned, -1)
    y = reshape_like(cat([y, heads[..., count:]], -1) if rotary_embedding_dim else y, x)
    if x.dtype != FLOAT64:
        rows = as_shape([x.size(0), x.size(-2), 1])
        fused = op.rotary_embedding(
            x,
            *(op.expand(table, rows) for table in tables),
            interleaved=flag(interleaved, "interleaved"),
            num_heads=num_heads or None,
            rotary_embedding_dim=rotary_embedding_dim,
        )
        y = prefer(fused, y)
    return to(y, given.dtype)
