"""Functions that rearrange elements. A size is an int, a value, or an entry of some `shape`."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import overload

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import Size, as_shape, rank_of, shape_of, static_shape
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import (
    Dims,
    SizeLike,
    Sizes,
    axes_of,
    axis_of,
    integer,
    positive,
    scalar_size,
    sizes_from,
    spread,
)
from interchange.ops.promotion import promote, with_upcast

__all__ = [
    "cat",
    "chunk",
    "contiguous",
    "expand",
    "expand_as",
    "flatten",
    "flip",
    "movedim",
    "numel",
    "permute",
    "reshape",
    "reshape_as",
    "split",
    "squeeze",
    "stack",
    "t",
    "tile",
    "transpose",
    "tril",
    "triu",
    "unbind",
    "unflatten",
    "unsqueeze",
    "view",
    "view_as",
]


@overload
def size(input: Operand, dim: None = None) -> tuple[Size, ...]: ...
@overload
def size(input: Operand, dim: int) -> Size: ...
def size(input: Operand, dim: int | None = None) -> Size | tuple[Size, ...]:
    """The size of a dimension, or of each: an int if it is fixed, else an int64 value."""
    x = as_value(input)
    if dim is None:
        return tuple(scalar_size(x, axis) for axis in range(x.ndim))
    if rank_of(x) == 0:
        raise BuildError(f"{x.type} has no dimensions, so none has a size.")
    return scalar_size(x, axis_of(x, dim))


def numel(input: Operand) -> Size:
    """The number of elements: an int if it is fixed, else an int64 value."""
    x = as_value(input)
    shape = static_shape(x)
    return op.size(x) if shape is None else math.prod(shape)


def product(sizes: Sequence[Size]) -> Size:
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    values = [size for size in sizes if isinstance(size, Value)]
    if not values:
        return fixed
    total: Value = reduce(op.mul, values)
    return total if fixed == 1 else total * fixed


def reshape(input: Operand, *sizes: Sizes, shape: Sizes = None) -> Value:
    """The same elements in another shape, of which one size may be -1."""
    x = as_value(input)
    wanted = sizes_from(spread("reshape", sizes, shape=shape), x)
    fixed = [size for size in wanted if isinstance(size, int)]
    if len(fixed) == len(wanted) and not _can_hold(x, fixed):
        raise BuildError(f"Cannot reshape {x.type} to {fixed}: the numbers of elements differ.")
    may_be_zero = 0 in fixed or len(fixed) < len(wanted)
    return op.reshape(x, as_shape(wanted), allowzero=int(may_be_zero))


def _can_hold(x: Value, sizes: Sequence[int]) -> bool:
    if min(sizes, default=0) < 0:
        return True  # Inference checks these.
    fixed = math.prod(size for size in x.type.shape or () if isinstance(size, int))
    if static_shape(x) is not None or fixed == 0:
        return math.prod(sizes) == fixed
    return math.prod(sizes) % fixed == 0


def reshape_as(input: Operand, other: Operand) -> Value:
    """`input` in the shape of `other`."""
    like = as_value(other)
    shape = static_shape(like)
    return reshape(input, shape_of(like) if shape is None else shape)


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Value:
    """Merges the dimensions from `start_dim` to `end_dim`, both included."""
    x = as_value(input)
    start, end = axis_of(x, start_dim), axis_of(x, end_dim)
    if start == 0 and end in (-1, max((rank_of(x) or 0) - 1, 0)):
        return op.reshape(x, [-1])
    sizes = size(x)
    if start > end:
        raise BuildError(f"start_dim {start_dim} lies after end_dim {end_dim} in {x.type}.")
    if start == end:
        return Value(x.term)
    # A size of -1 would be ambiguous beside an empty batch.
    return reshape(x, *sizes[:start], product(sizes[start : end + 1]), *sizes[end + 1 :])


def squeeze(input: Operand, dim: Dims = None) -> Value:
    """Drops dimensions of size 1. A dynamic one that `dim` names must be 1.

    Without `dim`, it drops the dimensions fixed at 1. Only if there are none does it look at the
    dynamic ones, which leaves the rank to run time.
    """
    x = as_value(input)
    shape = x.type.shape
    if shape is None or (dim is None and 1 not in shape and static_shape(x) is None):
        return op.squeeze(x, None if dim is None else axes_of(x, dim))
    if dim is None:
        axes = [axis for axis, size in enumerate(shape) if size == 1]
    else:
        named = axes_of(x, dim)
        axes = [a for a in named if shape and (shape[a] == 1 or not isinstance(shape[a], int))]
    return op.squeeze(x, axes) if axes else Value(x.term)


def unsqueeze(input: Operand, dim: int) -> Value:
    """Inserts a dimension of size 1."""
    x = as_value(input)
    return op.unsqueeze(x, [axis_of(x, dim, added=1)])


def expand(input: Operand, *sizes: Sizes, size: Sizes = None) -> Value:
    """Repeats dimensions of size 1, and adds leading ones. A size of -1 keeps what is there."""
    x = as_value(input)
    wanted = sizes_from(spread("expand", sizes, size=size), x)
    if all(isinstance(s, int) or rank_of(s) == 0 for s in wanted) and x.type.shape is not None:
        added = len(wanted) - x.ndim
        fits = added >= 0 and all(map(_can_expand, x.shape, wanted[added:]))
        if not fits or any(isinstance(s, int) and s < 0 for s in wanted[:added]):
            shown = [s if isinstance(s, int) else None for s in wanted]
            raise BuildError(f"Cannot expand {x.type} to {shown}.")
    return op.expand(x, as_shape([1 if isinstance(s, int) and s == -1 else s for s in wanted]))


def _can_expand(old: int | str | None, new: Size) -> bool:
    if not isinstance(new, int):
        return True
    return new >= -1 and (not isinstance(old, int) or old == 1 or new in (-1, old))


def expand_as(input: Operand, other: Operand) -> Value:
    """`input` expanded to the shape of `other`."""
    like = as_value(other)
    shape = static_shape(like)
    return expand(input, shape_of(like) if shape is None else shape)


def tile(input: Operand, *repeats: Sizes, dims: Sizes = None) -> Value:
    """Repeats the whole of `input` along each dimension, counted from the last."""
    x = as_value(input)
    counts = sizes_from(spread("tile", repeats, dims=dims), x)
    if any(isinstance(count, int) and count < 0 for count in counts):
        raise BuildError(f"Cannot tile {x.type} a negative number of times: {counts}.")
    if len(counts) > x.ndim:
        x = op.unsqueeze(x, list(range(len(counts) - x.ndim)))
    padded = [*[1] * (x.ndim - len(counts)), *counts]
    return op.tile(x, as_shape(padded)) if padded else Value(x.term)


def permute(
    input: Operand, *order: int | Sequence[int], dims: Sequence[int] | None = None
) -> Value:
    """Reorders the dimensions."""
    x = as_value(input)
    listed = spread("permute", order, dims=dims)
    if rank_of(x) not in (None, len(listed)):
        raise BuildError(f"{x.type} has {x.ndim} dimensions to permute, but got {list(listed)}.")
    axes = [axis % len(listed) for axis in axes_of(x, listed)]
    return Value(x.term) if axes == sorted(axes) else op.transpose(x, perm=axes)


def transpose(input: Operand, dim0: int, dim1: int) -> Value:
    """Swaps two dimensions."""
    x = as_value(input)
    order = list(range(x.ndim))
    first, second = axis_of(x, dim0), axis_of(x, dim1)
    if first != second:
        order[first], order[second] = second, first
    return permute(x, order)


def t(input: Operand) -> Value:
    """The transpose of a matrix. A vector or scalar stays as it is."""
    x = as_value(input)
    if x.ndim > 2:
        raise BuildError(f"t needs at most 2 dimensions, not {x.type}. Use transpose.")
    return transpose(x, 0, -1)


def flip(input: Operand, *axes: int | Sequence[int], dims: Dims = None) -> Value:
    """Reverses the order of the elements along `dims`."""
    x = as_value(input)
    flipped = axes_of(x, spread("flip", axes, dims=dims))
    if not flipped or rank_of(x) == 0:
        return Value(x.term)
    count = len(flipped)
    return op.slice(x, [-1] * count, [-(2**63)] * count, flipped, [-1] * count)


def _listed(function: str, tensors: Sequence[Operand]) -> list[Value]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise BuildError(f"{function} needs a non-empty list of tensors, not {tensors!r}.")
    return promote(*tensors)


def cat(tensors: Sequence[Operand], dim: int = 0) -> Value:
    """Joins tensors along an existing dimension."""
    values = _listed("cat", tensors)
    return op.concat(*values, axis=axis_of(values[0], dim))


def stack(tensors: Sequence[Operand], dim: int = 0) -> Value:
    """Joins tensors of one shape along a new dimension."""
    values = _listed("stack", tensors)
    if not all(may_be_equal(x.type.shape, values[0].type.shape) for x in values):
        given = ", ".join(str(x.type) for x in values)
        raise BuildError(f"stack needs tensors of one shape, but got {given}.")
    return cat([unsqueeze(x, dim) for x in values], dim)


def split(
    input: Operand, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Value, ...]:
    """Cuts a dimension into pieces of one size (the last may be smaller), or of listed sizes."""
    x, sections = as_value(input), split_size_or_sections
    if not isinstance(sections, Sequence):
        length, step = size(x, dim), integer(sections, "The size of a piece")
        if not isinstance(length, int) or step < 1:
            raise BuildError(
                f"Cannot count the pieces of size {step} in {x.type}. List their sizes."
            )
        sections = [min(step, length - start) for start in range(0, max(length, 1), step)]
    return op.split(x, list(sections), axis=axis_of(x, dim))


def chunk(input: Operand, chunks: int, dim: int = 0) -> tuple[Value, ...]:
    """Cuts a dimension into at most `chunks` equal pieces, of which the last may be smaller. A
    dynamic size always gives `chunks` pieces, so some may be empty."""
    x, count = as_value(input), positive(chunks, "chunks")
    length = size(x, dim)
    step = (length + (count - 1)) // count
    if isinstance(step, int):
        return split(x, step or [0] * count, dim)
    edges = op.min(step * np.arange(count + 1), length)
    return op.split(x, edges[1:] - edges[:-1], axis=axis_of(x, dim))


def unbind(input: Operand, dim: int = 0) -> tuple[Value, ...]:
    """The slices along a dimension, whose size must be fixed."""
    x = as_value(input)
    if not isinstance(count := size(x, dim), int):
        raise BuildError(f"Cannot count the slices along dimension {dim} of {x.type}. Use scan.")
    return tuple(op.gather(x, index, axis=axis_of(x, dim)) for index in range(count))


def unflatten(input: Operand, dim: int, sizes: Sequence[SizeLike]) -> Value:
    """Splits a dimension into several, of which one size may be -1."""
    x = as_value(input)
    axis, old, parts = axis_of(x, dim), size(x), sizes_from(sizes)
    # Beside a dynamic size, Reshape's own -1 would lose what is known.
    given = product([part for part in parts if not isinstance(part, int) or part != -1])
    if isinstance(given, int) and isinstance(whole := old[axis], int) and given and whole % given:
        raise BuildError(f"Dimension {dim} of {x.type} does not split into {list(sizes)}.")
    if isinstance(given, int) and not given and any(isinstance(n, int) and n == -1 for n in parts):
        raise BuildError(f"Beside a size of 0, the -1 in {list(sizes)} could be any size.")
    parts = [old[axis] // given if isinstance(n, int) and n == -1 else n for n in parts]
    return reshape(x, *old[:axis], *parts, *old[axis + 1 :])


def movedim(input: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Value:
    """Moves dimensions to other places. The rest keep their order."""
    x = as_value(input)
    old, new = axes_of(x, source), axes_of(x, destination)
    if len(old) != len(new):
        raise BuildError(f"movedim needs a destination for each of {source}, not {destination}.")
    order = [axis for axis in range(x.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return permute(x, order[: x.ndim])


def contiguous(input: Operand) -> Value:
    """`input` itself: a value has no layout in memory."""
    return as_value(input)


def tril(input: Operand, diagonal: int = 0) -> Value:
    """Each matrix with zeros above its `diagonal`."""
    return with_upcast(lambda x: op.trilu(x, diagonal or None, upper=0), as_value(input))


def triu(input: Operand, diagonal: int = 0) -> Value:
    """Each matrix with zeros below its `diagonal`."""
    return with_upcast(lambda x: op.trilu(x, diagonal or None, upper=1), as_value(input))


view = reshape
view_as = reshape_as
