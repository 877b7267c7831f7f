"""Which steps of a padded batch are real."""

import numpy as np

from interchange import op
from interchange.builder.sizes import as_shape, size_of
from interchange.builder.value import Value


class Padding:
    """Keeps the padding of a [time, batch, features] tensor from having any effect.

    It is selected away, never multiplied by zero, since it may hold NaN.
    """

    def __init__(self, x: Value, lengths: Value | None) -> None:
        self.steps, self.batch = size_of(x, 0), size_of(x, 1)
        self.real: Value | None = None
        """True at the real steps, in the shape [time, batch, 1]; None if all are."""
        self._started: Value | None = None
        steps = op.squeeze(as_shape([self.steps]), [0])
        if lengths is not None:
            column = op.unsqueeze(_within(op.cast(lengths, to=np.int64), steps), [1])
            self.real = op.unsqueeze(op.range(0, steps, 1), [1, 2]) < column
            self._started = column > 0
        elif isinstance(self.steps, Value) or self.steps == 0:
            self._started = steps > 0

    def cleared(self, x: Value) -> Value:
        return x if self.real is None else op.where(self.real, x, 0)

    def cleared_state(self, state: Value) -> Value:
        """A [batch, hidden] tensor with zeros for the sequences that have no step."""
        return state if self._started is None else op.where(self._started, state, 0)

    def rows(self, x: Value) -> Value:
        return op.flatten(x, axis=2)

    def padded(self, rows: Value) -> Value:
        shape = as_shape([self.steps, self.batch, size_of(rows, 1)])
        return op.reshape(rows, shape, allowzero=1)


def _within(lengths: Value, steps: Value) -> Value:
    """The same lengths, through a lookup that fails on any that the fused operators refuse."""
    beyond = steps + 1
    checked = op.gather(op.range(0, beyond, 1), op.where(lengths < 0, beyond, lengths))
    call = checked.term.call
    assert call is not None
    call.name = f"{call.prefix}lengths must lie between 0 and the number of steps"
    return checked
