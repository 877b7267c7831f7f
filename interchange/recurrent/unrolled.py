"""A layer as one Scan for each direction, and its backward pass as another."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from interchange.builder import op
from interchange.builder.closed_scan import closed
from interchange.builder.expression import current_scope
from interchange.builder.sizes import as_shape, filled, static_shape
from interchange.builder.value import Value, producer
from interchange.recurrent.cells import Cell, Values, cells_of, outer_sum
from interchange.recurrent.layer import Layer, stacked, stacked_fields, unstacked
from interchange.recurrent.padding import padding_of

_Step: TypeAlias = Callable[[Values, Values], tuple[Values, Values]]


class LayerTape(NamedTuple):
    """What one direction keeps for its backward pass; see `cells.CellStep`. Each is [T, N, H]."""

    factors: Values
    operands: Values


class LayerGradients(NamedTuple):
    """Those of R, B and the peepholes are None if the tape has no operands."""

    x: Value
    w: Value
    r: Value | None
    b: Value | None
    states: Values
    peepholes: Value | None


class Unrolled:
    """A layer in ordinary operators. The size of the graph does not depend on the steps."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._cells = cells_of(layer)
        self._padding = padding = padding_of(layer.x, layer.lengths)
        self._x_rows = padding.rows(layer.x)
        self._zeros = filled(as_shape([padding.batch, layer.hidden_size]), 0, layer.x.dtype)

    def forward(
        self, *, factors: bool = False, operands: bool = False
    ) -> tuple[list[Value], list[LayerTape]]:
        """The operator's outputs, and for each direction a tape with the parts asked for."""
        initial = zip(*map(self._by_direction, self._layer.states), strict=True)
        walks = [
            self._walk(cell, states, reverse, factors, operands)
            for cell, states, reverse in zip(
                self._cells, initial, self._layer.reversals, strict=True
            )
        ]
        ys, finals, tapes = zip(*walks, strict=True)
        return [stacked(ys, 1), *map(stacked, zip(*finals, strict=True))], list(tapes)

    def backward(
        self, tapes: Sequence[LayerTape], gradients: Sequence[Value | None]
    ) -> LayerGradients:
        """The gradients of the inputs, from those of the outputs. None stands for zeros."""
        (dy, *finals), count = gradients, len(self._cells)
        dys = [None] * count if dy is None else unstacked(dy, count, 1)
        dx, dws, initial, weights = None, [], [], []
        for cell, tape, reverse, y, *states in zip(
            self._cells,
            tapes,
            self._layer.reversals,
            dys,
            *map(self._by_direction, finals),
            strict=True,
        ):
            earliest, deltas = self._walk_back(cell, tape.factors, y, states, reverse)
            initial.append(earliest)
            dx = _unprojected(deltas[0], cell.w, dx)
            dws.append(outer_sum(deltas[0], self._x_rows))
            if tape.operands:
                operands = [self._padding.rows(operand) for operand in tape.operands]
                weights.append(cell.weight_gradients(operands, deltas))
        assert dx is not None
        dr, db, dp = stacked_fields(weights) if weights else [None] * 3
        states = [stacked(parts) for parts in zip(*initial, strict=True)]
        return LayerGradients(self._padding.padded(dx), stacked(dws), dr, db, states, dp)

    def _by_direction(self, state: Value | None) -> Values:
        count = len(self._cells)
        if state is None:
            return [self._zeros] * count
        return [self._padding.cleared_state(part) for part in unstacked(state, count)]

    def _walk(
        self, cell: Cell, initial: Values, reverse: bool, factors: bool, operands: bool
    ) -> tuple[Value, Values, LayerTape]:
        factor_count = self._layer.kind.factors if factors else 0
        bias = cell.input_bias()  # Adding it is cheapest while a step is in the cache.

        def step(states: Values, inputs: Values) -> tuple[Values, Values]:
            result = cell.step(inputs[0] if bias is None else inputs[0] + bias, states)
            kept = [*result.factors[:factor_count], *(result.operands if operands else ())]
            return result.states, [result.states[0], *kept]

        projected = self._padding.padded(self._x_rows, lambda x: op.gemm(x, cell.w, transB=1))
        final, (y, *kept) = self._scan(step, initial, [projected], reverse)
        return self._padding.cleared(y), final, LayerTape(kept[:factor_count], kept[factor_count:])

    def _walk_back(
        self, cell: Cell, factors: Values, dy: Value | None, final: Values, reverse: bool
    ) -> tuple[Values, Values]:
        def step(states: Values, inputs: Values) -> tuple[Values, Values]:
            if dy is not None:
                states = [states[0] + inputs[-1], *states[1:]]
            return cell.step_back(inputs[: len(factors)], states)

        sequences = factors if dy is None else [*factors, self._padding.cleared(dy)]
        earliest, deltas = self._scan(step, final, sequences, not reverse)
        return earliest, [self._padding.rows(delta) for delta in deltas]

    def _scan(
        self, step: _Step, initial: Values, sequences: Values, reverse: bool
    ) -> tuple[Values, Values]:
        """The last states and the stacked results of `step`. Padding leaves a state as it is."""
        count, mask = len(initial), self._padding.real
        scanned = sequences if mask is None else [*sequences, mask]

        def body(*arguments: Value) -> Values:
            before, inputs = arguments[:count], arguments[count : count + len(sequences)]
            after, emitted = step(before, inputs)
            if mask is not None:
                real = arguments[-1]
                after = [op.where(real, new, old) for new, old in zip(after, before, strict=True)]
            return [*after, *emitted]

        outputs = op.scan(*initial, *scanned, body=body, num_scan_inputs=len(scanned))
        results = closed(
            outputs,
            scan_input_directions=[1] * len(scanned) if reverse else None,
            scan_output_directions=[1] * (len(outputs) - count) if reverse else None,
        )
        return results[:count], results[count:]


def _unprojected(delta: Value, w: Value, total: Value | None) -> Value:
    shape = static_shape(w)
    if shape and shape[0] == shape[1]:
        # OpenVINO mistakes a square weight for its transpose, which the projection has used.
        return op.gemm(delta, op.neg(w), total, alpha=-1.0)
    return op.gemm(delta, w, total)


def supersede(fused: Values, unrolled: Values, tapes: Sequence[LayerTape]) -> None:
    """Drops a fused node from any graph that records its tape, which yields its outputs too."""
    if fused[0].term.scope is current_scope.get():
        pairs = zip(fused, unrolled, strict=False)
        producer(tapes[0].factors[0]).supersedes = {old.term: new.term for old, new in pairs}
