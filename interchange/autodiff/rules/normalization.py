"""Gradients of the normalisations."""

from collections.abc import Sequence
from dataclasses import dataclass

from interchange.autodiff.axes import END, around, axes_of, product, quotient, reshaped, sizes_of
from interchange.autodiff.cotangents import unbroadcast, zeros_like
from interchange.autodiff.dtypes import converted, widened
from interchange.autodiff.masking import nonzero
from interchange.autodiff.registry import Gradients, decomposition, vjp
from interchange.autodiff.rules.reduction import divided_by_count
from interchange.autodiff.rules.slicing import pad_axes
from interchange.builder import op
from interchange.builder.sizes import as_shape, rank_of, reshape_like, size_of
from interchange.builder.value import Value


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
        x = widened(x)
        x = x - op.reduce_mean(x, axes) if is_centered else x
        factor = op.reciprocal(op.sqrt(op.reduce_mean(x * x, axes) + epsilon))
        return cls(x * factor, factor, axes, is_centered)

    def back(self, g: Value) -> Value:
        """The gradient of the tensor, given that of `values`."""
        rest = g - op.reduce_mean(g, self.axes) if self.is_centered else g
        return (rest - self.values * op.reduce_mean(g * self.values, self.axes)) * self.factor


def trailing_axes(x: Value, axis: int) -> Value | Sequence[int]:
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
    normal = Standardized.of(x, trailing_axes(x, axis), epsilon)
    of_x, *rest = _affine(zeros_like(x) if g is None else g, x, normal, scale, bias)

    def share(of_statistic: Value) -> Value:
        return converted(divided_by_count(of_statistic, product(sizes_of(x, axis))), x.dtype)

    factor = normal.factor
    if of_mean is not None:
        of_x = of_x + share(converted(of_mean, factor.dtype))
    if of_factor is not None:
        of_x = of_x + share(-converted(of_factor, factor.dtype) * factor * factor * normal.values)
    return of_x, *rest


@vjp("RMSNormalization")
def rms_normalization(
    g: Value, y: Value, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int
) -> Gradients:
    normal = Standardized.of(x, trailing_axes(x, axis), epsilon, is_centered=False)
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
    g, grouped = (reshaped(v, size_of(x, 0), groups, members, places) for v in (widened(g), x))
    normal = Standardized.of(grouped, [2, 3], epsilon)
    of_x = normal.back(g * reshaped(widened(scale), groups, members, 1))
    of_scale, of_bias = _sum_ends(g * normal.values, 3), _sum_ends(g, 3)
    return _fitted([of_x, of_scale, of_bias], [x, scale, bias])


def _sum_ends(x: Value, last: int) -> Value:
    """Sums over the first and the last axis. onnxruntime is much faster with one at a time."""
    return op.reduce_sum(op.reduce_sum(x, [last], keepdims=0), [0], keepdims=0)


def _fitted(gradients: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """Each gradient in the shape and type of its input."""
    return [converted(reshape_like(g, x), x.dtype) for g, x in zip(gradients, inputs, strict=True)]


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
    # The data is [batch, channels, places], and whatever is given for each channel is a column.
    data = op.reshape(widened(x), [-1, 1, 1]) if rank_of(x) == 1 else around(widened(x), 1)
    scale, _, mean, variance = (_column(p, data) for p in parameters)
    g = zeros_like(data) if gs[0] is None else reshape_like(widened(gs[0]), data)
    if training_mode:
        gradients = _with_batch_statistics(g, gs[1:], data, scale, mean, epsilon, momentum)
    else:
        gradients = _with_stored_statistics(g, data, scale, mean, variance, epsilon)
    return _fitted(gradients, [x, *parameters])


def _column(vector: Value, like: Value) -> Value:
    return op.reshape(converted(vector, like.dtype), [-1, 1])


def _with_stored_statistics(
    g: Value, x: Value, scale: Value, mean: Value, variance: Value, epsilon: float
) -> list[Value]:
    factor = op.reciprocal(op.sqrt(variance + epsilon))
    gain = scale * factor
    of_scale = op.unsqueeze(_sum_ends(g * (x - mean), 2), [1]) * factor
    of_bias = _sum_ends(g, 2)
    of_mean = -op.unsqueeze(of_bias, [1]) * gain
    of_variance = of_scale * gain * factor * -0.5
    return [g * gain, of_scale, of_bias, of_mean, of_variance]


def _with_batch_statistics(
    g: Value,
    of_running: Sequence[Value | None],
    x: Value,
    scale: Value,
    mean: Value,
    epsilon: float,
    momentum: float,
) -> list[Value]:
    """`of_running` has the gradients of the node's other outputs: the new mean and variance."""
    normal = Standardized.of(x, [0, 2], epsilon)
    of_x = normal.back(g * scale)
    of_mean, of_variance = (
        zeros_like(mean) if given is None else _column(given, x)
        for given in (*of_running, None, None)[:2]
    )
    if any(given is not None for given in of_running):
        moved = (of_mean + of_variance * 2 * normal.values / normal.factor) * (1 - momentum)
        of_x = of_x + divided_by_count(moved, size_of(x, 0) * size_of(x, 2))
    of_scale, of_bias = _sum_ends(g * normal.values, 2), _sum_ends(g, 2)
    return [of_x, of_scale, of_bias, of_mean * momentum, of_variance * momentum]


@decomposition("MeanVarianceNormalization")
def mean_variance_normalization(x: Value, *, axes: Sequence[int], epsilon: float) -> Value:
    wide, over = widened(x), as_shape(axes)
    centered = wide - op.reduce_mean(wide, over)
    deviation = op.sqrt(op.reduce_mean(centered * centered, over))
    return converted(centered / (deviation + epsilon), x.dtype)


@decomposition("LpNormalization")
def lp_normalization(x: Value, *, axis: int, p: int) -> Value:
    norm = op.reduce_l1 if p == 1 else op.reduce_l2
    return x / nonzero(norm(x, [axis]))


@vjp("LRN")
def lrn(
    g: Value, y: Value, x: Value, *, alpha: float, beta: float, bias: float, size: int
) -> Gradients:
    def window_sums(v: Value, before: int) -> Value:
        padded = pad_axes(v, {1: (before, size - 1 - before)})
        ends = [*range(1 - size, 0), END]
        return op.sum(*(op.slice(padded, [start], [end], [1]) for start, end in enumerate(ends)))

    base = window_sums(x * x, (size - 1) // 2) * (alpha / size) + bias
    others = window_sums(g * y / base, size // 2)
    return g * op.pow(base, -beta) - x * others * (2 * alpha * beta / size)
