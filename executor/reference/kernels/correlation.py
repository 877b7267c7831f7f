"""The arithmetic of a convolution, arranged in the way that is quickest for its shapes."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from executor.reference.kernels.arguments import allocate
from executor.reference.kernels.depthwise import depthwise
from executor.reference.kernels.filters import Correlation, Filters
from executor.reference.kernels.patch_products import by_columns, by_rows
from executor.reference.kernels.short_rows import copy_into
from executor.reference.kernels.sliding import Ints, Window, last_moved_to
from interchange.limits import check_deadline
from interchange.tensors import Array

# The elements that `_by_taps` may hold at once, since it does not work in blocks.
_MOST_PRODUCTS = 2**23


class Circumstances(NamedTuple):
    """What decides on a method, besides the shapes."""

    is_channels_last: bool
    packs: bool
    """Whether the filters last, and BLAS has the kernels that `Panels` needs."""
    has_threads: bool
    """Those kernels use only one."""


def correlation(
    shape: Ints, filters: Ints, group: int, window: Window, circumstances: Circumstances
) -> Correlation:
    """The function for an input and weights of these shapes."""
    is_channels_last, packs, has_threads = circumstances
    (batch, channels), count, depth = shape[:2], filters[0], prod(filters[1:])
    columns, padded_places = batch * window.places, prod(window.padded_sizes)
    method: Callable[[Array, Filters, Window], Array]
    if 0 in shape or 0 in filters:
        method = _empty
    elif group == 1 and columns <= 8 and batch * channels * padded_places + depth <= 4096:
        return _few_places(shape, window, packs)
    elif group == count == channels > 1 and (own := depthwise(channels, window, is_channels_last)):
        return own
    elif packs and not has_threads and _suits_rows(filters, group, window, is_channels_last):
        method = by_rows
    elif batch > 1 and window.places <= 64 and columns * depth * group < 2**24:
        method = _across_batch
    elif group == 1 and _suits_taps(channels, count, window):
        method = _by_taps
    else:
        method = by_columns
    return partial(method, window=window)


def _suits_rows(filters: Ints, group: int, window: Window, is_channels_last: bool) -> bool:
    """Whether packed weights gain more than it costs to move the channels innermost.

    They gain with the depth, and most for a small image. The few colours of a picture are cheap
    to move, and the layers that follow then stay that way.
    """
    count, channels = filters[0] // group, filters[1]
    fills_vectors = count >= 32 and (group == 1 or count % 16 == 0)
    is_deep = prod(filters[1:]) >= (128 if window.places <= 256 else 512)
    reads_a_picture = channels <= 4 and count >= 64 and len(window.tracks) > 1
    return fills_vectors and (is_channels_last or is_deep or reads_a_picture)


def _few_places(shape: Ints, window: Window, packs: bool) -> Correlation:
    """For one step of a stream, in which the number of calls to NumPy matters most."""
    numbered = window.patches(window.pad(np.arange(prod(shape)).reshape(shape), -1))
    rows = shape[0] * window.places
    indices = numbered.reshape(shape[0], -1, window.places).mT.reshape(rows, -1).copy()
    if rows <= 4 and not packs:  # Products with single vectors spare BLAS its packing.
        indices = indices[:, None]
    multiply = np.matmul if indices.ndim == 3 else np.ndarray.dot
    padding = np.flatnonzero(indices < 0)
    layout, order = (shape[0], *window.counts, -1), (0, -1, *range(1, len(shape) - 1))

    def correlate(x: Array, filters: Filters) -> Array:
        patches = x.take(indices)
        if len(padding):
            patches.put(padding, 0)
        y = filters.finish_rows(multiply(patches, filters.by_depth))
        return y.reshape(layout).transpose(order)

    return correlate


def _empty(x: Array, filters: Filters, window: Window) -> Array:
    return filters.finish(allocate((len(x), filters.shape[0], *window.counts), x.dtype, 0))


def _suits_taps(channels: int, count: int, window: Window) -> bool:
    taps, padded_places = prod(window.kernel), prod(window.padded_sizes)
    has_few_filters = 4 * count <= channels and taps > 1
    wastes_little = set(window.strides) == {1} and 512 <= padded_places < 1.25 * window.places
    return has_few_filters and wastes_little and taps * count * padded_places <= _MOST_PRODUCTS


def _by_taps(x: Array, filters: Filters, window: Window) -> Array:
    """Multiplies the whole image with each tap's weights, then shifts and sums the results.

    With far fewer filters than channels, the results are much smaller than the patches would be.
    """
    count, channels, sizes = filters.shape[0], x.shape[1], window.padded_sizes
    weights = filters.matrices.reshape(count, channels, -1).transpose(2, 0, 1).reshape(-1, channels)
    shifts = [np.ravel_multi_index([s.start for s in tap[1:]], sizes) for tap in window.taps()]
    y = allocate((len(x), count, *window.counts), x.dtype)
    products = np.empty((len(shifts), count * prod(sizes)), x.dtype)
    # The sums run on through the padding and from filter to filter, so that each is one long row.
    total = products[0, : -shifts[-1]]
    for image, out in zip(x, y, strict=True):
        check_deadline()
        flat = window.pad(image).reshape(channels, -1)
        np.matmul(weights, flat, out=products.reshape(len(weights), -1))
        for part, shift in zip(products[1:], shifts[1:], strict=True):
            total += part[shift:][: len(total)]
        copy_into(out, products[0].reshape(count, *sizes)[:, *map(slice, window.counts)])
    return filters.finish(y)


def _across_batch(x: Array, filters: Filters, window: Window) -> Array:
    """Small images share one product. With the batch innermost, their patches copy in long runs."""
    group, count, depth = filters.matrices.shape
    y = allocate((group * count, *window.counts, len(x)), x.dtype)
    columns = np.ascontiguousarray(window.patches(window.pad_with_last(0, x), inner=1))
    np.matmul(filters.matrices, columns.reshape(group, depth, -1), out=y.reshape(group, count, -1))
    return filters.finish(last_moved_to(0, y))
