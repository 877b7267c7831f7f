"""Gradients of reading an image between its pixels: GridSample, AffineGrid and DeformConv."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from interchange.autodiff.axes import (
    along,
    identity_matrix,
    product,
    quotient,
    required_rank,
    reshaped,
    scalar,
    sizes_of,
    swap_last_axes,
)
from interchange.autodiff.dtypes import SINGLE, converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.registry import Gradients, decomposition, vjp
from interchange.autodiff.rules.slicing import pad_axes
from interchange.autodiff.rules.sliding import lay_tracks
from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.sizes import Size, as_shape, filled, shape_of, size_of
from interchange.builder.value import Value


class Neighbours(NamedTuple):
    """The pixels that each sample reads along one axis, in a last axis of their own."""

    places: Value
    weights: Value


def neighbours(places: Value, mode: str = "linear") -> Neighbours:
    places = op.unsqueeze(places, [-1])
    if mode == "nearest":
        return Neighbours(op.round(places), filled(shape_of(places), 1, places.dtype))
    low = op.floor(places)
    rest, steps = places - low, np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])
    if mode == "linear":
        weights = op.concat(1 - rest, rest, axis=-1)
    else:
        # Keys' cubic kernel with a = -0.75, as a polynomial in `rest` for each neighbour.
        table = [[-0.75, 1.25, -1.25, 0.75], [1.5, -2.25, 1.5, -0.75], [-0.75, 0, 0.75, 0]]
        cubic, square, linear = (constant(row, places.dtype) for row in table)
        weights = ((cubic * rest + square) * rest + linear) * rest + constant(steps == 0, low.dtype)
    return Neighbours(low + constant(steps, low.dtype), weights)


def _sample(images: Value, sizes: Sequence[Size], axes: Sequence[Neighbours]) -> Value:
    """Reads images [N, C, pixels] at P places each, giving [N, C, P]. Outside, they are zero."""
    positions, weights = constant(0, np.int64), constant(1, images.dtype)
    for axis, (size, (places, factors)) in enumerate(zip(sizes, axes, strict=True)):
        is_inside = (places >= 0) & (places < scalar(size, places.dtype))
        indices = converted(only_where(is_inside, places), positions.dtype)
        factors = converted(only_where(is_inside, factors), images.dtype)
        # Each axis keeps its neighbours apart from those of the others.
        others = [1, *(3 + other for other in range(len(axes)) if other != axis)]
        positions = positions * size + op.unsqueeze(indices, others)
        weights = weights * op.unsqueeze(factors, others)
    batch, channels = size_of(images, 0), size_of(images, 1)
    rows = reshaped(positions, batch, 1, product(sizes_of(positions, 2)))
    read = op.gather_elements(images, op.expand(rows, as_shape([1, channels, 1])), axis=2)
    terms = reshaped(read, batch, channels, *sizes_of(positions, 2)) * weights
    return op.reduce_sum(terms, list(range(3, 3 + len(axes))), keepdims=0)


@decomposition("GridSample")
def grid_sample(
    x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str
) -> Value:
    rank = size_of(grid, -1)
    rank = rank if isinstance(rank, int) else required_rank(x, grid) - 2
    batch, sizes = size_of(x, 0), [size_of(x, 2 + axis) for axis in range(rank)]
    points = reshaped(grid, batch, product(sizes_of(grid, 1, -1)), rank)
    points = points if points.dtype == np.float64 else converted(points, SINGLE)
    axes = []
    for axis, size in enumerate(sizes):
        length = scalar(size, points.dtype)
        unit = (op.gather(points, rank - 1 - axis, axis=2) + 1) / 2
        places = unit * (length - 1) if align_corners else unit * length - 0.5
        if mode == "cubic":
            near = neighbours(places, mode)
            near = near._replace(places=_fold(near.places, length, padding_mode, align_corners))
        else:
            near = neighbours(_fold(places, length, padding_mode, align_corners), mode)
        axes.append(near)
    samples = _sample(reshaped(x, batch, size_of(x, 1), product(sizes)), sizes, axes)
    return reshaped(samples, batch, size_of(x, 1), *sizes_of(grid, 1, -1))


def _fold(places: Value, length: Value, padding_mode: str, align_corners: int) -> Value:
    if padding_mode == "zeros":
        return places
    if padding_mode == "reflection":
        low, span = (0.0, op.max(length - 1, 1)) if align_corners else (-0.5, length)
        offsets = places - low
        places = op.abs(offsets - op.round(offsets / (span * 2)) * (span * 2)) + low
    return op.min(length - 1, op.max(constant(0, places.dtype), places))


@vjp("AffineGrid")
def affine_grid(g: Value, y: Value, theta: Value, size: Value, *, align_corners: int) -> Gradients:
    batch, rank = size_of(theta, 0), size_of(theta, 1)
    unmoved = op.unsqueeze(pad_axes(identity_matrix(rank, g.dtype), {1: (0, 1)}), [0])
    single = as_shape([1, op.slice(size, [1], [5])])
    points = reshaped(op.affine_grid(unmoved, single, align_corners=align_corners), -1, rank)
    rows = reshaped(g, batch, size_of(points, 0), rank)
    return op.matmul(swap_last_axes(rows), op.pad(points, [0, 0, 0, 1], 1))


@decomposition("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    b: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    **window: Any,
) -> Value:
    tracks = lay_tracks(x, offset, w, **window)
    kernel, counts = [t.kernel for t in tracks], [t.count for t in tracks]
    rank, sizes, batch = len(tracks), [t.size for t in tracks], size_of(x, 0)
    images, samples = batch * offset_group, product([*kernel, *counts])
    offsets = reshaped(offset, images, *kernel, rank, *counts)
    axes = []
    for axis, track in enumerate(tracks):
        regular = converted(op.transpose(track.places()) - track.before, x.dtype)
        others = [other for other in range(2 * rank) if other % rank != axis]
        moved = op.gather(offsets, axis, axis=1 + rank)
        moved = moved + (op.unsqueeze(regular, others) if others else regular)
        axes.append(neighbours(reshaped(moved, images, samples)))
    planes = reshaped(x, images, quotient(size_of(x, 1), offset_group), product(sizes))
    columns = _sample(planes, sizes, axes)
    if mask is not None:
        columns = columns * reshaped(mask, images, 1, samples)
    depth = size_of(w, 1) * product(kernel)
    y = op.matmul(
        reshaped(w, group, -1, depth), reshaped(columns, batch, group, depth, product(counts))
    )
    y = reshaped(y, batch, size_of(w, 0), *counts)
    return y if b is None else y + along(b, 1, y)
