"""One recurrent layer in the terms of ONNX, to which every other convention is translated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from interchange.builder import op
from interchange.builder.sizes import Size
from interchange.builder.value import Value
from interchange.recurrent.activations import Activation

REVERSALS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class CellType(NamedTuple):
    """One of the three operators."""

    op_type: str
    gates: str
    """A letter for each block of rows in the weights, in ONNX's order."""
    states: int
    factors: int
    """How many tensors a step keeps for the backward pass; see `cells`."""
    activations: tuple[str, ...]

    def from_order(self, order: str, weights: Value, axis: int = 1) -> Value:
        """Weights whose gates are in another order, in that of ONNX."""
        return _reordered(weights, order, self.gates, axis)

    def to_order(self, order: str, weights: Value, axis: int = 1) -> Value:
        return _reordered(weights, self.gates, order, axis)


LSTM = CellType("LSTM", "iofc", 2, 6, ("Sigmoid", "Tanh", "Tanh"))
GRU = CellType("GRU", "zrh", 1, 5, ("Sigmoid", "Tanh"))
RNN = CellType("RNN", "h", 1, 1, ("Tanh",))


@dataclass(frozen=True, eq=False)
class Layer:
    """The inputs and attributes of a time-major LSTM, GRU or RNN node."""

    kind: CellType
    direction: str
    hidden_size: Size
    x: Value
    w: Value
    r: Value
    b: Value | None
    lengths: Value | None
    states: Sequence[Value | None]
    activations: Sequence[Activation]
    """Those of the first direction, then those of the second."""
    peepholes: Value | None = None
    clip: float | None = None
    input_forget: bool = False
    linear_before_reset: bool = False

    @property
    def reversals(self) -> tuple[bool, ...]:
        return REVERSALS[self.direction]

    def activations_of(self, direction: int) -> Sequence[Activation]:
        count = len(self.kind.activations)
        return self.activations[direction * count : (direction + 1) * count]


def chunks(x: Value, count: int, axis: int) -> Sequence[Value]:
    return op.split(x, num_outputs=count, axis=axis) if count > 1 else [x]


def joined(parts: Sequence[Value], axis: int) -> Value:
    return op.concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def stacked(parts: Sequence[Value], axis: int = 0) -> Value:
    return joined([op.unsqueeze(part, [axis]) for part in parts], axis)


def stacked_fields(records: Sequence[Sequence[Value | None]]) -> list[Value | None]:
    """Each field of the directions' records in one tensor, or None where they leave it out."""
    fields = ([part for part in field if part is not None] for field in zip(*records, strict=True))
    return [stacked(parts) if parts else None for parts in fields]


def unstacked(x: Value, count: int, axis: int = 0) -> list[Value]:
    return [op.squeeze(part, [axis]) for part in chunks(x, count, axis)]


def swapped(x: Value) -> Value:
    """A tensor of rank 3 with its first two axes exchanged."""
    return op.transpose(x, perm=[1, 0, 2])


def _reordered(weights: Value, source: str, target: str, axis: int) -> Value:
    if source == target:
        return weights
    blocks = dict(zip(source, chunks(weights, len(source), axis), strict=True))
    return joined([blocks[gate] for gate in target], axis)
