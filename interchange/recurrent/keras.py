"""Keras' LSTM, GRU and SimpleRNN layers, alone or in Bidirectional, from their weights."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import rank_of
from interchange.builder.value import Operand, Value
from interchange.errors import listing
from interchange.recurrent.activations import Activation
from interchange.recurrent.arguments import Arguments, named_weights
from interchange.recurrent.fused import run
from interchange.recurrent.layer import GRU, LSTM, RNN, CellType, stacked, swapped, unstacked
from interchange.recurrent.padding import padding_of
from interchange.recurrent.stacks import Weights, layer_of

_GATE_ORDERS = {LSTM: "ifco", GRU: "zrh", RNN: "h"}
_FIELDS = ("kernel", "recurrent_kernel", "bias")
_ACTIVATIONS = {
    "elu": Activation("Elu", 1.0),
    "hard_sigmoid": Activation("HardSigmoid", 1 / 6, 0.5),
    "leaky_relu": Activation("LeakyRelu", 0.2),
    "linear": Activation("Affine", 1.0, 0.0),
    "relu": Activation("Relu"),
    "sigmoid": Activation("Sigmoid"),
    "softplus": Activation("Softplus"),
    "softsign": Activation("Softsign"),
    "tanh": Activation("Tanh"),
    "hard_sigmoid_v2": Activation("HardSigmoid", 0.2, 0.5),
}
_MERGES: dict[str, Callable[[Value, Value], Value]] = {
    "concat": lambda a, b: op.concat(a, b, axis=2),
    "sum": op.add,
    "mul": op.mul,
    "ave": lambda a, b: op.mul(op.add(a, b), 0.5),
}


def keras_rnn(
    x: Operand,
    weights: Sequence[Any] | Mapping[str, Any] | str | PathLike[str],
    *,
    lengths: Operand | None = None,
    initial_state: Sequence[Operand] | Operand | None = None,
    activation: str | None = "tanh",
    recurrent_activation: str | None = "sigmoid",
    reset_after: bool | None = None,
    go_backwards: bool = False,
    zero_output_for_mask: bool = False,
    merge_mode: str = "concat",
) -> tuple[Value, ...]:
    """What the layer returns with `return_sequences` and `return_state`: `(output, *states)`.

    The kind of cell, its size and whether it is bidirectional follow from the weights. The other
    keywords are those of Keras.

    Args:
        x: [N, T, I].
        weights: The list from `get_weights()`; or those arrays by name, in a mapping or in a
            .safetensors or .npz file. They become parameters. A value is used as it is.
        lengths: Integers [N], which stand for a mask of the first steps of each row.
        initial_state: A list of [N, H] in the order of the returned states; by default zeros.
        reset_after: For a GRU. By default the bias tells; without one it is True.
    """
    named = (
        _named(weights)
        if isinstance(weights, list | tuple)
        else named_weights("keras_rnn", weights)
    )
    check = Arguments("keras_rnn", "x", x, *named.values(), batch_first=True)
    keys = _keys_by_direction(check, named)
    size, columns = check.matrix_shape(named, keys[0][1])
    kind = {len(kind.gates) * size: kind for kind in _GATE_ORDERS}.get(columns)
    if kind is None:
        raise check.error(f"{keys[0][1]} must have 1, 3 or 4 times {size} columns, not {columns}.")
    if go_backwards and len(keys) == 2:
        raise check.error("go_backwards is for one direction, but the weights hold two.")
    if reset_after is None:
        reset_after = len(keys[0]) == 2 or rank_of(as_value(named[keys[0][2]])) == 2
    reset_after = reset_after and kind is GRU
    merge = _MERGES[check.choice("merge_mode", merge_mode, _MERGES)]
    inner = _ACTIVATIONS[check.choice("activation", activation or "linear", _ACTIVATIONS)]
    gate = check.choice("recurrent_activation", recurrent_activation or "linear", _ACTIVATIONS)
    layer = layer_of(
        kind,
        swapped(check.x),
        [_weights(check, named, own, kind, size, reset_after) for own in keys],
        size,
        check.lengths("lengths", lengths),
        _states(check, initial_state, kind, len(keys), size),
        [inner] if kind is RNN else [_ACTIVATIONS[gate], *[inner] * kind.states],
        _GATE_ORDERS[kind],
    )
    direction = "reverse" if go_backwards else layer.direction
    y, *finals = run(replace(layer, direction=direction, linear_before_reset=reset_after))

    ys = unstacked(y, len(keys), 1)
    output = merge(*ys) if len(ys) == 2 else ys[0]
    if layer.lengths is not None:
        real = padding_of(layer.x, layer.lengths).real
        if real is not None and direction == "forward" and not zero_output_for_mask:
            output = op.where(real, output, finals[0])
        started = op.unsqueeze(layer.lengths > 0, [1])
        pairs = zip(finals, layer.states, strict=True)
        finals = [new if old is None else op.where(started, new, old) for new, old in pairs]
    if go_backwards:
        output = output.flip(0)
    by_direction = zip(*(unstacked(final, len(keys)) for final in finals), strict=True)
    return swapped(output), *(state for states in by_direction for state in states)


def _named(weights: Sequence[Any]) -> dict[str, Any]:
    if len(weights) not in (2, 3, 4, 6):
        return {str(index): array for index, array in enumerate(weights)}
    sides = ("forward/", "backward/") if len(weights) > 3 else ("",)
    names = [side + field for side in sides for field in _FIELDS[: len(weights) // len(sides)]]
    return dict(zip(names, weights, strict=True))


def _keys_by_direction(check: Arguments, named: Mapping[str, Any]) -> list[list[str]]:
    """The names in the order of `get_weights()`, which a file need not keep."""

    def position(key: str) -> tuple[bool, int]:
        found = re.search(r"(recurrent_kernel|kernel|bias|\d+)(?::0)?$", key)
        if found is None:
            raise check.error(f"{key!r} must end in one of {listing(_FIELDS)}, or in a number.")
        return "backward" in key, _FIELDS.index(found[1]) if found[1] in _FIELDS else int(found[1])

    keys = sorted(named, key=position)
    if len(keys) not in (2, 3, 4, 6) or len(set(map(position, keys))) != len(keys):
        raise check.error(
            "the weights must be one layer's kernel, recurrent_kernel and perhaps bias, for one "
            f"direction or for two, but there are {len(keys)}: {listing(keys)}."
        )
    half = len(keys) // 2
    return [keys[:half], keys[half:]] if len(keys) > 3 else [keys]


def _weights(
    check: Arguments,
    named: Mapping[str, Any],
    keys: Sequence[str],
    kind: CellType,
    size: int,
    reset_after: bool,
) -> Weights:
    columns = {f"{len(kind.gates)} * units": len(kind.gates) * size}
    w = op.transpose(check.parameter(named, keys[0], features=check.features, **columns))
    r = op.transpose(check.parameter(named, keys[1], units=size, **columns))
    if len(keys) == 2:
        return Weights(w, r, None, None)
    if reset_after:
        return Weights(w, r, *unstacked(check.parameter(named, keys[2], biases=2, **columns), 2))
    return Weights(w, r, check.parameter(named, keys[2], **columns), None)


def _states(
    check: Arguments, given: Any, kind: CellType, directions: int, size: int
) -> list[Value | None]:
    if given is None:
        return [None] * kind.states
    given = given if isinstance(given, list | tuple) else [given]
    if len(given) != (count := kind.states * directions):
        raise check.error(f"initial_state must list {count} tensors, but lists {len(given)}.")
    states = [
        check.tensor(f"initial_state[{index}]", state, batch=check.batch, units=size)
        for index, state in enumerate(given)
    ]
    return [stacked(states[index :: kind.states]) for index in range(kind.states)]
