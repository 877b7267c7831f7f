"""Convolutions and pools, with their padding and their windows spelt out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from interchange.autodiff.axes import END, along, larger, quotient, sizes_of
from interchange.autodiff.rules.sliding import SymbolicTrack, as_attribute, steps
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import Size, as_shape, filled, rank_of, size_of
from interchange.builder.value import Value
from interchange.ops.promotion import extreme
from interchange.transforms.rewriting import equivalent

Ints = Sequence[int] | None
Tracks = Sequence[SymbolicTrack]
_POOLS = ("MaxPool", "AveragePool", "LpPool")


def _tracks(
    x: Value,
    kernels: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    **_: Any,
) -> list[SymbolicTrack]:
    tracks = []
    for axis, kernel in enumerate(kernels):
        stride, dilation = (given[axis] if given else 1 for given in (strides, dilations))
        before, after = pads[axis :: len(kernels)] if pads and auto_pad == "NOTSET" else (0, 0)
        size, extent = size_of(x, 2 + axis), (kernel - 1) * dilation + 1
        starts_within = quotient(size + before + stride - 1, stride)
        rounding = (stride - 1) * (ceil_mode and auto_pad == "NOTSET")
        count = quotient(size + before + after - extent + rounding, stride) + 1
        if auto_pad.startswith("SAME"):
            count = starts_within
        elif rounding:
            count = -larger(-count, -starts_within)
        track = SymbolicTrack(size, count, kernel, stride, dilation, before, after)
        if auto_pad.startswith("SAME"):
            total = extent - 1 if stride == 1 else larger(track.reach - size, 0)
            track = track.padded_by(total, auto_pad)
        tracks.append(track)
    return tracks


def _padded(x: Value, befores: Sequence[Size], afters: Sequence[Size], fill: Any = 0) -> Value:
    if not any(as_attribute([*befores, *afters]) or [True]):
        return x
    return op.pad(x, as_shape([0, 0, *befores, 0, 0, *afters]), np.array(fill, x.dtype))


@equivalent("Conv")
def with_explicit_pads(
    x: Value, w: Value, b: Value | None, *, group: int, **geometry: Any
) -> Value | None:
    """with explicit pads"""
    if not rank_of(w) or geometry.get("auto_pad", "NOTSET") == "NOTSET":
        return None
    tracks = _tracks(x, sizes_of(w, 2), **geometry)
    befores, afters = [t.before for t in tracks], [t.after for t in tracks]
    pads = as_attribute([*befores, *afters])
    return op.conv(
        x if pads else _padded(x, befores, afters), w, b, group=group, pads=pads, **steps(tracks)
    )


@equivalent("ConvTranspose")
def whole_and_then_cropped(
    x: Value, w: Value, b: Value | None, *, group: int, auto_pad: str, **geometry: Any
) -> Value | None:
    """without pads, and then cropped"""
    if not rank_of(w) or not (kernels := as_attribute(sizes_of(w, 2))):
        return None
    rank, wanted = len(kernels), geometry.get("output_shape")
    strides, dilations = (geometry.get(name, [1] * rank) for name in ("strides", "dilations"))
    extra = geometry.get("output_padding", [0] * rank)
    pads = list(geometry.get("pads", [0] * 2 * rank))
    for axis in range(rank) if wanted or auto_pad.startswith("SAME") else ():
        total: Size = extra[axis] + (kernels[axis] - 1) * dilations[axis] + 1 - strides[axis]
        if wanted:
            total = total + size_of(x, 2 + axis) * strides[axis] - wanted[axis - rank]
        if not isinstance(total, int) or total < 0:
            return None
        half = total // 2
        pads[axis::rank] = (
            (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)
        )
    y = op.conv_transpose(x, w, group=group, strides=strides, dilations=dilations)
    ends = [-pad or END for pad in pads[rank:]]
    y = op.slice(_padded(y, [0] * rank, extra), pads[:rank], ends, list(range(2, 2 + rank)))
    return y if b is None else y + along(b, 1, y)


@equivalent("Conv", "ConvTranspose")
def one_group_at_a_time(
    x: Value, w: Value, b: Value | None, *, op_type: str, group: int, **geometry: Any
) -> Value | None:
    """as one node for each group"""
    if not 1 < group <= 32:
        return None
    parts = zip(op.split(x, num_outputs=group, axis=1), op.split(w, num_outputs=group), strict=True)
    y = op.concat(*(apply(op_type, part, geometry)[0] for part in parts), axis=1)
    return y if b is None else y + along(b, 1, y)


def _reached_pads(tracks: Tracks) -> tuple[list[Size], list[Size]]:
    """The padding before each axis, and as much after it as the last window reaches."""
    return [t.before for t in tracks], [larger(t.reach - t.before - t.size, 0) for t in tracks]


def _pooled(
    x: Value, op_type: str, settings: dict[str, Any], fold: Callable[[Value, Tracks, bool], Value]
) -> Value | None:
    """`fold` takes the maximum or the sum of each window of a tensor that needs no padding."""
    tracks = _tracks(x, settings["kernel_shape"], **settings)
    befores, afters = _reached_pads(tracks)
    if op_type == "MaxPool":
        return fold(_padded(x, befores, afters, extreme(x.dtype, -1)), tracks, True)
    if op_type == "LpPool":
        power = settings.get("p", 2)
        return op.pow(
            fold(_padded(op.pow(op.abs(x), power), befores, afters), tracks, False), 1 / power
        )
    counted = filled(as_shape([1, 1, *(t.size for t in tracks)]), 1, x.dtype)
    if settings.get("count_include_pad"):
        if settings.get("ceil_mode") and any(t.dilation > 1 for t in tracks):
            return None  # The specification does not say how much of such a window counts.
        counted = _padded(counted, befores, [t.after for t in tracks], 1)
        beyond = [larger(more - t.after, 0) for more, t in zip(afters, tracks, strict=True)]
        counted = _padded(counted, [0] * len(tracks), beyond)
    else:
        counted = _padded(counted, befores, afters)
    return fold(_padded(x, befores, afters), tracks, False) / fold(counted, tracks, False)


@equivalent(*_POOLS)
def after_a_pad(x: Value, *, op_type: str, output_count: int, **settings: Any) -> Value | None:
    """after a Pad, so that it neither pads nor rounds up"""

    def fold(padded: Value, tracks: Tracks, is_maximum: bool) -> Value:
        kernel = settings["kernel_shape"]
        window = {"kernel_shape": kernel, "strides": [t.stride for t in tracks]}
        window |= {"dilations": settings["dilations"]} if "dilations" in settings else {}
        y = apply("MaxPool" if is_maximum else "AveragePool", [padded], window)[0]
        return y if is_maximum else y * int(np.prod(kernel))

    return _pooled(x, op_type, settings, fold) if rank_of(x) and output_count == 1 else None


def _windows(padded: Value, tracks: Tracks) -> Value:
    """[batch, channels, count 1, ..., count n, kernel elements]"""
    for axis, track in enumerate(tracks):
        padded = op.gather(padded, track.places(), axis=2 + 2 * axis)
    end = 2 + 2 * len(tracks)
    sorted_axes = op.transpose(padded, perm=[0, 1, *range(2, end, 2), *range(3, end, 2)])
    return op.reshape(sorted_axes, [0] * (2 + len(tracks)) + [-1])


@equivalent(*_POOLS)
def over_gathered_windows(
    x: Value, *, op_type: str, output_count: int, **settings: Any
) -> list[Value] | None:
    """as a reduction over gathered windows"""
    found = []

    def fold(padded: Value, tracks: Tracks, is_maximum: bool) -> Value:
        found.append((windows := _windows(padded, tracks), tracks))
        return (op.reduce_max if is_maximum else op.reduce_sum)(windows, [-1], keepdims=0)

    if not rank_of(x) or settings.get("storage_order"):
        return None
    y = _pooled(x, op_type, settings, fold)
    if y is None or output_count == 1:
        return None if y is None else [y]
    (windows, tracks), last = found[0], 2**31 - 1
    numbers = op.reshape(op.range(np.int64(0), op.size(x), 1), op.shape(x))
    places = _windows(_padded(numbers, *_reached_pads(tracks), last), tracks)
    is_top = op.equal(windows, op.unsqueeze(y, [-1]))
    return [y, op.reduce_min(op.where(is_top, places, last), [-1], keepdims=0)]


@equivalent("Conv", "ConvTranspose", *_POOLS)
def in_two_dimensions(
    x: Value, w: Value | None, b: Value | None, *, op_type: str, output_count: int, **settings: Any
) -> Value | None:
    """in two dimensions, with a height of 1"""
    if rank_of(x) != 3 or output_count > 1 or "output_shape" in settings:
        return None
    firsts = {"dilations": 1, "kernel_shape": 1, "strides": 1, "output_padding": 0}
    settings |= {
        name: [first, *settings[name]] for name, first in firsts.items() if name in settings
    }
    if pads := settings.get("pads"):
        settings["pads"] = [0, pads[0], 0, pads[1]]
    inputs = [op.unsqueeze(x, [2]), *([] if w is None else [op.unsqueeze(w, [2]), b])]
    return op.squeeze(apply(op_type, inputs, settings)[0], [2])


@equivalent("GlobalAveragePool")
def as_mean(x: Value) -> Value | None:
    """as ReduceMean"""
    return op.reduce_mean(x, list(range(2, x.ndim))) if (rank_of(x) or 0) > 2 else None
