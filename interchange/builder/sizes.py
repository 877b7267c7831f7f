"""Sizes as expressions: constants where they are known while building, and nodes where not."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias, cast

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.value import Value
from interchange.tensors import DType

Size: TypeAlias = int | Value
"""A number, or an int64 value that holds one."""


def rank_of(x: Value) -> int | None:
    return None if x.type.shape is None else len(x.type.shape)


def static_shape(x: Value) -> tuple[int, ...] | None:
    """The shape of `x`, if every size is known."""
    shape = x.type.shape
    is_static = shape is not None and all(isinstance(size, int) for size in shape)
    return cast(tuple[int, ...], shape) if is_static else None


def shape_of(x: Value) -> Value:
    shape = static_shape(x)
    return op.shape(x) if shape is None else constant(shape, np.int64)


def size_of(x: Value, axis: int) -> Size:
    """The size of one axis: an int if it is known, else an int64 value of shape [1]."""
    if x.type.shape is not None and isinstance(size := x.type.shape[axis], int):
        return size
    return op.shape(x, start=axis, end=axis + 1 or None)


def as_shape(sizes: Sequence[Size]) -> Value:
    """One int64 vector from numbers, scalar values and vectors of sizes."""
    parts: list[Value] = []
    for is_value, run in groupby(sizes, lambda size: isinstance(size, Value)):
        if is_value:
            values = cast(list[Value], list(run))
            parts += [op.unsqueeze(v, [0]) if rank_of(v) == 0 else v for v in values]
        else:
            parts.append(constant(cast(list[int], list(run)), np.int64))
    if len(parts) > 1:
        return op.concat(*parts, axis=0)
    return parts[0] if parts else constant([], np.int64)


def filled(shape: Value, value: float, dtype: DType) -> Value:
    """A tensor of a shape that is given as a value, with `value` everywhere."""
    if dtype.isbuiltin == 2:  # ConstantOfShape lacks bfloat16 before opset 20.
        return op.expand(constant(value, dtype), shape)
    return op.constant_of_shape(shape, value=np.full(1, value, dtype))


def reshape_like(x: Value, like: Value) -> Value:
    """`x` in the shape of `like`, with no node if it has that shape already."""
    if x.type.shape is not None and x.type.shape == like.type.shape:
        return x
    return op.reshape(x, shape_of(like), allowzero=1)
