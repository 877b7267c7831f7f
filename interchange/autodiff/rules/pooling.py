"""Gradients of pools, whose windows may overlap."""

from collections.abc import Sequence
from math import prod
from typing import Any

from interchange.autodiff.axes import axes_of, flat, product, reshaped, sizes_of
from interchange.autodiff.dtypes import converted
from interchange.autodiff.masking import nonzero
from interchange.autodiff.registry import Gradients, decomposition, vjp
from interchange.autodiff.rules.reduction import divided_by_count
from interchange.autodiff.rules.sliding import SymbolicTrack, as_attribute, lay_tracks, spread
from interchange.autodiff.scattering import scatter_flat
from interchange.builder import op
from interchange.builder.sizes import as_shape, filled, reshape_like, shape_of
from interchange.builder.value import Value


@vjp("MaxPool")
def max_pool(
    gs: Sequence[Value], ys: Sequence[Value], x: Value, *, storage_order: int, **window: Any
) -> Gradients:
    indices = ys[1] if len(ys) > 1 and not storage_order else op.max_pool(x, outputs=2, **window)[1]
    return scatter_flat(gs[0], indices, x)


@decomposition("MaxUnpool")
def max_unpool(x: Value, indices: Value, shape: Value | None = None, **window: Any) -> Value:
    full = shape_of(op.max_unpool(x, indices, **window)) if shape is None else shape
    zeros = filled(op.reduce_prod(full), 0, x.dtype)
    return reshaped(op.scatter_elements(zeros, flat(indices), flat(x)), full)


@vjp("AveragePool")
def average_pool(
    g: Value, y: Value, x: Value, *, ceil_mode: int, count_include_pad: int, **window: Any
) -> Gradients:
    tracks = lay_tracks(x, y, **window)
    margins = as_attribute([t.before + t.after for t in tracks])
    if not ceil_mode and (count_include_pad or (margins is not None and not any(margins))):
        return _sum_windows_back(g / prod(window["kernel_shape"]), x, tracks)
    if count_include_pad:
        # Runtimes differ on whether an overhang counts, so ask this one what share is padding.
        ones = filled(as_shape([1, 1, *(t.size for t in tracks)]), 1, g.dtype)
        g = g * op.average_pool(ones, ceil_mode=1, count_include_pad=1, **window)
    for axis, t in enumerate(tracks):
        places = t.places()
        is_counted = (places >= t.before) & (places < t.before + t.size)
        counts = op.reduce_sum(converted(is_counted, g.dtype), [1], keepdims=0)
        g = g / op.reshape(nonzero(counts), [-1, *[1] * (len(tracks) - 1 - axis)])
    return _sum_windows_back(g, x, tracks)


@vjp("LpPool")
def lp_pool(g: Value, y: Value, x: Value, *, ceil_mode: int, p: int, **window: Any) -> Gradients:
    shares = _sum_windows_back(g / _signed_power(nonzero(y), p - 1), x, lay_tracks(x, y, **window))
    return shares * _signed_power(x, p - 1)


def _sum_windows_back(g: Value, x: Value, tracks: Sequence[SymbolicTrack]) -> Value:
    planes = reshaped(g, product(sizes_of(x, 0, 2)), 1, *(t.count for t in tracks))
    ones = filled(as_shape([1, 1, *(t.kernel for t in tracks)]), 1, g.dtype)
    return reshape_like(spread(planes, ones, tracks), x)


def _signed_power(x: Value, exponent: int) -> Value:
    if exponent < 2:
        return x if exponent else op.sign(x)
    return x * op.pow(op.abs(x), float(exponent - 1))


@vjp("GlobalAveragePool")
def global_average_pool(g: Value, y: Value, x: Value) -> Gradients:
    return op.expand(divided_by_count(g, product(sizes_of(x, 2))), shape_of(x))


@decomposition("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return op.reduce_max(x, axes_of(x, 2), noop_with_empty_axes=1)


@vjp("GlobalLpPool")
def global_lp_pool(g: Value, y: Value, x: Value, *, p: int) -> Gradients:
    return g * _signed_power(x / nonzero(y), p - 1)
