"""Gradients of pooling over regions of interest."""

from collections.abc import Sequence

import numpy as np

from interchange.autodiff.axes import count_up, reshaped, scalar
from interchange.autodiff.dtypes import INDEX, SINGLE, converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.registry import decomposition
from interchange.autodiff.rules.sampling import neighbours
from interchange.builder import op
from interchange.builder.sizes import Size, size_of
from interchange.builder.value import Value


def _read_bins(x: Value, images: Value, rows: Value, columns: Value) -> Value:
    """Pixels as [regions, bins down, bins across, rows, columns, channels].

    `rows` and `columns` are each [regions, bins, places in a bin].
    """
    batch, channels, height, width = (size_of(x, axis) for axis in range(4))
    pixels = reshaped(op.transpose(x, perm=[0, 2, 3, 1]), batch * height * width, channels)
    first = op.reshape(converted(images, INDEX) * height, [-1, 1, 1])
    lines = (first + converted(rows, INDEX)) * width
    positions = op.unsqueeze(lines, [2, 4]) + op.unsqueeze(converted(columns, INDEX), [1, 3])
    return op.gather(pixels, positions)


def _both(rows: Value, columns: Value) -> Value:
    """The product of a factor for each axis, in the layout of `_read_bins`."""
    return op.unsqueeze(rows, [2, 4, 5]) * op.unsqueeze(columns, [1, 3, 5])


def _corners(boxes: Value, first: int) -> list[Value]:
    """Left, top, right and bottom, each as [regions, 1, 1]."""
    return [op.reshape(op.gather(boxes, first + i, axis=1), [-1, 1, 1]) for i in range(4)]


def _steps_to_most(counts: Value) -> Value:
    """0, 1, ... for as many steps as any region needs, and for one at least."""
    most = op.reduce_max(op.pad(op.reshape(counts, [-1]), [0, 1], 1))
    return converted(count_up(converted(most, INDEX)), counts.dtype)


@decomposition("RoiAlign")
def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Value:
    shift = 0.5 if coordinate_transformation_mode == "half_pixel" else 0.0
    left, top, right, bottom = _corners(rois * spatial_scale - shift, 0)
    height, width = (side if shift else op.max(side, 1) for side in (bottom - top, right - left))
    rows, down, are_rows = _samples(top, height, output_height, sampling_ratio, size_of(x, 2))
    columns, across, are_columns = _samples(
        left, width, output_width, sampling_ratio, size_of(x, 3)
    )
    terms = _read_bins(x, images, rows, columns) * converted(_both(down, across), x.dtype)
    are_used = converted(_both(are_rows, are_columns), x.dtype)
    if mode == "avg":
        count = op.max(op.reduce_sum(are_used, [3, 4], keepdims=0) / 4, 1)
        pooled = op.reduce_sum(terms, [3, 4], keepdims=0) / count
    else:
        pooled = op.reduce_max(op.where(are_used > 0, terms, -np.inf), [3, 4], keepdims=0)
    return op.transpose(pooled, perm=[0, 3, 1, 2])


def _samples(
    start: Value, length: Value, bins: int, ratio: int, size: Size
) -> tuple[Value, Value, Value]:
    """Along one axis: the pixels that each bin reads, their weights, and which of them count."""
    step, last = length / bins, scalar(size, start.dtype) - 1
    count = op.ceil(step) * 0 + ratio if ratio > 0 else op.ceil(step)
    numbers = _steps_to_most(count)
    bin_starts = start + np.arange(bins, dtype=start.dtype)[:, None] * step
    places = bin_starts + (numbers + 0.5) * step / op.max(count, 1)
    are_used = op.expand(converted(numbers < count, start.dtype), op.shape(places))
    factors = only_where((places >= -1) & (places <= last + 1), are_used)
    near, weights = neighbours(op.min(last, op.max(places, 0)))
    parts = (
        op.min(near, last),
        weights * op.unsqueeze(factors, [-1]),
        op.expand(op.unsqueeze(are_used, [-1]), [2]),
    )
    first, second, third = (reshaped(v, size_of(v, 0), bins, 2 * size_of(v, 2)) for v in parts)
    return first, second, third


@decomposition("MaxRoiPool")
def max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Value:
    scaled = converted(rois, SINGLE) * spatial_scale
    left, top, right, bottom = _corners(op.sign(scaled) * op.floor(op.abs(scaled) + 0.5), 1)
    rows, has_rows = _bins(top, bottom, pooled_shape[0], size_of(x, 2))
    columns, has_columns = _bins(left, right, pooled_shape[1], size_of(x, 3))
    pixels = _read_bins(x, op.gather(rois, 0, axis=1), rows, columns)
    pooled = op.reduce_max(pixels, [3, 4]) * converted(_both(has_rows, has_columns), x.dtype)
    return op.transpose(op.squeeze(pooled, [3, 4]), perm=[0, 3, 1, 2])


def _bins(first: Value, last: Value, count: int, size: Size) -> tuple[Value, Value]:
    """Along one axis: the pixels of each bin, whose last repeats, and 1 for a bin that has any."""
    step, end = op.max(last - first + 1, 1) / count, scalar(size, SINGLE)
    numbers = np.arange(count, dtype=SINGLE)[:, None]
    start = op.max(first + op.floor(numbers * step), 0)
    stop = op.min(first + op.ceil((numbers + 1) * step), end)
    places = op.min(start + _steps_to_most(stop - start), stop - 1)
    return op.max(places, 0), converted(stop > start, SINGLE)
