"""One step of each cell, forwards and backwards.

A step forwards also yields *factors*: the partial derivatives within that step. A step backwards
only multiplies by them and by R, so it is cheap, linear in the gradient, and the same for every
activation. What need not be done in sequence is left to large products over all steps.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from interchange.builder import op
from interchange.builder.value import Value
from interchange.recurrent.activations import Activated, Activation
from interchange.recurrent.layer import GRU, LSTM, Layer, chunks, joined, unstacked

Values: TypeAlias = Sequence[Value]


class CellStep(NamedTuple):
    """The results of a step forwards, each of shape [batch, hidden]."""

    states: Values
    factors: Values
    operands: Values
    """What R and the peepholes were multiplied with, which only their gradients need."""


class CellGradients(NamedTuple):
    r: Value
    b: Value
    peepholes: Value | None = None


@dataclass(eq=False)
class Cell(ABC):
    """One direction of a layer."""

    w: Value
    r: Value
    b: Value | None
    activations: Sequence[Activation]
    clip: float | None

    def __post_init__(self) -> None:
        self.r_transposed = op.transpose(self.r, perm=[1, 0])

    def input_bias(self) -> Value | None:
        """All of the bias that can be added to the projected input."""
        return None if self.b is None else op.add(*chunks(self.b, 2, 0))

    @abstractmethod
    def step(self, projected: Value, states: Values) -> CellStep: ...

    @abstractmethod
    def step_back(self, factors: Values, gradients: Values) -> tuple[Values, Values]:
        """The gradients of the earlier states, and *deltas*: those of what entered the gates.

        The first delta is the gradient of the projected input.
        """

    def weight_gradients(self, operands: Values, deltas: Values) -> CellGradients:
        """Both arguments hold one row for each step of each sequence."""
        bias = _row_sum(deltas[0])
        return CellGradients(outer_sum(deltas[0], operands[0]), joined([bias, bias], 0))


class RnnCell(Cell):
    def step(self, projected: Value, states: Values) -> CellStep:
        total = op.gemm(states[0], self.r_transposed, projected)
        h, slope, _ = self.activations[0](total, self.clip)
        if not isinstance(slope, Value):
            slope = op.expand(op.cast_like(slope, h), op.shape(h))
        return CellStep([h], [slope], states)

    def step_back(self, factors: Values, gradients: Values) -> tuple[Values, Values]:
        delta = gradients[0] * factors[0]
        return [op.gemm(delta, self.r)], [delta]


@dataclass(eq=False)
class LstmCell(Cell):
    peepholes: Values | None
    input_forget: bool

    def step(self, projected: Value, states: Values) -> CellStep:
        h, c = states
        gate, candidate, squash = self.activations
        to_i, to_o, to_f, to_g = chunks(op.gemm(h, self.r_transposed, projected), 4, 1)
        i, g = gate(self._peep(to_i, 0, c), self.clip), candidate(to_g, self.clip)
        written = i.y * g.y
        if self.input_forget:
            forget, by_i, by_f = 1 - i.y, (g.y - c) * i.slope, 0 * i.y
            kept = forget * c
        else:
            f = gate(self._peep(to_f, 2, c), self.clip)
            forget, kept = f.y, f.y * c
            by_i, by_f = i.slope_times(g.y, written), f.slope_times(c, kept)
        new_c = kept + written
        o, squashed = gate(self._peep(to_o, 1, new_c), self.clip), squash(new_c)
        new_h = o.y * squashed.y
        by_o = o.slope_times(squashed.y, new_h)
        h_by_c = self._peep(squashed.slope_times(o.y, new_h), 1, by_o)
        c_by_c = self._peep(self._peep(forget, 0, by_i), 2, by_f)
        factors = [by_i, by_o, by_f, g.slope_times(i.y, written), h_by_c, c_by_c]
        return CellStep([new_h, new_c], factors, [h, c, new_c] if self.peepholes else [h])

    def _peep(self, total: Value, gate: int, seen: Value) -> Value:
        return total + self.peepholes[gate] * seen if self.peepholes else total

    def step_back(self, factors: Values, gradients: Values) -> tuple[Values, Values]:
        by_i, by_o, by_f, by_g, h_by_c, c_by_c = factors
        dh, dc = gradients
        dc = dc + dh * h_by_c
        delta = joined([dc * by_i, dh * by_o, dc * by_f, dc * by_g], 1)
        return [op.gemm(delta, self.r), dc * c_by_c], [delta]

    def weight_gradients(self, operands: Values, deltas: Values) -> CellGradients:
        gradients = super().weight_gradients(operands, deltas)
        if not self.peepholes:
            return gradients
        _, c, new_c = operands
        di, do, df, _ = chunks(deltas[0], 4, 1)
        sums = [_row_sum(product) for product in (di * c, do * new_c, df * c)]
        return gradients._replace(peepholes=joined(sums, 0))


class ResetAfterGruCell(Cell):
    """The GRU of cuDNN and PyTorch: the reset gate scales the recurrent product and its bias."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._biases = (None, None) if self.b is None else chunks(self.b, 2, 0)

    def input_bias(self) -> Value | None:
        return self._biases[0]

    def step(self, projected: Value, states: Values) -> CellStep:
        (h,), (gate, candidate) = states, self.activations
        x_z, x_r, x_n = chunks(projected, 3, 1)
        h_z, h_r, h_n = chunks(op.gemm(h, self.r_transposed, self._biases[1]), 3, 1)
        z, r = gate(x_z + h_z, self.clip), gate(x_r + h_r, self.clip)
        reset = r.y * h_n
        new_h, by_z, by_n = _updated(h, z, candidate(x_n + reset, self.clip))
        return CellStep([new_h], [by_z, r.slope_times(h_n, reset), by_n, z.y, r.y], states)

    def step_back(self, factors: Values, gradients: Values) -> tuple[Values, Values]:
        (by_z, n_by_r, by_n, z, r), (dh,) = factors, gradients
        dz, dn = dh * by_z, dh * by_n
        dr = dn * n_by_r
        recurrent = joined([dz, dr, dn * r], 1)
        return [op.gemm(recurrent, self.r, dh * z)], [joined([dz, dr, dn], 1), recurrent]

    def weight_gradients(self, operands: Values, deltas: Values) -> CellGradients:
        biases = [_row_sum(delta) for delta in deltas]
        return CellGradients(outer_sum(deltas[1], operands[0]), joined(biases, 0))


class ResetBeforeGruCell(Cell):
    """ONNX's default GRU: the reset gate scales the state, so a step needs two products."""

    def __post_init__(self) -> None:
        self._r_gates, self._r_candidate = _gates_and_candidate(self.r, 0)
        self._transposes = [
            op.transpose(part, perm=[1, 0]) for part in (self._r_gates, self._r_candidate)
        ]

    def step(self, projected: Value, states: Values) -> CellStep:
        (h,), (gate, candidate) = states, self.activations
        x_z, x_r, x_n = chunks(projected, 3, 1)
        h_z, h_r = chunks(op.gemm(h, self._transposes[0]), 2, 1)
        z, r = gate(x_z + h_z, self.clip), gate(x_r + h_r, self.clip)
        reset = r.y * h
        n = candidate(op.gemm(reset, self._transposes[1], x_n), self.clip)
        new_h, by_z, by_n = _updated(h, z, n)
        return CellStep([new_h], [by_z, r.slope_times(h, reset), by_n, z.y, r.y], [h, reset])

    def step_back(self, factors: Values, gradients: Values) -> tuple[Values, Values]:
        (by_z, reset_by_r, by_n, z, r), (dh,) = factors, gradients
        dn = dh * by_n
        d_reset = op.gemm(dn, self._r_candidate)
        gates = joined([dh * by_z, d_reset * reset_by_r], 1)
        earlier = op.gemm(gates, self._r_gates, dh * z + d_reset * r)
        return [earlier], [joined([gates, dn], 1)]

    def weight_gradients(self, operands: Values, deltas: Values) -> CellGradients:
        parts = map(outer_sum, _gates_and_candidate(deltas[0], 1), operands)
        return super().weight_gradients(operands, deltas)._replace(r=joined(list(parts), 0))


def cells_of(layer: Layer) -> list[Cell]:
    """A cell for each direction."""
    count = len(layer.reversals)
    ws, rs = unstacked(layer.w, count), unstacked(layer.r, count)
    bs, ps = (None if x is None else unstacked(x, count) for x in (layer.b, layer.peepholes))
    cells: list[Cell] = []
    for d in range(count):
        shared = ws[d], rs[d], bs[d] if bs else None, layer.activations_of(d), layer.clip
        if layer.kind is LSTM:
            cells.append(LstmCell(*shared, chunks(ps[d], 3, 0) if ps else None, layer.input_forget))
        elif layer.kind is GRU:
            gru = ResetAfterGruCell if layer.linear_before_reset else ResetBeforeGruCell
            cells.append(gru(*shared))
        else:
            cells.append(RnnCell(*shared))
    return cells


def outer_sum(a: Value, b: Value) -> Value:
    """The sum of the outer products of corresponding rows."""
    return op.gemm(a, b, transA=1)


def _updated(h: Value, z: Activated, n: Activated) -> tuple[Value, Value, Value]:
    """A GRU's new state, and its derivatives by what entered the update gate and the candidate."""
    change = h - n.y
    kept = z.y * change
    return n.y + kept, z.slope_times(change, kept), (1 - z.y) * n.slope


def _gates_and_candidate(x: Value, axis: int) -> tuple[Value, Value]:
    z, r, candidate = chunks(x, 3, axis)
    return joined([z, r], axis), candidate


def _row_sum(rows: Value) -> Value:
    return op.reduce_sum(rows, [0], keepdims=0)
