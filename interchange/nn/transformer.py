"""The encoder and decoder of the transformer."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, ClassVar, TypeAlias

from numpy.typing import DTypeLike

from interchange import ops
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.nn.attention import MultiheadAttention
from interchange.nn.containers import ModuleList
from interchange.nn.init import xavier_uniform_
from interchange.nn.linear import Linear
from interchange.nn.module import Module
from interchange.nn.normalization import LayerNorm
from interchange.nn.stateless import Dropout
from interchange.ops.arguments import SizeLike, choice

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]

Function: TypeAlias = Callable[[Value], Value]
Mask: TypeAlias = Operand | None

_ACTIVATIONS: dict[Any, Function] = {"relu": ops.relu, "gelu": ops.gelu}


class _Layer(Module):
    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        for name in self._attentions:
            attention = MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first)
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm_first = norm_first
        blocks = range(1, len(self._attentions) + 2)
        for number in blocks:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias))
        for number in blocks:
            self.add_module(f"dropout{number}", Dropout(dropout))
        if not callable(activation):
            activation = _ACTIVATIONS[choice(activation, "activation", _ACTIVATIONS)]
        self.activation = activation
        self.to(device, dtype)

    def _through(self, input: Operand, *attentions: Function) -> Value:
        """The attentions and then the feed-forward network, each as a residual block."""
        x = as_value(input)
        for number, block in enumerate([*attentions, self._feed_forward], 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x

    def _feed_forward(self, x: Value) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(
    attention: Module, memory: Operand | None, mask: Mask, padding: Mask, is_causal: bool
) -> Function:
    def attend(x: Value) -> Any:
        seen = x if memory is None else memory
        return attention(x, seen, seen, padding, False, mask, is_causal=is_causal)[0]

    return attend


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Operand,
        src_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Value:
        own = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        return self._through(src, own)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's `memory`, and a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Value:
        own = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        masks = memory_mask, memory_key_padding_mask, memory_is_causal
        return self._through(tgt, own, _attending(self.multihead_attn, memory, *masks))


class _Stack(Module):
    def _repeat(self, layer: Module, count: int, norm: Module | None) -> None:
        self.layers = ModuleList(deepcopy(layer) for _ in range(count))
        self.num_layers, self.norm = count, norm

    def _through(self, x: Any, *others: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *others)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer, which start with equal weights, and then `norm`.

    `enable_nested_tensor` and `mask_check` steer a fast path of PyTorch's. There is none here, so
    padded positions are computed like any other.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        self._repeat(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Operand,
        mask: Mask = None,
        src_key_padding_mask: Mask = None,
        is_causal: bool | None = None,
    ) -> Any:
        return self._through(src, mask, src_key_padding_mask, bool(is_causal))


class TransformerDecoder(_Stack):
    """Copies of a layer, which start with equal weights, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self._repeat(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Operand,
        memory: Operand,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self._through(tgt, memory, *masks, bool(tgt_is_causal), memory_is_causal)


class Transformer(Module):
    """An encoder and a decoder, without embeddings or an output layer."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Function = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        settings = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps
        style = batch_first, norm_first, bias
        norm = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.encoder = custom_encoder or TransformerEncoder(
            TransformerEncoderLayer(*settings, *style), num_encoder_layers, norm
        )
        self.decoder = custom_decoder or TransformerDecoder(
            TransformerDecoderLayer(*settings, *style), num_decoder_layers, deepcopy(norm)
        )
        for weight in self.parameters():
            if weight.ndim > 1:
                xavier_uniform_(weight)
        self.to(device, dtype)

    def forward(
        self,
        src: Operand,
        tgt: Operand,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: SizeLike, *, dtype: DTypeLike | None = None) -> Value:
        """The mask that hides later positions: minus infinity above the diagonal."""
        return ops.full([sz, sz], -math.inf, dtype=dtype).triu(1)
