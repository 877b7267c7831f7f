"""The samples of a search, and the error of a model on them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import inf, sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.recipes import FeedMaker
from executor.validation.inputs.search import FeedSearch
from executor.validation.numerics.deviation import difference, only
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import is_float
from executor.validation.positions import RealPositions
from executor.validation.samples import read_samples
from interchange.errors import InputError
from interchange.tensors import Array

Metric: TypeAlias = Callable[[Mapping[str, Any], Mapping[str, Any]], float]
Run: TypeAlias = Callable[[Feeds], Mapping[str, Any]]
_DERIVED = 16
_PARTS = (slice(0, None, 2), slice(3, None, 4), slice(1, None, 4))
_LEAST_SAMPLES = 4  # With fewer, their rows are shared out.


class Sample(NamedTuple):
    feeds: Feeds
    outputs: Mapping[str, Any]
    """The original's."""
    positions: RealPositions

    def real(self, name: str, tensor: Array) -> Array:
        """An output, with zeros in its padding."""
        return np.asarray(only(self.positions.of_port(name, tensor), tensor))


class Groups(NamedTuple):
    """Feeds of which each list, such as the steps of one decode, must stay on one side."""

    feeds: Sequence[Sequence[Feeds]]
    outputs: Sequence[str] | None = None
    """Those that count, if not all."""


class Samples:
    """Half of them guide the search, a quarter confirms its steps, and a quarter is held back.

    Rounding is fitted to the first, so the error there would flatter it.
    """

    def __init__(
        self, original: PreparedModel, given: Any, seed: int, metric: Metric | None
    ) -> None:
        self._metric, self.notes = metric, list[str]()
        is_grouped = isinstance(given, Groups)
        lists = given.feeds if is_grouped else [given]
        groups = [list(_complete(original, each, seed)) for each in lists]
        if given is None:
            self.notes.append(
                "No samples were given, so they were derived from the graph. That is much weaker: "
                "real inputs have other ranges. Give some with -i."
            )
        if not is_grouped:
            feeds = groups[0]
            if len(feeds) < _LEAST_SAMPLES:
                feeds = [row for each in feeds for row in _rows(original, each)]
            groups = [[each] for each in feeds]
        if not groups:
            raise InputError("The list of feeds is empty, so no error could be measured.")
        native = partial(original.reference.native, outputs=given.outputs if is_grouped else None)
        every = [[Sample(x, native(x), RealPositions(original, x)) for x in own] for own in groups]
        self.guiding, confirming, held_back = (
            [sample for own in every[part] for sample in own] for part in _PARTS
        )
        self.confirming, self.held_back = confirming or self.guiding, held_back or self.guiding
        if len(every) < 2:
            self.notes.append("With one sample none can be held back, so the error may be too low.")
        self.outputs = [name for name, y in self.guiding[0].outputs.items() if is_float(y)]
        if not self.outputs and metric is None:
            raise InputError("The model has no float output to measure an error on. Give `metric`.")

    def error(self, run: Run, samples: Sequence[Sample]) -> float:
        results = ((sample, run(sample.feeds)) for sample in samples)
        if self._metric is not None:
            mean = float(
                np.mean([self._metric(sample.outputs, found) for sample, found in results])
            )
            return inf if np.isnan(mean) else mean
        noise = dict.fromkeys(self.outputs, 0.0)
        for sample, found in results:
            for name in noise:
                if found[name].shape != sample.outputs[name].shape:
                    return inf
                noise[name] += squares(
                    sample.real(name, difference(found[name], sample.outputs[name]))
                )
        signal = self.energy(samples)
        return max(sqrt(noise[n] / signal[n]) if signal[n] else noise[n] and inf for n in noise)

    def energy(self, samples: Sequence[Sample]) -> dict[str, float]:
        """The summed squares of each output's finite values."""
        return {
            name: sum(squares(s.real(name, _finite(s.outputs[name]))) for s in samples)
            for name in self.outputs
        }


def _finite(y: Array) -> Array:
    return np.where(np.isfinite(y), y, 0)


def squares(x: Array) -> float:
    return float(np.square(x, dtype=np.float64).sum())


def _complete(original: PreparedModel, given: Any, seed: int) -> Iterator[Feeds]:
    chosen: Iterable[Feeds] = [{}] * _DERIVED
    if given is not None:
        chosen = (s.feeds for s in read_samples(given, original.inputs, original.outputs))
    required = {port.name for port in original.inputs if port.is_required}
    for number, feeds in enumerate(chosen, seed):
        if not required <= feeds.keys():
            feeds = FeedSearch(FeedMaker(original, feeds, {}, {}, number)).one()
        yield original.checked(feeds)


def _rows(original: PreparedModel, feeds: Feeds) -> list[Feeds]:
    """A batch in up to eight parts, if its size is free."""
    meanings = (original.signature[name] for name in feeds)
    axes = {m.name: m.batch_axis for m in meanings if m.shape and m.batch_axis is not None}
    counts = {np.shape(feeds[name])[axis] for name, axis in axes.items()}
    is_fixed = any(isinstance((original.signature[n].shape or ())[a], int) for n, a in axes.items())
    if len(counts) != 1 or is_fixed or (count := counts.pop()) < 2:
        return [feeds]
    parts = np.array_split(np.arange(count), min(count, 2 * _LEAST_SAMPLES))
    return [{**feeds, **{n: feeds[n].take(rows, a) for n, a in axes.items()}} for rows in parts]
