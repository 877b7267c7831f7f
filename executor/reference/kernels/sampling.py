"""Reading an image between its pixels: GridSample, AffineGrid and DeformConv."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np

from executor.reference.kernels.arguments import allocate, chosen, integers, per_channel
from executor.reference.kernels.convolution import check_filters
from executor.reference.kernels.linear_algebra import matmul
from executor.reference.kernels.numerics import computes_wide, working_type
from executor.reference.kernels.sliding import Ints, place_window
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.tensors import Array

# The pixels that a sample reads along one axis, each as its index and its weight.
Neighbours: TypeAlias = list[tuple[Array, Array]]


def linear_weights(distances: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(distances), 0))


def cubic_weights(distances: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution kernel."""
    d = np.abs(distances)
    near = ((a + 2) * d - (a + 3)) * d * d + 1
    far = a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d >= 2, 0, far))


def _nearest(places: Array) -> Neighbours:
    return [(np.rint(places), np.ones_like(places))]


def _linear(places: Array) -> Neighbours:
    low = np.floor(places)
    return [(low, 1 - (places - low)), (low + 1, places - low)]


def _cubic(places: Array) -> Neighbours:
    low = np.floor(places)
    return [(low + step, cubic_weights(places - low - step)) for step in range(-1, 3)]


def _sample(images: Array, axes: Sequence[Neighbours]) -> Array:
    """Reads images [N, C, ...] at P places each, giving [N, C, P]. Outside, they are zero."""
    count, channels, *sizes = images.shape
    result = allocate((count, axes[0][0][0].shape[1], channels), images.dtype, 0)
    if images.size:
        pixels = np.ascontiguousarray(images.reshape(count, channels, -1).mT)
        rows = np.arange(count)[:, None]
        for corner in product(*axes):
            indices, weights = zip(*corner, strict=True)
            inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, sizes, strict=True)], 0)
            flat = np.ravel_multi_index(
                [np.where(inside, i, 0).astype(int) for i in indices], sizes
            )
            result += np.where(
                inside[..., None], pixels[rows, flat] * np.prod(weights, 0)[..., None], 0
            )
    return result.mT


def _reflect(places: Array, size: int, align_corners: int) -> Array:
    low, span = (0.0, size - 1) if align_corners else (-0.5, size)
    if span == 0:
        return np.zeros_like(places)
    return np.asarray(low + span - np.abs((places - low) % (2 * span) - span)).clip(0, size - 1)


_PADDINGS: dict[str, Callable[[Array, int, int], Array]] = {
    "zeros": lambda places, size, align_corners: places,
    "border": lambda places, size, align_corners: places.clip(0, size - 1),
    "reflection": _reflect,
}
_MODES = {"nearest": _nearest, "linear": _linear, "cubic": _cubic}
_MODES |= {"bilinear": _linear, "bicubic": _cubic}  # Their names before opset 20.


@kernel("GridSample", since=16)
@computes_wide
def grid_sample(
    x: Array, grid: Array, *, align_corners: int, mode: str, padding_mode: str
) -> Array:
    neighbours, fold = chosen("mode", mode, _MODES), chosen("padding_mode", padding_mode, _PADDINGS)
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError(f"the grid must have the shape [{len(x)}, ..., {x.ndim - 2}]")
    points = grid.reshape(len(x), prod(grid.shape[1:-1]), x.ndim - 2)
    points = points.astype(working_type(x.dtype, grid.dtype))
    axes = []
    for axis, size in enumerate(x.shape[2:], start=1):
        unit = points[..., -axis] + 1
        places = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if neighbours is not _cubic:
            places = fold(places, size, align_corners)
        axes.append([(fold(i, size, align_corners), weight) for i, weight in neighbours(places)])
    if neighbours is _nearest and x.dtype.kind not in "fc":
        y = _pick(x, axes)
    else:
        y = _sample(x if x.dtype.kind in "fc" else x.astype(np.float64), axes)
    return y.astype(x.dtype, copy=False).reshape(*x.shape[:2], *grid.shape[1:-1])


def _pick(x: Array, axes: Sequence[Neighbours]) -> Array:
    """Nearest sampling with no arithmetic on the values, which may be large integers or text."""
    numbers = np.arange(1.0, x.size + 1).reshape(x.shape)
    nothing = np.array([""], object) if x.dtype.kind == "O" else np.zeros(1, x.dtype)
    return np.concatenate([nothing, x.reshape(-1)])[_sample(numbers, axes).astype(np.intp)]


@kernel("AffineGrid", since=20)
@computes_wide
def affine_grid(theta: Array, size: Array, *, align_corners: int) -> Array:
    batch, _, *sizes = integers(size)
    rank = len(sizes)
    if theta.shape != (batch, rank, rank + 1):
        raise ValueError(f"theta must have the shape {[batch, rank, rank + 1]}")
    points = allocate((*sizes, rank + 1), theta.dtype, 1)
    for axis, count in enumerate(reversed(sizes)):
        steps = np.arange(count).reshape(-1, *[1] * axis)
        if align_corners:
            points[..., axis] = 2 * steps / max(count - 1, 1) - 1
        else:
            points[..., axis] = (2 * steps + 1) / count - 1
    return matmul(points.reshape(-1, rank + 1), theta.mT).reshape(batch, *sizes, rank)


@kernel("DeformConv", since=19)
@computes_wide
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints | None,
    group: int,
    kernel_shape: Ints | None,
    offset_group: int,
    pads: Ints | None,
    strides: Ints | None,
) -> Array:
    check_filters(x.shape, w.shape, kernel_shape, group)
    window = place_window(x.shape[2:], w.shape[2:], strides, dilations, pads)
    batch, channels, rank = *x.shape[:2], x.ndim - 2
    taps, places = prod(window.kernel), prod(window.counts)
    if offset_group < 1 or channels % offset_group:
        raise ValueError(f"{channels} channels cannot be split into {offset_group} offset groups")
    for name, value, depth in (("offset", offset, taps * rank), ("mask", mask, taps)):
        shape = (batch, offset_group * depth, *window.counts)
        if value is not None and value.shape != shape:
            raise ValueError(f"{name} must have the shape {list(shape)}")
    check_tensor_size((rank, taps, places), np.float64)

    images = batch * offset_group
    offsets = offset.reshape(images, taps, rank, places)
    weights, outputs = (np.indices(s).reshape(rank, -1) for s in (window.kernel, window.counts))
    axes = []
    for axis, track in enumerate(window.tracks):
        regular = weights[axis, :, None] * track.dilation + outputs[axis] * track.stride
        moved = offsets[:, :, axis] + (regular - track.before).astype(x.dtype)
        axes.append(_linear(moved.reshape(images, taps * places)))
    columns = _sample(x.reshape(images, channels // offset_group, *x.shape[2:]), axes)
    if mask is not None:
        columns *= mask.reshape(images, 1, taps * places)
    depth = prod(w.shape[1:])
    y = matmul(
        w.reshape(group, len(w) // group, depth), columns.reshape(batch, group, depth, places)
    )
    y = y.reshape(batch, len(w), *window.counts)
    return y if b is None else y + per_channel(b, y)
