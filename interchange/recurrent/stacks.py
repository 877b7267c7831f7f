"""What the layers of cuDNN, PyTorch and Keras share: weights for each direction, in turn."""

from collections.abc import Sequence
from typing import NamedTuple

from interchange.builder import op
from interchange.builder.sizes import as_shape, size_of
from interchange.builder.value import Value
from interchange.recurrent.activations import Activation, parse_activations
from interchange.recurrent.layer import (
    GRU,
    LSTM,
    RNN,
    CellType,
    Layer,
    chunks,
    joined,
    stacked_fields,
)

TORCH_ORDERS = {LSTM: "ifco", GRU: "rzh", RNN: "h"}
"""The order of the gates in PyTorch and in cuDNN."""


class Weights(NamedTuple):
    """One direction of one layer: W [GH, I], R [GH, H], and their biases [GH] or None."""

    weight_ih: Value
    weight_hh: Value
    bias_ih: Value | None
    bias_hh: Value | None


def torch_key(field: str, layer: int, direction: int) -> str:
    return f"{field}_l{layer}{'_reverse' * direction}"


def layer_of(
    kind: CellType,
    x: Value,
    directions: Sequence[Weights],
    hidden_size: int,
    lengths: Value | None,
    states: Sequence[Value | None],
    activations: Sequence[Activation] | None = None,
    order: str | None = None,
) -> Layer:
    """A forward or bidirectional layer, from weights whose gates are in PyTorch's `order`."""
    w, r, *biases = (
        None if field is None else kind.from_order(order or TORCH_ORDERS[kind], field)
        for field in stacked_fields(directions)
    )
    assert w is not None
    assert r is not None
    given = [bias for bias in biases if bias is not None]
    b = joined(given, 1) if given else None
    if len(given) == 1:
        b = op.pad(given[0], [0, 0, 0, len(kind.gates) * hidden_size])
    return Layer(
        kind,
        "bidirectional" if len(directions) == 2 else "forward",
        hidden_size,
        x,
        w,
        r,
        b,
        lengths,
        states,
        list(activations or parse_activations(kind.activations)) * len(directions),
        linear_before_reset=kind is GRU,
    )


def states_by_layer(states: Sequence[Value | None], layers: int) -> list[tuple[Value | None, ...]]:
    """From tensors [layers * D, N, H], the [D, N, H] of each for every layer."""
    parts = ([None] * layers if state is None else chunks(state, layers, 0) for state in states)
    return list(zip(*parts, strict=True))


def states_of_stack(by_layer: Sequence[Sequence[Value]]) -> list[Value]:
    return [joined(parts, 0) for parts in zip(*by_layer, strict=True)]


def side_by_side(y: Value, directions: int, size: int) -> Value:
    """The operators' [T, D, N, size] as [T, N, D * size]."""
    if directions == 1:
        return op.squeeze(y, [1])
    shape = as_shape([size_of(y, 0), size_of(y, 2), directions * size])
    return op.reshape(op.transpose(y, perm=[0, 2, 1, 3]), shape, allowzero=1)
