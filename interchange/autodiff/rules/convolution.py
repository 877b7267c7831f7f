"""Gradients of convolutions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from interchange.autodiff.axes import END, count_up, flat, larger, product, quotient, reshaped
from interchange.autodiff.registry import Gradients, decomposition, vjp
from interchange.autodiff.rules.slicing import pad_axes
from interchange.autodiff.rules.sliding import (
    Ints,
    SymbolicTrack,
    as_attribute,
    convolve,
    lay_tracks,
    spatial_rank,
    spread,
    with_padding,
)
from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.sizes import Size, as_shape, reshape_like, size_of
from interchange.builder.value import Value

# Up to here, a product for each image and their sum cost less than rearranging the images.
_FEW_WEIGHTS = 2**17


@vjp("Conv")
def conv(
    g: Value, y: Value, x: Value, w: Value, b: Value | None = None, *, group: int, **window: Any
) -> Gradients:
    tracks = lay_tracks(x, y, w, **window)
    return (
        lambda: _of_input(g, w, tracks, group),
        lambda: _of_weights(g, x, w, tracks, group),
        lambda: _of_bias(g, tracks),
    )


@vjp("ConvTranspose")
def conv_transpose(
    g: Value,
    y: Value,
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    output_padding: Ints,
    output_shape: Ints,
    **window: Any,
) -> Gradients:
    if output_padding and not window.get("strides"):
        window["strides"] = [1] * len(output_padding)
    tracks = []
    for axis, track in enumerate(lay_tracks(y, x, w, **window)):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            padded = track.padded_by(larger(track.reach + extra - track.size, 0), auto_pad)
            tracks.append(replace(padded, after=track.reach - padded.before - track.size))
        else:
            tracks.append(replace(track, after=track.after - extra))
    return (
        lambda: convolve(g, w, tracks, group),
        lambda: _of_weights(x, g, w, tracks, group),
        lambda: _of_bias(g, tracks),
    )


def _of_input(g: Value, w: Value, tracks: Sequence[SymbolicTrack], group: int) -> Value:
    margins = [*(t.before for t in tracks), *(t.after for t in tracks)]
    pads = as_attribute(
        [t.extent - 1 - m for t, m in zip([*tracks, *tracks], margins, strict=True)]
    )
    if pads is None or any(t.stride > 1 for t in tracks):
        return spread(g, w, tracks, group)
    # Runtimes tune Conv far better than ConvTranspose, and without strides either will do.
    dilations = [t.dilation for t in tracks]
    return op.conv(g, _mirrored(w, tracks, group), group=group, pads=pads, dilations=dilations)


def _mirrored(w: Value, tracks: Sequence[SymbolicTrack], group: int) -> Value:
    """The filters reversed in space, with inputs and outputs swapped."""
    kernel = [t.kernel for t in tracks]
    outputs, inputs, taps = quotient(size_of(w, 0), group), size_of(w, 1), product(kernel)
    swapped = op.transpose(reshaped(w, group, outputs, inputs, taps), perm=[0, 2, 1, 3])
    if not _is(taps, 1):
        swapped = op.slice(swapped, [-1], [-END], [3], [-1])
    return reshaped(swapped, inputs * group, outputs, *kernel)


def _of_weights(g: Value, x: Value, w: Value, tracks: Sequence[SymbolicTrack], group: int) -> Value:
    """The product of `g` with the patches of `x`."""
    batch, outputs, inputs = size_of(x, 0), size_of(w, 0), size_of(w, 1)
    places, taps = product([t.count for t in tracks]), product([t.kernel for t in tracks])
    padded = with_padding(x, tracks)
    sizes = [t.before + t.size + t.after for t in tracks]
    g = reshaped(g, batch, outputs, places)
    planes = reshaped(padded, batch, inputs * group, product(sizes))
    is_pointwise, count = _is(taps, 1) and all(t.stride == 1 for t in tracks), outputs * inputs
    if is_pointwise and group == 1 and isinstance(count, int) and count <= _FEW_WEIGHTS:
        each = op.matmul(g, op.transpose(planes, perm=[0, 2, 1]))
        return reshape_like(op.reduce_sum(each, [0], keepdims=0), w)
    # With the channels last, a patch is copied in long runs. Moving one axis at a time is fast.
    grouped = planes if group == 1 else _batch_second(planes, group)
    pixels = op.transpose(reshaped(grouped, group * batch, inputs, product(sizes)), perm=[0, 2, 1])
    patches = pixels if is_pointwise else op.gather(pixels, _patch_positions(tracks, sizes), axis=1)
    total = op.matmul(
        reshaped(_batch_second(g, outputs), group, quotient(outputs, group), batch * places),
        reshaped(patches, group, batch * places, taps * inputs),
    )
    if not _is(taps, 1):
        total = op.transpose(reshaped(total, outputs, taps, inputs), perm=[0, 2, 1])
    return reshape_like(total, w)


def _batch_second(x: Value, parts: Size) -> Value:
    """[batch, channels, places] as [parts, batch, the rest]."""
    rest = quotient(size_of(x, 1), parts) * size_of(x, 2)
    return op.transpose(reshaped(x, size_of(x, 0), parts, rest), perm=[1, 0, 2])


def _patch_positions(tracks: Sequence[SymbolicTrack], sizes: Sequence[Size]) -> Value:
    """For each window, then each tap, its place in the flattened image."""
    rank, positions = len(tracks), constant(0, "int64")
    for axis, (track, size) in enumerate(zip(tracks, sizes, strict=True)):
        others = [other for other in range(2 * rank) if other % rank != axis]
        places = track.places()
        positions = positions * size + (op.unsqueeze(places, others) if others else places)
    return flat(positions)


def _of_bias(g: Value, tracks: Sequence[SymbolicTrack]) -> Value:
    # Two sums over adjacent axes are much faster in onnxruntime than one over both ends.
    per_image = op.reduce_sum(g, list(range(2, 2 + len(tracks))), keepdims=0)
    return op.reduce_sum(per_image, [0], keepdims=0)


def _is(size: Size, number: int) -> bool:
    return isinstance(size, int) and size == number


@vjp("Col2Im")
def col2im(
    g: Value,
    y: Value,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints,
    pads: Ints,
    strides: Ints,
) -> Gradients:
    count = size_of(block_shape, 0)
    if not isinstance(count, int):
        count = spatial_rank([y], dilations, strides, pads and pads[::2])
    tracks = []
    for axis in range(count):
        stride, dilation = (given[axis] if given else 1 for given in (strides, dilations))
        before, after = pads[axis::count] if pads else (0, 0)
        size, kernel = size_of(y, 2 + axis), op.gather(block_shape, [axis])
        track = SymbolicTrack(size, 0, kernel, stride, dilation, before, after)
        blocks = quotient(before + size + after - track.extent, stride) + 1
        tracks.append(replace(track, count=blocks))
    padded = with_padding(g, tracks)
    positions = _patch_positions(tracks, [t.before + t.size + t.after for t in tracks])
    by_tap = op.transpose(reshaped(positions, size_of(x, 2), -1))
    return reshape_like(op.gather(op.flatten(padded, axis=2), by_tap, axis=1), x)


@decomposition("CausalConvWithState")
def causal_conv_with_state(
    x: Value,
    w: Value,
    b: Value | None = None,
    past: Value | None = None,
    *,
    activation: str,
    dilation: int,
) -> tuple[Value, Value]:
    length, taps = size_of(x, 2), size_of(w, 2)
    history = (taps - 1) * dilation
    whole = pad_axes(x, {2: (history, 0)}) if past is None else op.concat(past, x, axis=2)
    places = op.unsqueeze(count_up(length), [1]) + count_up(taps) * dilation
    y = op.reduce_sum(op.gather(whole, places, axis=2) * w, [3], keepdims=0)
    y = y if b is None else y + op.unsqueeze(b, [1])
    state = op.slice(whole, as_shape([length]), [END], [2])
    return y if activation == "none" else y * op.sigmoid(y), state
