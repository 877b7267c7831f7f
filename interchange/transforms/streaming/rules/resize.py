"""Resampling by a fixed ratio, which is a window over a signal whose edges are repeated."""

from fractions import Fraction
from math import ceil, floor
from typing import Any

from interchange.autodiff.axes import END
from interchange.builder import op
from interchange.builder.sizes import as_shape, size_of
from interchange.builder.value import Value
from interchange.transforms.streaming.lengths import Length
from interchange.transforms.streaming.signals import ObstacleError, Padding, Signal, unfollowed
from interchange.transforms.streaming.site import Site, streams
from interchange.transforms.streaming.step import cut

_HALF = Fraction(1, 2)
_NEAREST = {
    "round_prefer_floor": lambda at: ceil(at - _HALF),
    "round_prefer_ceil": lambda at: floor(at + _HALF),
    "floor": floor,
    "ceil": ceil,
}
# A scale that is no simple fraction, as 1/3 in float32 is not, drifts over a long series.
_LARGEST_DENOMINATOR = 1024


@streams("Resize")
def resize(site: Site, x: Any, roi: Any = None, scales: Any = None, sizes: Any = None) -> Any:
    if not isinstance(x, Signal) or site.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise unfollowed("resizes in a way that cannot be followed")
    axes = [axis % x.value.ndim for axis in site.get("axes", range(x.value.ndim))]
    entry = site.elements(2 if sizes is None else 3)[axes.index(x.axis)] if x.axis in axes else None

    def run(value: Value, count: Any) -> Value:
        if sizes is None:
            return site.run(value, roi, scales)[0]
        target = [count if axis == x.axis else site.size(3, at) for at, axis in enumerate(axes)]
        return site.run(value, roi, None, as_shape(target))[0]

    if sizes is None:
        site.numbers(2)
    if x.axis not in axes or entry == (1 if sizes is None else site.known.shape(x)[x.axis]):
        return site.local(lambda _, axis: axis, lambda v: run(v, size_of(v, x.axis)), [x])
    ratio = _ratio(site, x, entry, is_size=sizes is not None)
    up, down = ratio.as_integer_ratio()
    reads = [_read(site, place, ratio) for place in range(up)]
    # The frame starts and ends on whole blocks, so that the operator sees the same phase.
    lowest, highest = min(first for first, _ in reads), max(last for _, last in reads)
    before, after = (down * max(-(-over // down), 0) for over in (-lowest, highest + 1 - down))
    length = x.length * ratio
    blocks = (length + (up - 1)) // up
    frames = site.step.frames(x, blocks, before + down + after, down, Padding(before, "edge"))
    y = run(frames.value, op.mul(op.div(size_of(frames.value, x.axis), down), up))
    y = cut(y, x.axis, int(before * ratio), -int(after * ratio) or END)
    first, last = (Length((*ends, ends[0] + down)) for ends in zip(*reads, strict=True))
    span = x.span and x.span.read(first, last)
    return Signal(y, x.axis, length, frames.delay * up, span)


def _ratio(site: Site, x: Signal, entry: Any, *, is_size: bool) -> Fraction:
    if is_size and isinstance(entry, int) and site.known.fixed:
        return Fraction(entry, int(x.length(site.known.fixed)))
    if not is_size and Fraction(entry).denominator <= _LARGEST_DENOMINATOR:
        return Fraction(entry)
    if not is_size or not isinstance(entry, Length) or entry.growth <= 0:
        raise ObstacleError(
            "resizes time by a ratio that is no simple fraction", "Give it a whole scale"
        )
    ratio = entry.rate / x.rate
    site.require_equal(entry * ratio.denominator, x.length * ratio.numerator)
    return ratio


def _read(site: Site, place: int, ratio: Fraction) -> tuple[int, int]:
    """The first and the last element that one result reads."""
    alignment = site.get("coordinate_transformation_mode", "half_pixel")
    is_symmetric = alignment == "half_pixel_symmetric" and ratio.denominator == 1
    if alignment not in ("asymmetric", "half_pixel", "pytorch_half_pixel") and not is_symmetric:
        raise ObstacleError(
            f"places its samples by {alignment}, so each depends on the length of the whole series",
            "Export it with align_corners=False",
        )
    at = place / ratio if alignment == "asymmetric" else (place + _HALF) / ratio - _HALF
    mode = site.get("mode", "nearest")
    if mode == "nearest":
        nearest = _NEAREST[site.get("nearest_mode", "round_prefer_floor")](at)
        return nearest, nearest
    if (site.get("antialias") and ratio < 1) or (site.get("exclude_outside") and mode == "cubic"):
        raise unfollowed("weighs the ends of time with antialias or exclude_outside")
    reach = int(mode == "cubic")
    return floor(at) - reach, ceil(at) + reach
