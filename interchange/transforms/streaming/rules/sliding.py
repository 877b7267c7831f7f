"""Convolutions, pools and STFT: each keeps the elements that its next window shares."""

from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.value import Value
from interchange.operators import traits
from interchange.transforms.streaming.lengths import WHOLE, Length
from interchange.transforms.streaming.rules.local import by_rows
from interchange.transforms.streaming.signals import ObstacleError, Padding, Signal, unfollowed
from interchange.transforms.streaming.site import Site, is_in_time, streams
from interchange.transforms.streaming.step import along


@dataclass
class Window:
    """A node's window along each spatial axis, with its padding spelled out."""

    extents: list[int]
    strides: list[int]
    pads: list[int]
    time: int
    """The spatial axis that is time."""

    @classmethod
    def of(cls, site: Site, x: Signal, weights: Value | None = None) -> "Window":
        kernel = site.get("kernel_shape") or site.known.shape(weights)[2:]  # type: ignore[arg-type]
        if not all(isinstance(taps, int) for taps in kernel):
            raise unfollowed("has a kernel whose size is not known")
        ones = [1] * len(kernel)
        pairs = zip(kernel, site.get("dilations", ones), strict=True)
        extents = [(taps - 1) * dilation + 1 for taps, dilation in pairs]
        pads = list(site.get("pads", [0] * 2 * len(kernel)))
        return cls(extents, list(site.get("strides", ones)), pads, x.axis - 2)

    @property
    def along_time(self) -> tuple[int, int, int, int]:
        """The extent, the stride, and the padding before and after."""
        before, after = self.pads[self.time :: len(self.extents)]
        return self.extents[self.time], self.strides[self.time], before, after

    def set_pads(self, axis: int, before: int, after: int) -> None:
        self.pads[axis :: len(self.extents)] = before, after

    def share(self, axis: int, total: int, mode: str) -> None:
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        self.set_pads(axis, before, total - before)


def _slides_in_time(site: Site, x: Any) -> bool:
    return isinstance(x, Signal) and x.axis > 1 and not any(map(is_in_time, site.operands[1:]))


def _pad_alike(site: Site, x: Signal, window: Window, mode: str) -> Length:
    """Spells out SAME padding, and returns the length of the result."""
    for axis, size in enumerate(site.known.shape(x)[2:]):
        extent, stride = window.extents[axis], window.strides[axis]
        if axis == window.time:
            length = (x.length + (stride - 1)) // stride
            total = ((length - 1) * stride + extent - x.length).joined(0, np.maximum)
            # With a stride, the length of the series may decide how the very first window lies.
            before = (total + int(mode != "SAME_UPPER")) // 2
            chosen = int(before(site.known.fixed or 0))
            site.require_equal(before, Length((chosen, chosen)))
            window.set_pads(axis, chosen, total.most)
        elif stride == 1 or isinstance(size, int):
            rest = 0 if stride == 1 else size % stride
            window.share(axis, max(extent - (rest or stride), 0), mode)
        else:
            raise unfollowed("has SAME padding and a stride on another axis of a free size")
    return length


def _slid(site: Site, x: Signal, window: Window, fill: Value | None = None) -> Signal:
    """The operator over a signal, with the padding along time taken over."""
    if (mode := site.get("auto_pad", "NOTSET")).startswith("SAME"):
        length = _pad_alike(site, x, window, mode)
    extent, stride, before, after = window.along_time
    if not mode.startswith("SAME"):
        length = (x.length + (before + after - extent)) // stride + 1
        if site.get("ceil_mode"):  # A last window has to start before the padding after the end.
            reaching = (x.length + (before + after - extent + stride - 1)) // stride + 1
            length = reaching.joined((x.length + (before + stride - 1)) // stride, np.minimum)
    padding = Padding(before, fill=fill)
    is_pool = not traits(site.call).contracts
    frames = site.step.frames(x, length, extent, stride, padding, exact=is_pool)
    rest = replace(window, pads=list(window.pads))
    rest.set_pads(window.time, 0, 0)
    pads = tuple(rest.pads) if any(rest.pads) else None
    y = site.run(frames.value, *site.operands[1:], pads=pads, auto_pad=None)[0]
    return replace(frames, value=y)


@streams("Conv ConvInteger QLinearConv com.microsoft.FusedConv")
def convolution(site: Site, x: Any, *others: Any) -> Any:
    if not _slides_in_time(site, x):
        return by_rows(site)
    levels = list(traits(site.call).quantized_inputs)
    zero = site.operands[2] if levels and len(site.operands) > 2 else None
    fill = None if zero is None else op.reshape(zero, constant([], np.int64))
    return _slid(site, x, Window.of(site, x, site.operands[levels[1] if levels else 1]), fill)


@streams("LpPool")
def lp_pool(site: Site, x: Any) -> Any:
    return _slid(site, x, Window.of(site, x)) if _slides_in_time(site, x) else by_rows(site)


@streams("MaxPool")
def max_pool(site: Site, x: Any) -> Any:
    if len(site.call.outputs) > 1:
        raise unfollowed("gives indices into the whole tensor")
    if not _slides_in_time(site, x):
        return by_rows(site)
    limits = np.iinfo if x.value.dtype.kind in "iu" else ml_dtypes.finfo
    window = Window.of(site, x)
    is_padded = any(window.along_time[2:]) or site.get("ceil_mode") or site.get("auto_pad")
    lowest = constant(limits(x.value.dtype).min, x.value.dtype)
    return _slid(site, x, window, lowest if is_padded else None)


@streams("AveragePool")
def average_pool(site: Site, x: Any) -> Any:
    if not _slides_in_time(site, x):
        return by_rows(site)
    window, step = Window.of(site, x), site.step
    y = _slid(site, x, window)
    extent, stride, before, after = window.along_time
    low, high = (-before, after) if site.get("count_include_pad") else (0, 0)
    if low == -before and ((y.length - 1) * stride + (extent - before) - x.length).most <= high:
        return y
    # The zeros that stand in for padding were counted, so each mean is divided by the real share.
    taps = np.arange(0, extent, site.get("dilations", [1] * 8)[window.time]) - before
    at = op.add(op.unsqueeze(op.mul(step.indices(y), stride), [1]), taps)
    counted = op.greater_or_equal(at, low)
    if step.sees_end:
        counted = op.and_(counted, op.less(at, op.add(step.size(x.length), high)))
    count = op.max(op.reduce_sum(op.cast(counted, to=np.int64), [1], keepdims=0), 1)
    share = op.div(op.cast(count, to=y.value.dtype), len(taps))
    return replace(y, value=op.div(y.value, along(share, y.axis, x.value.ndim)))


@streams("ConvTranspose")
def transposed_convolution(site: Site, x: Any, weights: Any, *_: Any) -> Any:
    if not _slides_in_time(site, x):
        return by_rows(site)
    window, mode = Window.of(site, x, weights), site.get("auto_pad", "NOTSET")
    extra = list(site.get("output_padding", [0] * len(window.extents)))
    shape, wanted = site.known.shape(x)[2:], site.get("output_shape")
    if wanted and not site.known.fixed:
        raise ObstacleError("has a fixed output_shape", "Give it pads instead")
    for axis, (extent, stride) in enumerate(zip(window.extents, window.strides, strict=True)):
        total = extent + extra[axis] - stride
        if wanted:
            size = int(x.length(site.known.fixed)) if axis == window.time else shape[axis]
            total += size * stride - wanted[axis - len(shape)]
        if total < 0 and (wanted or mode.startswith("SAME")):
            raise unfollowed("asks for a longer result than its kernel gives")
        if wanted or mode.startswith("SAME"):
            window.share(axis, total, mode)
    extent, stride, before, after = window.along_time
    length = (x.length - 1) * stride + (extent + extra[window.time] - before - after)
    # Each block of `stride` results reads one new element, and `earlier` ones before it.
    earlier = (extent - 1) // stride
    blocks = x.length.joined((length + (before + stride - 1)) // stride, np.maximum)
    frames = site.step.frames(x, blocks, earlier + 1, 1, Padding(earlier))
    window.set_pads(window.time, earlier * stride, max(extent - stride, 0))
    extra[window.time] = max(stride - extent, 0)
    changes = {"pads": tuple(window.pads), "output_padding": tuple(extra) if any(extra) else None}
    (y,) = site.run(frames.value, *site.operands[1:], **changes, auto_pad=None, output_shape=None)
    first = (WHOLE + (before - max(extent, stride) + stride)) // stride
    span = x.span and x.span.read(first, (WHOLE + before) // stride)
    return Signal(y, x.axis, length, frames.delay * stride + before, span)


@streams("STFT")
def short_time_fourier(site: Site, x: Any, _: Any, window: Any = None, *__: Any) -> Any:
    if not isinstance(x, Signal) or x.axis != 1 or is_in_time(window):
        return by_rows(site)
    (stride,) = site.numbers(1)
    extent = site.numbers(3, [0])[0] or site.known.shape(window)[0]
    if not isinstance(extent, int):
        raise unfollowed("has a window whose size is not known")
    frames = site.step.frames(x, (x.length - extent) // stride + 1, extent, stride, exact=False)
    return replace(frames, value=site.run(frames.value, *site.operands[1:])[0])
