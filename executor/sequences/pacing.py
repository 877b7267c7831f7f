"""Feeds whole strides to a model that `make_streaming` wrote, and trims what it gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from interchange.errors import InputError, listing
from interchange.limits import check_tensor_size
from interchange.signatures.timing import Timing
from interchange.tensors import Array

Results: TypeAlias = dict[str, Any]
Run: TypeAlias = Callable[[Results], Results]

_COUNT, _HELD = "/samples", "/held/"


@dataclass(slots=True)
class Progress:
    """How far a series has come. A step makes a new one, so that copies of a stream part ways."""

    samples: int = 0
    """Those that have run."""
    held: Mapping[str, Array] = field(default_factory=dict)
    """The samples of each series that fall short of a stride, even if there are none."""
    feeds: Mapping[str, Any] = field(default_factory=dict)
    """Those of the last step."""
    results: Results | None = None
    has_rest: bool = False
    """Whether any samples are held."""


class Pacer:
    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self._outputs = [
            (name, y.axis, y.delay, *y.rate.as_integer_ratio())
            for name, y in timing.outputs.items()
        ]

    def fed(self, progress: Progress) -> int:
        """The samples of the series so far."""
        return progress.samples + (self._count(progress.held) if progress.has_rest else 0)

    def step(
        self, progress: Progress, feeds: Results, run: Run, rehearse: Run
    ) -> tuple[Results, Progress]:
        """The results that some more samples bring out. `rehearse` leaves the state as it is."""
        stride, series = self.timing.stride, self.timing.series
        count = self._count(feeds)
        if progress.has_rest:
            count += self._count(progress.held)
            feeds = feeds | {
                name: self._joined(progress.held[name], feeds[name], name) for name in series
            }
        whole, held = count - count % stride, progress.held
        if whole < count or progress.has_rest or not held:
            held = {
                name: _part(feeds[name], axis, whole, None).copy() for name, axis in series.items()
            }
            feeds = feeds | {
                name: _part(feeds[name], axis, 0, whole) for name, axis in series.items()
            }
        # Only a step shows the shapes of the results.
        results = run(feeds) if whole else progress.results or rehearse(self._padded(feeds, stride))
        following = Progress(progress.samples + whole, held, feeds, results, whole < count)
        if whole and progress.samples >= self.timing.latency:
            return dict(results), following
        return self._trimmed(results, progress.samples, whole), following

    def flush(self, progress: Progress, feeds: Mapping[str, Any], run: Run) -> Results:
        """The results that are still due once the series has ended."""
        timing, total = self.timing, self.fed(progress)
        if not progress.held:
            raise InputError("The stream has had no samples, so there is nothing to flush.")
        if broken := self.broken_rule(total):
            raise InputError(broken)
        rest = total - progress.samples + (timing.flush or 0)
        count = max(rest + -rest % timing.stride, timing.stride)
        feeds = {**progress.feeds, **feeds, **progress.held}
        is_due = timing.flush is not None and rest > 0 and total > 0
        if timing.length_input:
            feeds[timing.length_input] = np.array([total], np.int64)
        if is_due or progress.results is None:
            results = run(self._padded(feeds, count))
        else:
            results = progress.results
        return self._trimmed(results, progress.samples, count * is_due, total)

    def broken_rule(self, total: int) -> str | None:
        """Why a series of this length has no results that equal a whole run's, if it has none."""
        for rule in self.timing.length_rules:
            if total % rule.period not in rule.remainders:
                more = min((rest - total) % rule.period for rest in rule.remainders)
                return (
                    f"The series has {total:,} samples, at which length the model's {rule.node} "
                    f"either fails or lays its windows differently. Make it {total + more:,}, or "
                    "run whole windows with --last pad or --last drop."
                )
        return None

    def _count(self, feeds: Mapping[str, Any]) -> int:
        try:
            counts = {np.shape(feeds[name])[axis] for name, axis in self.timing.series.items()}
        except (KeyError, IndexError, ValueError):
            wanted = ", ".join(f"{n!r} along axis {a}" for n, a in self.timing.series.items())
            raise InputError(f"Each step takes the next samples of {wanted}.") from None
        if len(counts) > 1:
            raise InputError(f"The series {listing(self.timing.series)} differ in length.")
        return int(counts.pop())

    def _joined(self, held: Array, fresh: Any, name: str) -> Array:
        try:
            return np.concatenate([held, fresh], self.timing.series[name])
        except ValueError:
            raise InputError(
                f"The shape of {name!r} has changed, other than along time. Call reset() first."
            ) from None

    def _padded(self, feeds: Results, count: int) -> Results:
        padded = dict(feeds)
        for name, axis in self.timing.series.items():
            x = np.asarray(feeds[name])
            check_tensor_size([*x.shape[:axis], count, *x.shape[axis + 1 :]], x.dtype)
            padded[name] = np.pad(
                x, [(0, (a == axis) * (count - n)) for a, n in enumerate(x.shape)]
            )
        return padded

    def _trimmed(
        self, results: Results, before: int, count: int, total: int | None = None
    ) -> Results:
        """The real elements among those of `count` samples that came after `before` others."""
        trimmed = dict(results)
        for name, axis, delay, up, down in self._outputs:
            if name in results:
                first, stop = before * up // down - delay, count * up // down
                if total is not None:
                    stop = min(stop, max(self.timing.outputs[name].length(total) - first, 0))
                trimmed[name] = _part(results[name], axis, max(-first, 0), stop)
        return trimmed

    def saved(self, progress: Progress) -> dict[str, Array]:
        held = {f"{_HELD}{name}": x for name, x in progress.held.items()}
        return {_COUNT: np.array(progress.samples), **held}

    def restored(self, arrays: dict[str, Array]) -> Progress:
        """Takes from `arrays` what `saved` gave."""
        keys = {name: f"{_HELD}{name}" for name in self.timing.series}
        held = {name: arrays.pop(key) for name, key in keys.items() if key in arrays}
        has_rest = bool(held and self._count(held))
        return Progress(int(arrays.pop(_COUNT, 0)), held, has_rest=has_rest)


def _part(x: Any, axis: int, start: int, stop: int | None) -> Array:
    return np.asarray(x)[(slice(None),) * axis + (slice(start, stop),)]
