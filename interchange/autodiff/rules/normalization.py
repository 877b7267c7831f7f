"""Gradients of the normalisations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from interchange import op
from interchange.autodiff.axes import (
    around,
    axes_of,
    converted,
    product,
    quotient,
    reshaped,
    sizes_of,
)
from interchange.autodiff.cotangents import unbroadcast, zeros_like
from interchange.autodiff.masking import nonzero
from interchange.autodiff.registry import Gradients, decomposition, vjp
from interchange.autodiff.rules.reduction import divided_by_count
from interchange.autodiff.rules.slicing import pad_axes
from interchange.builder.sizes import as_shape, rank_of, reshape_like, size_of
from interchange.builder.value import Value
from interchange.tensors import HALF_TYPES


def _wide(x: Value) -> Value:
    """Statistics overflow in half types."""
    return converted(x, np.dtype(np.float32)) if x.dtype in HALF_TYPES else x


@dataclass(frozen=True)
class Standardized:
    """A tensor brought to a mean square of 1 over some axes, and perhaps to a mean of 0."""

    values: Value
    factor: Value
    axes: Value | Sequence[int]
    is_centered: bool

    @classmethod
    def of(
        cls, x: Value, axes: Value | Sequence[int], epsilon: float, *, is_centered: bool = True
    ) -> "Standardized":
        x = _wide(x)
        x = x - op.reduce_mean(x, axes) if is_centered else x
        factor = op.reciprocal(op.sqrt(op.reduce_mean(x * x, axes) + epsilon))
        return cls(x * factor, factor, axes, is_centered)

    def back(self, g: Value) -> Value:
        """The gradient of the tensor, given that of `values`."""
        rest = g - op.reduce_mean(g, self.axes) if self.is_centered else g
        return (rest - self.values * op.reduce_mean(g * self.values, self.axes)) * self.factor


def _trailing_axes(x: Value, axis: int) -> Value | Sequence[int]:
    return list(range(axis, 0)) if axis < 0 else axes_of(x, axis)


def _affine(
    g: Value, x: Value, normal: Standardized, scale: Value, bias: Value | None = None
) -> list[Value]:
    """The gradients of `x`, `scale` and `bias` in `normal.values * scale + bias`."""
    g = converted(g, normal.values.dtype)
    gradients = [
        converted(normal.back(g * converted(scale, g.dtype)), x.dtype),
        converted(unbroadcast(g * normal.values, scale, x.type.shape), scale.dtype),
    ]
    if bias is not None:
        gradients.append(converted(unbroadcast(g, bias, x.type.shape), bias.dtype))
    return gradients


@vjp("LayerNormalization")
def layer_normalization(
    gs: Sequence[Value | None],
    ys: Sequence[Value],
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Gradients:
    g, of_mean, of_factor = (*gs, None, None)[:3]
    normal = Standardized.of(x, _trailing_axes(x, axis), epsilon)
    of_x, *rest = _affine(zeros_like(x) if g is None else g, x, normal, scale, bias)
    wide, extras = normal.values.dtype, []
    if of_mean is not None:
        extras.append(converted(of_mean, wide))
    if of_factor is not None:
        extras.append(-converted(of_factor, wide) * normal.factor * normal.factor * normal.values)
    for extra in extras:
        of_x = of_x + converted(divided_by_count(extra, product(sizes_of(x, axis))), x.dtype)
    return of_x, *rest


@vjp("RMSNormalization")
def rms_normalization(
    g: Value, y: Value, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int
) -> Gradients:
    normal = Standardized.of(x, _trailing_axes(x, axis), epsilon, is_centered=False)
    return _affine(g, x, normal, scale)


@vjp("InstanceNormalization", "GroupNormalization")
def group_normalization(
    g: Value,
    y: Value,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    epsilon: float,
    num_groups: int | None,
    stash_type: int | None,
) -> Gradients:
    channels, places = size_of(x, 1), product(sizes_of(x, 2))
    groups, members = (num_groups, quotient(channels, num_groups)) if num_groups else (channels, 1)
    g, grouped = (reshaped(v, size_of(x, 0), groups, members, places) for v in (_wide(g), x))
    normal = Standardized.of(grouped, [2, 3], epsilon)
    of_x = normal.back(g * reshaped(_wide(scale), groups, members, 1))
    totals = (_sum_ends(v, 3) for v in (g * normal.values, g))
    pairs = zip((of_x, *totals), (x, scale, bias), strict=True)
    return [converted(reshape_like(gradient, of), of.dtype) for gradient, of in pairs]


def _sum_ends(x: Value, last: int) -> Value:
    return op.reduce_sum(op.reduce_sum(x, [last], keepdims=0), [0], keepdims=0)


@vjp("BatchNormalization")
def batch_normalization(
    gs: Sequence[Value | None],
    ys: Sequence[Value],
    x: Value,
    *parameters: Value,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> Gradients:
    data = op.reshape(_wide(x), [-1, 1, 1]) if rank_of(x) == 1 else around(_wide(x), 1)
    scale, _, mean, variance = (op.reshape(converted(p, data.dtype), [-1, 1]) for p in parameters)
    g = zeros_like(data) if gs[0] is None else reshape_like(_wide(gs[0]), data)
    of_bias = _sum_ends(g, 2)
    if training_mode:
        normal = Standardized.of(data, [0, 2], epsilon)
        of_x, of_scale = normal.back(g * scale), _sum_ends(g * normal.values, 2)
        running = [
            zeros_like(mean) if v is None else op.reshape(converted(v, data.dtype), [-1, 1])
            for v in (*gs, None, None)[1:3]
        ]
        if any(v is not None for v in gs[1:]):
            moved = (running[0] + running[1] * 2 * normal.values / normal.factor) * (1 - momentum)
            of_x = of_x + divided_by_count(moved, size_of(data, 0) * size_of(data, 2))
        of_mean, of_variance = (v * momentum for v in running)
    else:
        factor = op.reciprocal(op.sqrt(variance + epsilon))
        gain = scale * factor
        of_scale = op.unsqueeze(_sum_ends(g * (data - mean), 2), [1]) * factor
        of_x, of_mean = g * gain, -op.unsqueeze(of_bias, [1]) * gain
        of_variance = of_scale * gain * factor * -0.5
    pairs = zip((of_x, of_scale, of_bias, of_mean, of_variance), (x, *parameters), strict=True)
    return [converted(reshape_like(gradient, of), of.dtype) for gradient, of in pairs]


@decomposition("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: Sequence[int], epsilon: float) -> Value:
    wide, over = _wide(x), as_shape(axes)
    centered = wide - op.reduce_mean(wide, over)
    deviation = op.sqrt(op.reduce_mean(centered * centered, over))
    return converted(centered / (deviation + epsilon), x.dtype)


@decomposition("LpNormalization")
def lp_normalization(x: Value, *, axis: int, p: int) -> Value:
    return x / nonzero((op.reduce_l1 if p == 1 else op.reduce_l2)(x, [axis]))


@vjp("LRN")
def lrn(
    g: Value, y: Value, x: Value, *, alpha: float, beta: float, bias: float, size: int
) -> Gradients:
    def window_sums(v: Value, before: int) -> Value:
        padded = pad_axes(v, {1: (before, size - 1 - before)})
        ends = [start + 1 - size or np.iinfo(np.int64).max for start in range(size)]
        return op.sum(*(op.slice(padded, [start], [end], [1]) for start, end in enumerate(ends)))

    base = window_sums(x * x, (size - 1) // 2) * (alpha / size) + bias
    others = window_sums(g * y / base, size // 2)
    return g * op.pow(base, -beta) - x * others * (2 * alpha * beta / size)
