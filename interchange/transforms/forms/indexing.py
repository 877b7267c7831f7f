"""Slices, pads, gathers and scatters, with their indices worked out in the graph."""

from typing import Any

import numpy as np

from interchange.autodiff.axes import (
    END,
    along,
    count_up,
    element,
    flat,
    known_integers,
    larger,
    product,
    reshaped,
    scalar,
    sizes_of,
)
from interchange.builder import op
from interchange.builder.expression import Call
from interchange.builder.sizes import Size, as_shape, rank_of, size_of, static_shape
from interchange.builder.value import Value
from interchange.operators import traits
from interchange.tensors import Array
from interchange.transforms.forms.general import Results, again
from interchange.transforms.rewriting import equivalent

_LARGEST = 2**30  # Beyond any size, and still an int32 after a size is added.


def _axes(x: Value, axes: Value | None, count: int | None) -> list[int] | None:
    """The axes that an optional input names, counted from the front."""
    if rank_of(x) is None or (axes is None and count is None):
        return None
    found = list(range(count or 0)) if axes is None else known_integers(axes)
    return found and [axis % x.ndim for axis in found]


def _from_front(index: Any, size: Size) -> Value:
    return op.where(op.less(index, 0), op.add(index, size), index)


@equivalent("Slice")
def as_gathers(
    x: Value, starts: Value, ends: Value, axes: Value | None, steps: Value | None
) -> Value | None:
    """as a Gather of the positions that it selects"""
    if (named := _axes(x, axes, (static_shape(starts) or [None])[0])) is None:
        return None
    for at, axis in enumerate(named):
        size = scalar(size_of(x, axis))
        given = (1 if v is None else element(v, at) for v in (starts, ends, steps))
        start, end, step = (
            scalar(min(max(n, -_LARGEST), _LARGEST)) if isinstance(n, int) else scalar(n)
            for n in given
        )
        back = op.cast(step < 0, to=np.int64)
        start = op.min(op.max(_from_front(start, size), 0), size - back)
        end = op.min(op.max(_from_front(end, size), -back), size - back)
        count = op.div(op.max((end - start) * (1 - 2 * back), 0) + op.abs(step) - 1, op.abs(step))
        x = op.gather(x, start + count_up(count) * step, axis=axis)
    return x


@equivalent("Pad")
def cropping_by_slice(
    x: Value, pads: Value, fill: Value | None, axes: Value | None, *, mode: str
) -> Value | None:
    """as a Slice for its negative widths, and a Pad for the others"""
    widths, named = known_integers(pads), _axes(x, axes, rank_of(x))
    if not widths or not named or min(widths) >= 0 or mode != "constant":
        return None
    before, after = widths[: len(named)], widths[len(named) :]
    x = op.pad(x, [max(width, 0) for width in widths], fill, axes) if max(widths) > 0 else x
    return op.slice(x, [max(-n, 0) for n in before], [n if n < 0 else END for n in after], named)


@equivalent("Pad")
def mirroring_by_gather(
    x: Value, pads: Value, fill: Value | None, axes: Value | None, *, mode: str
) -> Value | None:
    """as a Gather of the positions that it repeats"""
    widths, named = known_integers(pads), _axes(x, axes, rank_of(x))
    if not named or mode == "constant" or min(widths or [0]) < 0:
        return None
    for at, axis in enumerate(named):
        before, after, size = element(pads, at), element(pads, at + len(named)), size_of(x, axis)
        if widths and not before and not after:
            continue
        places = count_up(before + size + after) - before
        if mode == "reflect":
            period = larger(2 * size - 2, 1)
            places = op.mod(op.abs(places), period)
            places = op.min(places, period - places)
        else:
            places = op.mod(places, size) if mode == "wrap" else op.min(op.max(places, 0), size - 1)
        x = op.gather(x, places, axis=axis)
    return x


@equivalent(when=lambda node: not node.domain and bool(traits(node).indices and traits(node).moves))
def with_indices_from_the_front(*inputs: Value | None, call: Call, **settings: Any) -> Results:
    """with negative indices counted from the front"""
    ((position, into),) = traits(call).indices.items()
    x, indices, start = inputs[into.table], inputs[position], settings.get("batch_dims", 0)
    assert x is not None
    assert indices is not None
    if into.axis is None:
        sizes = op.slice(op.shape(x), [start], op.shape(indices, start=-1) + start)
    else:
        sizes = scalar(size_of(x, settings.get("axis", 0)))
    own = op.where(indices < 0, indices + op.cast(sizes, to=indices.dtype), indices)
    return again(call, [own if at == position else v for at, v in enumerate(inputs)])


def _element_numbers(x: Value, indices: Value, axis: int) -> Value:
    """Where in the flat `x` each of GatherElements' indices points."""
    own = _from_front(op.cast(indices, to=np.int64), scalar(size_of(x, axis)))
    numbers = own * scalar(product(sizes_of(x, axis + 1)))
    for other in set(range(x.ndim)) - {axis}:
        steps = count_up(size_of(indices, other)) * product(sizes_of(x, other + 1))
        numbers = numbers + along(steps, other, indices)
    return numbers


@equivalent("GatherElements")
def as_flat_gather(x: Value, indices: Value, *, axis: int) -> Value | None:
    """as a Gather from the flat tensor"""
    if rank_of(x) is None or rank_of(indices) is None:
        return None
    return op.gather(flat(x), _element_numbers(x, indices, axis % x.ndim))


@equivalent("ScatterElements")
def as_flat_scatter(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value | None:
    """as a ScatterND into the flat tensor"""
    if rank_of(x) is None or rank_of(indices) is None:
        return None
    numbers = op.reshape(_element_numbers(x, indices, axis % x.ndim), [-1, 1])
    y = op.scatter_nd(flat(x), numbers, flat(updates), reduction=reduction)
    return op.reshape(y, op.shape(x), allowzero=1)


@equivalent("ScatterND")
def as_masked_reduction(
    x: Value, indices: Value, updates: Value, *, reduction: str
) -> Value | None:
    """as a reduction over the updates that aim at each row"""
    depth = rank_of(indices) and size_of(indices, -1)
    if (
        not isinstance(depth, int)
        or rank_of(x) is None
        or reduction == "none"
        or x.dtype.kind == "b"
    ):
        return None
    sizes = sizes_of(x, 0, depth)
    strides = as_shape([product(sizes[at + 1 :]) for at in range(depth)])
    places = _from_front(op.reshape(indices, [-1, depth]), as_shape(sizes))
    rows, width = product(sizes), product(sizes_of(x, depth))
    aims = op.unsqueeze(op.equal(op.reduce_sum(places * strides, [1]), count_up(rows)), [2])
    own = reshaped(x, 1, rows, width)
    neutral = {"add": 0, "mul": 1}.get(reduction, own)
    terms = op.where(aims, op.reshape(updates, as_shape([-1, 1, width])), neutral)
    fold = {"add": op.reduce_sum, "mul": op.reduce_prod, "max": op.reduce_max, "min": op.reduce_min}
    return op.reshape(fold[reduction](op.concat(own, terms, axis=0), [0]), op.shape(x))


@equivalent("ReverseSequence")
def as_row_gather(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value | None:
    """as a Gather of each row's steps"""
    if rank_of(x) is None:
        return None
    swap = [1, 0, *range(2, x.ndim)]
    y = reversed_rows(op.transpose(x, perm=swap) if time_axis else x, lengths)
    return op.transpose(y, perm=swap) if time_axis else y


def flipped(x: Value, axis: int) -> Value:
    size = size_of(x, axis)
    return op.gather(x, size - 1 - count_up(size), axis=axis)


def reversed_rows(x: Value, lengths: Value) -> Value:
    """[time, batch, ...] with the first `lengths` steps of each row in reverse."""
    steps = op.unsqueeze(count_up(size_of(x, 0)), [1])
    return at_steps(x, op.where(steps < lengths, lengths - 1 - steps, steps))


def at_steps(x: Value, steps: Value) -> Value:
    """Of [time, batch, ...], each row at its own steps [count, batch]."""
    rows = size_of(x, 1)
    return op.gather(op.reshape(x, as_shape([-1, *sizes_of(x, 2)])), steps * rows + count_up(rows))


@equivalent("Trilu")
def as_mask(x: Value, k: Value | None, *, upper: int) -> Value | None:
    """as a mask and Where"""
    if rank_of(x) is None or x.dtype.kind == "O":
        return None
    offsets = count_up(size_of(x, -1)) - op.unsqueeze(count_up(size_of(x, -2)), [1])
    limit = 0 if k is None else k
    return op.where(offsets >= limit if upper else offsets <= limit, x, np.zeros((), x.dtype))


@equivalent("OneHot")
def as_comparison(indices: Value, depth: Value, values: Value, *, axis: int) -> Value | None:
    """as a comparison with each class"""
    if rank_of(indices) is None:
        return None
    count = scalar(op.cast(depth, to=np.int64))
    own = op.unsqueeze(_from_front(op.cast(indices, to=np.int64), count), [axis])
    is_hot = op.equal(own, along(count_up(count), axis, own))
    return op.gather(values, op.cast(is_hot, to=np.int64))


@equivalent("Tile")
def as_repeated_gather(x: Value, repeats: Value) -> Value | None:
    """as a Gather along each axis"""
    for axis in range(rank_of(x) or 0):
        size = size_of(x, axis)
        x = op.gather(
            x, op.mod(count_up(size * element(repeats, axis)), larger(size, 1)), axis=axis
        )
    return x if rank_of(x) else None


@equivalent("Flatten")
def as_reshape(x: Value, *, axis: int) -> Value | None:
    """as a Reshape"""
    if rank_of(x) is None:
        return None
    return reshaped(x, product(sizes_of(x, 0, axis)), product(sizes_of(x, axis)))


@equivalent("Reshape")
def as_only_element(x: Value, *, shape: Array, allowzero: int) -> Value | None:
    """as a Gather of its only element"""
    if (shape != 1).any() or static_shape(x) is not None:
        return None
    # The second Gather fails where there are more elements, as the Reshape would.
    first = op.gather(op.gather(flat(x), [0]), op.size(x) - 1)
    return op.reshape(first, shape) if shape.size else first
