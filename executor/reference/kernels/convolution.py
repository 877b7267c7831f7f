"""Convolutions and their transposes."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from executor.reference.kernels.activation import swish
from executor.reference.kernels.arguments import allocate, check_choice, integers, per_channel
from executor.reference.kernels.correlation import Circumstances, correlation
from executor.reference.kernels.filters import Correlation, Filters
from executor.reference.kernels.numerics import computes_wide
from executor.reference.kernels.sliding import (
    Ints,
    Track,
    Window,
    check_pads_agree,
    checked_auto_pad,
    extent,
    has_channels_last,
    per_axis,
    place_window,
    split_padding,
)
from executor.reference.process import has_small_products, thread_count
from executor.reference.registry import kernel
from interchange.tensors import Array


@kernel("Conv")
@computes_wide
def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    return convolution(Filters(w, b, group), auto_pad, dilations, kernel_shape, pads, strides)(x)


def convolution(
    filters: Filters,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Callable[[Array], Array]:
    """The function of the input, for these filters."""
    shapes = filters.shape, None if filters.bias is None else filters.bias.shape
    fixed = *shapes, auto_pad, dilations, filters.group, kernel_shape, pads, strides
    packs = filters.lasting and filters.dtype == np.float32 and has_small_products()

    latest: tuple[object, Correlation] | None = None

    def convolve(x: Array) -> Array:
        nonlocal latest
        known, layout = latest, (x.shape, x.strides)
        if known is None or known[0] != layout:
            circumstances = Circumstances(has_channels_last(x), packs, packs and thread_count() > 1)
            known = latest = layout, _plan_conv(x.shape, circumstances, *fixed)
        return known[1](x, filters)

    return convolve


@lru_cache(maxsize=1024)
def _plan_conv(
    x: Ints,
    circumstances: Circumstances,
    w: Ints,
    b: Ints | None,
    auto_pad: str,
    dilations: Ints | None,
    group: int,
    kernel_shape: Ints | None,
    pads: Ints | None,
    strides: Ints | None,
) -> Correlation:
    check_filters(x, w, kernel_shape, group)
    if b not in (None, w[:1]):
        raise ValueError(f"the bias must have one value for each of the {w[0]} filters")
    window = place_window(x[2:], w[2:], strides, dilations, pads, auto_pad)
    return correlation(x, w, group, window, circumstances)


def check_filters(
    x: Ints, w: Ints, kernel_shape: Ints | None, group: int, *, transposed: bool = False
) -> None:
    """Refuses a shape of the weights that does not suit that of the input, or the attributes."""
    if not len(x) == len(w) >= 3:
        raise ValueError("the input and the weights must have the same rank, of at least 3")
    if kernel_shape and kernel_shape != w[2:]:
        raise ValueError(f"kernel_shape {list(kernel_shape)} is not that of the weights")
    if group < 1 or w[0] % group:
        raise ValueError(f"{w[0]} filters cannot be split into {group} groups")
    if x[1] != (channels := w[0] if transposed else w[1] * group):
        raise ValueError(f"the input has {x[1]} channels, but the weights need {channels}")


@kernel("ConvTranspose")
@computes_wide
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints | None = None,
    **geometry: Any,
) -> Array:
    check_filters(x.shape, w.shape, kernel_shape, group, transposed=True)
    window = _transposed_window(x.shape[2:], w.shape[2:], **geometry)
    depth, places = prod(w.shape[1:]), prod(x.shape[2:])
    columns = allocate((len(x), group, depth, places), x.dtype)
    np.matmul(
        w.reshape(group, len(w) // group, depth).mT,
        x.reshape(len(x), group, len(w) // group, places),
        out=columns,
    )
    y = _overlap_add(columns, (len(x), w.shape[1] * group), window)
    return y if b is None else y + per_channel(b, y)


def _transposed_window(
    counts: Ints,
    kernel: Ints,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Window:
    """The window of the convolution whose transpose is wanted."""
    rank = len(counts)
    strides = per_axis("strides", strides, rank, least=1)
    dilations = per_axis("dilations", dilations, rank, least=1)
    output_padding = per_axis("output_padding", output_padding, rank, least=0)
    auto_pad = checked_auto_pad(auto_pad)
    given = per_axis("pads", None if output_shape else pads, 2 * rank, least=0)
    pads = given if auto_pad == "NOTSET" else (0,) * (2 * rank)
    if output_shape:
        # Some exporters also list the batch and the channels.
        spatial = output_shape[2:] if len(output_shape) == rank + 2 else output_shape
        output_shape = per_axis("output_shape", spatial, rank, least=0)
    tracks = []
    for axis, (count, stride) in enumerate(zip(counts, strides, strict=True)):
        full = (count - 1) * stride + extent(kernel[axis], dilations[axis]) + output_padding[axis]
        before, after = pads[axis], pads[rank + axis]
        size = full - before - after
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[axis] if output_shape else count * stride
            # Where the result is longer than the windows reach, it grows at its end.
            before, after = split_padding(max(full - size, 0), auto_pad)
        if size < 0:
            raise ValueError(f"the pads {before} and {after} exceed an output of {full}")
        tracks.append(Track(size, kernel[axis], stride, dilations[axis], before, after, count))
    check_pads_agree(given, tracks, auto_pad)
    return Window(tracks)


def _overlap_add(columns: Array, leading: Ints, window: Window) -> Array:
    """Adds each patch into the place that a convolution would have read it from."""
    columns = columns.reshape(*leading, prod(window.kernel), *window.counts)
    padded = allocate((*leading, *window.padded_sizes), columns.dtype, 0)
    for position, tap in enumerate(window.taps()):
        padded[tap] += columns[:, :, position]
    image: Array = padded[window.interior]
    return image


@kernel("Col2Im", since=18)
@computes_wide
def col2im(
    columns: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Ints | None,
    pads: Ints | None,
    strides: Ints | None,
) -> Array:
    sizes, block = tuple(integers(image_shape)), tuple(integers(block_shape))
    window = place_window(sizes, block, strides, dilations, pads)
    if columns.shape[2:] != (prod(window.counts),) or columns.shape[1] % prod(block):
        raise ValueError(f"the input must be [N, C * {prod(block)}, {prod(window.counts)}]")
    return _overlap_add(columns, (len(columns), columns.shape[1] // prod(block)), window)


@kernel("CausalConvWithState", since=27)
@computes_wide
def causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: str,
    dilation: int = 1,
) -> tuple[Array, Array]:
    check_choice("activation", activation, ("none", "silu", "swish"))
    if x.ndim != 3 or dilation < 1:
        raise ValueError("the input must have rank 3, and the dilation must be at least 1")
    batch, channels, length = x.shape
    state_shape = (batch, channels, (weight.shape[-1] - 1) * dilation)
    if past_state is None:
        past_state = allocate(state_shape, x.dtype, 0)
    elif past_state.shape != state_shape:
        raise ValueError(f"past_state must have the shape {list(state_shape)}")
    history = np.concatenate([past_state, x], axis=2)
    y = conv(history, weight, bias, group=channels, dilations=(dilation,)) if x.size else x
    return y if activation == "none" else swish(y), history[:, :, length:]
