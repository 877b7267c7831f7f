"""Which steps of a padded batch are real."""

from collections.abc import Callable

import numpy as np

from interchange.builder import op
from interchange.builder.assertions import zero_unless
from interchange.builder.sizes import as_shape, size_of
from interchange.builder.value import Value


class Padding:
    """The steps of a [time, batch, features] tensor whose sequences all have the full length."""

    def __init__(self, x: Value) -> None:
        self.batch, self._steps = size_of(x, 1), size_of(x, 0)
        self.real: Value | None = None
        """True at the real steps, in the shape [time, batch, 1]; None if all are."""
        may_be_empty = isinstance(self._steps, Value) or self._steps == 0
        self._started = as_shape([self._steps]) > 0 if may_be_empty else None

    def cleared(self, x: Value) -> Value:
        """With zeros as padding: selected, not multiplied, since padding may hold NaN."""
        return x if self.real is None else op.where(self.real, x, 0)

    def cleared_state(self, state: Value) -> Value:
        """A [batch, hidden] tensor with zeros for the sequences that have no step."""
        return state if self._started is None else op.where(self._started, state, 0)

    def rows(self, x: Value) -> Value:
        """The real steps as the rows of a matrix."""
        return op.flatten(x, axis=2)

    def padded(self, rows: Value, linear: Callable[[Value], Value] = lambda same: same) -> Value:
        """The inverse of `rows`, with zeros as padding, after a `linear` map of each row."""
        rows = linear(rows)
        return op.reshape(rows, as_shape([self._steps, self.batch, size_of(rows, 1)]), allowzero=1)


class RaggedPadding(Padding):
    """Sequences of their own lengths. The large products over all steps skip the padding."""

    def __init__(self, x: Value, lengths: Value) -> None:
        super().__init__(x)
        steps = op.squeeze(as_shape([self._steps]), [0])
        column = op.unsqueeze(op.cast(lengths, to=np.int64), [1])
        wrong = op.or_(column < 0, column > steps)  # as for the fused operators
        zero = zero_unless(wrong, "lengths must lie between 0 and the number of steps")
        self.real = op.unsqueeze(op.range(0, steps, 1) + zero, [1, 2]) < column
        self._started = column > 0
        flat = op.reshape(self.real, [-1])
        self._real_rows = op.squeeze(op.non_zero(flat), [0])
        # Each real step's place among the rows, counted from 1. Padding finds zeros at 0.
        places = op.where(flat, op.cum_sum(op.cast(flat, to=np.int64), 0), 0)
        self._places = op.reshape(places, as_shape([self._steps, self.batch]), allowzero=1)

    def rows(self, x: Value) -> Value:
        return op.gather(super().rows(x), self._real_rows)

    def padded(self, rows: Value, linear: Callable[[Value], Value] = lambda same: same) -> Value:
        return op.gather(linear(op.pad(rows, [1, 0, 0, 0])), self._places)


def padding_of(x: Value, lengths: Value | None) -> Padding:
    return Padding(x) if lengths is None else RaggedPadding(x, lengths)
