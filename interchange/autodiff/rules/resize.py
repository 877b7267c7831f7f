"""The gradient of Resize, one axis at a time.

Resize is linear, so its weights are read off by resizing probes with the node's own attributes.
That covers every mode, and rounds as the runtime itself does.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from interchange.autodiff.axes import (
    along,
    around,
    count_up,
    element,
    flat,
    quotient,
    required_rank,
    reshaped,
    sizes_after,
    sizes_of,
)
from interchange.autodiff.dtypes import INDEX, converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.registry import Gradients, vjp
from interchange.autodiff.scattering import scatter_along
from interchange.builder import op
from interchange.builder.known_values import exact_value
from interchange.builder.sizes import Size, as_shape, size_of
from interchange.builder.value import Value
from interchange.errors import BuildError

Probe = Callable[..., Value]
"""Resizes each row of a matrix as the node resizes one axis. Keywords replace its attributes."""


@vjp("Resize")
def resize(
    g: Value,
    y: Value,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: Sequence[int] | None,
    needed: tuple[bool, ...],
    **attributes: Any,
) -> Gradients:
    mode = attributes.get("mode", "nearest")
    crops = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if mode != "nearest" and any(needed[1 if crops else 2 : 3]):
        raise BuildError(
            "its roi and scales are settings, with no gradient. Leave them out of wrt, with "
            "whatever they are computed from."
        )
    target = scales if sizes is None or sizes.type.shape == (0,) else sizes
    assert target is not None
    count = size_of(target, 0)
    axes = axes or range(count if isinstance(count, int) else required_rank(x, y))
    for index, axis in enumerate(axes):
        if not crops and _is_unchanged(x, y, target, index, axis):
            continue
        probe = partial(_probe, x, roi if crops else None, target, axes, index, attributes)
        size = size_of(x, axis)
        steps = op.unsqueeze(converted(count_up(size), np.dtype(np.int32)), [0])
        nearest = partial(probe, steps, mode="nearest", antialias=0, exclude_outside=0)
        centers = converted(flat(nearest(extrapolation_value=-1.0)), INDEX)
        if mode == "nearest":
            g = only_where(along(centers >= 0, axis, g), g) if crops else g
            g = scatter_along(g, centers, axis, size)
        else:
            radius: Size = 1 if mode == "linear" else 2
            if attributes.get("antialias"):
                radius = radius * (quotient(2 * size, 2 * size_of(y, axis) - 1) + 1) + 1
            g = _interpolate_back(g, axis, size, centers, radius, probe)
    return g


def _is_unchanged(x: Value, y: Value, target: Value, index: int, axis: int) -> bool:
    if target.type.is_float:
        known = exact_value(target.term)
        return known is not None and bool(known[index] == 1)
    old, new = x.type.shape, y.type.shape
    return old is not None and new is not None and old[axis] == new[axis]


def _interpolate_back(
    g: Value, axis: int, size: Size, centers: Value, radius: Size, probe: Probe
) -> Value:
    # No output reads two elements that lie `period` apart, so each comb isolates one weight.
    period = 2 * radius + 1
    phases = op.unsqueeze(count_up(period), [1])
    combs = converted(op.equal(op.mod(count_up(size), period), phases), g.dtype)
    weights = probe(combs, extrapolation_value=0.0)
    first = centers - radius
    sources = op.min(op.max(first + op.mod(phases - first, period), 0), size - 1)
    rows = around(g, axis)
    shares = op.unsqueeze(rows, [1]) * op.unsqueeze(weights, [2])
    merged = reshaped(shares, size_of(rows, 0), period * size_of(rows, 1), size_of(rows, 2))
    total = scatter_along(merged, flat(sources), 1, size)
    return reshaped(total, *sizes_of(g, 0, axis), size, *sizes_after(g, axis))


def _probe(
    x: Value,
    roi: Value | None,
    target: Value,
    axes: Sequence[int],
    index: int,
    attributes: dict[str, Any],
    rows: Value,
    **replaced: Any,
) -> Value:
    # A second axis changes too: onnxruntime copies a tensor whose shape stays the same.
    images, settings = op.unsqueeze(rows, [1, 2]), attributes | replaced
    policy = settings.get("keep_aspect_ratio_policy", "stretch")
    if roi is not None:
        ends = op.gather(roi, [index, len(axes) + index])
        roi = op.scatter_elements(np.array([0] * 4 + [1] * 4, roi.dtype), [3, 7], ends)
    if target.type.is_float:
        known = exact_value(target.term)
        scale = op.gather(target, [index]) if known is None else known[index : index + 1]
        scales = op.concat(np.array([1, 1, 2], np.float32), scale, axis=0)
        resized = op.resize(images, roi, scales, **settings)
    elif policy == "stretch":
        sizes = as_shape([size_of(rows, 0), 1, 2, element(target, index)])
        resized = op.resize(images, roi, None, sizes, **settings)
    else:
        # That second axis stands for the one which sets the common scale.
        old = as_shape([size_of(x, axis) for axis in axes])
        ratios = op.cast(target, to="float32") / op.cast(old, to="float32")
        leader = (op.arg_min if policy == "not_larger" else op.arg_max)(ratios)
        images = op.expand(images, as_shape([op.gather(old, leader), 1]))
        sizes = as_shape([op.gather(target, leader), element(target, index)])
        roi = None if roi is None else op.gather(roi, [2, 3, 6, 7])
        resized = op.resize(images, roi, None, sizes, axes=[2, 3], **settings)
    return op.flatten(op.gather(resized, 0, axis=2))
