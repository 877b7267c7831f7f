"""Signals that the model makes from the length of the series: positions, tables and fills."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.sizes import as_shape
from interchange.builder.value import Value
from interchange.transforms.streaming.lengths import Length
from interchange.transforms.streaming.patterns import uniform
from interchange.transforms.streaming.signals import Pairwise, Signal, unfollowed
from interchange.transforms.streaming.site import Site, is_in_time, streams, value_of
from interchange.transforms.streaming.sizes import Element, Product, is_timed
from interchange.transforms.streaming.step import along


def looked_up(site: Site, x: Any, stored: Any, axis: int, length: Length) -> Any:
    """The first `length` entries along one axis of a table. A longer series fails to run."""
    at = site.step.positions(length)
    stored = x.table if isinstance(x, Signal) else stored
    (result,) = site.local(
        lambda position, own: axis if position else own,
        lambda table, indices: op.gather(table, indices, axis=axis),
        [x, at],
        pattern=lambda *_: np.nan,
    )
    if isinstance(result, Signal):
        return replace(result, pattern=None, table=stored)
    if stored is None or stored.size != np.prod([stored.shape[own] for own in result.axes]):
        return result
    mask = stored.reshape([stored.shape[own] for own in result.axes])

    def pattern(a: Any, b: Any) -> Any:
        return mask[a.astype(int), b.astype(int)].astype(np.float64)

    return replace(result, pattern=pattern, limit=min(mask.shape))


def tabulated(site: Site, position: int, lengths: Mapping[int, Element]) -> Any:
    """An operand that broadcasts with signals of these lengths, by their axes from the end.

    A model of a fixed length holds tables of just that size, such as embeddings of positions.
    """
    x, stored = site.operands[position], None
    for from_end, length in lengths.items():
        shape = () if x is None else site.known.shape(x)
        if len(shape) < -from_end or shape[from_end] == 1 or is_timed(shape[from_end]):
            continue
        fixed = site.known.fixed
        if not (fixed and isinstance(length, Length) and shape[from_end] == length(fixed)):
            raise unfollowed("reads a tensor that lies along time, but is no part of the series")
        site.known.has_tables = True
        stored = site.stored(position) if stored is None else stored
        x = looked_up(site, x, stored, len(shape) + from_end, length)
    return x


def steady(site: Site, size: Element) -> Signal:
    """A vector of ones of a size that follows time."""
    length = size.factor if isinstance(size, Product) else size
    if not isinstance(length, Length) or length.growth <= 0:
        raise unfollowed("has a size that follows the length of the series, but not in step")
    ones = op.expand(constant(True), as_shape([site.computed(size)]))
    fold = (replace(size, factor=1), 1) if isinstance(size, Product) else None
    delay = max(-length.start, 0)
    return Signal(ones, 0, length, delay, fold=fold, is_steady=True)


def expanded(site: Site, x: Any, position: int, value: float) -> Any:
    """`x` broadcast with the shape that an input holds. `value` is what it holds, if uniform."""
    shape, target = site.known.shape(x), site.elements(position)
    rank = max(len(shape), len(target))
    shape, offset = [1] * (rank - len(shape)) + shape, rank - len(target)
    sizes: list[Any] = []
    new: dict[int, Signal] = {}
    for index, size in enumerate(target):
        own = shape[offset + index]
        sizes.append(1 if is_timed(size) or is_timed(own) else site.size(position, index))
        if is_timed(size) and not is_timed(own):
            new[index] = steady(site, size)
        elif isinstance(size, Length) and isinstance(own, Length):
            site.require_equal(size, own)
    places = [offset + index for index in new]

    def expand(values: Value, *vectors: Value) -> Value:
        counts = dict(zip(new, map(op.shape, vectors), strict=True))
        return op.expand(values, as_shape([counts.get(i, size) for i, size in enumerate(sizes)]))

    def place(operand: int, axis: int) -> int:
        return places[operand - 1] if operand else axis + rank - x.value.ndim

    def pattern(*at: Any) -> Any:
        if not is_in_time(x):
            return value
        axes = sorted([*places, *(place(0, axis) for axis in x.axes)])
        return x.pattern(*(at[axes.index(place(0, a))] for a in x.axes)) if x.pattern else np.nan

    (result,) = site.local(place, expand, [x, *new.values()], pattern=pattern)
    return replace(result, limit=x.limit) if isinstance(x, Pairwise) else result


@streams("Expand")
def expand(site: Site, x: Any, _: Any) -> Any:
    return expanded(site, x, 1, uniform(site.known.elements_of(site.call.inputs[0])))


@streams("ConstantOfShape")
def constant_of_shape(site: Site, _: Any) -> Any:
    fill = np.reshape(site.get("value", np.float32(0)), ())
    return expanded(site, constant(fill), 0, float(fill))


@streams("Tile")
def tile(site: Site, x: Any, _: Any) -> Any:
    shape, repeats = site.known.shape(x), site.elements(1)
    if any(is_timed(size) and count != 1 for size, count in zip(shape, repeats, strict=True)):
        return site.local(lambda *_: None)
    counts = [1 if is_timed(count) else site.size(1, at) for at, count in enumerate(repeats)]
    if is_in_time(x):
        (x,) = site.local(lambda _, axis: axis, lambda v, _: op.tile(v, as_shape(counts)))
    else:
        x = op.tile(x, as_shape(counts))
    for axis in (axis for axis, count in enumerate(repeats) if is_timed(count)):
        if shape[axis] != 1:
            raise unfollowed("repeats a block for as long as the series lasts")
        (x,) = site.local(
            lambda position, own, axis=axis: axis if position else own,  # type: ignore[misc]
            lambda v, ones, axis=axis: op.expand(v, op.shape(along(ones, axis, v.ndim))),
            [x, steady(site, repeats[axis])],
            pattern=lambda *_: np.nan,
        )
    return x


@streams("Range")
def count_up(site: Site, *operands: Any) -> Any:
    (start,), (limit,), (delta,) = site.numbers(0), site.elements(1), site.numbers(2)
    if not isinstance(limit, Length) or limit.growth <= 0 or start % 1 or delta % 1 or delta <= 0:
        raise unfollowed("counts in a way that depends on the length of the whole series")
    whole = Length.of(lambda t: np.ceil(limit(t)), limit.period)
    at = site.step.positions((whole + int(delta - 1 - start)) * Fraction(1, int(delta)))
    first, _, step = map(value_of, operands)
    value = op.cast(at.value, to=first.dtype)
    value = value if (start, delta) == (0, 1) else op.add(op.mul(value, step), first)
    return replace(at, value=value, pattern=lambda index: start + delta * index)
