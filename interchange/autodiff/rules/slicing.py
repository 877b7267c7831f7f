"""Gradients of cutting and padding."""

from collections.abc import Sequence

from interchange.autodiff.axes import count_up, element, known_integers, larger, quotient
from interchange.autodiff.cotangents import zeros_like
from interchange.autodiff.registry import Gradients, decomposition, vjp
from interchange.autodiff.scattering import scatter_along, scatter_back
from interchange.builder import op
from interchange.builder.sizes import Size, as_shape, rank_of, reshape_like, size_of
from interchange.builder.value import Value
from interchange.errors import BuildError


def pad_axes(x: Value, widths: dict[int, tuple[Size, Size]]) -> Value:
    """`x` with zeros before and after some axes. A negative width crops."""
    if all(isinstance(width, int) and not width for pair in widths.values() for width in pair):
        return x
    axes = list(widths)
    if (rank := rank_of(x)) is not None:
        # Not every runtime takes Pad's input `axes`.
        widths = dict.fromkeys(range(rank), (0, 0)) | {a % rank: w for a, w in widths.items()}
    before, after = zip(*widths.values(), strict=True)
    return op.pad(x, as_shape([*before, *after]), None, axes if rank is None else None)


@vjp("Slice")
def slice_(
    g: Value,
    y: Value,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Gradients:
    sliced = _sliced_axes(starts, axes)
    if sliced is None:
        return scatter_back(g, x, lambda positions: op.slice(positions, starts, ends, axes, steps))
    strides = [1] * len(sliced) if steps is None else known_integers(steps)
    widths: dict[int, tuple[Size, Size]] = {}
    for index, axis in enumerate(sliced):
        size, start = size_of(x, axis), element(starts, index)
        if strides is not None and strides[index] == 1:
            before = _clamped(start, size)
            widths[axis] = before, size - before - size_of(y, axis)
        else:
            assert steps is not None
            end, step = (as_shape([element(vector, index)]) for vector in (ends, steps))
            taken = op.slice(count_up(size), as_shape([start]), end, as_shape([0]), step)
            g = scatter_along(g, taken, axis, size)
    return pad_axes(g, widths)


def _sliced_axes(starts: Value, axes: Value | None) -> Sequence[int] | None:
    if axes is not None:
        return known_integers(axes)
    count = size_of(starts, 0)
    return range(count) if isinstance(count, int) else None


def _clamped(start: Size, size: Size) -> Size:
    """Where a slice with a step of 1 begins."""
    if isinstance(start, Value):
        return op.min(op.max(op.where(start < 0, start + size, start), 0), size)
    if start <= 0:
        return larger(size + start, 0) if start else 0
    return min(start, size) if isinstance(size, int) else op.min(size, start)


@vjp("Pad")
def pad(
    g: Value,
    y: Value,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
) -> Gradients:
    if mode != "constant":
        return _fold_margins(g, x, pads, axes, mode)

    def of_fill() -> Value | None:
        margins = op.pad(zeros_like(x), pads, 1, axes)
        return None if fill is None else reshape_like(op.reduce_sum(g * margins, keepdims=0), fill)

    widths = known_integers(pads)
    return op.pad(g, -pads if widths is None else [-w for w in widths], None, axes), None, of_fill


def _fold_margins(g: Value, x: Value, pads: Value, axes: Value | None, mode: str) -> Value:
    widths = known_integers(pads)
    padded = known_integers(axes) if axes is not None else range(len(widths or ()) // 2)
    if widths is None or padded is None:
        return scatter_back(g, x, lambda positions: op.pad(positions, pads, None, axes, mode=mode))
    for index, axis in enumerate(padded):
        if any(pair := widths[index :: len(padded)]):
            size = size_of(x, axis)
            g = scatter_along(g, op.pad(count_up(size), pair, mode=mode), axis, size)
    return g


@decomposition("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None) -> Value:
    changed = axes or _sliced_axes(shape, None) or (x.type.shape and range(x.ndim))
    if not changed:
        raise BuildError("its gradient needs the number of axes. Declare the model's input shapes.")
    widths: dict[int, tuple[Size, Size]] = {}
    for index, axis in enumerate(changed):
        growth = element(shape, index) - size_of(x, axis)
        before = quotient(larger(growth, 0), 2) - quotient(larger(-growth, 0), 2)
        widths[axis] = before, growth - before
    return pad_axes(x, widths)
