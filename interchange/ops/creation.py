"""New tensors, whose sizes may be values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.assertions import zero_unless
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import as_dtype, as_value
from interchange.builder.sizes import as_shape, filled, shape_of
from interchange.builder.value import NamedSize, Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import SizeLike, Sizes, as_size, integers, sizes_from, spread
from interchange.ops.promotion import FLOAT32, FLOAT64, INT64, promote, result_type, to, upcast

__all__ = [
    "arange",
    "eye",
    "full",
    "full_like",
    "linspace",
    "one_hot",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def shape_from(function: str, sizes: Sequence[Any], size: Sizes = None) -> Value:
    """The shape of a new tensor, as an int64 vector."""
    listed = sizes_from(spread(function, sizes, size=size))
    if any(isinstance(each, int) and each < 0 for each in listed):
        raise BuildError(f"{function} cannot make a tensor with a negative size: {listed}.")
    return as_shape(listed)


def full(size: Sizes, fill_value: Operand, *, dtype: DTypeLike | None = None) -> Value:
    """A tensor with one value everywhere."""
    of = result_type(fill_value) if dtype is None else as_dtype(dtype)
    shape = shape_from("full", [size])
    if isinstance(fill_value, int | float):
        return filled(shape, fill_value, of)
    return op.expand(promote(fill_value, dtype=of)[0], shape)


def zeros(*sizes: Sizes, size: Sizes = None, dtype: DTypeLike | None = None) -> Value:
    """A tensor of zeros, by default float32."""
    return full(shape_from("zeros", sizes, size), 0.0, dtype=dtype)


def ones(*sizes: Sizes, size: Sizes = None, dtype: DTypeLike | None = None) -> Value:
    """A tensor of ones, by default float32."""
    return full(shape_from("ones", sizes, size), 1.0, dtype=dtype)


def full_like(input: Operand, fill_value: Operand, *, dtype: DTypeLike | None = None) -> Value:
    """A tensor like `input`, with one value everywhere."""
    x = as_value(input)
    return full(shape_of(x), fill_value, dtype=x.dtype if dtype is None else dtype)


def zeros_like(input: Operand, *, dtype: DTypeLike | None = None) -> Value:
    """A tensor like `input`, of zeros."""
    return full_like(input, 0, dtype=dtype)


def ones_like(input: Operand, *, dtype: DTypeLike | None = None) -> Value:
    """A tensor like `input`, of ones."""
    return full_like(input, 1, dtype=dtype)


def arange(
    start: float | SizeLike,
    end: float | SizeLike = None,
    step: float | Value = 1,
    *,
    dtype: DTypeLike | None = None,
) -> Value:
    """The numbers from `start` up to but without `end`, or from 0 if only one bound is given."""
    given: list[Any] = [0, start, step] if end is None else [start, end, step]
    bounds = [as_size(x) if x is None or isinstance(x, NamedSize | str) else x for x in given]
    if not isinstance(step, Value) and step == 0:
        raise BuildError("The step of arange cannot be 0.")
    of = result_type(*bounds) if dtype is None else as_dtype(dtype)
    counted = of if of.kind == "f" and of.itemsize > 2 else result_type(*bounds)
    return to(op.range(*map(upcast, promote(*bounds, dtype=counted))), of)


def linspace(
    start: Operand, end: Operand, steps: SizeLike, *, dtype: DTypeLike = "float32"
) -> Value:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    count, wide = as_size(steps), FLOAT64 if as_dtype(dtype) == FLOAT64 else FLOAT32
    first, last = promote(start, end, dtype=wide)
    if (isinstance(count, int) and count < 0) or first.ndim or last.ndim:
        raise BuildError("linspace needs two numbers, and 0 or more steps.")
    places, gaps = to(arange(count), wide), op.max(to(count, wide) - 1, 1)
    step = (last - first) / gaps
    # Each half is counted from its own end, which makes both ends exact.
    return to(
        op.where(places * 2 < gaps, first + places * step, last - (gaps - places) * step), dtype
    )


def eye(n: SizeLike, m: SizeLike = None, *, dtype: DTypeLike = "float32") -> Value:
    """The identity matrix, with `n` rows and `m` columns."""
    rows = arange(as_size(n))
    return to(op.unsqueeze(rows, [1]) == (rows if m is None else arange(as_size(m))), dtype)


def one_hot(input: Operand, num_classes: SizeLike = -1) -> Value:
    """int64 rows with a 1 at each index. By default the largest index decides their length.

    A negative index that is known only at run time counts from the end, as in ONNX.
    """
    ids, count = integers(input, "The input of one_hot"), as_size(num_classes)
    if isinstance(count, int) and count == -1:
        count = op.reduce_max(ids, keepdims=0) + 1
    known = exact_value(ids.term)
    if isinstance(count, int) and (
        count < 1 or (known is not None and np.any((known < 0) | (known >= count)))
    ):
        raise BuildError(f"one_hot needs indices from 0 to below num_classes, which is {count}.")
    classes = arange(count)
    zero = zero_unless((ids >= count) | (ids < -count), "indices must be below num_classes")
    return to(op.unsqueeze(op.gather(classes, ids), [-1]) == classes + zero, INT64)
