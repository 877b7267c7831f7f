"""Attention with several heads."""

import math
from functools import reduce
from typing import Any

from numpy.typing import DTypeLike

from interchange import ops
from interchange.builder.leaves import as_value
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.nn.init import filled, xavier_normal_, xavier_uniform_, zeros_
from interchange.nn.linear import Linear
from interchange.nn.module import Module
from interchange.ops.attention import attend

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in each head, and projects the result."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise BuildError(f"embed_dim={embed_dim} does not divide into {num_heads} heads.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = (
            xavier_uniform_(filled(0, 3 * embed_dim, embed_dim)) if is_packed else None
        )
        for letter, size in zip("qkv", (embed_dim, self.kdim, self.vdim), strict=True):
            weight = None if is_packed else xavier_uniform_(filled(0, embed_dim, size))
            self.register_parameter(f"{letter}_proj_weight", weight)
        self.in_proj_bias = filled(0, 3 * embed_dim) if bias else None
        self.bias_k, self.bias_v = (
            xavier_normal_(filled(0, 1, 1, embed_dim)) if add_bias_kv else None for _ in "kv"
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        if self.out_proj.bias is not None:
            zeros_(self.out_proj.bias)
        self.to(device, dtype)

    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand | None = None,
        need_weights: bool = True,
        attn_mask: Operand | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Value, Value | None]:
        """The output, and the weights of attention, which cost nothing unless they are used.

        A mask of bools is true where a query may *not* look, and one of floats is added.
        `is_causal` needs no `attn_mask`. A query that may look nowhere gets weights of 0.
        """
        given = [as_value(x) for x in (query, key, value)]
        if (ranks := {x.ndim for x in given}) not in ({2}, {3}):
            types = ", ".join(str(x.type) for x in given)
            raise BuildError(f"Query, key and value need all 2 or all 3 dimensions, not {types}.")
        is_single = ranks == {2}
        q, k, v = self._projected(
            [x[None] if is_single else x if self.batch_first else x.transpose(0, 1) for x in given]
        )
        extras = self._extra_keys_and_values(k)
        if is_causal and attn_mask is None and extras:  # Every query sees the extra keys.
            attn_mask = ops.ones(q.size(1), k.size(1), dtype="bool").triu(1)
        is_causal = is_causal and attn_mask is None
        mask = self._mask(attn_mask, key_padding_mask, q, k, is_single)
        for extra_k, extra_v in extras:
            k, v = ops.cat([k, extra_k], 1), ops.cat([v, extra_v], 1)
            mask = None if mask is None else mask.pad([0, 1])
        q, k, v = (x.unflatten(2, (self.num_heads, -1)).transpose(1, 2) for x in (q, k, v))
        y, weights = attend(q, k, v, mask, self.dropout if self.training else 0.0, is_causal)
        y = self.out_proj(y.transpose(1, 2).flatten(2))
        weights = weights.mean(1) if average_attn_weights else weights
        if is_single:
            return y.squeeze(0), weights.squeeze(0) if need_weights else None
        return y if self.batch_first else y.transpose(0, 1), weights if need_weights else None

    def _projected(self, inputs: list[Value]) -> list[Value]:
        apart = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = apart if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(ops.linear, inputs, weights, biases))

    def _extra_keys_and_values(self, k: Value) -> list[tuple[Value, Value]]:
        pairs: list[Any] = [] if self.bias_k is None else [(self.bias_k, self.bias_v)]
        pairs += [[ops.zeros(1, dtype=k.dtype)] * 2] * self.add_zero_attn
        sizes = k.size(0), 1, self.embed_dim
        return [(a.expand(sizes), b.expand(sizes)) for a, b in pairs]

    def _mask(
        self, of_pairs: Operand | None, of_keys: Operand | None, q: Value, k: Value, is_single: bool
    ) -> Value | None:
        """Both masks as one to add to the scores, [batch, heads, queries, keys]."""
        masks = []
        if of_pairs is not None:
            mask = as_value(of_pairs)
            rows = [None] * (mask.ndim == 3)
            _check("attn_mask", mask, (*rows, q.shape[1], k.shape[1]))
            masks.append(mask.unflatten(0, (-1, self.num_heads)) if rows else mask)
        if of_keys is not None:
            mask = as_value(of_keys)
            _check("key_padding_mask", mask, k.shape[is_single:2])
            masks.append(mask[..., None, None, :])
        zero = ops.zeros([], dtype=q.dtype)
        biases = [
            m.to(q.dtype) if m.type.is_float else ops.where(m, -math.inf, zero) for m in masks
        ]
        return reduce(ops.add, biases) if biases else None


def _check(name: str, mask: Value, shape: tuple[Any, ...]) -> None:
    if not may_be_equal(mask.shape, shape) or not (mask.type.is_float or mask.dtype == bool):
        raise BuildError(f"{name} must hold bools or floats {list(shape)}, but is {mask.type}.")
