"""Resize and Upsample, one axis at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from math import ceil, floor

import numpy as np

from executor.reference.kernels.arguments import checked_axes, chosen
from executor.reference.kernels.numerics import computes_wide
from executor.reference.kernels.sampling import cubic_weights, linear_weights
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.operators.interpolation import intended_scale
from interchange.tensors import Array


@dataclass(frozen=True)
class _Axis:
    """How one axis changes. `scale` is exact where it comes from sizes, so that ties stay ties."""

    index: int
    old: int
    new: int
    scale: Fraction
    start: float
    end: float

    def unscaled(self, places: Array) -> Array:
        return places * float(self.scale.denominator) / float(self.scale.numerator)

    @property
    def places(self) -> Array:
        return np.arange(self.new, dtype=np.float64)


def _half_pixel(axis: _Axis) -> Array:
    return axis.unscaled(axis.places + 0.5) - 0.5


def _half_pixel_symmetric(axis: _Axis) -> Array:
    offset = float(axis.old - axis.new / axis.scale) / 2
    return np.asarray(_half_pixel(axis) + offset)


def _align_corners(axis: _Axis) -> Array:
    return np.asarray(axis.places * (axis.old - 1) / max(axis.new - 1, 1))


def _crop(axis: _Axis) -> Array:
    fractions = axis.places / (axis.new - 1) if axis.new > 1 else np.array([0.5])
    return (axis.start * (1 - fractions) + axis.end * fractions) * (axis.old - 1)


_COORDINATES: dict[str, Callable[[_Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _half_pixel_symmetric,
    "pytorch_half_pixel": lambda axis: _half_pixel(axis) if axis.new > 1 else axis.places,
    "align_corners": _align_corners,
    "asymmetric": lambda axis: axis.unscaled(axis.places),
    "tf_half_pixel_for_nn": lambda axis: axis.unscaled(axis.places + 0.5),
    "tf_crop_and_resize": _crop,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@kernel("Resize", since=11)
@computes_wide
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: tuple[int, ...] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Array:
    locate = chosen("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    rounding = chosen("nearest_mode", nearest_mode, _ROUNDINGS)
    radius = chosen("mode", mode, {"nearest": 0, "linear": 1, "cubic": 2})
    crops = locate is _crop
    if crops and roi is None:
        raise ValueError("tf_crop_and_resize needs the input roi")
    changes = _changes(x, roi if crops else None, scales, sizes, axes, keep_aspect_ratio_policy)
    lengths = {axis.index: axis.new for axis in changes}
    shape = [lengths.get(index, size) for index, size in enumerate(x.shape)]
    check_tensor_size(shape, x.dtype)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    if x.size == 0:
        raise ValueError("an empty axis cannot be made longer")

    y, outside = x, []
    # Shrinking first keeps every intermediate no larger than the input or the result.
    for axis in sorted(changes, key=lambda axis: (axis.new / axis.old, -axis.index)):
        if axis.scale == 1 and (axis.start, axis.end) == (0, 1):
            continue
        check_tensor_size([axis.new], np.float64)
        places = locate(axis)
        if crops:
            outside.append((axis.index, (places < 0) | (places > axis.old - 1)))
        if radius:
            stretch = max(1 / float(axis.scale), 1.0) if antialias else 1
            taps = _taps(places, axis.old, radius, stretch, cubic_coeff_a, exclude_outside)
            y = _interpolate(y, axis.index, *taps)
        else:
            y = y.take(rounding(places).clip(0, axis.old - 1).astype(np.intp), axis.index)
    for index, where in outside:
        y[(slice(None),) * index + (where,)] = extrapolation_value
    if y.dtype != x.dtype and x.dtype.kind in "iu":
        # The largest 64-bit integer becomes a larger float, which would wrap around.
        limits = np.iinfo(x.dtype)
        y = np.rint(y).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
    return y.astype(x.dtype, copy=False)


def _changes(
    x: Array,
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None,
    axes: tuple[int, ...] | None,
    policy: str,
) -> list[_Axis]:
    indices = checked_axes(axes or range(x.ndim), x.ndim)
    given = [value for value in (scales, sizes) if value is not None and value.size]
    if len(given) != 1 or given[0].shape != (len(indices),):
        raise ValueError(
            f"exactly one of scales and sizes must be given, with {len(indices)} values"
        )
    if roi is not None and roi.shape != (2 * len(indices),):
        raise ValueError(f"roi must have {2 * len(indices)} values")
    bounds = np.repeat([0, 1], len(indices)) if roi is None else roi
    starts, ends = bounds.reshape(2, -1).tolist()
    old = [x.shape[index] for index in indices]
    if given[0] is scales:
        new, factors = _from_scales(old, scales)
    else:
        new, factors = _from_sizes(old, given[0].tolist(), policy)
    return list(map(_Axis, indices, old, new, factors, starts, ends))


def _from_scales(old: list[int], scales: Array) -> tuple[list[int], list[Fraction]]:
    if not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"scales must be positive, not {scales.tolist()}")
    narrow = scales.astype(np.float32)
    # The product is rounded to float32 as in other runtimes, so that 10 times 0.7 is 7 and not 6.
    products = [n * (s if n * s < 2**24 else float(s)) for n, s in zip(old, narrow, strict=True)]
    return list(map(floor, products)), list(map(intended_scale, narrow))


def _from_sizes(old: list[int], sizes: list[int], policy: str) -> tuple[list[int], list[Fraction]]:
    if min(sizes) < 0:
        raise ValueError(f"sizes cannot be negative, as in {sizes}")
    factors = [
        Fraction(n, size) if size else Fraction(1) for n, size in zip(sizes, old, strict=True)
    ]
    policies = {"stretch": None, "not_larger": min(factors), "not_smaller": max(factors)}
    common = chosen("keep_aspect_ratio_policy", policy, policies)
    if common is None:
        return sizes, factors
    return [floor(common * size + Fraction(1, 2)) for size in old], [common] * len(old)


def _taps(
    places: Array, size: int, radius: int, stretch: float, cubic_a: float, exclude_outside: int
) -> tuple[Array, Array]:
    """The indices and the weights of the neighbours of each place, a row for each neighbour."""
    reach = ceil(radius * stretch)
    check_tensor_size((2 * reach, len(places)), np.float64)
    indices = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    distances = (indices - places) / stretch
    weights = linear_weights(distances) if radius == 1 else cubic_weights(distances, cubic_a)
    if exclude_outside:
        weights[(indices < 0) | (indices >= size)] = 0
    totals = weights.sum(0)
    weights /= np.where(totals == 0, 1, totals)
    return indices.clip(0, size - 1).astype(np.intp), weights


def _interpolate(x: Array, axis: int, indices: Array, weights: Array) -> Array:
    if x.dtype.kind in "iub":
        x = x.astype(np.float64)
    weights = weights.astype(x.real.dtype).reshape(weights.shape + (1,) * (x.ndim - axis - 1))
    total: Array = x.take(indices[0], axis)
    total *= weights[0]
    for index, weight in zip(indices[1:], weights[1:], strict=True):
        term = x.take(index, axis)
        term *= weight
        total += term
    return total


@kernel("Resize", since=10)
@kernel("Upsample", since=7)
def upsample(x: Array, scales: Array, *, mode: str) -> Array:
    # These versions do not say where a sample lies. Runtimes agree on the asymmetric rule, and
    # take the nearest element from above when they shrink an axis, but from below otherwise.
    asymmetric = partial(resize, coordinate_transformation_mode="asymmetric")
    if mode != "nearest":
        return asymmetric(x, scales=scales, mode="linear" if mode == "bilinear" else mode)
    shrunk = asymmetric(x, scales=np.minimum(scales, 1), nearest_mode="ceil")
    return asymmetric(shrunk, scales=np.maximum(scales, 1), nearest_mode="floor")
