"""LSTM, GRU and RNN.

Past a row's length the output is zero and the state stays as it is. A row of length 0 has a zero
final state. `clip` bounds what enters each gate, but not the cell state.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from executor.reference.kernels import activation
from executor.reference.kernels.arguments import allocate, chosen
from executor.reference.kernels.linear_algebra import matmul
from executor.reference.kernels.numerics import computes_wide
from executor.reference.kernels.usual_lstm import walk_usual_lstm
from executor.reference.registry import kernel
from interchange.limits import check_deadline
from interchange.tensors import Array

Activation: TypeAlias = Callable[[Array], Array]
# From one step's projected input and the states to the next states, the hidden one first.
Cell: TypeAlias = Callable[..., Sequence[Array]]

_QUICK_STEPS = 8  # From here on, a quick walk repays its buffers.
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# Each with the parameters that it takes. Their defaults are those of the operator of that name.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], dict[str, float]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1.0, "beta": 0.0}),
    "elu": (activation.elu, {"alpha": 1.0}),
    "hardsigmoid": (activation.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (activation.leaky_relu, {"alpha": 0.01}),
    "relu": (activation.relu, {}),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), {"alpha": 1.0, "beta": 1.0}),
    "sigmoid": (activation.sigmoid, {}),
    "softplus": (activation.softplus, {}),
    "softsign": (activation.softsign, {}),
    "tanh": (np.tanh, {}),
    "thresholdedrelu": (activation.thresholded_relu, {"alpha": 1.0}),
}


class _Layer:
    """What the three cells share: their attributes, and the walk through time."""

    def __init__(
        self,
        gates: int,
        defaults: tuple[str, ...],
        *,
        activation_alpha: Sequence[float] | None = None,
        activation_beta: Sequence[float] | None = None,
        activations: Sequence[str] | None = None,
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int | None = None,
        layout: int = 0,
    ) -> None:
        if layout not in (0, 1):
            raise ValueError(f"layout must be 0 or 1, not {layout}")
        if clip is not None and not clip > 0:
            raise ValueError(f"clip must be positive, not {clip}; leave it out for no clipping")
        self.reversals = chosen("direction", direction, _DIRECTIONS)
        self.gates, self.clip, self.hidden_size, self.layout = gates, clip, hidden_size, layout
        self.quick_walk: Callable[..., None] | None = None
        """Stands in for the cells of all directions, where the rows have one length."""
        count = len(defaults) * len(self.reversals)
        activations = tuple(activations or defaults * len(self.reversals))
        # RNN's schema has two activations as its default, whatever the direction.
        if activations == activations[:count] * 2:
            activations = activations[:count]
        if len(activations) != count:
            raise ValueError(f"{direction} needs {count} activations, not {len(activations)}")
        self.is_usual = clip is None and activations == defaults * len(self.reversals)
        parameters = {"alpha": iter(activation_alpha or ()), "beta": iter(activation_beta or ())}
        functions = [_activation(name, parameters) for name in activations]
        self.activations = [
            functions[i : i + len(defaults)] for i in range(0, count, len(defaults))
        ]

    def clipped(self, function: Activation) -> Activation:
        clip = self.clip
        return function if clip is None else lambda x: function(x.clip(-clip, clip))

    def check_weights(self, w: Array, r: Array, b: Array | None) -> None:
        directions, hidden = len(self.reversals), self.hidden_size or r.shape[-1]
        rows = self.gates * hidden
        _check_shape("W", w, (directions, rows, w.shape[-1]))
        _check_shape("R", r, (directions, rows, hidden))
        _check_shape("B", b, (directions, 2 * rows))

    def run(
        self,
        directions: Sequence[tuple[Array, Array | None, Cell]],
        x: Array,
        lengths: Array | None,
        initial: Sequence[Array | None],
    ) -> tuple[Array, ...]:
        """Runs each direction, given as the weights and bias of its projection, and its cell."""
        if x.ndim != 3:
            raise ValueError(f"X must have rank 3, not {x.ndim}")
        x = x.swapaxes(0, 1) if self.layout else x
        steps, batch, _ = x.shape
        shape = (len(directions), batch, directions[0][0].shape[1] // self.gates)
        states = [self._initial_state(state, shape, x) for state in initial]
        lengths = _ragged_lengths(lengths, steps, batch)
        y = allocate((steps, *shape), x.dtype)
        if self.quick_walk and lengths is None and steps >= _QUICK_STEPS:
            projections = [(weights, bias) for weights, bias, _ in directions]
            self.quick_walk(x, projections, self.reversals, y, *states)
        else:
            for index, (weights, bias, cell) in enumerate(directions):
                projected = matmul(x, weights)
                if bias is not None:
                    projected += bias
                times = range(steps)[:: -1 if self.reversals[index] else 1]
                own = [state[index] for state in states]
                finals = _walk(cell, projected, own, y[:, index], times, lengths)
                for state, final in zip(states, finals, strict=True):
                    state[index] = final
        if self.layout:
            return y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)
        return y, *states

    def _initial_state(self, state: Array | None, shape: tuple[int, int, int], x: Array) -> Array:
        if state is None:
            return allocate(shape, x.dtype, 0)
        _check_shape(
            "an initial state", state, (shape[1], shape[0], shape[2]) if self.layout else shape
        )
        return (state.swapaxes(0, 1) if self.layout else state).copy()


def _check_shape(name: str, value: Array | None, shape: tuple[int, ...]) -> None:
    if value is not None and value.shape != shape:
        raise ValueError(f"{name} must have the shape {list(shape)}, not {list(value.shape)}")


def _ragged_lengths(lengths: Array | None, steps: int, batch: int) -> Array | None:
    """The lengths as a column, or None if every row has all the steps and at least one."""
    if lengths is None:
        return None if steps else np.zeros((batch, 1), np.int32)
    _check_shape("sequence_lens", lengths, (batch,))
    if ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must lie between 0 and {steps}, the number of steps")
    return None if steps and (lengths == steps).all() else lengths[:, None]


def _walk(
    cell: Cell,
    projected: Array,
    states: Sequence[Array],
    y: Array,
    times: range,
    lengths: Array | None,
) -> Sequence[Array]:
    if lengths is None:
        for time in times:
            check_deadline()
            states = cell(projected[time], *states)
            y[time] = states[0]
        return states
    for time in times:
        check_deadline()
        active = time < lengths
        updated = cell(projected[time], *states)
        states = [np.where(active, new, old) for new, old in zip(updated, states, strict=True)]
        y[time] = np.where(active, updated[0], 0)
    return [np.where(lengths > 0, state, 0) for state in states]


def _activation(name: str, parameters: dict[str, Iterator[float]]) -> Activation:
    """Alphas and betas are consumed in order, by the activations that take them."""
    function, defaults = chosen("an activation", name.lower(), _ACTIVATIONS)
    return partial(function, **{key: next(parameters[key], v) for key, v in defaults.items()})


def _summed_bias(b: Array | None, direction: int) -> Array | None:
    return None if b is None else b[direction].reshape(2, -1).sum(0)


@kernel("RNN", since=7)
@computes_wide
def rnn(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    layer = _Layer(1, ("Tanh",), **attributes)
    layer.check_weights(w, r, b)
    directions = [
        (w[d].T, _summed_bias(b, d), partial(_rnn_cell, r[d].T, layer.clipped(f)))
        for d, (f,) in enumerate(layer.activations)
    ]
    return layer.run(directions, x, lengths, [h])


def _rnn_cell(r: Array, f: Activation, x: Array, h: Array) -> tuple[Array]:
    return (f(x + h @ r),)


@kernel("GRU", since=7)
@computes_wide
def gru(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    layer = _Layer(3, ("Sigmoid", "Tanh"), **attributes)
    layer.check_weights(w, r, b)
    size = r.shape[2]
    directions = []
    for d, (f, g) in enumerate(layer.activations):
        bias = np.zeros((2, 3 * size), x.dtype) if b is None else b[d].reshape(2, 3 * size).copy()
        inner_bias = None
        if linear_before_reset:
            inner_bias = bias[1, 2 * size :].copy()
            bias[1, 2 * size :] = 0
        cell = _gru_cell(r[d], inner_bias, layer.clipped(f), layer.clipped(g))
        directions.append((w[d].T, bias.sum(0), cell))
    return layer.run(directions, x, lengths, [h])


def _gru_cell(r: Array, inner_bias: Array | None, f: Activation, g: Activation) -> Cell:
    """With an `inner_bias`, the reset gate acts after the recurrent product and that bias."""
    size = r.shape[1]
    r_gates, r_candidate = r[: 2 * size].T, r[2 * size :].T

    def cell(x: Array, h: Array) -> tuple[Array]:
        gates = f(x[:, : 2 * size] + h @ r_gates)
        update, reset = gates[:, :size], gates[:, size:]
        if inner_bias is None:
            recurrent = (reset * h) @ r_candidate
        else:
            recurrent = reset * (h @ r_candidate + inner_bias)
        return ((1 - update) * g(x[:, 2 * size :] + recurrent) + update * h,)

    return cell


@kernel("LSTM", since=7)
@computes_wide
def lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    lengths: Array | None = None,
    h: Array | None = None,
    c: Array | None = None,
    peepholes: Array | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    layer = _Layer(4, ("Sigmoid", "Tanh", "Tanh"), **attributes)
    layer.check_weights(w, r, b)
    _check_shape("P", peepholes, (len(r), 3 * r.shape[2]))
    directions = []
    for d, (f, g, squash) in enumerate(layer.activations):
        p = None if peepholes is None else peepholes[d].reshape(3, -1)
        cell = _lstm_cell(r[d].T, p, input_forget, layer.clipped(f), layer.clipped(g), squash)
        directions.append((w[d].T, _summed_bias(b, d), cell))
    if layer.is_usual and peepholes is None and not input_forget:
        layer.quick_walk = partial(walk_usual_lstm, r)
    return layer.run(directions, x, lengths, [h, c])


def _lstm_cell(
    r: Array, p: Array | None, input_forget: int, f: Activation, g: Activation, squash: Activation
) -> Cell:
    size = len(r)

    def plain_cell(x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        sums = np.matmul(h, r)
        sums += x
        gates = f(sums[:, : 3 * size])
        c = gates[:, 2 * size :] * c
        c += gates[:, :size] * g(sums[:, 3 * size :])
        return gates[:, size : 2 * size] * squash(c), c

    def cell(x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        i, o, forget, candidate = (x + h @ r).reshape(len(x), 4, size).swapaxes(0, 1)
        i = f(i if p is None else i + p[0] * c)
        forget = 1 - i if input_forget else f(forget if p is None else forget + p[2] * c)
        c = forget * c + i * g(candidate)
        return f(o if p is None else o + p[1] * c) * squash(c), c

    return plain_cell if p is None and not input_forget else cell
