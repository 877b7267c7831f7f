"""Reading and writing a tensor at positions that another tensor gives."""

import math

import numpy as np

from executor.reference.kernels.arguments import along, check_choice, checked_axis
from executor.reference.kernels.numerics import computes_wide, is_integer
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.tensors import Array

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def checked_indices(indices: Array, size: int, axis: int) -> Array:
    """Positions on an axis, as int64 counted from the front."""
    if not is_integer(indices):
        raise ValueError(f"indices must be integers, not {indices.dtype}")
    indices = indices.astype(np.int64, copy=False)
    if not indices.size:
        return indices
    lowest, highest = indices.min(), indices.max()
    if lowest < -size or highest >= size:
        index = highest if highest >= size else lowest
        raise ValueError(f"index {index} is out of range for axis {axis} of size {size}")
    return np.where(indices < 0, indices + size, indices) if lowest < 0 else indices


@kernel("Gather")
def gather(data: Array, indices: Array, *, axis: int) -> Array:
    axis = checked_axis(axis, data.ndim)
    size = data.shape[axis]
    if not indices.ndim and -size <= (index := indices.item()) < size:
        return np.asarray(data[along(axis, index)])
    if indices.size > size:
        check_tensor_size(data.shape[:axis] + indices.shape + data.shape[axis + 1 :], data.dtype)
    # `take` checks its indices unless there is nothing to copy, but first makes `data` contiguous.
    if data.size and data.flags.c_contiguous:
        try:
            return data.take(indices, axis)
        except IndexError:
            pass
    return np.asarray(data[along(axis, checked_indices(indices, size, axis))])


@kernel("GatherElements")
def gather_elements(data: Array, indices: Array, *, axis: int) -> Array:
    return data.take(_element_offsets(data.shape, indices, axis))


def _element_offsets(shape: tuple[int, ...], indices: Array, axis: int) -> Array:
    """Where in a flattened tensor each entry of `indices` points."""
    axis = checked_axis(axis, len(shape))
    if indices.ndim != len(shape) or any(
        indices.shape[other] > size for other, size in enumerate(shape) if other != axis
    ):
        raise ValueError(f"indices must have the data's rank, and exceed it only on axis {axis}")
    # Indices are often an Expand of far fewer, and those are all that need checking.
    distinct = indices[tuple(slice(None if stride else 1) for stride in indices.strides)]
    picked = checked_indices(distinct, shape[axis], axis) * math.prod(shape[axis + 1 :])
    others: Array | int = 0
    for other, count in enumerate(indices.shape):
        if other != axis:
            steps = np.arange(count) * math.prod(shape[other + 1 :])
            others = others + steps.reshape(count, *(1,) * (len(shape) - other - 1))
    return np.asarray(np.add(picked, others, out=np.empty(indices.shape, np.int64)))


@kernel("GatherND")
def gather_nd(data: Array, indices: Array, *, batch_dims: int | None) -> Array:
    batch = batch_dims or 0
    if not 0 <= batch < indices.ndim or indices.shape[:batch] != data.shape[:batch]:
        raise ValueError(f"the data and the indices must share their first {batch} axes")
    rows = _row_offsets(data.shape, indices, batch)
    depth = batch + indices.shape[-1]
    check_tensor_size(rows.shape + data.shape[depth:], data.dtype)
    table = data.reshape(math.prod(data.shape[:depth]), *data.shape[depth:])
    return table.take(rows.ravel(), 0).reshape(rows.shape + data.shape[depth:])


def _row_offsets(shape: tuple[int, ...], indices: Array, batch: int = 0) -> Array:
    """Which slice each index tuple names, when the indexed axes are flattened into one."""
    if not indices.ndim or batch + indices.shape[-1] > len(shape):
        raise ValueError("the last axis of the indices must hold a position in the data")
    rows = np.arange(math.prod(shape[:batch]))
    rows = rows.reshape(shape[:batch] + (1,) * (indices.ndim - 1 - batch))
    for axis in range(batch, batch + indices.shape[-1]):
        rows = rows * shape[axis] + checked_indices(indices[..., axis - batch], shape[axis], axis)
    return np.broadcast_to(rows, indices.shape[:-1])


@kernel("Scatter")
@kernel("ScatterElements")
def scatter_elements(
    data: Array, indices: Array, updates: Array, *, axis: int, reduction: str | None
) -> Array:
    if indices.shape != updates.shape:
        raise ValueError("the indices and the updates must have the same shape")
    offsets = _element_offsets(data.shape, indices, axis).ravel()
    if reduction in (None, "none"):
        result = data.copy()
        result.reshape(-1)[offsets] = updates.ravel()
        return result
    return _reduce_into(data, offsets, updates.ravel(), reduction=reduction)


@kernel("ScatterND")
def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str | None) -> Array:
    rows = _row_offsets(data.shape, indices).ravel()
    depth = indices.shape[-1]
    if updates.shape != (expected := indices.shape[:-1] + data.shape[depth:]):
        raise ValueError(f"the updates must have the shape {list(expected)}")
    width = math.prod(data.shape[depth:])
    if reduction in (None, "none"):
        result = data.copy()
        table = result.reshape(math.prod(data.shape[:depth]), width)
        table[rows] = updates.reshape(rows.size, width)
        return result
    offsets = rows[:, None] * width + np.arange(width)
    return _reduce_into(data, offsets.ravel(), updates.ravel(), reduction=reduction)


@computes_wide
def _reduce_into(data: Array, offsets: Array, updates: Array, *, reduction: str | None) -> Array:
    """Combines updates with a copy of the data. `ufunc.at` is fast only on flat arrays."""
    if reduction == "mean":
        return _average_into(data, offsets, updates)
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be none, add, mul, max, min or mean, not {reduction!r}")
    result = data.copy()
    _REDUCTIONS[reduction].at(result.reshape(-1), offsets, updates)
    return result


def _average_into(data: Array, offsets: Array, updates: Array) -> Array:
    targets, groups, counts = np.unique(offsets, return_inverse=True, return_counts=True)
    result = data.copy()
    flat = result.reshape(-1)
    if is_integer(data):
        sums = flat[targets].astype(object)  # Python's integers do not overflow.
        np.add.at(sums, groups, updates.astype(object))
        flat[targets] = sums // (counts + 1).astype(object)
    elif data.dtype.kind == "f":
        # Scaling by a power of two is exact, and keeps a sum of huge terms finite.
        huge = max(np.abs(part).max(initial=0) for part in (flat[targets], updates)) > 1e38
        scale = np.float64(2.0**-64 if huge else 1)
        sums = flat[targets] * scale + np.bincount(groups, updates * scale)
        flat[targets] = sums / (counts + 1) / scale
    else:
        raise ValueError(f"values of type {data.dtype} have no mean")
    return result


@kernel("TensorScatter")
def tensor_scatter(
    cache: Array, update: Array, write_indices: Array | None = None, *, axis: int, mode: str
) -> Array:
    axis = checked_axis(axis, cache.ndim)
    check_choice("mode", mode, ("linear", "circular"))
    capacity, length = cache.shape[axis], update.shape[axis]
    if not axis or update.shape != (*cache.shape[:axis], length, *cache.shape[axis + 1 :]):
        raise ValueError("the update may differ from the cache only on `axis`, which cannot be 0")
    starts = np.zeros(len(cache), np.int64) if write_indices is None else write_indices
    if starts.shape != (len(cache),):
        raise ValueError("there must be one write index for each row of the batch")
    if length > capacity or (
        mode == "linear" and np.any((starts < 0) | (starts > capacity - length))
    ):
        raise ValueError(f"the update is written out of range of a cache of length {capacity}")
    positions = (starts[:, None] + np.arange(length)) % capacity
    result = cache.copy()
    result.swapaxes(1, axis)[np.arange(len(cache))[:, None], positions] = update.swapaxes(1, axis)
    return result
