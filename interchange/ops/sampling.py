"""Reads images and volumes at computed coordinates, which run from -1 to 1."""

import itertools
from collections.abc import Sequence

from interchange.builder import op
from interchange.builder.calls import prefer
from interchange.builder.sizes import Size
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import SizeLike, choice, sizes_from
from interchange.ops.creation import linspace, zeros_like
from interchange.ops.linear_algebra import alike
from interchange.ops.promotion import INT64, floats, to, widened

__all__ = ["affine_grid", "grid_sample"]

_MODES = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}


def grid_sample(
    input: Operand,
    grid: Operand,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Value:
    """Reads [batch, channels, h, w] at the (x, y) of a `grid` [batch, h', w', 2], or a volume at
    (x, y, z). Outside are `zeros`, the `border` or its `reflection`."""
    (x, places), dtype = widened(*alike("grid_sample", input, grid))
    choice(padding_mode, "padding_mode", ("zeros", "border", "reflection"))
    choice(mode, "mode", [name for name in _MODES if x.ndim == 4 or name != "bicubic"])
    expected = (*x.shape[:1], *[None] * (x.ndim - 2), x.ndim - 2)
    if x.ndim not in (4, 5) or not may_be_equal(places.shape, expected):
        raise BuildError(
            "grid_sample needs [batch, channels, h, w] and a grid [batch, h', w', 2], or a depth "
            f"in both and 3 coordinates, but got {x.type} and {places.type}."
        )
    aligned = bool(align_corners)
    y = op.grid_sample(
        x, places, mode=_MODES[mode], padding_mode=padding_mode, align_corners=int(aligned)
    )
    if x.ndim == 5:  # GridSample takes volumes only from opset 20.
        y = prefer(y, _gathered(x, places, mode == "nearest", padding_mode, aligned))
    return to(y, dtype)


def _gathered(x: Value, grid: Value, is_nearest: bool, padding: str, aligned: bool) -> Value:
    points, sizes = grid.flatten(1, -2), x.size()[2:]
    taps = [
        _taps(_position(points[:, None, :, -1 - axis], size, padding, aligned), size, is_nearest)
        for axis, size in enumerate(sizes)
    ]
    flat, terms = x.flatten(2), []
    for (z, deep), (y, high), (column, wide) in itertools.product(*taps):
        index = ((z * sizes[1] + y) * sizes[2] + column).expand(-1, x.size(1), -1)
        terms.append(op.gather_elements(flat, index, axis=2) * (deep * high * wide))
    return op.sum(*terms).reshape(*x.size()[:2], *grid.size()[1:-1])


def _position(coordinate: Value, size: Size, padding: str, aligned: bool) -> Value:
    """A coordinate in elements, brought inside if the padding says so."""
    last = to(size, coordinate.dtype) - 1
    if padding == "reflection":
        coordinate = 1 - op.abs((coordinate + 1) % 4 - 2)
    position = (coordinate * (last if aligned else last + 1) + last) / 2
    return position if padding == "zeros" else position.clamp(0, last)


def _taps(position: Value, size: Size, is_nearest: bool) -> list[tuple[Value, Value]]:
    """The neighbours of a position along one axis, and their weights, which are 0 outside."""
    low = op.round(position) if is_nearest else op.floor(position)
    share = zeros_like(low) if is_nearest else position - low
    taps = [(low, 1 - share)] + [(low + 1, share)] * (not is_nearest)
    inside = [place.clamp(0, to(size, place.dtype) - 1) for place, _ in taps]
    return [
        (to(near, INT64), to(near == place, place.dtype) * weight)
        for near, (place, weight) in zip(inside, taps, strict=True)
    ]


def affine_grid(
    theta: Operand, size: Sequence[SizeLike], align_corners: bool | None = None
) -> Value:
    """The grid for `grid_sample` that applies matrices [batch, 2, 3] or [batch, 3, 4], for a result
    of this `size`."""
    (matrices,), sizes = floats(theta), sizes_from(size)[2:]
    count = len(sizes)
    if count not in (2, 3) or not may_be_equal(matrices.shape, (None, count, count + 1)):
        raise BuildError(f"affine_grid needs [batch, n, n + 1] for n sizes, not {matrices.type}.")
    columns = matrices[:, *[None] * count]
    grid = columns[..., count]
    for axis, length in enumerate(sizes):
        n = to(length, matrices.dtype)
        reach = to(n > 1, n.dtype) if align_corners else 1 - 1 / n
        steps = linspace(-1, 1, length, dtype=n.dtype) * reach
        grid = grid + columns[..., count - 1 - axis] * steps[:, *[None] * (count - axis)]
    return grid
