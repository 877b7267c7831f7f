"""Pools over [batch, channels, ...] in one to three dimensions. The batch is optional."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import Size, reshape_like
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import (
    SizeLike,
    Sizes,
    Steps,
    as_size,
    flag,
    in_dimensions,
    per_axis,
)
from interchange.ops.creation import arange, zeros
from interchange.ops.elementwise.exponential import root_of_sum
from interchange.ops.promotion import FLOAT64, floats, to, upcast, widened
from interchange.ops.scattering import scatter
from interchange.ops.shape import product

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]


def _planes(count: int, input: Operand) -> tuple[Value, Callable[[Value], Value]]:
    """The input with a batch, and the function that takes an added batch off a result."""
    x = as_value(input)
    if x.ndim - count not in (1, 2):
        raise BuildError(f"This pool needs [batch, channels{', size' * count}], not {x.type}.")
    return (x, lambda y: y) if x.ndim == count + 2 else (x[None], lambda y: y.squeeze(0))


def _windows(
    x: Value,
    size: Steps,
    stride: Steps | None,
    padding: Steps,
    ceil_mode: bool,
    dilation: Steps = 1,
) -> dict[str, Any]:
    """The attributes that the pools share."""
    count = x.ndim - 2
    kernel = per_axis("kernel_size", size, count, least=1)
    is_default = stride is None or (isinstance(stride, Sequence) and not stride)
    strides = kernel if is_default else per_axis("stride", stride, count, least=1)
    pads = per_axis("padding", padding, count, least=0)
    dilations = per_axis("dilation", dilation, count, least=1)
    for length, k, s, p, d in zip(x.shape[2:], kernel, strides, pads, dilations, strict=True):
        if p > k // 2:
            raise BuildError(
                f"A pool's padding, {padding}, may be at most half its kernel, {size}."
            )
        if isinstance(length, int) and length + 2 * p + (s - 1) * ceil_mode <= d * (k - 1):
            raise BuildError(f"A kernel of {size} does not fit {x.type} padded by {padding}.")
    settings = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2}
    dilated = {"dilations": dilations} if max(dilations) > 1 else {}
    return {**settings, **dilated, "ceil_mode": flag(ceil_mode, "ceil_mode")}


def _max_pool(count: int) -> Callable[..., Any]:
    def max_pool(
        input: Operand,
        kernel_size: Steps,
        stride: Steps | None = None,
        padding: Steps = 0,
        dilation: Steps = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Value | tuple[Value, Value]:
        """The largest element of each window, and if asked its index in the flattened channel."""
        x, restore = _planes(count, input)
        settings = _windows(x, kernel_size, stride, padding, ceil_mode, dilation)
        wide = upcast(x) if x.type.is_float else to(x, FLOAT64)
        if not return_indices:
            return restore(to(op.max_pool(wide, **settings), x.dtype))
        y, indices = op.max_pool(wide, **settings, outputs=2)
        return restore(to(y, x.dtype)), restore(op.mod(indices, product(x.size()[2:])))

    return max_pool


def _max_unpool(count: int) -> Callable[..., Value]:
    def max_unpool(
        input: Operand,
        indices: Operand,
        kernel_size: Steps,
        stride: Steps | None = None,
        padding: Steps = 0,
        output_size: Sequence[SizeLike] | None = None,
    ) -> Value:
        """Zeros, with the results of a max pool back at their `indices`."""
        (x, restore), (places, _) = _planes(count, input), _planes(count, indices)
        given = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding}
        axes = zip(
            x.size()[2:], *(per_axis(*item, count, 0) for item in given.items()), strict=True
        )
        sizes = [(n - 1) * s - 2 * p + k for n, k, s, p in axes]
        sizes = sizes if output_size is None else [as_size(n) for n in output_size[-count:]]
        blank = zeros(*x.size()[:2], product(sizes), dtype=x.dtype)
        y = scatter(blank, 2, places.flatten(2), x.flatten(2))
        return restore(y.reshape(*x.size()[:2], *sizes))

    return max_unpool


def _avg_pool(count: int) -> Callable[..., Value]:
    def avg_pool(
        input: Operand,
        kernel_size: Steps,
        stride: Steps | None = None,
        padding: Steps = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        """The mean of each window, or its sum over `divisor_override`."""
        x, restore = _planes(count, floats(input)[0])
        settings = _windows(x, kernel_size, stride, padding, ceil_mode)
        if divisor_override == 0:
            raise BuildError("divisor_override cannot be 0.")
        includes = flag(count_include_pad, "count_include_pad") or divisor_override is not None
        y = op.average_pool(upcast(x), **settings, count_include_pad=int(includes))
        if divisor_override is not None:
            columns = zip(
                *(settings[key] for key in ("kernel_shape", "strides", "pads")), strict=False
            )
            for axis, (k, s, p) in enumerate(columns, 2):  # The last window may be cut short.
                lengths = op.min(x.size(axis) + 2 * p - arange(y.size(axis)) * s, k)
                y = y * to(lengths, y.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
            y = y / divisor_override
        return restore(to(y, x.dtype))

    return avg_pool


def _lp_pool(count: int) -> Callable[..., Value]:
    def lp_pool(
        input: Operand,
        norm_type: float,
        kernel_size: Steps,
        stride: Steps | None = None,
        ceil_mode: bool = False,
    ) -> Value:
        """The root of the sum of powers in each window. An infinite norm is its extreme."""
        (x,), dtype = widened(input)
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            y = _max_pool(count)(x.abs() * sign, kernel_size, stride, ceil_mode=ceil_mode)
            return to(y * sign, dtype)
        means = _avg_pool(count)(x**norm_type, kernel_size, stride, 0, ceil_mode)
        sums = means * product(per_axis("kernel_size", kernel_size, count, least=1))
        return to(root_of_sum(sums, norm_type), dtype)

    return lp_pool


def _adaptive_avg_pool(count: int) -> Callable[..., Value]:
    def adaptive_avg_pool(input: Operand, output_size: Sizes) -> Value:
        """The means of as many windows as `output_size` says. None keeps a size."""
        given, restore = _planes(count, floats(input)[0])
        x, sizes = upcast(given), _output_sizes(given, output_size)
        if x.dtype != FLOAT64 and (kernel := _even_kernel(x, sizes)):
            x = op.average_pool(x, kernel_shape=kernel, strides=kernel)
        elif all(isinstance(size, int) and size == 1 for size in sizes):
            x = x.mean(range(2, x.ndim), True) if x.dtype == FLOAT64 else op.global_average_pool(x)
        else:
            for axis, size in enumerate(sizes, 2):
                places, is_inside = _spans(x.size(axis), size)
                is_inside = is_inside[(..., *[None] * (x.ndim - axis - 1))]
                total = op.where(is_inside, op.gather(x, places, axis=axis), 0).sum(axis + 1)
                x = total / is_inside.sum(1)
        return restore(to(x, given.dtype))

    return adaptive_avg_pool


def _adaptive_max_pool(count: int) -> Callable[..., Any]:
    def adaptive_max_pool(
        input: Operand, output_size: Sizes, return_indices: bool = False
    ) -> Value | tuple[Value, Value]:
        """The largest elements of as many windows as `output_size` says, and if asked their indices
        in the flattened channel. None keeps a size."""
        x, restore = _planes(count, input)
        sizes = _output_sizes(x, output_size)
        if kernel := _even_kernel(x, sizes):
            return _max_pool(count)(input, kernel, return_indices=return_indices)  # type: ignore[no-any-return]
        indices = reshape_like(arange(x.numel()) % product(x.size()[2:]), x)
        for axis, size in reversed(list(enumerate(sizes, 2))):  # So a tie goes to the first.
            places, _ = _spans(x.size(axis), size)
            x, best = op.gather(x, places, axis=axis).max(axis + 1)
            candidates = op.gather(indices, places, axis=axis)
            indices = candidates.gather(axis + 1, best.unsqueeze(axis + 1)).squeeze(axis + 1)
        return (restore(x), restore(indices)) if return_indices else restore(x)

    return adaptive_max_pool


def _output_sizes(x: Value, given: Sizes) -> list[Size]:
    listed = given if isinstance(given, list | tuple) else [given] * (x.ndim - 2)
    sizes = [
        x.size(axis) if n is None else as_size(n) for axis, n in enumerate(listed[: x.ndim - 2], 2)
    ]
    if len(listed) != x.ndim - 2 or any(isinstance(n, int) and n < 1 for n in sizes):
        raise BuildError(f"output_size must be 1 or {x.ndim - 2} sizes from 1 up, not {given!r}.")
    return sizes


def _even_kernel(x: Value, sizes: Sequence[Size]) -> list[int] | None:
    """The kernel of the plain pool that does the same, if there is one."""
    pairs = zip(x.shape[2:], sizes, strict=True)
    kernel = [a // b for a, b in pairs if isinstance(a, int) and isinstance(b, int) and not a % b]
    return kernel if len(kernel) == len(sizes) else None


def _spans(length: Size, count: Size) -> tuple[Value, Value]:
    """A row of places for each window, and which of them count. The rest repeat the last."""
    edges = arange(count + 1)[:, None] * length
    starts, ends = op.div(edges[:-1], count), op.div(edges[1:] + (count - 1), count)
    places = starts + arange(length // count + 2)
    return op.min(places, ends - 1), places < ends


max_pool1d: Callable[..., Any] = in_dimensions(1, _max_pool)
max_pool2d: Callable[..., Any] = in_dimensions(2, _max_pool)
max_pool3d: Callable[..., Any] = in_dimensions(3, _max_pool)
max_unpool1d: Callable[..., Value] = in_dimensions(1, _max_unpool)
max_unpool2d: Callable[..., Value] = in_dimensions(2, _max_unpool)
max_unpool3d: Callable[..., Value] = in_dimensions(3, _max_unpool)
avg_pool1d: Callable[..., Value] = in_dimensions(1, _avg_pool)
avg_pool2d: Callable[..., Value] = in_dimensions(2, _avg_pool)
avg_pool3d: Callable[..., Value] = in_dimensions(3, _avg_pool)
lp_pool1d: Callable[..., Value] = in_dimensions(1, _lp_pool)
lp_pool2d: Callable[..., Value] = in_dimensions(2, _lp_pool)
lp_pool3d: Callable[..., Value] = in_dimensions(3, _lp_pool)
adaptive_avg_pool1d: Callable[..., Value] = in_dimensions(1, _adaptive_avg_pool)
adaptive_avg_pool2d: Callable[..., Value] = in_dimensions(2, _adaptive_avg_pool)
adaptive_avg_pool3d: Callable[..., Value] = in_dimensions(3, _adaptive_avg_pool)
adaptive_max_pool1d: Callable[..., Any] = in_dimensions(1, _adaptive_max_pool)
adaptive_max_pool2d: Callable[..., Any] = in_dimensions(2, _adaptive_max_pool)
adaptive_max_pool3d: Callable[..., Any] = in_dimensions(3, _adaptive_max_pool)
