"""PyTorch's nn.LSTM, nn.GRU and nn.RNN, from their weights."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import as_shape, rank_of, size_of
from interchange.builder.value import Operand, Value
from interchange.errors import listing
from interchange.ops.dropouts import dropout as dropped
from interchange.recurrent.activations import parse_activations
from interchange.recurrent.arguments import Arguments, named_weights
from interchange.recurrent.fused import run
from interchange.recurrent.layer import GRU, LSTM, RNN, CellType, Layer, stacked, swapped, unstacked
from interchange.recurrent.stacks import (
    Weights,
    layer_of,
    side_by_side,
    states_by_layer,
    states_of_stack,
    torch_key,
)

_KEY = re.compile(r"(weight_ih|weight_hh|weight_hr|bias_ih|bias_hh)_l(0|[1-9]\d*)(_reverse)?")
_FIRST = "weight_ih_l0"


def torch_rnn(
    x: Operand,
    state_dict: Mapping[str, Any] | str | PathLike[str],
    *,
    lengths: Operand | None = None,
    state: Operand | Sequence[Operand | None] | None = None,
    batch_first: bool = False,
    nonlinearity: str = "tanh",
    prefix: str | None = None,
    dropout: float = 0.0,
) -> tuple[Value, Any]:
    """What the module returns in evaluation mode: `(output, h_n)` or `(output, (h_n, c_n))`.

    The kind of cell, its sizes, layers, directions, biases and projection follow from the weights.

    Args:
        x: [T, N, I], or [N, T, I] with `batch_first`, or one sequence [T, I].
        state_dict: Arrays or tensors by name, or the path of a .safetensors or .npz file. They
            become parameters of those names. A value among them is used as it is.
        lengths: Integers [N], in any order. The result is that of a packed batch, padded with
            zeros to T steps.
        state: `h_0`, or `(h_0, c_0)` for an LSTM; by default zeros.
        batch_first: Whether `x` and the output have the batch first. The states never do.
        nonlinearity: `tanh` or `relu`, for nn.RNN.
        prefix: The module's place in a larger model, such as `encoder.lstm`. It is needed only if
            `state_dict` holds several recurrent modules.
        dropout: The probability of dropout between layers, as in training mode.
    """
    weights = named_weights("torch_rnn", state_dict)
    # A batch of token ids has two axes too, and its error should quote the shape that it has.
    is_single = _rank(x) == 2 and (not isinstance(x, Value) or x.type.is_float)
    x = _with_batch(x, 0 if batch_first else 1) if is_single else x
    check = Arguments("torch_rnn", "x", x, *weights.values(), batch_first=batch_first)
    module = _Module.of(check, weights, prefix)
    nonlinearity = check.choice("nonlinearity", nonlinearity, ("tanh", "relu"))
    if nonlinearity != "tanh" and module.kind is not RNN:
        raise check.error(f"nonlinearity is for nn.RNN, but this is an nn.{module.kind.op_type}.")
    activations = parse_activations([nonlinearity]) if module.kind is RNN else None
    steps = check.lengths("lengths", lengths)
    initial = states_by_layer(_states(check, module, state, is_single), module.layers)

    y, finals = swapped(check.x) if batch_first else check.x, []
    for index, states in enumerate(initial):
        y = dropped(y, dropout) if index else y
        directions, projection = module.weights_of(check, index)
        layer = layer_of(module.kind, y, directions, module.hidden_size, steps, states, activations)
        y, *final = run(layer) if projection is None else _projected(layer, projection)
        y = side_by_side(y, module.directions, module.output_size)
        finals.append(final)
    results = [y, *states_of_stack(finals)]
    y, h, *c = (op.squeeze(result, [1]) for result in results) if is_single else results
    return swapped(y) if batch_first and not is_single else y, (h, *c) if c else h


class _Module(NamedTuple):
    """The configuration that a state_dict implies."""

    kind: CellType
    layers: int
    directions: int
    hidden_size: int
    output_size: int
    has_bias: bool
    has_projection: bool
    prefix: str
    weights: Mapping[str, Any]

    @classmethod
    def of(cls, check: Arguments, weights: Mapping[str, Any], prefix: str | None) -> "_Module":
        prefix = _prefix(check, weights, prefix)
        own = [key.removeprefix(prefix) for key in weights if key.startswith(prefix)]
        if unknown := [key for key in own if "." not in key and not _KEY.fullmatch(key)]:
            raise check.error(f"no recurrent module of PyTorch has the weight {listing(unknown)}.")
        keys = [match for key in own if (match := _KEY.fullmatch(key))]
        fields = {key[1] for key in keys}
        rows, output_size = check.matrix_shape(weights, f"{prefix}weight_hh_l0")
        size = output_size
        if "weight_hr" in fields:
            _, size = check.matrix_shape(weights, f"{prefix}weight_hr_l0")
        kinds = {
            len(k.gates) * size: k for k in ([LSTM] if "weight_hr" in fields else [LSTM, GRU, RNN])
        }
        if rows not in kinds:
            choices = ", ".join(f"{count} for {kind.op_type}" for count, kind in kinds.items())
            raise check.error(f"weight_hh_l0 has {rows} rows, but must have {choices}.")
        layers, directions = 1 + max(int(key[2]) for key in keys), 1 + any(key[3] for key in keys)
        flags = bool(fields & {"bias_ih", "bias_hh"}), "weight_hr" in fields
        return cls(kinds[rows], layers, directions, size, output_size, *flags, prefix, weights)

    def weights_of(self, check: Arguments, layer: int) -> tuple[list[Weights], Value | None]:
        """A layer's weights, and its projections [D, P, H] if it has any."""

        def take(field: str, direction: int, **sizes: Any) -> Value:
            key = self.prefix + torch_key(field, layer, direction)
            return check.parameter(self.weights, key, **sizes)

        gates, size = len(self.kind.gates), self.hidden_size
        rows = {f"{gates} * hidden_size": gates * size}
        features = self.directions * self.output_size if layer else check.features
        directions, projections = [], []
        for d in range(self.directions):
            w = take("weight_ih", d, **rows, features=features)
            r = take("weight_hh", d, **rows, output_size=self.output_size)
            biases = (take(f, d, **rows) if self.has_bias else None for f in Weights._fields[2:])
            directions.append(Weights(w, r, *biases))
            if self.has_projection:
                projections.append(
                    take("weight_hr", d, proj_size=self.output_size, hidden_size=size)
                )
        return directions, stacked(projections) if projections else None


def _prefix(check: Arguments, weights: Mapping[str, Any], given: str | None) -> str:
    found = [key.removesuffix(_FIRST) for key in weights if key.endswith(_FIRST)]
    if not found:
        raise check.error(f"the weights must include {_FIRST!r}, but are {listing(weights)}.")
    chosen = found if given is None else [p for p in found if p.rstrip(".") == given.rstrip(".")]
    if len(chosen) != 1:
        modules = listing(prefix.rstrip(".") for prefix in found)
        raise check.error(f"prefix must name one of the modules {modules}, but is {given!r}.")
    return chosen[0]


def _states(check: Arguments, module: _Module, state: Any, is_single: bool) -> list[Value | None]:
    is_pair = isinstance(state, tuple | list) and len(state) == 2
    if module.kind is LSTM and state is not None and not is_pair:
        raise check.error(f"the state of an LSTM is a pair (h_0, c_0), not {type(state).__name__}.")
    if module.kind is not LSTM and isinstance(state, tuple):
        raise check.error(f"the state of an nn.{module.kind.op_type} is one tensor, not a tuple.")
    given = state if module.kind is LSTM and is_pair else [state] * module.kind.states
    rows = {"layers * directions": module.layers * module.directions, "batch": check.batch}
    sizes = (module.output_size, module.hidden_size)
    return [
        check.optional(name, _with_batch(s, 1) if is_single and _rank(s) else s, **rows, size=size)
        for name, s, size in zip(("h_0", "c_0"), given, sizes, strict=False)
    ]


def _projected(layer: Layer, projection: Value) -> list[Value]:
    """An LSTM whose output h = P m is projected, as a fused LSTM in the unprojected m.

    Since R h = (R P) m, only the initial h is in the way: it need not be P m for any m. So it
    enters as more features of the input, which are zero after the first step and have R as weights.
    """
    (h, c), x, w = layer.states, layer.x, layer.w
    if h is not None:
        count, steps = len(layer.reversals), as_shape([size_of(x, 0)])
        time = op.unsqueeze(op.range(0, op.squeeze(steps, [0]), 1), [1, 2])
        if layer.lengths is not None:
            steps = op.unsqueeze(op.cast(layer.lengths, to=np.int64), [1])
        firsts: list[Operand] = [0, steps - 1]
        starts = zip(unstacked(h, count), firsts, strict=False)
        x = op.concat(x, *(op.where(op.equal(time, t), part, 0) for part, t in starts), axis=2)
        selectors = np.eye(count).reshape(count, count, 1, 1)
        w = op.concat(w, *(op.mul(layer.r, selector) for selector in selectors), axis=2)
    y, m, c = run(replace(layer, x=x, w=w, r=op.mat_mul(layer.r, projection), states=(None, c)))
    transposed = op.transpose(projection, perm=[0, 2, 1])
    return [op.mat_mul(y, transposed), op.mat_mul(m, transposed), c]


def _rank(x: Operand | None) -> int | None:
    return None if x is None else rank_of(as_value(x))


def _with_batch(x: Operand, axis: int) -> Operand:
    if isinstance(x, Value):
        return op.unsqueeze(x, [axis])
    return np.expand_dims(np.asarray(as_value(x).term.stored), axis)
