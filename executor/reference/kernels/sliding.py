"""Where a sliding window lies on a tensor: the geometry that convolutions and pools share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from executor.reference.kernels.arguments import allocate, check_choice
from executor.reference.kernels.short_rows import copy_into
from interchange.limits import check_deadline
from interchange.tensors import Array

Ints: TypeAlias = tuple[int, ...]
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Track:
    """The `count` positions of a window along one axis of `size` elements."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def reach(self) -> int:
        """How many elements the windows span, from the start of the padding."""
        return (self.count - 1) * self.stride + extent(self.kernel, self.dilation)

    @property
    def padded_size(self) -> int:
        return max(self.before + self.size, self.reach)

    def tap(self, index: int) -> slice:
        """The elements of the padded axis that one weight of the kernel meets."""
        start = index * self.dilation
        return slice(start, start + self.count * self.stride, self.stride)


class Window:
    """A track for each spatial axis. These are the last axes of the arrays that it is given."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        self.tracks = tracks
        self.kernel = tuple(track.kernel for track in tracks)
        self.strides = tuple(track.stride for track in tracks)
        self.dilations = tuple(track.dilation for track in tracks)
        self.counts = tuple(track.count for track in tracks)
        self.places = prod(self.counts)
        self.padded_sizes = tuple(track.padded_size for track in tracks)
        # The index of the tensor inside its padding.
        self.interior: Any = (..., *(slice(t.before, t.before + t.size) for t in tracks))
        is_dense = {*self.kernel, *self.strides} == {1}
        self.is_pointwise = is_dense and self.counts == self.padded_sizes

    def pad(self, x: Array, fill: Any = 0) -> Array:
        rank = len(self.tracks)
        if x.shape[-rank:] == self.padded_sizes:
            return x
        padded = allocate((*x.shape[:-rank], *self.padded_sizes), x.dtype, fill)
        copy_into(padded[self.interior], x)
        return padded

    def pad_with_last(self, axis: int, x: Array, fill: Any = 0) -> Array:
        """Padded and contiguous, with the batch (axis 0) or the channels (axis 1) last."""
        moved = moved_last(axis, x)
        if x.shape[2:] == self.padded_sizes:
            return np.ascontiguousarray(moved)
        padded = allocate((len(moved), *self.padded_sizes, x.shape[axis]), x.dtype, fill)
        last_moved_to(axis, padded)[self.interior] = x
        return padded

    def taps(self) -> Iterator[tuple[Any, ...]]:
        """For each weight of the kernel in turn, the index of what it meets in a padded tensor."""
        slices = ([track.tap(i) for i in range(track.kernel)] for track in self.tracks)
        for index in product(*slices):
            check_deadline()
            yield (..., *index)

    def patches(self, padded: Array, inner: int = 0) -> Array:
        """A view [..., *kernel, *counts, ...] of a contiguous array.

        The spatial axes are followed by `inner` others.
        """
        stop = padded.ndim - inner
        start = stop - len(self.tracks)
        shape, strides = padded.shape, padded.strides
        steps = strides[start:stop]
        taps, places = map(mul, steps, self.dilations), map(mul, steps, self.strides)
        return np.ndarray(
            (*shape[:start], *self.kernel, *self.counts, *shape[stop:]),
            padded.dtype,
            padded,
            strides=(*strides[:start], *taps, *places, *strides[stop:]),
        )


def has_channels_last(x: Array) -> bool:
    """Whether they are innermost in memory. The axes are [batch, channels, ...] either way."""
    return x.ndim > 2 and 0 < x.strides[1] < x.strides[-1] and x.shape[1] > 1


def moved_last(axis: int, x: Array) -> Array:
    return x.transpose(*range(axis), *range(axis + 1, x.ndim), axis)


def last_moved_to(axis: int, x: Array) -> Array:
    return x.transpose(*range(axis), -1, *range(axis, x.ndim - 1))


@lru_cache(maxsize=1024)
def place_window(
    sizes: Ints,
    kernel: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    """The window that these attributes lay on spatial axes of the given sizes."""
    rank = len(sizes)
    if rank == 0:
        raise ValueError("the input needs a batch axis, a channel axis and a spatial axis")
    kernel = per_axis("kernel_shape", kernel, rank, least=1)
    strides = per_axis("strides", strides, rank, least=1)
    dilations = per_axis("dilations", dilations, rank, least=1)
    auto_pad = checked_auto_pad(auto_pad)
    given = per_axis("pads", pads, 2 * rank, least=0)
    pads = given if auto_pad == "NOTSET" else (0,) * (2 * rank)
    tracks = []
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        span = extent(kernel[axis], dilations[axis])
        before, after = pads[axis], pads[rank + axis]
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            before, after = split_padding(max((count - 1) * stride + span - size, 0), auto_pad)
        else:
            room = before + size + after - span
            rounds_up = ceil_mode and auto_pad == "NOTSET"
            count = (-(-room // stride) if rounds_up else room // stride) + 1
            if rounds_up and (count - 1) * stride >= before + size:
                count -= 1  # A window may not start in the padding at the end.
            if count < (1 if size else 0):
                raise ValueError(f"a window of {span} does not fit a padded axis of {room + span}")
        tracks.append(Track(size, kernel[axis], stride, dilations[axis], before, after, count))
    check_pads_agree(given, tracks, auto_pad)
    return Window(tracks)


def extent(kernel: int, dilation: int) -> int:
    return (kernel - 1) * dilation + 1


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """The padding before and after. SAME_UPPER puts an odd element at the end."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def per_axis(name: str, values: Sequence[int] | None, count: int, *, least: int) -> Ints:
    """An attribute with `count` entries. Each is at least `least`, which is also the default."""
    if not values:
        return (least,) * count
    if len(values) != count or min(values) < least:
        raise ValueError(f"{name} needs {count} values of at least {least}, not {list(values)}")
    return tuple(values)


def checked_auto_pad(auto_pad: str) -> str:
    """Some exporters write NOTSET as an empty string."""
    check_choice("auto_pad", auto_pad or "NOTSET", _AUTO_PADS)
    return auto_pad or "NOTSET"


def check_pads_agree(pads: Ints, tracks: Sequence[Track], auto_pad: str) -> None:
    """Exporters also write out the pads that `auto_pad` implies. Any others would be ignored."""
    implied = (*(track.before for track in tracks), *(track.after for track in tracks))
    if auto_pad != "NOTSET" and any(pads) and pads != implied:
        raise ValueError(f"auto_pad={auto_pad} gives the pads {list(implied)}, not {list(pads)}")
