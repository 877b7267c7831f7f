"""Padding and cropping at the ends of dimensions."""

from collections.abc import Sequence

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import Size, as_shape
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import SizeLike, choice, sizes_from
from interchange.ops.creation import arange
from interchange.ops.promotion import promote, with_upcast

__all__ = ["pad"]

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(
    input: Operand, pad: Sequence[SizeLike], mode: str = "constant", value: Operand | None = None
) -> Value:
    """Adds `pad = (before, after, ...)` elements, from the last dimension on. A negative number
    crops. `mode` is `constant`, `reflect`, `replicate` or `circular`."""
    x = as_value(input)
    choice(mode, "mode", _MODES)
    if not isinstance(pad, list | tuple) or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise BuildError(f"pad needs two sizes for each of the last dimensions of {x.type}: {pad}.")
    if mode != "constant" and value is not None and (isinstance(value, Value) or value != 0):
        raise BuildError(f"Padding with mode={mode!r} takes no value.")
    sizes = sizes_from(pad, x)
    sizes += [0] * (2 * x.ndim - len(sizes))
    pairs = [*zip(sizes[::2], sizes[1::2], strict=True)][::-1]
    padded = [axis for axis, pair in enumerate(pairs) if not all(map(_is_zero, pair))]
    for axis in padded:
        _check_fit(x, axis, pairs[axis], mode)
    if mode == "circular":  # Pad can wrap only from opset 19.
        for axis in padded:
            before, after = pairs[axis]
            size = x.size(axis) + _at_most_0(before) + _at_most_0(after)
            places = arange(-before, x.size(axis) + after) + _at_most_0(before)
            x = op.gather(x, op.mod(places, size) - _at_most_0(before), axis=axis)
    if mode == "circular" or not padded:
        return Value(x.term)
    amounts = as_shape([pair[side] for side in (0, 1) for pair in pairs])
    fill = [] if value is None or mode != "constant" else promote(value, dtype=x.dtype)
    return with_upcast(
        lambda wide, *rest: op.pad(wide, amounts, *rest, mode=_MODES[mode]), x, *fill
    )


def _is_zero(size: Size) -> bool:
    return isinstance(size, int) and size == 0


def _at_most_0(size: Size) -> Size:
    return min(size, 0) if isinstance(size, int) else op.min(size, 0)


def _check_fit(x: Value, axis: int, pair: Sequence[Size], mode: str) -> None:
    size, fixed = x.shape[axis], [amount for amount in pair if isinstance(amount, int)]
    if not isinstance(size, int) or not fixed:
        return
    most = {"reflect": size - 1, "circular": size}.get(mode, max(fixed))
    if max(fixed) > most or sum(map(_at_most_0, fixed)) < -size:
        raise BuildError(
            f"Dimension {axis} of {x.type} is too short for {mode} padding of {fixed}."
        )
