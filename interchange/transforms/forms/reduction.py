"""Reductions, scans and rankings."""

from typing import Any

import ml_dtypes
import numpy as np

from interchange.autodiff.axes import END, along, count_up, known_integers, scalar, sizes_of
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.sizes import as_shape, filled, rank_of, size_of
from interchange.builder.value import Value
from interchange.operators import traits
from interchange.ops.normalization import standardized
from interchange.ops.promotion import extreme
from interchange.transforms.forms.indexing import flipped
from interchange.transforms.rewriting import equivalent

_SUMS = ("ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
_NEUTRAL_SIGNS = {"ReduceMax": -1, "ReduceMin": 1}  # Of the infinity that changes nothing.


def _folded(x: Value, axes: Value | None, noop: int) -> list[int] | None:
    """The axes of a reduction, where they are known and there are any."""
    named = [] if axes is None else known_integers(axes)
    if named is None or not rank_of(x) or (noop and not named):
        return None
    return sorted({axis % x.ndim for axis in named or range(x.ndim)})


def _slab(like: Value, axis: int, fill: Any) -> Value:
    sizes = [1 if at == axis else size for at, size in enumerate(sizes_of(like))]
    return filled(as_shape(sizes), fill, like.dtype)


def _extended(x: Value, axes: list[int], fill: Any) -> Value:
    for axis in axes:
        x = op.concat(x, _slab(x, axis, fill), axis=axis)
    return x


@equivalent(when=lambda node: traits(node).reduces)
def with_explicit_axes(
    x: Value, axes: Value | None, *, op_type: str, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    """with its axes listed and counted from the front"""
    named = _folded(x, axes, noop_with_empty_axes)
    if named is None or named == known_integers(axes):
        return None
    return apply(op_type, [x, named], {"keepdims": keepdims})[0]


@equivalent(*_SUMS, "ReduceProd", "ReduceMax", "ReduceMin")
def over_one_more_element(
    x: Value, axes: Value | None, *, op_type: str, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    """with its neutral element appended, so that no axis is empty"""
    if (named := _folded(x, axes, noop_with_empty_axes)) is None:
        return None
    sign = _NEUTRAL_SIGNS.get(op_type)
    neutral = extreme(x.dtype, sign) if sign else op_type == "ReduceProd"
    return apply(op_type, [_extended(x, named, neutral), named], {"keepdims": keepdims})[0]


@equivalent("ReduceMax", "ReduceMin")
def with_infinity_apart(
    x: Value, axes: Value | None, *, op_type: str, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    """with a count that tells where nothing is finite"""
    if (named := _folded(x, axes, noop_with_empty_axes)) is None or not x.type.is_float:
        return None
    sign = _NEUTRAL_SIGNS[op_type]
    limit = sign * float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    is_counted = ~op.equal(x, sign * np.inf)
    counts = op.reduce_sum(
        _extended(op.cast(is_counted, to=np.float32), named, 0), named, keepdims=keepdims
    )
    finite = _extended(op.where(is_counted, x, limit), named, limit)
    return op.where(
        counts > 0, apply(op_type, [finite, named], {"keepdims": keepdims})[0], sign * np.inf
    )


@equivalent("ReduceSum", "ReduceMean")
def as_running_sum(
    x: Value, axes: Value | None, *, op_type: str, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    """as the end of a running sum, which stays in integers"""
    if (named := _folded(x, axes, noop_with_empty_axes)) is None or x.dtype.kind not in "iu":
        return None
    y = x
    for axis in named:
        y = op.slice(op.cum_sum(_extended(y, [axis], 0), axis), [-1], [END], [axis])
    for axis in named if op_type == "ReduceMean" else ():
        y = op.div(y, scalar(size_of(x, axis), x.dtype))
    return y if keepdims else op.squeeze(y, named)


@equivalent("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin")
def element_by_element(
    x: Value, axes: Value | None, *, op_type: str, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    """as a loop that takes in one element at a time"""
    if (named := _folded(x, axes, noop_with_empty_axes)) is None or x.dtype.kind not in "iu":
        return None
    join, neutral = {
        "ReduceSum": (op.add, 0),
        "ReduceProd": (op.mul, 1),
        "ReduceMax": (lambda a, b: op.where(a > b, a, b), extreme(x.dtype, -1)),
        "ReduceMin": (lambda a, b: op.where(a < b, a, b), extreme(x.dtype, 1)),
    }[op_type]

    def fold(x: Value, axis: int) -> Value:
        def step(trip: Value, going: Value, total: Value) -> list[Value]:
            return [going, join(total, op.gather(x, op.unsqueeze(trip, [0]), axis=axis))]

        start = _slab(x, axis, neutral)
        return op.loop(scalar(size_of(x, axis)), True, start, body=step)[0]

    for axis in named:
        x = fold(x, axis)
    return x if keepdims else op.squeeze(x, named)


def _shift(x: Value, axes: list[int]) -> Value:
    """The largest value where that is finite, by which exponentials are kept in range."""
    top = op.reduce_max(x, axes)
    return op.where(op.abs(top) < np.inf, top, 0)


@equivalent("ReduceLogSumExp")
def around_the_maximum(
    x: Value, axes: Value | None, *, keepdims: int, noop_with_empty_axes: int
) -> Value | None:
    """with the maximum taken out first"""
    if (named := _folded(x, axes, noop_with_empty_axes)) is None or not x.type.is_float:
        return None
    y = _shift(x, named) + op.log(op.reduce_sum(op.exp(x - _shift(x, named)), named))
    return y if keepdims else op.squeeze(y, named)


@equivalent("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "ArgMax", "ArgMin")
def on_the_last_axis(x: Value, *, op_type: str, axis: int, **settings: Any) -> Value | None:
    """on the last axis, between transposes"""
    if not rank_of(x) or axis % x.ndim == x.ndim - 1:
        return None
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    kept = {"keepdims": 1} if op_type.startswith("Arg") else {}
    y = apply(op_type, [op.transpose(x, perm=order)], settings | kept | {"axis": -1})[0]
    y = op.transpose(y, perm=order)
    return y if settings.get("keepdims", 1) else op.squeeze(y, [axis])


@equivalent("ArgMax", "ArgMin", "Hardmax")
def from_positions(
    x: Value, *, op_type: str, axis: int, keepdims: int | None, select_last_index: int | None
) -> Value | None:
    """as the first or last position that holds the extreme"""
    if not rank_of(x):
        return None
    is_extreme = op.equal(x, (op.reduce_min if op_type == "ArgMin" else op.reduce_max)(x, [axis]))
    size = size_of(x, axis)
    places = along(count_up(size), axis, x)
    if select_last_index:
        found = op.reduce_max(op.where(is_extreme, places, 0), [axis])
    else:
        found = op.reduce_min(op.where(is_extreme, places, scalar(size - 1)), [axis])
    if op_type == "Hardmax":
        return op.cast(op.equal(places, found), to=x.dtype)
    return found if keepdims else op.squeeze(found, [axis])


@equivalent("TopK")
def with_ties_broken(
    x: Value, k: Value, *, axis: int, largest: int, sorted: int
) -> list[Value] | None:
    """on ranks, in which the earlier of two equals comes first"""
    if not rank_of(x):
        return None
    axis %= x.ndim
    own, other = op.unsqueeze(x, [axis + 1]), op.unsqueeze(x, [axis])
    places = count_up(size_of(x, axis))
    is_earlier = along(places, axis + 1, own) < along(places, axis, own)
    is_ahead = (other > own if largest else other < own) | (op.equal(other, own) & is_earlier)
    ranks = op.reduce_sum(op.cast(is_ahead, to=np.float32), [axis + 1], keepdims=0)
    indices = op.top_k(-ranks, k, axis=axis)[1]
    return [op.gather_elements(x, indices, axis=axis), indices]


@equivalent("CumSum")
def forwards_and_inclusive(x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value | None:
    """as a plain running sum, between flips and a shift"""
    if not (named := known_integers(axis)) or not rank_of(x) or not (exclusive or reverse):
        return None
    at = named[0] % x.ndim
    y = op.cum_sum(flipped(x, at) if reverse else x, at)
    if exclusive:
        y = op.slice(op.concat(_slab(x, at, 0), y, axis=at), [0], [-1], [at])
    return flipped(y, at) if reverse else y


@equivalent("CumSum")
def as_masked_sum(x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value | None:
    """as a sum under a triangular mask"""
    if not (named := known_integers(axis)) or not rank_of(x):
        return None
    at = named[0] % x.ndim
    terms, places = op.unsqueeze(x, [at]), count_up(size_of(x, at))
    ahead = (along(places, at, terms) - along(places, at + 1, terms)) * (-1 if reverse else 1)
    return op.reduce_sum(op.where(ahead >= exclusive, terms, 0), [at + 1], keepdims=0)


@equivalent("LayerNormalization")
def centred_first(
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    output_count: int,
) -> Value | None:
    """with the mean taken out before the variance"""
    if not rank_of(x) or output_count > 1 or x.dtype.itemsize < 4:
        return None
    y = standardized(x, list(range(axis % x.ndim, x.ndim)), epsilon) * scale
    return y if bias is None else y + bias


@equivalent("InstanceNormalization")
def from_means(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value | None:
    """from ReduceMean"""
    if not rank_of(x) or x.dtype.itemsize < 4:
        return None
    y = standardized(x, list(range(2, x.ndim)), epsilon)
    return y * along(scale, 1, x) + along(bias, 1, x)


@equivalent("BatchNormalization")
def as_scale_and_shift(
    x: Value, *settings: Value, epsilon: float, momentum: float, training_mode: int
) -> Value | None:
    """as Sub, Mul and Add"""
    if training_mode or (rank_of(x) or 0) < 2 or any(v.dtype != x.dtype for v in settings):
        return None
    scale, bias, mean, variance = (along(v, 1, x) for v in settings)
    return (x - mean) * (scale / op.sqrt(variance + epsilon)) + bias


@equivalent("LRN")
def from_neighbours(x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value | None:
    """as a sum over neighbouring channels"""
    if not rank_of(x):
        return None
    widths = np.zeros((2, x.ndim), np.int64)
    widths[:, 1] = (size - 1) // 2, size // 2
    squares = op.pad(x * x, widths.ravel())
    parts = (op.slice(squares, [at], [at + 1 - size or END], [1]) for at in range(size))
    return x / op.pow(bias + alpha / size * op.sum(*parts), beta)
