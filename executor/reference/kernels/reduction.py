"""Reductions over axes, the positions of extremes, and running totals."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from executor.reference.kernels.arguments import along, checked_axis, integers
from executor.reference.kernels.elementwise import divide
from executor.reference.kernels.numerics import computes_wide, is_integer, lowest
from executor.reference.registry import kernel
from interchange.tensors import Array

Axes: TypeAlias = tuple[int, ...]
Reduction: TypeAlias = Callable[[Array, Axes, bool], Array]

# Up to this many float32 terms may be added one after another; more need a wider total.
_LONGEST_NARROW_SUM = 4096
# BLAS adds many short rows several times faster than NumPy, whose long sums are more accurate.
_LONGEST_BLAS_ROW = 1024


def _reduction(op_type: str) -> Callable[[Reduction], Reduction]:
    """Registers a function of an array, axes counted from the front, and `keepdims`."""

    def register(reduce: Reduction) -> Reduction:
        @kernel(op_type)
        @computes_wide
        def compute(
            data: Array,
            axes: Array | None = None,
            *,
            keepdims: int,
            noop_with_empty_axes: int | None,
        ) -> Array:
            if axes is None or not axes.size:
                reduced = () if noop_with_empty_axes else tuple(range(data.ndim))
            elif axes.size == 1:
                reduced = (checked_axis(axes.item(), data.ndim),)
            else:
                reduced = tuple({checked_axis(axis, data.ndim) for axis in integers(axes)})
            return np.asarray(reduce(data, reduced, bool(keepdims))).astype(data.dtype, copy=False)

        return reduce

    return register


@_reduction("ReduceSum")
def reduce_sum(x: Array, axes: Axes, keepdims: bool) -> Array:
    """A float total keeps its type, and does not drift however long and wherever the axes lie."""
    if x.size > _LONGEST_NARROW_SUM and x.dtype == np.float32:
        if axes == (x.ndim - 1,) and x.shape[-1] <= _LONGEST_BLAS_ROW and x.flags.c_contiguous:
            sums: Array = x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)
            return sums.reshape(x.shape[:-1] + (1,) * keepdims)
        if _adds_a_long_run(x, axes):
            return np.asarray(x.sum(axes, np.float64, keepdims=keepdims), x.dtype)
    total: Array = x.sum(axes, keepdims=keepdims)
    return total


def _adds_a_long_run(x: Array, axes: Axes) -> bool:
    """NumPy sums pairwise along a contiguous axis, but term by term along the others."""
    in_turn = (x.shape[axis] for axis in axes if x.strides[axis] != x.itemsize)
    return math.prod(in_turn) > _LONGEST_NARROW_SUM


@_reduction("ReduceMean")
def reduce_mean(x: Array, axes: Axes, keepdims: bool) -> Array:
    count = math.prod([x.shape[axis] for axis in axes])
    if not is_integer(x):
        return reduce_sum(x, axes, keepdims) / count
    if not x.size or max(-int(x.min()), int(x.max())) * count < 2**63:
        return divide(np.asarray(x.sum(axes, np.int64, keepdims=keepdims)), np.array(max(count, 1)))
    total = np.asarray(x.astype(object).sum(axes, keepdims=keepdims), object)
    return np.where(total < 0, np.asarray(-(-total // count), object), total // count)


@_reduction("ReduceProd")
def reduce_prod(x: Array, axes: Axes, keepdims: bool) -> Array:
    return np.asarray(x.prod(axes, keepdims=keepdims))


@_reduction("ReduceMax")
def reduce_max(x: Array, axes: Axes, keepdims: bool) -> Array:
    return np.asarray(x.max(axes, keepdims=keepdims, initial=lowest(x)))


@_reduction("ReduceMin")
def reduce_min(x: Array, axes: Axes, keepdims: bool) -> Array:
    highest = np.iinfo(x.dtype).max if is_integer(x) else True if x.dtype == bool else np.inf
    return np.asarray(x.min(axes, keepdims=keepdims, initial=highest))


@_reduction("ReduceL1")
def reduce_l1(x: Array, axes: Axes, keepdims: bool) -> Array:
    return reduce_sum(np.abs(x), axes, keepdims)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Array, axes: Axes, keepdims: bool) -> Array:
    return reduce_sum(np.square(x), axes, keepdims)


@_reduction("ReduceL2")
def reduce_l2(x: Array, axes: Axes, keepdims: bool) -> Array:
    # Squares overflow and underflow long before their root does.
    return np.sqrt(reduce_sum(np.square(x, dtype=np.float64), axes, keepdims))


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Array, axes: Axes, keepdims: bool) -> Array:
    return np.log(reduce_sum(x, axes, keepdims))


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Array, axes: Axes, keepdims: bool) -> Array:
    x = x.astype(np.float64) if is_integer(x) else x
    peak = reduce_max(x, axes, True)
    shift = np.where(np.isfinite(peak), peak, 0)
    result = np.asarray(reduce_log_sum(np.exp(x - shift), axes, True) + shift)
    return result if keepdims else result.squeeze(axes)


@kernel("ArgMax")
def arg_max(x: Array, *, axis: int, keepdims: int, select_last_index: int | None) -> Array:
    return _position(np.argmax, x, axis, keepdims, select_last_index)


@kernel("ArgMin")
def arg_min(x: Array, *, axis: int, keepdims: int, select_last_index: int | None) -> Array:
    return _position(np.argmin, x, axis, keepdims, select_last_index)


def _position(
    find: Callable[..., Array], x: Array, axis: int, keepdims: int, last: int | None
) -> Array:
    axis = checked_axis(axis, x.ndim)
    found = find(np.flip(x, axis) if last else x, axis, keepdims=bool(keepdims))
    return np.asarray(x.shape[axis] - 1 - found if last else found, np.int64)


@kernel("CumSum")
@computes_wide
def cumulative_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    return _running(np.add, x, axis.item(), exclusive, reverse)


@kernel("CumProd")
@computes_wide
def cumulative_product(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    return _running(np.multiply, x, axis.item(), exclusive, reverse)


@kernel("LogCumSumExp")
@computes_wide
def log_cumulative_sum_exp(x: Array, *, axis: int) -> Array:
    return _running(np.logaddexp, x.astype(np.float64), axis, 0, 0).astype(x.dtype)


def _running(combine: np.ufunc, x: Array, axis: int, exclusive: int, reverse: int) -> Array:
    axis = checked_axis(axis, x.ndim)
    result = out = np.empty(x.shape, x.dtype)
    if reverse:
        x, out = np.flip(x, axis), np.flip(out, axis)
    if exclusive:
        out[along(axis, slice(1))] = combine.identity
        x, out = x[along(axis, slice(-1))], out[along(axis, slice(1, None))]
    combine.accumulate(x, axis, x.dtype, out)
    return result
