"""Cutting a window out of a tensor, and putting a border around one."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import (
    along,
    check_choice,
    checked_axes,
    checked_shape,
    integers,
)
from executor.reference.registry import kernel
from interchange.tensors import Array

_SMALL = 2048  # Elements.


def slice_(data: Array, *bounds: Array | None) -> Array:
    """The view that starts, ends and, if given, axes and steps select."""
    view: Array = data[_window(data.shape, *bounds)]
    return view


@kernel("Slice", since=10, prepares=True)
def _prepare_slice(data: Array | None, *bounds: Array | None) -> Callable[..., Array]:
    if any(bound is None for bound in bounds):
        return slice_
    window = lru_cache(maxsize=4)(lambda shape: _window(shape, *bounds))
    return lambda data, *_: data[window(data.shape)]


@kernel("Slice", prepares=True)
def _prepare_slice_1(
    data: Array | None, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None
) -> Callable[..., Array]:
    bounds = (np.array(bound, np.int64) for bound in (starts, ends, axes) if bound is not None)
    return _prepare_slice(data, *bounds)


def _window(shape: Sequence[int], *bounds: Array | None) -> tuple[Any, ...]:
    starts, ends, axes, steps = [b if b is None else integers(b) for b in (*bounds, None, None)][:4]
    if starts is None or ends is None:
        raise ValueError("starts and ends are required")
    axes = checked_axes(range(len(starts)) if axes is None else axes, len(shape))
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps must have the same length")
    window = [slice(None)] * len(shape)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Going backward from before the beginning, ONNX takes the first element and Python none.
        window[axis] = slice(max(start, -shape[axis]), end, step)
    return (*window, ...)


@kernel("Pad", since=11, prepares=True)
def _prepare_pad(data: Array | None, *constants: Array | None, mode: str) -> Callable[..., Array]:
    """A stream repeats the edges of each small chunk, which one look-up of positions can do."""
    anew: Callable[..., Array] = partial(pad, mode=mode)
    if mode == "constant" or any(constant is None for constant in constants):
        return anew

    @lru_cache(maxsize=4)
    def positions(shape: tuple[int, ...]) -> Array:
        return anew(np.arange(prod(shape)).reshape(shape), *constants)

    def padded(data: Array, *rest: Array) -> Array:
        return data.take(positions(data.shape)) if 1 < data.size <= _SMALL else anew(data, *rest)

    return padded


def pad(
    data: Array,
    pads: Array,
    constant_value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str,
) -> Array:
    """Adds a border. Negative pads crop, and do so before any values are repeated."""
    listed = range(data.ndim) if axes is None else checked_axes(integers(axes), data.ndim)
    amounts = integers(pads)
    if len(amounts) != 2 * len(listed):
        raise ValueError(f"the pads {amounts} must have two entries for each of {len(listed)} axes")
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    borders = [
        (axis, before, after)
        for axis, before, after in zip(listed, amounts, amounts[len(listed) :], strict=False)
        if before or after
    ]
    if not borders:
        return data
    shape = list(data.shape)
    for axis, before, after in borders:
        shape[axis] += before + after
    checked_shape(shape, data.dtype)
    if 0 in shape:
        return np.empty(shape, data.dtype)
    if mode == "constant":
        return _pad_with_constant(data, shape, borders, constant_value)
    for axis, before, after in borders:
        data = _pad_with_own_values(data, axis, before, after, mode)
    return data


@kernel("Pad", since=2)
def pad_2(data: Array, *, pads: Sequence[int], value: float, mode: str) -> Array:
    return pad(data, np.array(pads, np.int64), np.array(value), mode=mode)


def _kept(size: int, before: int, after: int) -> slice:
    """The part of an axis that negative pads leave."""
    return slice(max(-before, 0), max(size + min(after, 0), 0))


def _pad_with_constant(
    data: Array, shape: Sequence[int], borders: Sequence[tuple[int, int, int]], value: Array | None
) -> Array:
    if value is None or not value.size:
        value = np.array("" if data.dtype == object else 0, data.dtype)
    fill = value.reshape(())
    result = inside = np.empty(shape, data.dtype)
    for axis, before, after in borders:
        data = data[along(axis, _kept(data.shape[axis], before, after))]
        start = max(before, 0)
        stop = start + data.shape[axis]
        inside[along(axis, slice(start))] = fill
        inside[along(axis, slice(stop, None))] = fill
        inside = inside[along(axis, slice(start, stop))]
    inside[...] = data
    return result


def _pad_with_own_values(data: Array, axis: int, before: int, after: int, mode: str) -> Array:
    kept = data[along(axis, _kept(data.shape[axis], before, after))]
    size = kept.shape[axis]
    if not size:
        raise ValueError(f"axis {axis} has no values left to repeat in the mode {mode!r}")
    parts = [kept]
    if before > 0:
        parts.insert(0, kept[along(axis, _sources(-before, 0, size, mode))])
    if after > 0:
        parts.append(kept[along(axis, _sources(size, size + after, size, mode))])
    return np.concatenate(parts, axis)


def _sources(start: int, stop: int, size: int, mode: str) -> slice | Array:
    """The positions inside an axis that supply those from `start` to `stop`, outside it."""
    period = 2 * (size - 1)
    if mode == "reflect" and stop - start < size:
        mirror = 0 if start < 0 else period
        return slice(mirror - start, mirror - stop if mirror >= stop else None, -1)
    positions = np.arange(start, stop)
    if mode == "edge" or size == 1:
        return positions.clip(0, size - 1)
    if mode == "wrap":
        return positions % size
    return np.asarray(np.minimum(positions % period, -positions % period))


@kernel("CenterCropPad")
def center_crop_pad(data: Array, shape: Array, *, axes: Sequence[int] | None) -> Array:
    listed = checked_axes(range(data.ndim) if axes is None else axes, data.ndim)
    if shape.size != len(listed):
        raise ValueError(f"the shape must have one size for each of {len(listed)} axes")
    growth = shape.astype(np.int64) - np.array([data.shape[axis] for axis in listed], np.int64)
    before = np.sign(growth) * (np.abs(growth) // 2)
    pads = np.concatenate([before, growth - before])
    return pad(data, pads, None, np.array(listed, np.int64), mode="constant")
