"""Operators that rearrange a tensor without looking at its values. Most return views."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import (
    along,
    check_joined_size,
    checked_axes,
    checked_axis,
    chosen,
    integers,
)
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.tensors import Array


@kernel("Identity")
def identity(value: Any) -> Any:
    return value


@kernel("Shape")
def shape_of(data: Array, *, start: int | None, end: int | None) -> Array:
    return np.array(data.shape[start:end], np.int64)


@kernel("Size")
def size_of(data: Array) -> Array:
    return np.array(data.size, np.int64)


@kernel("Reshape")
def reshape(data: Array, shape: Array, *, allowzero: int | None) -> Array:
    sizes = integers(shape)
    if sizes and min(sizes) < -1:
        raise ValueError(f"the shape {sizes} has a size below -1")
    if 0 in sizes and not allowzero:
        if 0 in sizes[data.ndim :]:
            raise ValueError(f"a 0 in the shape {sizes} copies an axis that the input lacks")
        sizes = [size or data.shape[axis] for axis, size in enumerate(sizes)]
        if 0 in sizes and -1 in sizes:
            sizes[sizes.index(-1)] = _size_left_in_empty(data.shape, sizes)
    return data.reshape(sizes)


def _size_left_in_empty(shape: Sequence[int], sizes: Sequence[int]) -> int:
    """What -1 stands for beside a copied 0: its size if that axis were not empty."""
    given = math.prod(size for axis, size in enumerate(shape) if sizes[axis : axis + 1] != [0])
    size, rest = divmod(given, math.prod(size for size in sizes if size > 0))
    return -1 if rest else size


@kernel("Flatten")
def flatten(data: Array, *, axis: int) -> Array:
    if not -data.ndim <= axis <= data.ndim:
        raise ValueError(f"axis {axis} is out of range for rank {data.ndim}")
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


@kernel("Squeeze")
def squeeze(data: Array, axes: Array | None = None) -> Array:
    if axes is None or not axes.size:
        return data.squeeze()
    return data.squeeze(tuple(integers(axes)))


@kernel("Unsqueeze")
def unsqueeze(data: Array, axes: Array) -> Array:
    sizes = list(data.shape)
    if axes.size == 1:
        sizes.insert(checked_axis(axes.item(), data.ndim + 1), 1)
    else:
        for axis in sorted(checked_axes(integers(axes), data.ndim + axes.size)):
            sizes.insert(axis, 1)
    return data.reshape(sizes)


@kernel("Transpose")
def transpose(data: Array, *, perm: Sequence[int] | None) -> Array:
    return data.transpose(perm)


@kernel("Concat", since=4)
def concat(*inputs: Array, axis: int) -> Array:
    check_joined_size(inputs)
    return np.concatenate(inputs, axis)


@kernel("Split", prepares=True)
def _prepare_split(
    data: Array | None,
    split: Array | None = None,
    *,
    axis: int,
    num_outputs: int | None,
    output_count: int,
) -> Callable[..., tuple[Array, ...]]:
    @lru_cache(maxsize=4)
    def windows(shape: tuple[int, ...], *sizes: int) -> list[tuple[Any, ...]]:
        own = checked_axis(axis, len(shape))
        length, count = shape[own], output_count
        if sizes:
            if num_outputs is not None or len(sizes) != count:
                raise ValueError(f"'split' must hold {count} sizes, and excludes 'num_outputs'")
            return _windows(length, list(sizes), own)
        if num_outputs not in (None, count):
            raise ValueError(f"num_outputs is {num_outputs}, but the node has {count} outputs")
        if num_outputs is None and length % count:
            raise ValueError(f"an axis of size {length} cannot be split into {count} equal parts")
        size = -(-length // count)
        return [along(own, slice(i * size, (i + 1) * size)) for i in range(count)]

    def parts(data: Array, split: Array | None = split) -> tuple[Array, ...]:
        sizes = () if split is None else integers(split)
        return tuple([data[window] for window in windows(data.shape, *sizes)])

    return parts


def split_by_sizes(data: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    """Consecutive parts of an axis that is counted from the front."""
    return [data[window] for window in _windows(data.shape[axis], sizes, axis)]


def _windows(length: int, sizes: Sequence[int], axis: int) -> list[tuple[Any, ...]]:
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"the sizes {sizes} do not divide an axis of size {length}")
    return [along(axis, slice(*bounds)) for bounds in pairwise(accumulate(sizes, initial=0))]


@kernel("Expand")
def expand(data: Array, shape: Array) -> Array:
    sizes = tuple(integers(shape))
    if sizes == data.shape:
        return data
    missing = len(sizes) - data.ndim
    pairs = zip((1,) * missing + data.shape, (1,) * -missing + sizes, strict=True)
    target = [own if size == 1 else size for own, size in pairs]
    check_tensor_size(target, data.dtype)
    try:
        return np.broadcast_to(data, target)
    except ValueError:
        raise ValueError(f"the input cannot be broadcast with the shape {list(sizes)}") from None


@kernel("Tile")
def tile(data: Array, repeats: Array) -> Array:
    counts = integers(repeats)
    if len(counts) != data.ndim or min(counts, default=0) < 0:
        raise ValueError(f"the repeats {counts} must be a count of 0 or more for each axis")
    shape = [size * count for size, count in zip(data.shape, counts, strict=True)]
    check_tensor_size(shape, data.dtype)
    return np.empty(shape, data.dtype) if 0 in shape else np.tile(data, counts)


@kernel("DepthToSpace")
def depth_to_space(data: Array, *, blocksize: int, mode: str | None) -> Array:
    batch, channels, height, width = _image_shape(data, blocksize)
    depth, rest = divmod(channels, blocksize**2)
    if rest:
        raise ValueError(f"{channels} channels do not fill blocks of {blocksize} x {blocksize}")
    if _is_depth_last(mode):
        blocks = data.reshape(batch, blocksize, blocksize, depth, height, width)
        moved = blocks.transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = data.reshape(batch, depth, blocksize, blocksize, height, width)
        moved = blocks.transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(batch, depth, height * blocksize, width * blocksize)


@kernel("SpaceToDepth")
def space_to_depth(data: Array, *, blocksize: int, mode: str | None) -> Array:
    batch, channels, height, width = _image_shape(data, blocksize)
    if height % blocksize or width % blocksize:
        raise ValueError(f"the height and width must be multiples of the block size {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    blocks = data.reshape(batch, channels, rows, blocksize, columns, blocksize)
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if _is_depth_last(mode) else (0, 1, 3, 5, 2, 4))
    return moved.reshape(batch, channels * blocksize**2, rows, columns)


def _image_shape(data: Array, blocksize: int) -> tuple[int, ...]:
    if data.ndim != 4 or blocksize < 1:
        raise ValueError("the input must have rank 4, and the block size must be positive")
    return data.shape


def _is_depth_last(mode: str | None) -> bool:
    return mode is None or chosen("mode", mode, {"DCR": True, "CRD": False})


@kernel("Trilu")
def trilu(data: Array, k: Array | None = None, *, upper: int) -> Array:
    if data.ndim < 2:
        raise ValueError("the input must have rank 2 or more")
    rows, columns = data.shape[-2:]
    diagonal = 0 if k is None else min(max(k.item(), -rows), columns)
    shifted = np.arange(rows)[:, None] + diagonal
    kept = np.arange(columns) >= shifted if upper else np.arange(columns) <= shifted
    return np.where(kept, data, np.array("" if data.dtype == object else 0, data.dtype))


@kernel("ReverseSequence")
def reverse_sequence(data: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    if data.ndim < 2 or {batch_axis, time_axis} != {0, 1}:
        raise ValueError("the batch axis and the time axis must be the first two axes")
    steps, batch = data.shape[time_axis], data.shape[batch_axis]
    if lengths.shape != (batch,) or np.any((lengths < 0) | (lengths > steps)):
        raise ValueError(f"there must be {batch} sequence lengths, each from 0 to {steps}")
    time, rows = np.arange(steps)[:, None], np.arange(batch)
    source = np.where(time < lengths, lengths - 1 - time, time)
    return data[rows[:, None], source.T] if time_axis else data[source, rows]
