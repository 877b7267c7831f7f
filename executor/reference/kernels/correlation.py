"""The arithmetic of a convolution, arranged in the way that is quickest for its shapes."""

from collections.abc import Callable, Iterator
from math import prod
from string import ascii_letters
from typing import TypeAlias

import numpy as np

from executor.reference.kernels.arguments import allocate, per_channel
from executor.reference.kernels.short_rows import broadcast_into, copy_into
from executor.reference.kernels.sliding import Ints, Window
from interchange.limits import check_deadline
from interchange.tensors import Array

# From the input, weights and bias to a new array, whose axes may lie in any order in memory.
Correlation: TypeAlias = Callable[[Array, Array, Array | None], Array]

# Patches are copied out about this many elements at a time, so that BLAS finds them in the cache.
_BLOCK = 2**18
# But BLAS repacks the weights for each product, which takes this many columns to pay off.
_LEAST_COLUMNS = 1024
# OpenBLAS has kernels that do not pack for up to so many multiplications.
_SMALL_PRODUCT, _FEW_FILTERS = 10**6, 34
# From this many places on, moving the channels innermost costs more than it gains.
_LARGE_IMAGE = 2000
# The elements that `_by_taps` may hold at once, since it does not work in blocks.
_MOST_PRODUCTS = 2**23


def correlation(shape: Ints, filters: Ints, group: int, window: Window) -> Correlation:
    """The function for an input and weights of these shapes."""
    (batch, channels), count, depth = shape[:2], filters[0], prod(filters[1:])
    columns, padded_places = batch * window.places, prod(window.padded_sizes)
    if 0 in shape or 0 in filters:
        method = _empty
    elif group == 1 and columns <= 8 and batch * channels * padded_places + depth <= 4096:
        return _few_places(shape, window)
    elif group == count == channels >= 16 and window.places < _LARGE_IMAGE:
        method = _depthwise
    elif batch > 1 and window.places <= 64 and columns * depth * group < 2**24:
        method = _across_batch
    elif group == 1 and _suits_taps(channels, count, window):
        method = _by_taps
    else:
        method = _by_blocks

    def correlate(x: Array, w: Array, b: Array | None) -> Array:
        y = method(x, w.reshape(group, len(w) // group, depth), window)
        return y if b is None else broadcast_into(y, np.add, y, per_channel(b, y))

    return correlate


def _few_places(shape: Ints, window: Window) -> Correlation:
    """For one step of a stream, in which the number of calls to NumPy matters most."""
    numbered = window.patches(window.pad(np.arange(prod(shape)).reshape(shape), -1))
    by_place = numbered.reshape(shape[0], -1, window.places).mT
    indices = by_place.reshape(shape[0] * window.places, -1, 1).copy()
    is_padded = indices.min() < 0
    layout, order = (shape[0], *window.counts, -1), (0, -1, *range(1, len(shape) - 1))

    def correlate(x: Array, w: Array, b: Array | None) -> Array:
        if is_padded:
            x = np.concatenate((x.ravel(), np.zeros(1, x.dtype)))
        patches, filters = x.take(indices), w.reshape(len(w), -1)
        # Products with single vectors spare BLAS the repacking of the filters.
        y = (
            np.matmul(filters, patches)
            if len(patches) <= 4
            else np.matmul(patches[..., 0], filters.T)
        )
        result: Array = y.reshape(layout)
        if b is not None:
            result += b
        return result.transpose(order)

    return correlate


def _empty(x: Array, filters: Array, window: Window) -> Array:
    return allocate((len(x), prod(filters.shape[:2]), *window.counts), x.dtype, 0)


def _by_blocks(x: Array, filters: Array, window: Window) -> Array:
    """Multiplies the filters with a matrix that has one patch of the image in each column."""
    group, count, depth = filters.shape
    y = allocate((len(x), group * count, *window.counts), x.dtype)
    products = y.reshape(len(x), group, count, window.places)
    padded = window.pad(x)
    if window.is_pointwise:
        _multiply(filters, padded.reshape(len(x), group, depth, -1), products)
        return y
    patches = window.patches(np.ascontiguousarray(padded))
    if patches.size <= _BLOCK:
        columns = copy_into(np.empty(patches.shape, x.dtype), patches)
        _multiply(filters, columns.reshape(len(x), group, depth, -1), products)
        return y
    patches = patches.reshape(len(x), group, -1, *patches.shape[2:])
    width = prod(window.counts[1:])
    whole = (slice(None),) * (1 + len(window.tracks))
    for images, groups, rows in _blocks((len(x), group, window.counts[0]), depth, width):
        check_deadline()
        source = patches[(images, groups, *whole, rows)]
        columns = copy_into(allocate(source.shape, x.dtype), source)
        out = products[images, groups, :, rows.start * width : rows.stop * width]
        _multiply(filters[groups], columns.reshape(*source.shape[:2], depth, -1), out)
    return y


def _multiply(filters: Array, columns: Array, out: Array) -> None:
    """With few filters, packing the columns would take BLAS longer than multiplying them. It does
    not pack small products, so this cuts the columns into strips."""
    count, depth = filters.shape[1:]
    strip = _SMALL_PRODUCT // (count * depth) // 64 * 64
    done = 0
    if min(count, depth) <= _FEW_FILTERS and 0 < strip < columns.shape[-1]:
        done = columns.shape[-1] // strip * strip
        strips = (a[..., :done].reshape(*a.shape[:-1], -1, strip) for a in (columns, out))
        source, target = (a.swapaxes(-2, -3) for a in strips)
        np.matmul(filters[:, None], source, out=target)
    if done < columns.shape[-1]:
        np.matmul(filters, columns[..., done:], out=out[..., done:])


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


def _suits_taps(channels: int, count: int, window: Window) -> bool:
    taps, padded_places = prod(window.kernel), prod(window.padded_sizes)
    has_few_filters = 4 * count <= channels and taps > 1
    wastes_little = set(window.strides) == {1} and 512 <= padded_places < 1.25 * window.places
    return has_few_filters and wastes_little and taps * count * padded_places <= _MOST_PRODUCTS


def _by_taps(x: Array, filters: Array, window: Window) -> Array:
    """Multiplies the whole image with each tap's weights, then shifts and sums the results.

    With far fewer filters than channels, the results are much smaller than the patches would be.
    """
    count, channels, sizes = filters.shape[1], x.shape[1], window.padded_sizes
    weights = filters.reshape(count, channels, -1).transpose(2, 0, 1).reshape(-1, channels)
    shifts = [np.ravel_multi_index([s.start for s in tap[1:]], sizes) for tap in window.taps()]
    y = allocate((len(x), count, *window.counts), x.dtype)
    products = np.empty((len(shifts), count * prod(sizes)), x.dtype)
    # The sums run on through the padding and from filter to filter, so that each is one long row.
    total = products[0, : -shifts[-1]]
    for image, out in zip(x, y, strict=True):
        check_deadline()
        flat = window.pad(image).reshape(channels, -1)
        np.matmul(weights, flat, out=products.reshape(len(weights), -1))
        for product, shift in zip(products[1:], shifts[1:], strict=True):
            total += product[shift:][: len(total)]
        copy_into(out, products[0].reshape(count, *sizes)[:, *map(slice, window.counts)])
    return y


def _across_batch(x: Array, filters: Array, window: Window) -> Array:
    """Small images share one product. With the batch innermost, their patches copy in long runs."""
    group, count, depth = filters.shape
    y = allocate((group * count, *window.counts, len(x)), x.dtype)
    columns = np.ascontiguousarray(window.patches(_padded_with_last(0, x, window), inner=1))
    np.matmul(filters, columns.reshape(group, depth, -1), out=y.reshape(group, count, -1))
    return _last_moved_to(0, y)


def _depthwise(x: Array, filters: Array, window: Window) -> Array:
    """One filter for each channel leaves BLAS nothing to gain, so sum with channels innermost."""
    rank, channels = len(window.tracks), len(filters)
    patches = window.patches(_padded_with_last(1, x, window), inner=1)
    y = allocate((len(x), *window.counts, channels), x.dtype)
    weights = np.ascontiguousarray(filters[:, 0].T)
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
