"""Layers that are one table or one matrix."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from interchange import ops
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.nn.init import filled, for_inputs
from interchange.nn.module import Module
from interchange.nn.tensors import Parameter, generator
from interchange.ops.arguments import positive

__all__ = ["Bilinear", "Embedding", "Linear", "PReLU"]


class Linear(Module):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = for_inputs(in_features, out_features, in_features)
        self.bias = for_inputs(in_features, out_features) if bias else None
        self.to(device, dtype)

    def forward(self, input: Operand) -> Value:
        return ops.linear(input, self.weight, self.bias)


class Bilinear(Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = for_inputs(in1_features, out_features, in1_features, in2_features)
        self.bias = for_inputs(in1_features, out_features) if bias else None
        self.to(device, dtype)

    def forward(self, input1: Operand, input2: Operand) -> Value:
        return ops.bilinear(input1, input2, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors. `max_norm` shortens the rows that are read, not the table's own."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise BuildError(f"padding_idx={padding_idx} is not among {num_embeddings} rows.")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        table = generator.standard_normal(
            (positive(num_embeddings, "num_embeddings"), positive(embedding_dim, "embedding_dim")),
            np.float32,
        )
        if padding_idx is not None:
            table[padding_idx] = 0
        self.weight = Parameter(table)
        self.to(device, dtype)

    @classmethod
    def from_pretrained(cls, embeddings: Operand, freeze: bool = True, **settings: Any) -> Self:
        """The layer for a table that exists already."""
        table: Any = Parameter(embeddings, requires_grad=not freeze)
        if table.ndim != 2:
            raise BuildError(f"A table of embeddings must be a matrix, not {table.type}.")
        layer = cls(*table.shape, **settings)
        layer.weight = table
        return layer.to(dtype=settings.get("dtype"))

    def forward(self, input: Operand) -> Value:
        settings = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return ops.embedding(input, self.weight, *settings)


class PReLU(Module):
    """`leaky_relu` with one learnt slope, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_parameters = num_parameters
        self.weight = filled(init, num_parameters)
        self.to(device, dtype)

    def forward(self, input: Operand) -> Value:
        return ops.prelu(input, self.weight)
