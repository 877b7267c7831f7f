"""LSTM, GRU and RNN sequences with the arguments and layouts of nGraph and OpenVINO."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real

from interchange.builder import op
from interchange.builder.value import Operand, Value
from interchange.recurrent.activations import Activation, parse_activations
from interchange.recurrent.arguments import Arguments
from interchange.recurrent.fused import run
from interchange.recurrent.layer import (
    GRU,
    LSTM,
    REVERSALS,
    RNN,
    CellType,
    Layer,
    swapped,
)

_GATE_ORDERS = {LSTM: "fico", GRU: "zrh", RNN: "h"}


def lstm_sequence(
    X: Operand,
    initial_hidden_state: Operand | None,
    initial_cell_state: Operand | None,
    sequence_lengths: Operand | None,
    W: Operand,
    R: Operand,
    B: Operand | None,
    hidden_size: int,
    direction: str,
    activations: Sequence[str] | None = None,
    activations_alpha: Sequence[float] | None = None,
    activations_beta: Sequence[float] | None = None,
    clip: float = 0.0,
    name: str | None = None,
) -> tuple[Value, Value, Value]:
    """An LSTM over a padded batch: `Y` [N, D, T, H], and the last states `Ho`, `Co` [N, D, H].

    N is the batch, T the steps, H `hidden_size` and D the number of directions. A number stands
    for a tensor filled with it. Past a row's length `Y` is zero.

    Args:
        X: The input, [N, T, I].
        initial_hidden_state: [N, D, H], or None for zeros.
        initial_cell_state: [N, D, H], or None for zeros.
        sequence_lengths: Integers [N], or None if every row has T steps.
        W: [D, 4H, I], with the gates in the order f, i, c, o.
        R: [D, 4H, H].
        B: The sum of the input's and the recurrence's biases, [D, 4H], or None for zeros.
        hidden_size: H.
        direction: `forward`, `reverse` or `bidirectional`.
        activations: For the gates, the candidate and the cell state; by default sigmoid, tanh,
            tanh. Six names give each direction its own.
        activations_alpha: One for each activation, or one for each that takes an alpha.
        activations_beta: Likewise.
        clip: The bound on what enters each gate, or 0 for none.
        name: The name of the node.
    """
    states = {
        "initial_hidden_state": initial_hidden_state,
        "initial_cell_state": initial_cell_state,
    }
    chosen = activations, activations_alpha, activations_beta
    y, h, c = _sequence(
        LSTM, X, states, sequence_lengths, (W, R, B), hidden_size, direction, chosen, clip, name
    )
    return y, h, c


def gru_sequence(
    X: Operand,
    initial_hidden_state: Operand | None,
    sequence_lengths: Operand | None,
    W: Operand,
    R: Operand,
    B: Operand | None,
    hidden_size: int,
    direction: str,
    activations: Sequence[str] | None = None,
    activations_alpha: Sequence[float] | None = None,
    activations_beta: Sequence[float] | None = None,
    clip: float = 0.0,
    linear_before_reset: bool = False,
    name: str | None = None,
) -> tuple[Value, Value]:
    """A GRU over a padded batch: `(Y, Ho)`. The arguments are those of `lstm_sequence`.

    The gates are z, r, h, and the default activations sigmoid and tanh. With
    `linear_before_reset`, `B` is [D, 4H]: z, r, then the input's and the recurrence's bias of h.
    """
    y, h = _sequence(
        GRU,
        X,
        {"initial_hidden_state": initial_hidden_state},
        sequence_lengths,
        (W, R, B),
        hidden_size,
        direction,
        (activations, activations_alpha, activations_beta),
        clip,
        name,
        bool(linear_before_reset),
    )
    return y, h


def rnn_sequence(
    X: Operand,
    initial_hidden_state: Operand | None,
    sequence_lengths: Operand | None,
    W: Operand,
    R: Operand,
    B: Operand | None,
    hidden_size: int,
    direction: str,
    activations: Sequence[str] | None = None,
    activations_alpha: Sequence[float] | None = None,
    activations_beta: Sequence[float] | None = None,
    clip: float = 0.0,
    name: str | None = None,
) -> tuple[Value, Value]:
    """A plain RNN over a padded batch: `(Y, Ho)`. The arguments are those of `lstm_sequence`.

    It has one gate, whose default activation is tanh.
    """
    states = {"initial_hidden_state": initial_hidden_state}
    chosen = activations, activations_alpha, activations_beta
    y, h = _sequence(
        RNN, X, states, sequence_lengths, (W, R, B), hidden_size, direction, chosen, clip, name
    )
    return y, h


def _sequence(
    kind: CellType,
    x: Operand,
    states: Mapping[str, Operand | None],
    lengths: Operand | None,
    weights: tuple[Operand, Operand, Operand | None],
    hidden_size: int,
    direction: str,
    activations: tuple[Sequence[str] | None, Sequence[float] | None, Sequence[float] | None],
    clip: float | None,
    name: str | None,
    linear_before_reset: bool = False,
) -> list[Value]:
    function = f"{kind.op_type.lower()}_sequence"
    check = Arguments(function, "X", x, *weights, *states.values(), batch_first=True)
    direction = check.choice("direction", direction, REVERSALS)
    if not isinstance(hidden_size, Integral) or hidden_size < 1:
        raise check.error(f"hidden_size must be a positive integer, not {hidden_size!r}.")
    if clip is not None and not (isinstance(clip, Real) and float(clip) >= 0):
        raise check.error(f"clip must be a positive number, or 0 for none, not {clip!r}.")
    count, size = len(REVERSALS[direction]), int(hidden_size)
    initial = [
        check.optional(label, state, batch=check.batch, directions=count, hidden_size=size)
        for label, state in states.items()
    ]
    layer = Layer(
        kind,
        direction,
        size,
        swapped(check.x),
        *_weights(check, kind, weights, count, size, linear_before_reset),
        check.lengths("sequence_lengths", lengths),
        [None if state is None else swapped(state) for state in initial],
        _activations(check, kind, count, *activations),
        clip=float(clip) if clip else None,
        linear_before_reset=linear_before_reset,
    )
    y, *finals = run(layer, name)
    return [op.transpose(y, perm=[2, 1, 0, 3]), *map(swapped, finals)]


def _weights(
    check: Arguments,
    kind: CellType,
    weights: tuple[Operand, Operand, Operand | None],
    directions: int,
    size: int,
    linear_before_reset: bool,
) -> tuple[Value, Value, Value | None]:
    def leading(blocks: int) -> dict[str, int]:
        return {"directions": directions, f"{blocks} * hidden_size": blocks * size}

    order = _GATE_ORDERS[kind]
    gates = len(order)
    w = check.tensor("W", weights[0], **leading(gates), features=check.features)
    r = check.tensor("R", weights[1], **leading(gates), hidden_size=size)
    b = check.optional("B", weights[2], **leading(gates + linear_before_reset))
    if b is not None and linear_before_reset:
        outer, inner = op.split(b, [3 * size, size], axis=1)
        b = op.concat(outer, op.pad(inner, [0, 2 * size, 0, 0]), axis=1)
    elif b is not None:
        b = op.pad(kind.from_order(order, b), [0, 0, 0, gates * size])
    return kind.from_order(order, w), kind.from_order(order, r), b


def _activations(
    check: Arguments,
    kind: CellType,
    directions: int,
    names: Sequence[str] | None,
    alphas: Sequence[float] | None,
    betas: Sequence[float] | None,
) -> list[Activation]:
    given = () if names is None else [names] if isinstance(names, str) else names
    names = list(given) or list(kind.activations)
    count = len(kind.activations)
    if len(names) not in (count, count * directions):
        raise check.error(
            f"activations must have {count} names, like {list(kind.activations)}, but is {names}."
        )
    defaults = parse_activations(names)
    alphas = _in_order(check, "alpha", alphas, [a.alpha is not None for a in defaults])
    betas = _in_order(check, "beta", betas, [a.beta is not None for a in defaults])
    return parse_activations(names, alphas, betas) * (count * directions // len(names))


def _in_order(
    check: Arguments, parameter: str, given: Sequence[float] | None, takes: Sequence[bool]
) -> list[float]:
    """nGraph lists a number for every activation, and ONNX only for those that take one."""
    try:
        numbers = [] if given is None else [float(number) for number in given]
    except (TypeError, ValueError):
        raise check.error(f"activations_{parameter} must list numbers, not {given!r}.") from None
    if len(numbers) == len(takes):
        return [number for number, is_taken in zip(numbers, takes, strict=True) if is_taken]
    if len(numbers) > sum(takes):
        raise check.error(
            f"activations_{parameter} must have a number for each of the {len(takes)} activations, "
            f"or for the {sum(takes)} that take one, but has {len(numbers)}."
        )
    return numbers
