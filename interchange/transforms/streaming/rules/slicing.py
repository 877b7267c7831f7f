"""Cuts, pads and joins. Along time they only shift a signal, or change where it ends."""

from dataclasses import replace
from typing import Any

import numpy as np

from interchange.autodiff.axes import END
from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.sizes import as_shape
from interchange.builder.value import Value
from interchange.transforms.streaming.lengths import WHOLE, Length
from interchange.transforms.streaming.patterns import uniform
from interchange.transforms.streaming.rules.creation import looked_up, tabulated
from interchange.transforms.streaming.rules.local import beside
from interchange.transforms.streaming.signals import (
    Final,
    ObstacleError,
    Padding,
    Pairwise,
    Signal,
    unfollowed,
)
from interchange.transforms.streaming.site import Site, is_in_time, streams, value_of
from interchange.transforms.streaming.sizes import Element, is_timed
from interchange.transforms.streaming.step import along, cut, select

# Exporters write "to the end" as the largest number of some integer type.
_FAR = 2**31 - 1


def cropped(site: Site, x: Signal, start: int, length: Length) -> Signal:
    if (start, length) == (0, x.length):
        return x
    span = x.span and x.span.read(WHOLE + start, WHOLE + start)
    inner = x.pattern
    pattern = inner and (lambda at: inner(at + start))
    result = Signal(x.value, x.axis, length, x.delay + start, span, pattern=pattern)
    return site.step.settled(result)


def last(site: Site, x: Signal, count: int) -> Value:
    """The last `count` real elements so far."""
    step = site.step
    span = x.span and x.span.read(WHOLE - (count - 1), WHOLE)
    site.known.awaited.append(replace(x, span=span))
    held, state = step.state(x.value, {x.axis: count})
    fresh = step.count(x.rate)
    if step.sees_end:
        fresh = op.min(op.max(op.sub(step.size(x.length), step.start(x)), 0), fresh)
    kept = cut(op.concat(held, x.value, axis=x.axis), x.axis, fresh, op.add(fresh, count))
    state.following = kept
    return kept


def _offset(site: Site, x: Signal, index: Element) -> Element:
    """An index along time as a number from the start, or as a length."""
    if isinstance(index, int):
        return x.length + index if index < 0 else x.length if index >= _FAR else index
    if not isinstance(index, Length):
        raise unfollowed("cuts time at a place that is computed as the model runs")
    if index.growth == 0 and index.most < 0:
        return x.length + index
    if index.growth != 0 and index.rate == x.rate:
        return index.joined(x.length, np.minimum)
    raise ObstacleError("cuts at a place that depends on the length of the whole series")


def _sliced(site: Site, x: Any, start: Element, end: Element, stride: int) -> Any:
    if not isinstance(x, Signal) or x.fold:
        raise unfollowed("cuts an axis that time shares, or one of two axes of time")
    if stride < 0:
        raise ObstacleError("reverses time", "Leave out the layers that run backwards")
    start, end = _offset(site, x, start), _offset(site, x, end)
    if isinstance(start, Length):
        first, stop = x.length - start, x.length - end if isinstance(end, Length) else WHOLE
        if first.period > 1 or stop.period > 1 or stop.growth:
            raise ObstacleError("cuts at a place that depends on the length of the whole series")
        tail = last(site, x, first.start)
        return Final(op.slice(tail, [0], [first.start - stop.start], [x.axis], [stride]))
    if not isinstance(end := site.as_length(end, x.length), Length):
        raise ObstacleError("keeps a fixed part of the series", "Cut the series itself instead")
    x = cropped(site, x, start, end.joined(x.length, np.minimum) - start)
    if stride == 1:
        return x
    frames = site.step.frames(x, (x.length + (stride - 1)) // stride, 1, stride, exact=False)
    return replace(frames, value=op.slice(frames.value, [0], [END], [x.axis], [stride]))


@streams("Slice")
def slice_(site: Site, x: Any, *_: Any) -> Any:
    starts, ends, rank = site.elements(1), site.elements(2), value_of(x).ndim
    axes, strides = site.numbers(3, range(len(starts))), site.numbers(4, [1] * len(starts))
    stored = site.stored(0)
    # Time goes last, since a cut there may leave no signal.
    for at in sorted(range(len(axes)), key=lambda at: axes[at] % rank in getattr(x, "axes", ())):
        axis, start, end, stride = axes[at] % rank, starts[at], ends[at], strides[at]
        if axis in getattr(x, "axes", ()):
            is_all = end == site.known.shape(x)[axis] or (isinstance(end, int) and end >= _FAR)
            if (start, stride, is_all) != (0, 1, True):
                x = _sliced(site, x, start, end, stride)
        elif isinstance(end, Length) and end.growth > 0 and isinstance(start, int) and stride == 1:
            if start:
                x, stored = _on_other_axis(site, x, axis, start, END, 1), None
            x = looked_up(site, x, stored, axis, end - start)
        else:
            x = _on_other_axis(site, x, axis, site.size(1, at), site.size(2, at), stride)
            stored = None
    return x


def _on_other_axis(site: Site, x: Any, axis: int, start: Any, end: Any, stride: int) -> Any:
    def take(value: Value) -> Value:
        return op.slice(value, as_shape([start]), as_shape([end]), [axis], [stride])

    return site.local(beside(x, []), take, [x])[0] if is_in_time(x) else take(x)


def padded(site: Site, x: Signal, padding: Padding, after: Element) -> Signal:
    length = x.length + padding.before + after
    if length == x.length and not padding.before:
        return x
    return replace(site.step.frames(x, length, padding=padding), padded=(x, padding))


@streams("Pad")
def pad(site: Site, x: Any, _: Any, fill: Any = None, *__: Any) -> Any:
    if not is_in_time(x) or not isinstance(fill, Value | None):
        raise unfollowed("pads something other than a signal by the length of the series")
    widths, rank, mode = site.elements(1), x.value.ndim, site.get("mode", "constant")
    axes = [axis % rank for axis in site.numbers(3, range(rank))]
    in_time = [axis in x.axes for axis in axes] * 2
    others = [0 if is_time else site.size(1, at) for at, is_time in enumerate(in_time)]
    timed = [width for width, is_time in zip(widths, in_time, strict=True) if is_time]
    if any(not isinstance(width, int) or width for width in others):
        (x,) = site.local(
            beside(x, []), lambda v, *_: site.run(v, as_shape(others), *site.operands[2:])
        )
    if all(width == 0 for width in timed):
        return x
    if isinstance(x, Pairwise) or x.fold:
        raise unfollowed("pads an axis that time shares, or one of two axes of time")
    before, after = timed
    is_bounded = isinstance(after, int) or (isinstance(after, Length) and not after.growth)
    if mode == "wrap":
        raise ObstacleError("pads each end of the series with the other", "Pad in another mode")
    if not isinstance(before, int) or not is_bounded:
        raise ObstacleError("pads by an amount that depends on the length of the whole series")
    # A negative width cuts.
    shortened = x.length.joined(x.length + after, np.minimum)
    after = x.length + after - shortened
    x = cropped(site, x, max(-before, 0), shortened + min(before, 0))
    is_zero = fill is None or mode != "constant" or _uniform(site, 2) == 0
    value = None if is_zero or fill is None else op.reshape(fill, constant([], np.int64))
    return padded(site, x, Padding(max(before, 0), mode, value), after)


def _uniform(site: Site, position: int) -> float:
    """The number that an input holds everywhere, or NaN."""
    stored, term = site.stored(position), site.call.inputs[position]
    if stored is not None:
        return float(stored.flat[0]) if stored.size and (stored == stored.flat[0]).all() else np.nan
    call = term and term.call
    if call and "value" in call.attributes:
        return float(call.attributes["value"].item())
    return uniform(site.known.elements_of(term))


@streams("Concat")
def concat(site: Site, *parts: Any) -> Any:
    timed = [at for at, x in enumerate(parts) if is_in_time(x)]
    if not timed:
        raise unfollowed("joins sizes in a way that cannot be followed")
    x = parts[timed[0]]
    if (axis := site.get("axis") % x.value.ndim) not in x.axes:
        lengths = {own - x.value.ndim: site.known.shape(x)[own] for own in x.axes}
        spread = [tabulated(site, position, lengths) for position in range(len(parts))]
        return site.local(lambda _, own: own, operands=spread)
    if len(timed) > 1:
        raise ObstacleError("puts one signal after the end of another")
    sides = range(timed[0]), range(timed[0] + 1, len(parts))
    widths = [site.known.shape(part)[axis] for part in parts]
    if (
        isinstance(x, Pairwise)
        or x.fold
        or not all(isinstance(widths[at], int) for s in sides for at in s)
    ):
        raise unfollowed("lengthens a signal by an amount that is not known")
    before, after = (sum(widths[at] for at in side) for side in sides)
    result = padded(site, x, Padding(before), after)
    for side, width, start in zip(sides, (before, after), (None, x.length + before), strict=True):
        if any(_uniform(site, at) != 0 for at in side if widths[at]):
            at = site.step.indices(result)
            at = at if start is None else op.sub(at, site.step.size(start))
            inside = op.less(at, width) if start is None else op.greater_or_equal(at, 0)
            block = op.concat(*(parts[position] for position in side), axis=axis)
            entries = op.gather(block, op.min(op.max(at, 0), width - 1), axis=axis)
            value = select(along(inside, axis, x.value.ndim), entries, result.value)
            result = replace(result, value=value, padded=None)
    return result


@streams("Split")
def split(site: Site, x: Any, *_: Any) -> Any:
    return site.local(beside(x, [site.get("axis", 0)]))


@streams("Gather")
def gather(site: Site, x: Any, indices: Any) -> Any:
    axis, added = site.get("axis", 0) % value_of(x).ndim, value_of(indices).ndim
    if isinstance(x, Signal) and axis == x.axis:
        index = site.elements(1)[0] if isinstance(indices, Value) and not added else None
        if x.fold or not (is_timed(index) or isinstance(index, int)):
            raise unfollowed("picks samples by indices that cannot be followed")
        if isinstance(index, int) and site.known.fixed:
            index = index if index < 0 else site.as_length(index, x.length) if index else 0
        start = _offset(site, x, index)
        if not isinstance(start, Length):
            raise ObstacleError("keeps a fixed part of the series")
        return Final(op.squeeze(_sliced(site, x, start, start + 1, 1).value, [axis]))

    def place(position: int, own: int) -> int | None:
        return axis + own if position else None if own == axis else own + (own > axis) * (added - 1)

    return site.local(place)
