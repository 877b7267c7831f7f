"""Samples that look for trouble: the values on which exports and runtimes are known to differ."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from math import ceil, inf
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.attempts import TINY_BYTES, Attempt, TooCostly
from executor.validation.inputs.search import FeedSearch
from executor.validation.inputs.steering import Descent, Elementwise
from executor.validation.inputs.thresholds import Threshold, Thresholds
from executor.validation.inputs.trees import beside
from executor.validation.inputs.validity import Hazards
from executor.validation.numerics.casting import kind_of
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import is_float
from interchange.errors import Error, ExecutionError, LimitError
from interchange.files.arrays import widened
from interchange.graph.flow import upstream
from interchange.limits import check_deadline
from interchange.operators import Domain, traits
from interchange.signatures import Role
from interchange.tensors import Array

_Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]
_FREE_ROLES = (Role.SIGNAL, Role.IDS, Role.STATE, Role.CACHE)
_LIGHT_BYTES = 2**22  # Up to this, a run takes a few milliseconds, and samples can be many.
_MOST_FOR_TINY, _MOST_FOR_LIGHT = 48, 6  # Samples for thresholds.
_ROWS, _MOST_TREE_ROWS = 64, 2**13  # The batch that a tiny model gets, and a forest.
_MEETINGS = 8  # Elements that are to meet each value, so that none misses it by chance.
_MOST_TARGETS = 160
# Steering by gradients takes tens of runs, so it is for a few thresholds with little before them.
_MOST_DEEP, _MOST_NODES, _MOST_BYTES = 8, 400, 2**25
_NEAR, _FAR = 1e-3, 0.25  # Shares of a threshold: a step shows at once, and a kink only further on.


def _signed(low: float, high: float) -> _Draw:
    """Both signs, and every order of magnitude from `low` to `high` alike."""
    return lambda rng, shape: rng.choice([-1, 1], shape) * low * (high / low) ** rng.random(shape)


# For floats and for integers. None leaves such inputs tame. A heavy model gets only the first few.
_VALUES: dict[str, tuple[_Draw | None, _Draw | None]] = {
    "ties": (
        lambda rng, shape: rng.integers(-2, 3, shape) / 2,
        lambda rng, shape: rng.integers(-2, 3, shape),
    ),
    "large values": (_signed(1, 30), _signed(8, 1000)),
    "zeros": (lambda rng, shape: np.zeros(shape),) * 2,
    "both signs": (_signed(0.3, 3), _signed(1, 12)),
    "negative values": (
        lambda rng, shape: -rng.uniform(0.1, 3, shape),
        lambda rng, shape: -rng.integers(1, 12, shape),
    ),
    "huge values": (_signed(30, 1e4), None),
    "integers beyond float32": (None, _signed(2**24, 2**25)),
}


class Aimed(NamedTuple):
    aim: str
    feeds: Feeds


class Other(NamedTuple):
    """A second model, whose thresholds are to be aimed at too."""

    prepared: PreparedModel
    names: Mapping[str, str]
    """Its name for each of the first model's inputs."""


class Aiming:
    """`is_loose` leaves floats tame: a tolerance that was set by hand is meant for usual values."""

    def __init__(
        self, search: FeedSearch, other: Other | None, *, follows_onnx: bool, is_loose: bool
    ) -> None:
        self._search, self._maker, self._prepared = search, search.maker, search.maker.prepared
        self._follows_onnx, self._is_loose = follows_onnx, is_loose
        self._rng = np.random.default_rng(self._maker.seed)
        tame = self._base = search.tame
        self._is_light = tame.bytes_computed <= _LIGHT_BYTES
        self._names = [
            port.name
            for port in self._maker.ports
            if isinstance(feed := tame.feeds[port.name], np.ndarray) and feed.size
            if kind_of(feed.dtype) in ("floats", "integers", "booleans")
            if self._prepared.signature[port.name].role in _FREE_ROLES
            if port.name not in (*tame.recipe.choices, *self._maker.fits)
        ]
        self._sides = [
            Other(self._prepared, {name: name for name in tame.feeds}),
            *filter(None, [other]),
        ]
        self._hazards: set[tuple[ir.Node, str]] | None = None
        self._thresholds = Thresholds(self._prepared)

    def samples(self, *, at_thresholds: bool) -> Iterator[Aimed]:
        dimensions, tame = self._maker.dimensions, self._search.tame
        for attempt in self._search.at_size_one():
            yield Aimed("size 1", attempt.feeds)
        if not self._names:
            return
        if not self._is_light or tame.bytes_computed < TINY_BYTES:
            rows = _ROWS if self._is_light else 1
            self._base = (
                self._with_rows(rows) if any(map(dimensions.is_batch, dimensions.free)) else tame
            )
        count = len(_VALUES) if self._is_light else 1 if tame.is_heavy else 3
        for aim, draws in islice(_VALUES.items(), count):
            yield from self._valid(aim, self._drawn(*draws), most=1)
        for side in self._sides if at_thresholds and not tame.is_heavy else ():
            with suppress(
                ExecutionError, LimitError
            ):  # A second model that fails is told elsewhere.
                yield from self._at_thresholds(side)

    def _with_rows(self, rows: int) -> Attempt:
        tame, dimensions = self._search.tame, self._maker.dimensions
        batch = dict.fromkeys(filter(dimensions.is_batch, dimensions.free), rows)
        attempt = self._search.at_sizes(tame.recipe.sizes | batch)
        return attempt if attempt.is_meaningful else tame

    def _drawn(self, floats: _Draw | None, integers: _Draw | None) -> Iterator[Feeds]:
        """All inputs at once, and in case the model is not defined there, each of a few alone."""
        changes: dict[str, Array] = {}
        for name in self._names:
            feed = self._base.feeds[name]
            draw = (None if self._is_loose else floats) if is_float(feed) else integers
            if self._prepared.signature[name].role is Role.IDS:
                last = (self._maker.constraints[name].vocabulary or 2) - 1
                is_due = integers is _VALUES["ties"][1]
                changes |= (
                    {name: self._confine(name, self._rng.choice([0, 1, last], feed.shape))}
                    if is_due
                    else {}
                )
            elif draw and (floats or self._is_exact_throughout):
                changes[name] = self._confine(name, draw(self._rng, feed.shape))
        changes = {k: x for k, x in changes.items() if not np.array_equal(x, self._base.feeds[k])}
        if changes:
            yield self._base.feeds | changes
        if self._is_light and len(changes) > 1:
            yield from (self._base.feeds | {name: changes[name]} for name in list(changes)[:4])

    @property
    def _is_exact_throughout(self) -> bool:
        """Runtimes sum integers in floats, and how they overflow there is not specified."""
        return all(
            traits(node).elementwise or not traits(node).rounds for node in self._prepared.scopes
        )

    def _confine(self, name: str, numbers: Array) -> Array:
        """Numbers in an input's type and shape, within its range, its table and its domain."""
        tame, limits = self._base.feeds[name], self._maker.constraints[name]
        x: Array = np.asarray(numbers, np.float64).reshape(tame.shape)
        if tame.dtype.kind == "b":
            x, low, high = x > 0, 0.0, 1.0
        else:
            info: Any = (ml_dtypes.finfo if is_float(tame) else ml_dtypes.iinfo)(tame.dtype)
            low, high = max(float(info.min), -(2.0**62)), min(float(info.max), 2.0**62)
            x = x if is_float(tame) else x.round()
        if limits.vocabulary or self._prepared.signature[name].role is Role.IDS:
            low, high = 0, min(high, (limits.vocabulary or inf) - 1)
        x = np.abs(x) if limits.domain is Domain.POSITIVE or low == 0 else x
        x = x.clip(-0.99, 0.99) if limits.domain is Domain.UNIT else x
        x = np.where(
            np.isnan(x) | ((x == 0) & (limits.domain in (Domain.POSITIVE, Domain.NONZERO))),
            widened(tame),
            x,
        )
        if name in self._maker.ranges:
            low, high = self._maker.ranges[name]
            low, high = (low, high) if is_float(tame) else (np.ceil(low), np.floor(high))
        return np.asarray(x.clip(low, high)).astype(tame.dtype)

    def _valid(self, aim: str, samples: Iterable[Feeds], most: float = inf) -> Iterator[Aimed]:
        for feeds in samples:
            known = self._known_hazards()
            if (found := self._hazards_of(feeds)) is not None and found <= known:
                yield Aimed(aim, feeds)
                if (most := most - 1) <= 0:
                    return

    def _known_hazards(self) -> set[tuple[ir.Node, str]]:
        if self._hazards is None:
            self._hazards = self._hazards_of(self._base.feeds) or set()
        return self._hazards

    def _hazards_of(self, feeds: Feeds) -> set[tuple[ir.Node, str]] | None:
        """None if the model fails, or if the values make it compute far more."""
        hazards = Hazards(self._prepared, follows_onnx=self._follows_onnx)
        attempt = Attempt(self._base.recipe, 4 * self._base.bytes_computed + TINY_BYTES)

        def watch(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            for hook in attempt.watch, hazards, self._thresholds:
                hook(node, inputs, outputs)

        try:
            self._prepared.reference.native(feeds, watch)
        except (ExecutionError, LimitError, TooCostly):
            check_deadline()
            return None
        return hazards.found

    def _at_thresholds(self, side: Other) -> Iterator[Aimed]:
        thresholds = (
            self._thresholds if side.prepared is self._prepared else Thresholds(side.prepared)
        )
        if not thresholds.is_needed:
            return
        self._known_hazards()
        if thresholds is not self._thresholds:
            side.prepared.reference.native(self._feeds_for(side), thresholds)
        graph = side.prepared.model.graph
        found = [threshold for threshold in thresholds if threshold.value.graph is graph]
        ways = {
            value: self._elementwise(side, value) for value in dict.fromkeys(t.value for t in found)
        }
        near = [(t, way) for t in found if (way := ways[t.value])]
        yield from self._valid("thresholds", self._mixtures(side, near))
        deep = (t for t in found if not ways[t.value] and not t.is_step)
        if not self._is_loose:
            for threshold in islice(
                (t for t in deep if self._is_light or not t.is_reached), _MOST_DEEP
            ):
                yield from self._valid("a deep threshold", self._descents(side, threshold))
        if self._is_light:
            yield from self._valid("leaves", self._leaves(side, thresholds))

    def _feeds_for(self, side: Other) -> Feeds:
        feeds = self._base.feeds
        return side.prepared.checked(
            {own: feeds[name] for name, own in side.names.items() if name in feeds}
        )

    def _steering(self, side: Other) -> tuple[dict[str, str], Callable[[str, Array], Array]]:
        """The first model's name for each input that may change, and how to confine its values."""
        names = {own: name for name, own in side.names.items() if name in self._names}
        feeds = self._feeds_for(side)
        return names, lambda own, x: self._confine(names[own], x).astype(feeds[own].dtype)

    def _elementwise(self, side: Other, value: ir.Value) -> Elementwise | None:
        way = Elementwise(side.prepared, self._feeds_for(side), value, self._steering(side)[0])
        return way if way.sources else None

    def _mixtures(
        self, side: Other, near: Sequence[tuple[Threshold, Elementwise]]
    ) -> Iterator[Feeds]:
        """Each element takes one of the values that bring it on or beside some threshold."""
        names, confine = self._steering(side)
        options: dict[str, list[Array]] = {}
        targets = [(t, way, target) for t, way in near for target in _targets(t, way.tame)]
        fewest = inf
        for number in self._rng.permutation(len(targets))[:_MOST_TARGETS]:
            threshold, way, target = targets[number]
            for own, solution in way.solve(target, confine).items():
                options.setdefault(names[own], []).append(solution)
                fewest = min(fewest, (~np.isnan(solution)).sum() / threshold.limit.size)
        tables = {
            name: np.sort(np.stack(own), 0) for name, own in options.items()
        }  # NaN goes last.
        counts = {name: (~np.isnan(table)).sum(0) for name, table in tables.items()}
        most = max((int(count.max()) for count in counts.values()), default=0)
        starts = {name: self._rng.integers(most, size=len(count)) for name, count in counts.items()}
        for turn in range(min(most, ceil(_MEETINGS * most / fewest), self._most_samples)):
            feeds = dict(self._base.feeds)
            for name, table in tables.items():
                rows = (starts[name] + turn) % np.maximum(counts[name], 1)
                feeds[name] = self._confine(name, table[rows, np.arange(len(rows))])
            yield feeds

    @property
    def _most_samples(self) -> int:
        is_tiny = self._search.tame.bytes_computed < TINY_BYTES
        return _MOST_FOR_TINY if is_tiny else _MOST_FOR_LIGHT if self._is_light else 1

    def _descents(self, side: Other, threshold: Threshold) -> Iterator[Feeds]:
        (names, confine), feeds = self._steering(side), self._feeds_for(side)
        before = upstream([threshold.value])
        sources = [
            v.name or "" for v in before if v.name in names and is_float(feeds[v.name or ""])
        ]
        work = sum(4 * np.prod(self._base.shapes.get(value, ())) for value in before)
        if not sources or len(before) > _MOST_NODES or work > _MOST_BYTES:
            return
        try:
            with warnings.catch_warnings(action="ignore"):
                descent = Descent(side.prepared, feeds, threshold.value, sorted(sources))
        except Error:
            return
        share = _NEAR if traits(threshold.node).compares else _FAR
        step = share * np.where(threshold.limit == 0, 1, np.abs(threshold.limit))
        for sign in 1, -1:
            if found := descent.solve(threshold.limit + sign * step, step / 2, confine):
                yield self._base.feeds | {
                    names[own]: self._confine(names[own], found[own]) for own in sources
                }

    def _leaves(self, side: Other, thresholds: Thresholds) -> Iterator[Feeds]:
        for node, trees in thresholds.trees.items():
            if (value := node.inputs[0]) is None or value.graph is not side.prepared.model.graph:
                continue
            self._base = self._with_rows(min(max(trees.rows_needed, _ROWS), _MOST_TREE_ROWS))
            if (way := self._elementwise(side, value)) is None:
                continue
            names, confine = self._steering(side)
            rows = len(way.tame) if way.tame.ndim > 1 else 1
            most = 2 if rows == _MOST_TREE_ROWS else _MOST_FOR_TINY
            for start in range(0, trees.rows_needed, rows)[:most]:
                found = way.solve(trees.rows(way.tame, start, self._maker.seed), confine).items()
                yield self._base.feeds | {
                    names[own]: self._confine(names[own], x) for own, x in found
                }


def _targets(threshold: Threshold, tensor: Array) -> list[Array]:
    limit = threshold.limit
    far = _FAR * np.where(limit == 0, 1, np.abs(limit))
    steps = [beside(limit, tensor.dtype), far] if is_float(tensor) else [np.ones_like(limit)]
    targets = [limit, *(limit + sign * step for step in steps for sign in (-1, 1))]
    return targets if np.broadcast_shapes(limit.shape, tensor.shape) == tensor.shape else []
