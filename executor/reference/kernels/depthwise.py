"""Convolutions with one filter for each channel, whose patches are too costly to copy out."""

from functools import partial
from itertools import product
from math import prod
from string import ascii_letters

import numpy as np

from executor.reference.kernels.arguments import allocate
from executor.reference.kernels.filters import Correlation, Filters
from executor.reference.kernels.short_rows import copy_into
from executor.reference.kernels.sliding import Track, Window, last_moved_to
from interchange.limits import check_deadline
from interchange.tensors import Array

# The elements in all the buffers of `_by_shifts`, which must stay in the cache.
_BLOCK = 7 * 2**15
# A product for each channel pays off from so many multiplications in it, or 3 x 3 on 14 x 14.
_LEAST_WORK = 1700
# From this many places on, moving the channels innermost costs more than it gains.
_LARGE_IMAGE = 2000
_MANY_CHANNELS = 16


def depthwise(channels: int, window: Window, is_channels_last: bool) -> Correlation | None:
    """The method for this shape, if one is quicker than that of any convolution."""
    if _suits_shifts(window) and not (is_channels_last and channels >= _MANY_CHANNELS):
        return _by_shifts(channels, window)
    if channels >= _MANY_CHANNELS and (is_channels_last or window.places < _LARGE_IMAGE):
        return partial(_channels_last, window=window)
    return None


def _suits_shifts(window: Window) -> bool:
    if len(window.tracks) != 2 or prod(window.kernel) * window.places < _LEAST_WORK:
        return False
    across = window.tracks[1]
    offsets, last_start = _offsets(across), (across.count - 1) * across.stride
    stays_in_a_row = max(-offsets[0], offsets[-1], last_start) < across.size
    return across.kernel > 1 and across.stride <= 2 and 0 in offsets and stays_in_a_row


def _offsets(track: Track) -> range:
    """For each weight, the element that it meets in the first window."""
    return range(-track.before, track.kernel * track.dilation - track.before, track.dilation)


def _by_shifts(channels: int, window: Window) -> Correlation:
    """Applies each column of the kernel to the whole image, then shifts and sums the results.

    A kernel of k x k then costs k copies, one product and k sums, all of them in long runs.
    """
    down, across = window.tracks
    offsets, plane = _offsets(across), (down.count, across.size)
    wanted = slice(0, across.count * across.stride, across.stride)
    fitting = max(1, _BLOCK // ((sum(window.kernel) + 1) * prod(plane)))
    step = -(-channels // -(-channels // fitting))
    reads = [_rows_read(down, offset) for offset in _offsets(down)]
    copy = np.copyto if down.stride == 1 else copy_into

    def correlate(x: Array, filters: Filters) -> Array:
        weights = filters.kernel_columns(offsets.index(0))
        all_rows = allocate((down.kernel + 1, step, *plane), x.dtype)
        all_sums = allocate((across.kernel, step, *plane), x.dtype)
        all_rows[-1] = 1
        for tap, (inside, _) in enumerate(reads):
            all_rows[tap, :, : inside.start] = all_rows[tap, :, inside.stop :] = 0
        y = allocate((len(x), channels, *window.counts), x.dtype)
        for image, start in product(range(len(x)), range(0, channels, step)):
            check_deadline()
            block = slice(start, start + step)
            source, out = x[image, block], y[image, block]
            rows, sums = all_rows[:, : len(out)], all_sums[:, : len(out)]
            for tap, (inside, read) in enumerate(reads):
                copy(rows[tap, :, inside], source[:, read])
            np.matmul(weights[block], _by_channel(rows), _by_channel(sums))
            total = _shifted_total(sums, offsets)[..., wanted]
            if across.stride > 1:  # NumPy clips quickly only what is contiguous.
                out[...] = total
                total = out
            filters.clip(total, out)
        return y

    return correlate


def _rows_read(track: Track, offset: int) -> tuple[slice, slice]:
    """The windows in which a weight meets the image and not its padding, and what it meets."""
    first, stop = (max(0, -((offset - edge) // track.stride)) for edge in (0, track.size))
    inside = range(track.count)[first:stop]
    start = first * track.stride + offset
    return slice(first, stop), slice(start, start + len(inside) * track.stride, track.stride)


def _by_channel(planes: Array) -> Array:
    return planes.reshape(*planes.shape[:2], -1).swapaxes(0, 1)


def _shifted_total(sums: Array, offsets: range) -> Array:
    """Adds the others to the sums at offset 0. Each is one run, from row to row and on through
    the channels, so what would enter a neighbouring row is cleared first."""
    total: Array = sums[offsets.index(0)]
    run = total.reshape(-1)
    for part, offset in zip(sums, offsets, strict=True):
        if offset < 0:
            part[..., offset:] = 0
            run[-offset:] += part.reshape(-1)[:offset]
        elif offset > 0:
            part[..., :offset] = 0
            run[:-offset] += part.reshape(-1)[offset:]
    return total


def _channels_last(x: Array, filters: Filters, window: Window) -> Array:
    """A small image has long runs only with its channels innermost."""
    rank, weights = len(window.tracks), filters.channels_last
    patches = window.patches(window.pad_with_last(1, x), inner=1)
    y = allocate((len(x), *window.counts, x.shape[1]), x.dtype)
    taps, places, out = ascii_letters[:rank], ascii_letters[rank : 2 * rank], y
    if window.strides[-1] == 1 and rank > 1:
        # Neighbouring places then follow each other in memory, and a whole row is one run.
        patches, out = (a.reshape(*a.shape[:-2], -1) for a in (patches, y))
        weights, places = weights[..., None, :].repeat(window.counts[-1], -2), places[:-1]
    weights = weights.reshape(*window.kernel, -1)
    np.einsum(f"N{taps}{places}C,{taps}C->N{places}C", patches, weights, out=out)
    filters.finish_rows(y.reshape(-1, x.shape[1]))
    return last_moved_to(1, y)
