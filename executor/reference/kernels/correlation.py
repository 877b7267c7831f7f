"""The arithmetic of a convolution, arranged in the way that is quickest for its shapes."""

from collections.abc import Iterator
from math import prod
from string import ascii_letters

import numpy as np

from executor.reference.kernels.sliding import Ints, Window
from executor.reference.numerics import allocate
from interchange.limits import check_deadline
from interchange.tensors import Array

# Patches are copied out about this many elements at a time, so that BLAS finds them in the cache.
_BLOCK = 2**16
# But BLAS repacks the weights for each product, which takes this many columns to pay off.
_LEAST_COLUMNS = 768


def correlate(x: Array, w: Array, group: int, window: Window) -> Array:
    """A new array [N, M, *window.counts], whose axes may lie in any order in memory."""
    if x.size == 0 or w.size == 0:
        return allocate((len(x), len(w), *window.counts), x.dtype, 0)
    if group == len(w) == x.shape[1] >= 16:
        return _depthwise(x, w, window)
    filters = w.reshape(group, len(w) // group, -1)
    if len(x) > 1 and window.places <= 64 and len(x) * window.places * w[0].size * group < 2**24:
        return _across_batch(x, filters, window)
    return _by_blocks(x, filters, window)


def _by_blocks(x: Array, filters: Array, window: Window) -> Array:
    """Multiplies the filters with a matrix that has one patch of the image in each column."""
    group, count, depth = filters.shape
    y = allocate((len(x), group * count, *window.counts), x.dtype)
    products = y.reshape(len(x), group, count, window.places)
    padded = window.pad(x)
    if window.is_pointwise:
        np.matmul(filters, padded.reshape(len(x), group, depth, -1), out=products)
        return y
    patches = window.patches(np.ascontiguousarray(padded))
    if patches.size <= _BLOCK:
        np.matmul(filters, patches.copy().reshape(len(x), group, depth, -1), out=products)
        return y
    patches = patches.reshape(len(x), group, -1, *patches.shape[2:])
    width = prod(window.counts[1:])
    whole = (slice(None),) * (1 + len(window.tracks))
    for images, groups, rows in _blocks((len(x), group, window.counts[0]), depth, width):
        check_deadline()
        source = patches[(images, groups, *whole, rows)]
        columns = allocate(source.shape, x.dtype)
        columns[...] = source
        out = products[images, groups, :, rows.start * width : rows.stop * width]
        np.matmul(filters[groups], columns.reshape(*source.shape[:2], depth, -1), out=out)
    return y


def _blocks(sizes: Ints, depth: int, width: int) -> Iterator[tuple[slice, ...]]:
    """Slices of the images, groups and rows that cut the patches into similar blocks."""
    fitting = max(_BLOCK // depth, _LEAST_COLUMNS) / width
    steps = []
    for size in reversed(sizes):
        pieces = max(1, round(size / fitting))
        steps.append(-(-size // pieces))
        fitting = max(1, fitting / size)
    steps.reverse()
    for block in np.ndindex(*(-(-size // step) for size, step in zip(sizes, steps, strict=True))):
        yield tuple(slice(i * step, (i + 1) * step) for i, step in zip(block, steps, strict=True))


def _across_batch(x: Array, filters: Array, window: Window) -> Array:
    """Small images share one product. With the batch innermost, their patches copy in long runs."""
    group, count, depth = filters.shape
    y = allocate((group * count, *window.counts, len(x)), x.dtype)
    columns = np.ascontiguousarray(window.patches(_padded_with_last(0, x, window), inner=1))
    np.matmul(filters, columns.reshape(group, depth, -1), out=y.reshape(group, count, -1))
    return _last_moved_to(0, y)


def _depthwise(x: Array, w: Array, window: Window) -> Array:
    """One filter for each channel leaves BLAS nothing to gain, so sum with channels innermost."""
    rank, channels = len(window.tracks), len(w)
    patches = window.patches(_padded_with_last(1, x, window), inner=1)
    y = allocate((len(x), *window.counts, channels), x.dtype)
    weights = np.ascontiguousarray(w.reshape(channels, -1).T)
    taps, places, out = ascii_letters[:rank], ascii_letters[rank : 2 * rank], y
    if window.strides[-1] == 1 and rank > 1:
        # Neighbouring places then follow each other in memory, and a whole row is one run.
        patches, out = (a.reshape(*a.shape[:-2], -1) for a in (patches, y))
        weights, places = weights.repeat(window.counts[-1], 0), places[:-1]
    weights = weights.reshape(*window.kernel, -1)
    np.einsum(f"N{taps}{places}C,{taps}C->N{places}C", patches, weights, out=out)
    return _last_moved_to(1, y)


def _padded_with_last(axis: int, x: Array, window: Window) -> Array:
    """A padded copy, with the batch (axis 0) or the channels (axis 1) moved to the end."""
    padded = allocate((x.shape[1 - axis], *window.padded_sizes, x.shape[axis]), x.dtype, 0)
    _last_moved_to(axis, padded)[window.interior] = x
    return padded


def _last_moved_to(axis: int, x: Array) -> Array:
    return x.transpose(*range(axis), -1, *range(axis, x.ndim - 1))
