"""Where a sliding window lies, for the gradients of convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from interchange.autodiff.axes import count_up, larger, quotient, required_rank
from interchange.autodiff.rules.slicing import pad_axes
from interchange.builder import op
from interchange.builder.sizes import Size, size_of
from interchange.builder.value import Value

Ints: TypeAlias = Sequence[int] | None


@dataclass(frozen=True)
class SymbolicTrack:
    """The `count` positions of a window along one axis of `size` elements."""

    size: Size
    count: Size
    kernel: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    """The padding with which a Conv has `count` positions. The last may not reach all of it."""

    @property
    def extent(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def reach(self) -> Size:
        """How many elements the windows span, from the start of the padding."""
        return (self.count - 1) * self.stride + self.extent

    @property
    def overhang(self) -> Size:
        """How far the last window passes the end. It is negative if it stops short."""
        return self.after if self.stride == 1 else self.reach - self.before - self.size

    def places(self) -> Value:
        """The elements of the padded axis that the windows read, as [count, kernel]."""
        starts = op.unsqueeze(count_up(self.count) * self.stride, [1])
        return starts + count_up(self.kernel) * self.dilation

    def padded_by(self, total: Size, auto_pad: str) -> "SymbolicTrack":
        half = quotient(total, 2)
        before = half if auto_pad == "SAME_UPPER" else total - half
        return replace(self, before=before, after=total - before)


def spatial_rank(values: Sequence[Value], *attributes: Ints) -> int:
    """The number of spatial axes, from whichever attribute or value tells it."""
    given = [len(attribute) for attribute in attributes if attribute]
    return given[0] if given else required_rank(*values) - 2


def lay_tracks(
    x: Value,
    y: Value,
    w: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> list[SymbolicTrack]:
    """The window with which `y` was computed from `x`."""
    values = (x, y) if w is None else (x, y, w)
    rank = spatial_rank(values, kernel_shape, strides, dilations, pads and pads[::2])
    tracks = []
    for axis in range(rank):
        kernel = kernel_shape[axis] if kernel_shape else size_of(values[-1], 2 + axis)
        stride, dilation = (given[axis] if given else 1 for given in (strides, dilations))
        before, after = pads[axis::rank] if pads else (0, 0)
        sizes = size_of(x, 2 + axis), size_of(y, 2 + axis)
        track = SymbolicTrack(*sizes, kernel, stride, dilation, before, after)
        if auto_pad.startswith("SAME"):
            total = track.extent - 1 if stride == 1 else larger(track.reach - track.size, 0)
            track = track.padded_by(total, auto_pad)
        tracks.append(track)
    return tracks


def steps(tracks: Sequence[SymbolicTrack]) -> dict[str, Any]:
    return {"strides": [t.stride for t in tracks], "dilations": [t.dilation for t in tracks]}


def as_attribute(sizes: Sequence[Size]) -> list[int] | None:
    """Sizes as an attribute can hold them, if all are known and none is negative."""
    fixed = [size for size in sizes if isinstance(size, int) and size >= 0]
    return fixed if len(fixed) == len(sizes) else None


def with_padding(x: Value, tracks: Sequence[SymbolicTrack]) -> Value:
    return pad_axes(x, {axis: (t.before, t.after) for axis, t in enumerate(tracks, 2)})


def convolve(x: Value, w: Value, tracks: Sequence[SymbolicTrack], group: int = 1) -> Value:
    pads = as_attribute([*(t.before for t in tracks), *(t.after for t in tracks)])
    if pads is None:
        x = with_padding(x, tracks)
    return op.conv(x, w, group=group, pads=pads, **steps(tracks))


def spread(g: Value, w: Value, tracks: Sequence[SymbolicTrack], group: int = 1) -> Value:
    """The transpose of `convolve`: each element of `g`, weighted, goes back over its window."""
    margins = [_margins(t) for t in tracks]
    pads, extra = zip(*margins, strict=True)
    full = op.conv_transpose(
        g, w, group=group, pads=pads * 2, output_padding=extra, **steps(tracks)
    )
    widths = [
        (pad - t.before, pad - more - t.overhang)
        for t, (pad, more) in zip(tracks, margins, strict=True)
    ]
    return pad_axes(full, dict(enumerate(widths, 2)))


def _margins(track: SymbolicTrack) -> tuple[int, int]:
    """What a ConvTranspose itself can crop from both ends of an axis, and then add at the end.

    With unequal pads, onnxruntime would move the node from the GPU to the CPU.
    """
    before, overhang = track.before, track.overhang
    if not isinstance(before, int) or not isinstance(overhang, int):
        return 0, 0
    pad = max(min(before, overhang + track.stride - 1), 0)
    return pad, min(max(pad - overhang, 0), track.stride - 1)
