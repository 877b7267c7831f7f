"""Products and attention. Where queries meet keys, the keys get the cache that the mask needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, cast

import ml_dtypes
import numpy as np

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.value import Value
from interchange.ops.einsum_equations import checked_equation
from interchange.signatures.facts import HIDDEN_SCORE
from interchange.transforms.streaming.lengths import WHOLE
from interchange.transforms.streaming.patterns import Band, band
from interchange.transforms.streaming.rules.creation import tabulated
from interchange.transforms.streaming.rules.local import beside
from interchange.transforms.streaming.signals import Pairwise, Signal, Span, View, unfollowed
from interchange.transforms.streaming.site import Place, Site, is_in_time, streams, value_of
from interchange.transforms.streaming.step import Step, along, select


@dataclass(eq=False)
class _View:
    """The positions of one step at the delay of `timing`, after `back` earlier ones or all."""

    step: Step
    timing: Signal
    back: int | None
    is_key: bool = False

    @cached_property
    def indices(self) -> Value:
        if self.back is not None:
            return self.step.indices(self.timing, self.back)
        stop = op.add(self.step.start(self.timing), self.step.count(self.timing.rate))
        return op.range(-self.timing.delay, stop, 1)

    @cached_property
    def real(self) -> Value:
        end = self.step.size(self.timing.length)
        return op.and_(op.greater_or_equal(self.indices, 0), op.less(self.indices, end))

    def __call__(self, x: Signal) -> Value:
        x = self.step.delayed(x, self.timing.delay)
        # A junk key gets no weight, but even so it has to be finite.
        value = self.step.masked(x) if self.is_key else x.value
        return self.step.history(replace(x, value=value), self.back)


def _views(
    site: Site, queries: Sequence[Signal], keys: Sequence[Signal], reach: Band, like: Signal
) -> tuple[_View, _View, Signal]:
    """The views of queries and keys, and the timing of the result. All are `like` one signal."""
    if any(x.rate != like.rate or x.fold for x in (*queries, *keys)):
        raise unfollowed("has queries and keys of different rates")
    delay = max([like.delay, *(x.delay for x in keys), *(x.delay - reach.ahead for x in queries)])
    back = None if reach.back is None else reach.back + reach.ahead
    at_keys, at_queries = replace(like, delay=delay), replace(like, delay=delay + reach.ahead)
    first = None if reach.back is None else WHOLE - reach.back
    read = (x.span.read(first, WHOLE + reach.ahead) for x in keys if x.span)
    span = Span.union([*read, *(x.span for x in queries)])
    timing = Signal(like.value, like.axis, like.length, at_queries.delay, span)
    # Layers with the same timing share their views, and so their masks.
    query, key = site.step.once(
        ("views", like.length, delay, reach),
        lambda: (_View(site.step, at_queries, 0), _View(site.step, at_keys, back, is_key=True)),
    )
    return query, key, timing


def _ordered(pair: Sequence[Any], keys: int) -> Sequence[Any]:
    """A query's and a key's, in the order of a `Pairwise` with its keys on the side `keys`."""
    return pair if keys else pair[::-1]


def _contracted(site: Site, place: Place) -> Any:
    """A product of two operands, which may sum pairwise weights times values in a signal."""
    operands = site.operands
    summed = [
        (position, side)
        for position, x in enumerate(operands)
        if is_in_time(x)
        for side, axis in enumerate(x.axes)
        if place(position, axis) is None
    ]
    by_kind = {type(operands[position]): (position, side) for position, side in summed}
    if len(operands) != 2 or len(summed) != 2 or set(by_kind) != {Pairwise, Signal}:
        return site.local(place)
    (at, keys), values = by_kind[Pairwise], operands[by_kind[Signal][0]]
    weights = operands[at]
    if any(side != keys for side, _ in weights.normalised):
        raise unfollowed("sums along another axis than its Softmax does")

    def sees(*pair: Any) -> Any:
        pair = tuple(_ordered(pair, keys))
        found = [own(*pair) for _, own in weights.normalised]
        return np.any(np.broadcast_arrays(weights.pattern(*pair) != 0, *found), axis=0)

    length = site.common([values.length, *weights.lengths])
    query, key, timing = _views(
        site,
        [*weights.signals[1 - keys]],
        [values, *weights.signals[keys]],
        band(sees, weights.limit),
        replace(values, length=length),
    )
    pair = weights.compute(*_ordered((query, key), keys)), key(values)
    (y,) = site.run(*(pair[::-1] if at else pair))
    return replace(timing, value=y, axis=place(at, weights.axes[1 - keys]) % y.ndim)  # type: ignore[operator]


@streams("MatMul MatMulInteger")
def matrix_product(site: Site, *operands: Any) -> Any:
    ranks = [value_of(x).ndim for x in operands[:2]]

    def place(position: int, axis: int) -> int | None:
        if position > 1 or ranks[position] == 1:
            return None
        from_end = axis - ranks[position]
        if from_end == -1 - position:
            return None
        return min(from_end + (ranks[1 - position] == 1), -1)

    return _contracted(site, place)


@streams("Einsum")
def einsum(site: Site, *operands: Any) -> Any:
    ranked = [x.type.with_shape([None] * x.ndim) for x in map(value_of, operands)]
    left, result = checked_equation(site.get("equation"), ranked).split("->")
    terms = left.split(",")

    def place(position: int, axis: int) -> int | None:
        label = terms[position][axis]
        return result.index(label) if label in result else None

    return _contracted(site, place)


@streams("Softmax")
def softmax(site: Site, x: Any) -> Any:
    axis = site.get("axis", -1) % x.value.ndim
    if not isinstance(x, Pairwise) or axis not in x.axes:
        return site.local(beside(x, [axis]))
    keys = x.axes.index(axis)

    def sees(*pair: Any) -> Any:
        return np.logical_not(x.pattern(*pair) <= HIDDEN_SCORE)

    band(lambda *pair: sees(*_ordered(pair, keys)), x.limit)

    @cache
    def compute(*views: View) -> Value:
        scores = x.compute(*views)
        lowest = _lowest(scores)
        return site.run(select(along(views[keys].real, axis, x.value.ndim), scores, lowest))[0]

    def pattern(*pair: Any) -> Any:
        return np.where(sees(*pair), np.nan, 0)

    return replace(
        x, compute=cast(Any, compute), pattern=pattern, normalised=(*x.normalised, (keys, sees))
    )


@streams("Trilu")
def triangle(site: Site, x: Any, *_: Any) -> Any:
    rank = value_of(x).ndim
    if not isinstance(x, Pairwise) or sorted(x.axes) != [rank - 2, rank - 1]:
        return site.local(beside(x, [-2, -1]))
    (offset,), columns = site.numbers(1, [0]), x.axes.index(rank - 1)
    tests: tuple[Callable[..., Any], ...] = (np.less_equal, op.less_or_equal)
    if site.get("upper", 1):
        tests = np.greater_equal, op.greater_or_equal

    @cache
    def compute(*views: View) -> Value:
        row, column = _ordered(views, columns)
        diagonal = op.unsqueeze(op.add(row.indices, offset), [1])
        return select(tests[1](column.indices, diagonal), x.compute(*views))

    def pattern(*pair: Any) -> Any:
        row, column = _ordered(pair, columns)
        return np.where(tests[0](column, row + offset), x.pattern(*pair), 0)

    return replace(x, compute=cast(Any, compute), pattern=pattern)


@streams("RotaryEmbedding")
def rotary_embedding(site: Site, x: Any, *others: Any) -> Any:
    time = value_of(x).ndim - 2
    own = [time, None, None, 1] if len(others) > 2 else [time, 1, 1]
    return site.local(lambda position, axis: time if axis == own[position] else None)


@streams("Attention")
def attention(site: Site, q: Any, k: Any, v: Any, mask: Any = None, *others: Any) -> Any:
    time = value_of(q).ndim - 2
    if others or len(site.call.outputs) > 1:
        raise unfollowed("has a cache of its own")
    left, right = (site.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if site.get("is_causal") else right
    signals = [x for x in (q, k, v) if isinstance(x, Signal)]
    if len(signals) == 3 and {x.axis for x in signals} == {0} and not is_in_time(mask):
        return site.local(lambda *_: 0)
    if signals == [q] and q.axis == time and mask is None and max(left, right) < 0:
        return site.local(lambda *_: time)  # It attends to something other than the series.
    if len(signals) < 3 or {x.axis for x in signals} != {time}:
        raise unfollowed("does not have its queries, keys and values all along time")
    length = site.common([x.length for x in signals])
    mask = mask if mask is None else tabulated(site, 3, {-2: length, -1: length})
    rank = 0 if mask is None else value_of(mask).ndim
    sides = [axis - rank + 2 for axis in getattr(mask, "axes", ())]
    if min(sides, default=0) < 0:
        raise unfollowed("has a mask whose time lies along another axis")
    is_flag = mask is not None and value_of(mask).dtype == bool

    def sees(query: Any, key: Any) -> Any:
        seen = ((left < 0) | (key >= query - left)) & ((right < 0) | (key <= query + right))
        if not isinstance(mask, Pairwise):
            return seen
        given = mask.pattern(*((query, key)[side] for side in sides))
        return seen & (given != 0 if is_flag else np.logical_not(given <= HIDDEN_SCORE))

    lying: list[list[Signal]] = [[q], [k, v]]
    for side, found in zip(sides, getattr(mask, "signals", [[mask]]), strict=False):
        lying[side] += found
    reach = band(sees, getattr(mask, "limit", None))
    *views, timing = _views(site, lying[0], lying[1], reach, replace(k, length=length))
    query, key = views
    rows, allowed = op.unsqueeze(query.indices, [1]), op.unsqueeze(key.real, [0])
    for size, test, sign in ((left, op.greater_or_equal, -1), (right, op.less_or_equal, 1)):
        if size >= 0:
            allowed = op.and_(allowed, test(key.indices, op.add(rows, sign * size)))
    # Runtimes do not broadcast a mask along the queries.
    allowed = op.and_(allowed, op.equal(rows, rows))
    if mask is not None:
        seen = [views[side] for side in sides]
        given = mask.compute(*seen) if len(seen) == 2 else seen[0](mask) if seen else mask
        lowest = None if is_flag else _lowest(given)
        allowed = select(allowed, given, lowest)
    plain = dict.fromkeys(("is_causal", "left_window_size", "right_window_size"))
    return replace(timing, value=site.run(query(q), key(k), key(v), allowed, **plain)[0])


def _lowest(like: Value) -> Value:
    return constant(ml_dtypes.finfo(like.dtype).min, like.dtype)  # type: ignore[no-untyped-call]
