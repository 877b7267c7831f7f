"""Convolutions as products of the filters with copies of the patches, block by block."""

from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from executor.reference.kernels.arguments import aligned_rows, allocate
from executor.reference.kernels.filters import Filters
from executor.reference.kernels.panels import SMALL_PRODUCT
from executor.reference.kernels.short_rows import copy_into
from executor.reference.kernels.sliding import Ints, Window, last_moved_to, moved_last
from interchange.limits import check_deadline
from interchange.tensors import Array

# Patches are copied out about this many elements at a time, so that BLAS finds them in the cache.
_BLOCK = 3 * 2**16
# But each block reads all the weights, and BLAS packs them anew. That takes so many patches to pay.
_LEAST_ROWS, _LEAST_COLUMNS = 196, 1024
# Up to this depth, a pass for the bias costs more than having it in the product.
_SHALLOW = 320
_FEW_FILTERS = 34

# The images, groups and rows of the result; the rows of the input that they read; and the window on
# those, which pads them while they are in the cache.
_Block: TypeAlias = tuple[slice, slice, slice, slice, Window]


def by_rows(x: Array, filters: Filters, window: Window) -> Array:
    """With the channels last, each patch is a row, and the filters are `Panels`."""
    count, depth = filters.shape[0], filters.depth
    y = allocate((len(x), *window.counts, count), x.dtype)
    grouped = x.reshape(len(x), filters.group, -1, *x.shape[2:])
    fitting = max(_BLOCK // (depth + count), _LEAST_ROWS)
    for images, _, rows, read, part in _blocks(len(x), 1, window, fitting):
        check_deadline()
        out = y[images, rows].reshape(-1, count, copy=False)
        for group, panels in enumerate(filters.panels):
            patches = _rows(grouped[images, group, :, read], part).reshape(-1, depth)
            panels.multiply(patches, out.reshape(len(out), filters.group, -1)[:, group])
        filters.finish_rows(out)
    return last_moved_to(1, y)


def _rows(x: Array, window: Window) -> Array:
    """[images, *places, *kernel, channels], though some of those axes may be merged."""
    if window.is_pointwise and x.shape[2:] == window.counts:
        return moved_last(1, x)
    rank = len(window.tracks)
    view = window.patches(window.pad_with_last(1, x), inner=1)
    view = view.transpose(0, *range(rank + 1, 2 * rank + 1), *range(1, rank + 1), -1)
    if window.dilations[-1] == 1:  # Neighbouring taps are then one run.
        view = view.reshape(*view.shape[:-2], -1)
    return copy_into(allocate(view.shape, x.dtype), view)


def by_columns(x: Array, filters: Filters, window: Window) -> Array:
    """With the channels first, each patch is a column."""
    group, depth = filters.group, filters.depth
    count, width = filters.shape[0] // group, prod(window.counts[1:])
    y = allocate((len(x), group * count, *window.counts), x.dtype)
    products = y.reshape(len(x), group, count, window.places)
    if window.is_pointwise and depth > min(_SHALLOW, count):  # The image is such a matrix already.
        _multiply(filters.matrices, window.pad(x).reshape(len(x), group, depth, -1), products)
        return filters.finish(y)
    has_ones = filters.bias is not None and depth <= min(_SHALLOW, 4 * window.places)
    matrices = filters.with_bias if has_ones else filters.matrices
    fitting = max(_BLOCK // depth, _LEAST_COLUMNS if count > _FEW_FILTERS else _LEAST_ROWS)
    grouped = x.reshape(len(x), group, -1, *x.shape[2:])
    for images, groups, rows, read, part in _blocks(len(x), group, window, fitting):
        check_deadline()
        patches = part.patches(np.ascontiguousarray(part.pad(grouped[images, groups, :, read])))
        out = products[images, groups, :, rows.start * width : rows.stop * width]
        _multiply(matrices[groups], _columns(patches, depth, has_ones), out)
    return filters.clip(y) if has_ones else filters.finish(y)


def _columns(patches: Array, depth: int, has_ones: bool) -> Array:
    """[images, groups, depth, places], with a last row of ones if asked."""
    places = patches[0, 0].size // depth
    columns = aligned_rows((*patches.shape[:2], depth + has_ones, places), patches.dtype)
    copy_into(columns[:, :, :depth].reshape(patches.shape, copy=False), patches)
    if has_ones:
        columns[:, :, depth] = 1
    return columns


def _multiply(filters: Array, columns: Array, out: Array) -> None:
    """With few filters, packing the columns would take BLAS longer than multiplying them. It does
    not pack small products, so this cuts the columns into strips."""
    count, depth = filters.shape[1:]
    strip, done = SMALL_PRODUCT // (count * depth) // 64 * 64, 0
    if min(count, depth) <= _FEW_FILTERS and 0 < strip < columns.shape[-1]:
        done = columns.shape[-1] // strip * strip
        strips = (a[..., :done].reshape(*a.shape[:-1], -1, strip) for a in (columns, out))
        source, target = (a.swapaxes(-2, -3) for a in strips)
        np.matmul(filters[:, None], source, out=target)
    if done < columns.shape[-1]:
        np.matmul(filters, columns[..., done:], out=out[..., done:])


@lru_cache(maxsize=1024)
def _blocks(batch: int, group: int, window: Window, places: int) -> list[_Block]:
    """Similar blocks of about so many places."""
    images, groups, runs = _cut((batch, group, window.counts[0]), places / prod(window.counts[1:]))
    parts = [(rows, *_part(window, rows)) for rows in runs]
    return [(image, own, *part) for image, own, part in product(images, groups, parts)]


def _cut(sizes: Ints, fitting: float) -> list[list[slice]]:
    """Slices of each axis, for blocks of about `fitting` cells."""
    runs = []
    for size in reversed(sizes):
        step = -(-size // max(1, round(size / fitting)))
        runs.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        fitting = max(1, fitting / size)
    return runs[::-1]


def _part(window: Window, rows: slice) -> tuple[slice, Window]:
    first, *others = window.tracks
    start = rows.start * first.stride - first.before
    track = replace(first, count=rows.stop - rows.start)
    read = range(first.size)[max(start, 0) : max(start + track.reach, 0)]
    track = replace(track, size=len(read), before=min(max(-start, 0), track.reach), after=0)
    return slice(read.start, read.stop), Window([track, *others])
