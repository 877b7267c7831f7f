"""Axes and sizes for gradient rules, whether they are known while building or only at run time."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from interchange.autodiff.dtypes import INDEX, converted
from interchange.builder import op
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import constant
from interchange.builder.sizes import Size, as_shape, rank_of, shape_of, size_of
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.tensors import DType

END = np.iinfo(np.int64).max


def known_integers(x: Value | None) -> list[int] | None:
    value = None if x is None else exact_value(x.term)
    return None if value is None else [int(item) for item in value.flat]


def required_rank(*values: Value) -> int:
    """The rank that these values share."""
    for value in values:
        if (rank := rank_of(value)) is not None:
            return rank
    raise BuildError("its gradient needs the rank of its input. Declare the model's input shapes.")


def run_time_rank(x: Value) -> Value:
    """The rank of `x` as an int64 value of shape [1]."""
    return op.shape(op.shape(x))


def sizes_of(x: Value, start: int = 0, end: int | None = None) -> list[Size]:
    """Some of the sizes of `x`, for `as_shape`. Where the rank is unknown, they are one vector."""
    if x.type.shape is None:
        return [op.shape(x, start=start, end=end)]
    return [size_of(x, axis) for axis in range(x.ndim)[start:end]]


def sizes_after(x: Value, axis: int) -> list[Size]:
    return [] if axis == -1 else sizes_of(x, axis + 1)


def product(sizes: Sequence[Size]) -> Size:
    """The product of numbers and vectors of sizes."""
    factors = [
        s if isinstance(s, int) or s.type.shape == (1,) else op.reduce_prod(as_shape([s, 1]))
        for s in sizes
    ]
    return reduce(lambda a, b: a * b, factors) if factors else 1


def quotient(a: Size, b: Size) -> Size:
    """Division of sizes, rounded down."""
    return a // b if isinstance(a, int) and isinstance(b, int) else op.div(a, b)


def larger(a: Size, b: Size) -> Size:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else op.max(a, b)


def scalar(size: Size, dtype: DType | type = np.int64) -> Value:
    """A size as a value of rank 0."""
    if isinstance(size, int):
        return constant(size, dtype)
    return converted(op.reshape(size, []), np.dtype(dtype))


def count_up(size: Size) -> Value:
    return op.range(constant(0, np.int64), scalar(size), 1)


def reshaped(x: Value, *sizes: Size) -> Value:
    return op.reshape(x, as_shape(sizes), allowzero=1)


def flat(x: Value) -> Value:
    return x if rank_of(x) == 1 else op.reshape(x, [-1])


def around(x: Value, axis: int) -> Value:
    """`x` in three dimensions: all before an axis, the axis, and all after it."""
    before, after = product(sizes_of(x, 0, axis)), product(sizes_after(x, axis))
    return reshaped(x, before, size_of(x, axis), after)


def along(vector: Value, axis: int, like: Value) -> Value:
    """A vector in the shape that broadcasts along one axis of `like`."""
    if like.type.shape is None:
        ones = op.expand([1], op.shape(as_shape(sizes_after(like, axis))))
        return op.reshape(vector, as_shape([-1, ones]))
    trailing = like.ndim - 1 - axis % like.ndim
    return op.unsqueeze(vector, list(range(1, trailing + 1))) if trailing else vector


def axes_of(x: Value, start: int = 0, end: int | None = None) -> Value:
    """The axes of `x` from `start` up to `end`."""
    if x.type.shape is not None:
        return constant(list(range(x.ndim))[start:end], np.int64)
    return op.slice(count_up(op.shape(shape_of(x))), [start], [END if end is None else end])


def swap_last_axes(x: Value) -> Value:
    if x.type.shape is not None:
        return op.transpose(x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    batch, rows, columns = sizes_of(x, 0, -2), size_of(x, -2), size_of(x, -1)
    swapped = op.transpose(reshaped(x, product(batch), rows, columns), perm=[0, 2, 1])
    return reshaped(swapped, *batch, columns, rows)


def identity_matrix(size: Size, dtype: DType) -> Value:
    steps = count_up(size)
    return converted(op.equal(op.unsqueeze(steps, [1]), steps), dtype)


def element(vector: Value, index: int) -> Size:
    """One entry of a vector of integers."""
    known = known_integers(vector)
    return known[index] if known else converted(op.gather(vector, [index]), INDEX)
