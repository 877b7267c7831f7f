"""Resize as gathers and weights. Positions are fractions of integers, so that ties stay ties."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from interchange.autodiff.axes import count_up, element, larger, quotient, scalar
from interchange.builder import op
from interchange.builder.sizes import Size, rank_of, size_of, static_shape
from interchange.builder.value import Value
from interchange.operators.interpolation import intended_scale
from interchange.tensors import Array
from interchange.transforms.rewriting import equivalent


class _Change(NamedTuple):
    """How one axis changes. Its scale is `up` over `down`."""

    old: Size
    new: Size
    up: Size
    down: Size

    def places(self, coordinates: str) -> tuple[Value, Size]:
        """Where each new element lies among the old ones: numerators, and their denominator."""
        old, new, up, down = self
        steps = count_up(new)
        if coordinates == "align_corners":
            return steps * (old - 1), larger(new - 1, 1)
        shift: Size = {
            "asymmetric": 0,
            "tf_half_pixel_for_nn": down,
            "half_pixel_symmetric": down - up + old * up - new * down,
        }.get(coordinates, down - up)
        if coordinates == "pytorch_half_pixel":  # A single element lies at 0.
            shift = shift * (1 - larger(2 - new, 0))
        return steps * (2 * down) + shift, 2 * up


@equivalent("Resize")
def as_gathers_and_weights(
    x: Value,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    axes: list[int] | None,
    coordinate_transformation_mode: str,
    keep_aspect_ratio_policy: str,
    mode: str,
    nearest_mode: str,
    read: Callable[[Value], Array | None],
    **settings: Any,
) -> Value | None:
    """as gathers and weights"""
    factors = read(scales) if scales is not None and static_shape(scales) != (0,) else None
    is_known = rank_of(x) and (factors is not None or sizes is not None)
    is_plain = (
        keep_aspect_ratio_policy == "stretch" and "crop" not in coordinate_transformation_mode
    )
    if not (is_known and is_plain and (x.type.is_float or mode == "nearest")):
        return None
    for at, axis in enumerate(axes or range(x.ndim)):
        old = size_of(x, axis)
        if factors is not None:
            up, down = intended_scale(np.float32(factors[at])).as_integer_ratio()
            change = _Change(old, quotient(old * up, down), up, down)
        else:
            assert sizes is not None
            change = _Change(old, new := element(sizes, at), new, old)
        if isinstance(change.up, int) and isinstance(change.down, int) and change.up == change.down:
            continue
        places = change.places(coordinate_transformation_mode)
        if mode == "nearest":
            x = op.gather(x, _clamped(_nearest(*places, nearest_mode), old), axis=axis)
        else:
            x = _interpolated(x, axis % x.ndim, change, *places, mode == "cubic", **settings)
    return op.identity(x)


def _floor(numerators: Value, denominator: Size) -> Value:
    """No position lies below -1, so this divides no negative number."""
    return op.div(numerators + denominator, denominator) - 1


def _nearest(numerators: Value, denominator: Size, rounding: str) -> Value:
    halves = {"floor": 0, "round_prefer_floor": denominator - 1, "round_prefer_ceil": denominator}
    return _floor(2 * numerators + halves.get(rounding, 2 * denominator - 1), 2 * denominator)


def _clamped(indices: Value, size: Size) -> Value:
    return op.min(op.max(indices, 0), size - 1)


def _interpolated(
    x: Value,
    axis: int,
    change: _Change,
    numerators: Value,
    denominator: Size,
    is_cubic: bool,
    *,
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,  # is for cropping alone
) -> Value:
    radius, wide = 1 + is_cubic, np.promote_types(x.dtype, np.float32)
    # Antialiasing stretches the filter by as much as the axis shrinks.
    span, unit = (larger(change.down, change.up), change.up) if antialias else (1, 1)
    reach = quotient(radius * span + unit - 1, unit)
    indices = op.unsqueeze(_floor(numerators, denominator), [1]) + (count_up(2 * reach) + 1 - reach)
    gaps = op.cast(op.abs(indices * denominator - op.unsqueeze(numerators, [1])), to=wide)
    t, a = gaps * scalar(unit, wide) / scalar(denominator * span, wide), cubic_coeff_a
    if is_cubic:
        outer = op.where(t < 2, a * (((t - 5) * t + 8) * t - 4), 0)
        weights = op.where(t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, outer)
    else:
        weights = op.relu(1 - t)
    if exclude_outside:
        weights = op.where(op.equal(indices, _clamped(indices, change.old)), weights, 0)
    weights = op.cast(weights / op.reduce_sum(weights, [1]), to=x.dtype)
    neighbours = op.gather(x, _clamped(indices, change.old), axis=axis)
    trailing = list(range(2, x.ndim - axis + 1))
    weights = op.unsqueeze(weights, trailing) if trailing else weights
    return op.reduce_sum(neighbours * weights, [axis + 1], keepdims=0)
