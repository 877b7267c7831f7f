"""The rows of a model from `make_streaming`, whose results come late and at their own rate."""

from collections.abc import Iterator, Mapping
from math import ceil

import numpy as np

from executor.sequences.series.rows import Rows, flattened
from interchange.signatures.timing import Timing
from interchange.tensors import Array


class PacedRows:
    """`like` holds results of any step, and `samples` have gone before."""

    def __init__(self, timing: Timing, like: Mapping[str, Array], samples: int) -> None:
        self._timings = {name: y for name, y in timing.outputs.items() if name in like}
        self.no_rows = {name: self._rows(name, x)[:0] for name, x in like.items()}
        self._waiting = dict(self.no_rows)
        # Results of one length share the lines of a table, so the earlier wait for the later.
        lengths = {tuple(y.lengths) for y in self._timings.values()}
        self._are_in_step = len(lengths) == 1 and len(self._timings) == len(like) and not samples
        self._lead = next(iter(self._timings.values()), None)
        self._count = self._end = 0

    def __call__(self, results: Mapping[str, Array], end: int, *, is_last: bool = False) -> Rows:
        """`end` is the number of samples so far."""
        rows = {name: self._rows(name, x) for name, x in results.items()}
        if self._are_in_step and len(rows) > 1:
            rows = {name: np.concatenate([self._waiting[name], x]) for name, x in rows.items()}
            ready = (max if is_last else min)(map(len, rows.values()))
            self._waiting = {name: x[ready:] for name, x in rows.items()}
            rows = {name: x[:ready] for name, x in rows.items()}
        start, stop = self._end, end
        if self._lead is not None:
            fresh = len(rows[next(iter(self._timings))])
            start, stop = (ceil(n / self._lead.rate) for n in (self._count, self._count + fresh))
            self._count += fresh
        self._end = end
        return Rows(rows, start, stop - start, end)

    def rest(self, end: int) -> Iterator[Rows]:
        """The rows that wait for others which will not come in this run."""
        if any(map(len, self._waiting.values())):
            yield Rows(self._waiting, end, 0, end)

    def _rows(self, name: str, value: Array) -> Array:
        timing = self._timings.get(name)
        return flattened(value[None] if timing is None else np.moveaxis(value, timing.axis, 0))
