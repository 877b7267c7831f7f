"""Changes of resolution."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import Size, as_shape
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops import pooling
from interchange.ops.arguments import Sizes, as_size, choice, flag, positive
from interchange.ops.creation import arange
from interchange.ops.promotion import FLOAT32, FLOAT64, INT64, floats, to, with_upcast
from interchange.ops.shape import product

__all__ = ["interpolate", "pixel_shuffle", "pixel_unshuffle"]

_SMOOTH = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
"""The modes that blend neighbours, and the number of dimensions that each is for."""
_AREA = (pooling.adaptive_avg_pool1d, pooling.adaptive_avg_pool2d, pooling.adaptive_avg_pool3d)


def interpolate(
    input: Operand,
    size: Sizes = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    """Resamples [batch, channels, ...] to a `size` or by a `scale_factor`. `mode` is `nearest`,
    `nearest-exact`, `linear`, `bilinear`, `bicubic`, `trilinear` or `area`."""
    x = as_value(input)
    count = x.ndim - 2
    choice(mode, "mode", ("nearest", "nearest-exact", "area", *_SMOOTH))
    if count not in (1, 2, 3) or _SMOOTH.get(mode, count) != count:
        raise BuildError(f"mode={mode!r} does not suit [batch, channels, ...] of {x.type}.")
    if (align_corners is not None and mode not in _SMOOTH) or (
        antialias and _SMOOTH.get(mode) != 2
    ):
        raise BuildError(f"align_corners or antialias means nothing with mode={mode!r}.")
    sizes, factors = _targets(x, size, scale_factor)
    is_whole = factors is not None and all(factor % 1 == 0 for factor in factors)
    factors = None if (recompute_scale_factor or align_corners) and not is_whole else factors
    if mode == "area":
        return _AREA[count - 1](x, sizes)
    if mode not in _SMOOTH and not (is_whole and x.dtype == FLOAT32):
        for axis, new in enumerate(sizes):
            factor = factors[axis] if factors else None
            places = _nearest(x.size(2 + axis), new, factor, mode != "nearest")
            x = op.gather(x, places, axis=2 + axis)
        return x
    settings = _settings(mode, bool(align_corners), flag(antialias, "antialias"))
    (x,) = floats(x)
    if factors is None:
        return with_upcast(
            lambda v: op.resize(v, sizes=as_shape([*x.size()[:2], *sizes]), **settings), x
        )
    scales = np.array([1, 1, *factors], np.float32)
    is_exact = scales[2:].tolist() == factors
    if not is_exact:  # Rounded down, a scale could lose the last element.
        scales[2:] = np.nextafter(scales[2:], np.float32(np.inf))
    y = with_upcast(lambda v: op.resize(v, scales=scales, **settings), x)
    return y if is_exact else y[:, :, *(slice(new) for new in sizes)]


def _targets(x: Value, size: Sizes, factor: Any) -> tuple[list[Size], list[float] | None]:
    count, given = x.ndim - 2, factor if size is None else size
    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given] * count
    if (size is None) == (factor is None) or len(listed) != count:
        raise BuildError(f"interpolate needs either size or scale_factor, for {count} dimensions.")
    factors = [float(each) for each in listed] if size is None else None
    sizes = list(map(_scaled, x.size()[2:], factors) if factors else map(as_size, listed))
    if any(isinstance(each, int | float) and each <= 0 for each in (*sizes, *(factors or ()))):
        raise BuildError(f"Resizing {x.type} with {given} would leave nothing.")
    return sizes, factors


def _scaled(size: Size, factor: float) -> Size:
    if factor % 1 == 0:
        return size * int(factor)
    return (
        math.floor(size * factor)
        if isinstance(size, int)
        else to(to(size, FLOAT64) * factor, INT64)
    )


def _nearest(old: Size, new: Size, factor: float | None, is_centered: bool) -> Value:
    """The sources in PyTorch's float32 arithmetic. Resize rounds otherwise, and picks others."""
    step = to(old, FLOAT32) / to(new, FLOAT32) if factor is None else 1 / factor
    places = to(arange(new), FLOAT32)
    return op.min(to((places + 0.5 if is_centered else places) * step, INT64), old - 1)


def _settings(mode: str, align_corners: bool, antialias: int) -> dict[str, Any]:
    if mode not in _SMOOTH:  # At whole factors, both kinds of nearest just repeat.
        return {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
        "antialias": antialias,
        "exclude_outside": antialias,
        "cubic_coeff_a": -0.5 if antialias else -0.75,
    }


def pixel_shuffle(input: Operand, upscale_factor: int) -> Value:
    """Turns [..., channels * r * r, h, w] into [..., channels, h * r, w * r]."""
    x, r = as_value(input), positive(upscale_factor, "upscale_factor")
    _check_multiples("pixel_shuffle", x, {-3: r * r})
    *batch, channels, h, w = x.size()
    images = x if x.ndim == 4 else x.reshape(product(batch), channels, h, w)
    y = with_upcast(lambda v: op.depth_to_space(v, blocksize=r, mode="CRD"), images)
    return y if x.ndim == 4 else y.reshape(*batch, channels // (r * r), h * r, w * r)


def pixel_unshuffle(input: Operand, downscale_factor: int) -> Value:
    """The reverse of `pixel_shuffle`."""
    x, r = as_value(input), positive(downscale_factor, "downscale_factor")
    _check_multiples("pixel_unshuffle", x, {-2: r, -1: r})
    *batch, channels, h, w = x.size()
    blocks = x.reshape(product([*batch, channels]), h // r, r, w // r, r)
    return blocks.permute(0, 2, 4, 1, 3).reshape(*batch, channels * r * r, h // r, w // r)


def _check_multiples(function: str, x: Value, divisors: dict[int, int]) -> None:
    for dim, divisor in divisors.items():
        if x.ndim < 3 or (isinstance(size := x.shape[dim], int) and size % divisor):
            raise BuildError(
                f"{function} needs [..., channels, h, w] with a multiple of {divisor} in dimension "
                f"{dim}, not {x.type}."
            )
