"""Reading and checking what a node gives its kernel: axes, sizes and enumerated attributes."""

from collections.abc import Collection, Mapping, Sequence
from ctypes import addressof, c_char
from math import prod
from typing import Any, TypeVar

import numpy as np

from interchange.errors import listing
from interchange.limits import check_tensor_size, current_limits
from interchange.tensors import Array, DType

Choice = TypeVar("Choice")

CACHE_LINE, _WORTH_ALIGNING = 64, 2**14  # Bytes.


def integers(values: Array) -> list[int]:
    """A tensor of sizes or axes as a list. Exporters also write a single one as a scalar."""
    listed: list[int] = values.tolist() if values.ndim == 1 else values.ravel().tolist()
    return listed


def checked_axis(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> list[int]:
    """Distinct axes, counted from the front."""
    checked = [checked_axis(axis, rank) for axis in axes]
    if len(set(checked)) < len(checked):
        raise ValueError(f"the axes {list(axes)} name an axis twice")
    return checked


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """An index for one axis, counted from the front. The result is an array even at rank 0."""
    return (*(slice(None),) * axis, index, ...)


def per_channel(values: Array, like: Array) -> Array:
    """One value for each channel of an [N, C, ...] tensor, shaped to broadcast against it."""
    if values.shape != like.shape[1:2]:
        raise ValueError(f"{like.shape[1]} channels need as many values, not {list(values.shape)}")
    return values.reshape(values.shape + (1,) * (like.ndim - 2))


def chosen(attribute: str, value: object, choices: Mapping[Any, Choice]) -> Choice:
    """What the value of an enumerated attribute stands for."""
    check_choice(attribute, value, choices)
    return choices[value]


def check_choice(attribute: str, value: object, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{attribute} must be one of {listing(choices)}, not {value!r}")


def checked_shape(shape: Sequence[int], dtype: DType) -> Sequence[int]:
    """A shape that came from data, once it is known that such a tensor may be allocated."""
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {list(shape)} has a negative size")
    check_tensor_size(shape, dtype)
    return shape


def check_joined_size(parts: Sequence[Array]) -> None:
    """Refuses to join too much. A loop that joins a tensor to itself soon fills any memory."""
    count = sum([part.size for part in parts])
    if count * parts[0].itemsize > current_limits().tensor_bytes:
        check_tensor_size([count], parts[0].dtype)


def allocate(shape: tuple[int, ...], dtype: DType, fill: Any = None) -> Array:
    """A new array, if it is within the size limit. Without `fill` it is not initialised.

    A large one starts on a cache line: wide vectors that straddle two lines take twice as long.
    """
    size = prod(shape) * dtype.itemsize
    if size > current_limits().tensor_bytes:
        check_tensor_size(shape, dtype)
    if fill is not None:
        return np.zeros(shape, dtype) if fill == 0 else np.full(shape, fill, dtype)
    if size < _WORTH_ALIGNING or dtype.kind != "f":
        return np.empty(shape, dtype)
    memory = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(
        shape, dtype, memory, -addressof(c_char.from_buffer(memory.data)) % CACHE_LINE
    )


def aligned_rows(shape: tuple[int, ...], dtype: DType) -> Array:
    """A new array whose rows each start on a cache line, if it is large."""
    line = CACHE_LINE // dtype.itemsize
    return allocate((*shape[:-1], -(-shape[-1] // line) * line), dtype)[..., : shape[-1]]


def aligned_copy(x: Array) -> Array:
    copy = allocate(x.shape, x.dtype)
    copy[...] = x
    return copy
