"""Operators that choose elements by their values."""

import numpy as np

from executor.reference.kernels.arguments import checked_axis
from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.tensors import Array


@kernel("TopK")
@computes_wide
def top_k(
    x: Array, k: Array, *, axis: int, largest: int | None, sorted: int | None
) -> tuple[Array, Array]:
    """Among equal values the lower index comes first, and NaN is the largest value.

    Without `sorted` any order is allowed, so the sorted one serves.
    """
    axis, count = checked_axis(axis, x.ndim), k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but axis {axis} has size {x.shape[axis]}")
    rows, descending = x.swapaxes(axis, -1), largest != 0
    if x.size and 0 < 8 * count < rows.shape[-1] and not np.isnan(x).any():
        best = _best_positions(rows, count, descending)
        order = _stable_order(np.take_along_axis(rows, best, -1), descending)
        order = np.take_along_axis(best, order, -1)
    else:
        order = _stable_order(rows, descending)[..., :count]
    indices = order.swapaxes(axis, -1).astype(np.int64)
    return np.take_along_axis(x, indices, axis), indices


def _stable_order(rows: Array, descending: bool) -> Array:
    if not descending:
        return rows.argsort(kind="stable")
    return np.asarray(rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")[..., ::-1])


def _best_positions(rows: Array, count: int, descending: bool) -> Array:
    """The positions of each row's best values, from left to right, found without a full sort."""
    rank = rows.shape[-1] - count if descending else count - 1
    threshold = np.partition(rows, rank)[..., rank : rank + 1]
    best = rows >= threshold if descending else rows <= threshold
    if np.count_nonzero(best) > count * threshold.size:
        tied = rows == threshold
        room = count - (best & ~tied).sum(-1, keepdims=True)
        best &= ~tied | (tied.cumsum(-1) <= room)
    return np.asarray(np.flatnonzero(best) % rows.shape[-1]).reshape(*rows.shape[:-1], count)


@kernel("Unique")
@computes_wide
def unique(x: Array, *, axis: int | None, sorted: int) -> tuple[Array, ...]:
    x, axis = (x.ravel(), 0) if axis is None else (x, checked_axis(axis, x.ndim))
    keys = x.ravel() if x.ndim == 1 else _slice_ranks(np.moveaxis(x, axis, 0))
    _, first, inverse, counts = np.unique(keys, True, True, True)
    if not sorted:
        order = first.argsort()
        first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
    return x.take(first, axis), *(part.astype(np.int64) for part in (first, inverse, counts))


def _slice_ranks(slices: Array) -> Array:
    """For each slice a number, such that the numbers compare as the slices do."""
    if not slices.size:
        return np.zeros(len(slices), np.int64)
    # NumPy cannot compare rows of strings, so each element is first replaced by its own rank.
    ranks = np.unique(slices.ravel(), return_inverse=True)[1].reshape(len(slices), -1)
    return np.unique(ranks, axis=0, return_inverse=True)[1].ravel()


@kernel("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64, order="C")


@kernel("Compress")
def compress(data: Array, condition: Array, *, axis: int | None) -> Array:
    data, axis = (data.ravel(), 0) if axis is None else (data, checked_axis(axis, data.ndim))
    if condition.ndim != 1 or condition[data.shape[axis] :].any():
        raise ValueError(f"the condition must be a vector that selects among {data.shape[axis]}")
    return data.take(np.flatnonzero(condition), axis)
