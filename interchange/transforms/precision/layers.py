"""The weights of a model, each seen as a matrix with one row for each channel."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import NamedTuple

import onnx_ir as ir

from interchange.graph.queries import node_label, operator_name
from interchange.operators import traits
from interchange.tensors import Array, to_array
from interchange.transforms.precision.preparation import is_weight


class Kind(Enum):
    """What a node does with a weight, where that has a form of its own for codes."""

    PRODUCT = auto()
    CONVOLUTION = auto()
    LOOKUP = auto()


_KINDS = {
    ("MatMul", 1): Kind.PRODUCT,
    ("Gemm", 1): Kind.PRODUCT,
    ("Conv", 1): Kind.CONVOLUTION,
    ("Gather", 0): Kind.LOOKUP,
}
_FLIPS = {"Identity": False, "Transpose": True}


class Reader(NamedTuple):
    node: ir.Node
    kind: Kind | None
    by_columns: bool
    """Whether the node's channels are the columns of the stored matrix."""


@dataclass
class Layer:
    """One stored tensor. Tied weights make one layer with several readers."""

    weight: ir.Value
    readers: list[Reader] = field(default_factory=list)

    @property
    def tensor(self) -> ir.TensorProtocol:
        assert self.weight.const_value is not None
        return self.weight.const_value

    @property
    def label(self) -> str:
        """The reader's name. Where that does not single the weight out, the weight's own."""
        (node, kind, _), *others = self.readers
        return node_label(node) if kind and not others else self.weight.name or ""

    @property
    def by_columns(self) -> bool:
        return next((reader.by_columns for reader in self.readers if reader.kind), False)

    @property
    def shape(self) -> tuple[int, int]:
        """The channels, and the features that each channel sums over."""
        sizes = self.tensor.shape.numpy()
        if self.by_columns:
            return sizes[1], sizes[0]
        is_filter = any(traits(reader.node).convolves for reader in self.readers)
        features = prod(sizes[1:]) if is_filter else sizes[-1]
        return self.tensor.size // features, features

    def nodes(self, kind: Kind) -> list[ir.Node]:
        """The readers of one kind that have the layer's channels as their own."""
        return [r.node for r in self.readers if r.kind is kind and r.by_columns == self.by_columns]

    def matrix(self, array: Array | None = None) -> Array:
        """The weight, or another array of its shape, as [channels, features]."""
        array = to_array(self.tensor) if array is None else array
        return array.T if self.by_columns else array.reshape(self.shape)


def find_layers(model: ir.Model) -> dict[str, Layer]:
    """By the name of the weight. Tables that set an operator up, as of angles, are no layers."""
    layers = {}
    for graph in model.graphs():
        for name, value in graph.initializers.items():
            is_setting = any(index in traits(node).settings for node, index in value.uses())
            is_port = value.is_graph_input() or value.is_graph_output()
            if is_weight(value) and value.uses() and not (is_setting or is_port):
                rank = len(value.const_value.shape) if value.const_value else 0
                if rank > 1:
                    layers[name] = Layer(value, list(_readers(value, rank, False)))
    return {name: layer for name, layer in layers.items() if layer.readers}


def _readers(value: ir.Value, rank: int, flipped: bool) -> Iterator[Reader]:
    for node, index in value.uses():
        name, number = operator_name(node), node.attributes.get_int
        kind = _KINDS.get((name, index))
        if rank == 2 and name in _FLIPS and not node.outputs[0].is_graph_output():
            flips = _FLIPS[name] and tuple(node.attributes.get_ints("perm", ())) != (0, 1)
            yield from _readers(node.outputs[0], rank, flipped != flips)
        elif kind is Kind.PRODUCT and rank == 2 and not number("transA"):
            yield Reader(node, kind, flipped == bool(number("transB")))
        elif kind is Kind.CONVOLUTION or (kind is Kind.LOOKUP and rank == 2 and not number("axis")):
            yield Reader(node, kind, flipped)
        else:
            yield Reader(node, None, False)
