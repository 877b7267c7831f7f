"""Pools over windows and over whole images."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from operator import mul
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import allocate, integers
from executor.reference.kernels.numerics import computes_wide, lowest
from executor.reference.kernels.reduction import reduce_max, reduce_mean, reduce_sum
from executor.reference.kernels.sliding import (
    Ints,
    Track,
    Window,
    has_channels_last,
    last_moved_to,
    per_axis,
    place_window,
)
from executor.reference.registry import kernel
from interchange.limits import check_deadline
from interchange.tensors import Array, DType


@kernel("MaxPool")
@computes_wide
def max_pool(
    x: Array, *, kernel_shape: Ints, storage_order: int = 0, output_count: int = 1, **geometry: Any
) -> Array | tuple[Array, Array]:
    window = place_window(x.shape[2:], kernel_shape, **geometry)
    padded = _padded(x, window, lowest(x))
    y = _reduce_windows(np.maximum, padded, window)
    if output_count == 1:
        return y
    positions = window.pad(_positions(x.shape, storage_order), -1)
    indices = allocate(y.shape, np.dtype(np.int64), -1)
    for tap in window.taps():
        wins = (padded[tap] == y) | np.isnan(padded[tap])
        np.copyto(indices, positions[tap], where=wins & (indices < 0))
    return y, indices


def _padded(x: Array, window: Window, fill: Any = 0) -> Array:
    """In the order in memory that it has, which the layers around it prefer."""
    if has_channels_last(x):
        return last_moved_to(1, window.pad_with_last(1, x, fill))
    return window.pad(x, fill)


def _positions(shape: Ints, storage_order: int) -> Array:
    """The flat index of each element. Column-major order applies within one image only."""
    numbers = np.arange(prod(shape), dtype=np.int64)
    if not storage_order:
        return numbers.reshape(shape)
    return numbers.reshape(*shape[:2], *shape[:1:-1]).transpose(0, 1, *range(len(shape) - 1, 1, -1))


def _reduce_windows(combine: np.ufunc, padded: Array, window: Window) -> Array:
    """Reduces one axis at a time, so a window of 3 by 3 takes four passes and not eight."""
    has_short_rows = padded.size and padded.shape[-1] <= 64 and not has_channels_last(padded)
    if has_short_rows and prod(window.strides) <= 4 and sum(window.kernel) <= 16:
        return _reduce_everywhere(combine, np.ascontiguousarray(padded), window)
    y = padded
    for axis, track in enumerate(window.tracks, start=2):
        leading = (slice(None),) * axis
        y = _combined(combine, (y[(*leading, track.tap(index))] for index in range(track.kernel)))
    return y


def _reduce_everywhere(combine: np.ufunc, padded: Array, window: Window) -> Array:
    """Lays a window on every element, then picks those wanted: NumPy is slow on short rows."""
    flat = padded.reshape(-1)
    for axis, track in enumerate(window.tracks, start=2):
        step = track.dilation * prod(padded.shape[axis + 1 :])
        size = len(flat) - (track.kernel - 1) * step
        flat = _combined(combine, iter([flat[i * step :][:size] for i in range(track.kernel)]))
    strides = (*padded.strides[:2], *map(mul, padded.strides[2:], window.strides))
    return np.ndarray((*padded.shape[:2], *window.counts), flat.dtype, flat, 0, strides).copy()


def _combined(combine: np.ufunc, taps: Iterator[Array]) -> Array:
    result = first = next(taps)
    for tap in taps:
        check_deadline()
        result = combine(result, tap, out=None if result is first else result)
    return result


@kernel("AveragePool")
@computes_wide
def average_pool(
    x: Array, *, kernel_shape: Ints, count_include_pad: int = 0, **geometry: Any
) -> Array:
    window = place_window(x.shape[2:], kernel_shape, **geometry)
    sums = _reduce_windows(np.add, _padded(x, window), window)
    return sums / _divisors(window, count_include_pad, x.dtype)


@lru_cache(maxsize=32)
def _divisors(window: Window, include_pad: int, dtype: DType) -> Array:
    counts = np.ix_(*(_counted(track, include_pad) for track in window.tracks))
    return np.asarray(np.maximum(prod(counts), 1), dtype)


def _counted(track: Track, include_pad: int) -> Array:
    """How many elements each window averages."""
    # What ceil_mode adds past the pads does not count, as in onnxruntime and PyTorch. The one
    # exception is a dilated axis, on which an ONNX node test requires it to count.
    if include_pad and track.dilation > 1:
        return np.full(track.count, track.kernel)
    start = 0 if include_pad else track.before
    stop = track.before + track.size + (track.after if include_pad else 0)
    origins = np.arange(track.count) * track.stride
    first, last = (
        np.clip(-((origins - at) // track.dilation), 0, track.kernel) for at in (start, stop)
    )
    return np.asarray(last - first)


@kernel("LpPool")
@computes_wide
def lp_pool(x: Array, *, kernel_shape: Ints, p: float, **geometry: Any) -> Array:
    window = place_window(x.shape[2:], kernel_shape, **geometry)
    return _reduce_windows(np.add, _padded(np.abs(x) ** p, window), window) ** (1 / p)


@kernel("GlobalAveragePool")
@computes_wide
def global_average_pool(x: Array) -> Array:
    return reduce_mean(x, _spatial_axes(x), True)


@kernel("GlobalMaxPool")
@computes_wide
def global_max_pool(x: Array) -> Array:
    return reduce_max(x, _spatial_axes(x), True)


@kernel("GlobalLpPool")
@computes_wide
def global_lp_pool(x: Array, *, p: float) -> Array:
    return np.asarray(reduce_sum(np.abs(x) ** p, _spatial_axes(x), True) ** (1 / p))


def _spatial_axes(x: Array) -> Ints:
    if x.ndim < 2:
        raise ValueError("the input needs a batch axis and a channel axis")
    return tuple(range(2, x.ndim))


@kernel("MaxUnpool", since=9)
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Array | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None,
    strides: Ints | None,
) -> Array:
    rank = x.ndim - 2
    kernel_shape = per_axis("kernel_shape", kernel_shape, rank, least=1)
    strides = per_axis("strides", strides, rank, least=1)
    pads = per_axis("pads", pads, 2 * rank, least=0)
    sizes = (
        (count - 1) * strides[axis] + kernel_shape[axis] - pads[axis] - pads[rank + axis]
        for axis, count in enumerate(x.shape[2:])
    )
    shape = (*x.shape[:2], *sizes) if output_shape is None else tuple(integers(output_shape))
    y = allocate(shape, x.dtype, 0)
    if indices.shape != x.shape or ((indices < 0) | (indices >= y.size)).any():
        raise ValueError(f"the indices must have the input's shape, and lie below {y.size}")
    y.reshape(-1)[indices] = x
    return y
