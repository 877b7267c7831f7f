"""Operators that give the elements another arrangement, and may so change the rate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from interchange.builder import op
from interchange.builder.calls import assume
from interchange.builder.sizes import Size, as_shape, size_of
from interchange.builder.value import Value
from interchange.transforms.streaming.lengths import WHOLE, Length
from interchange.transforms.streaming.rules.local import by_rows
from interchange.transforms.streaming.signals import Pairwise, Signal, unfollowed
from interchange.transforms.streaming.site import Place, Site, streams
from interchange.transforms.streaming.sizes import (
    Element,
    factor_of,
    is_timed,
    is_whole,
    over,
    product,
    symbol,
    times,
)

_LOST = "rearranges time in a way that cannot be followed"


def viewed(site: Site, x: Any, place: Place, function: Callable[[Value], Any] | None = None) -> Any:
    """A rearrangement of the other axes, through which padding stays known."""
    view = function or (lambda value: site.run(value, *site.operands[1:]))
    (result,) = site.local(place, view, [x])
    if isinstance(x, Signal) and x.padded:
        return replace(result, padded=(viewed(site, x.padded[0], place, view), x.padded[1]))
    return result


@streams("Shape")
def shape_of(site: Site, x: Any) -> Any:
    known, chosen = site.known, slice(site.get("start"), site.get("end"))
    known.elements[site.call.outputs[0]] = np.fromiter(known.shape(x)[chosen], object)
    sizes = [
        site.step.window if axis in x.axes else known.sizes.get(size, size)
        for axis, size in enumerate(x.value.type.shape)
    ]
    return as_shape(sizes[chosen])


@streams("Transpose")
def transpose(site: Site, x: Any) -> Any:
    order = list(site.get("perm", range(x.value.ndim)[::-1]))
    return viewed(site, x, lambda _, axis: order.index(axis))


@streams("Unsqueeze")
def unsqueeze(site: Site, x: Any, _: Any) -> Any:
    rank = x.value.ndim + len(added := site.numbers(1))
    kept = sorted(set(range(rank)) - {axis % rank for axis in added})
    return viewed(site, x, lambda _, axis: kept[axis])


@streams("Squeeze")
def squeeze(site: Site, x: Any, *_: Any) -> Any:
    shape, axes = site.known.shape(x), site.numbers(1)
    if axes is None and not all(isinstance(size, int | Length) for size in shape):
        raise unfollowed("drops whichever axes have a size of 1 as the model runs")
    axes = [axis for axis, size in enumerate(shape) if size == 1] if axes is None else axes
    kept = sorted(set(range(len(shape))) - {axis % len(shape) for axis in axes})
    if not set(x.axes) <= set(kept):
        raise unfollowed("drops the axis of time")
    return viewed(site, x, lambda _, a: kept.index(a), lambda v: op.squeeze(v, axes) if axes else v)


@streams("Flatten")
def flatten(site: Site, x: Any) -> Any:
    shape, axis = site.known.shape(x), site.get("axis", 1)
    target = [product(shape[:axis]), product(shape[axis:])]
    return _reshaped(site, x, target, lambda index: site.computed(target[index]))


@streams("Reshape")
def reshape(site: Site, x: Any, _: Any) -> Any:
    if isinstance(x, Value):
        raise unfollowed("reshapes a tensor that is no signal to the length of the series")
    shape, given = site.known.shape(x), site.elements(1)
    copied = [size == 0 and not site.get("allowzero") for size in given]
    target = [shape[at] if copied[at] else size for at, size in enumerate(given)]
    return _reshaped(site, x, target, lambda at: 0 if copied[at] else site.size(1, at))


def _reshaped(site: Site, x: Any, target: list[Element], size: Callable[[int], Size]) -> Any:
    """`size` gives the value of an entry of the `target` that is free of time."""
    shape = site.known.shape(x)
    if site.known.fixed and not any(map(is_timed, target)):
        target = _freed(target, shape, x.axes, site.known.fixed)
    if isinstance(x, Pairwise):
        return _reshaped_pairwise(site, x, shape, target, size)
    outer, inner = x.fold or (1, 1)
    before, after = product([*shape[: x.axis], outer]), product([inner, *shape[x.axis + 1 :]])
    timed = [at for at, entry in enumerate(target) if is_timed(entry)]
    if len(timed := timed or [at for at, entry in enumerate(target) if entry == -1]) != 1:
        raise unfollowed(_LOST)
    (axis,), target = timed, list(target)
    sizes = [-1 if at == axis else size(at) for at in range(len(target))]
    wanted = target[axis]
    ratio = None if wanted == -1 else over(wanted, x.length)
    if ratio is not None and -1 in target:
        at = target.index(-1)
        rest = product(entry for index, entry in enumerate(target) if index not in (at, axis))
        target[at] = over(times(before, after), times(rest, ratio))
        sizes[at] = site.computed(target[at])
    # The new axis is time with `outer` before it and `inner` after it. Any two tell the third.
    outer, inner = over(before, product(target[:axis])), over(after, product(target[axis + 1 :]))
    if ratio is not None and is_whole(inner):
        outer = over(ratio, inner)
    elif ratio is not None and outer is not None:
        inner = over(ratio, outer)
    dimensions = [site.known.dimension(entry) for entry in target]
    dimensions[axis] = None

    def view(value: Value) -> Value:
        result = op.reshape(value, as_shape(sizes))
        return assume(result, result.type.with_shape(dimensions))

    if outer == 1 and isinstance(inner, int | Fraction) and (inner != 1 or x.fold):
        result = rescaled(site, x, Fraction(inner), axis, view)
    elif (outer, inner) == (1, 1):
        result = viewed(site, x, lambda *_: axis, view)
    elif is_whole(outer) and is_whole(inner):
        result = replace(x, value=view(x.value), axis=axis, fold=(outer, inner), padded=None)
    else:
        raise unfollowed(_LOST)
    if isinstance(wanted, Length) and not result.fold:
        site.require_equal(wanted, result.length)
    return replace(result, table=None)


def rescaled(
    site: Site, x: Signal, ratio: Fraction, axis: int, function: Callable[[Value], Value]
) -> Signal:
    """A function that makes `ratio` elements along time of each one, block by block."""
    up, down = ratio.as_integer_ratio()
    site.require_equal(x.length // down * down, x.length)
    x = site.step.delayed(x, x.delay + -x.delay % down)
    span = x.span and x.span.read(WHOLE * (1 / ratio), (WHOLE * down + (down - 1)) // up)
    pattern = x.pattern if ratio == 1 else None
    length = x.length // down * up
    return Signal(function(x.value), axis, length, int(x.delay * ratio), span, pattern=pattern)


def _freed(
    target: list[Element], shape: Sequence[Element], axes: Sequence[int], fixed: int
) -> list[Element]:
    """A constant shape, with lengths in place of the entries that hold time."""
    sizes = [
        times(over(s, factor_of(s)), int(factor_of(s)(fixed))) if is_timed(s) else s for s in shape
    ]
    rest = over(product(sizes), product(entry for entry in target if entry != -1))
    solved = [rest if entry == -1 else entry for entry in target]
    freed = list(solved)
    for axis in axes:
        # Time is in the first entry that reaches past all that lies before it.
        outer = product(sizes[:axis])
        for at in range(len(solved)):
            reach = over(product(solved[: at + 1]), outer)
            if isinstance(reach, int | Fraction) and reach > 1:
                is_same = solved[at] == sizes[axis]
                freed[at] = shape[axis] if is_same else -1
                break
    return [-1 if old == -1 and isinstance(new, Length) and len(axes) == 1 else new
            for old, new in zip(target, freed, strict=True)]  # fmt: skip


def _reshaped_pairwise(
    site: Site,
    x: Pairwise,
    shape: list[Element],
    target: list[Element],
    size: Callable[[int], Size],
) -> Any:
    time = symbol("?time")
    old, new = ([time if is_timed(entry) else entry for entry in s] for s in (shape, target))
    rest = over(product(old), product(entry for entry in new if entry != -1))
    new = [rest if entry == -1 else entry for entry in new]
    axes = [at for at, entry in enumerate(new) if entry == time]
    if len(axes) != 2 or any(target[at] not in (-1, *x.lengths) for at in axes):
        raise unfollowed(_LOST)
    places = dict(zip(sorted(x.axes), axes, strict=True))
    if any(over(product(old[a:]), product(new[b:])) != 1 for a, b in places.items()):
        raise unfollowed(_LOST)

    def view(value: Value) -> Value:
        counts = {at: size_of(value, axis) for axis, at in places.items()}
        sizes = [counts[at] if at in counts else size(at) for at in range(len(new))]
        result = op.reshape(value, as_shape(sizes))
        dimensions = (None if at in counts else site.known.dimension(s) for at, s in enumerate(new))
        return assume(result, result.type.with_shape(dimensions))

    return viewed(site, x, lambda _, axis: places[axis], view)


@streams("DepthToSpace")
def depth_to_space(site: Site, x: Any, *, power: int = 1) -> Any:
    if isinstance(x, Pairwise) or x.axis < 2 or x.fold:
        return by_rows(site)
    ratio = Fraction(site.get("blocksize")) ** power
    return rescaled(site, x, ratio, x.axis, lambda v: site.run(v)[0])


streams("SpaceToDepth")(partial(depth_to_space, power=-1))
