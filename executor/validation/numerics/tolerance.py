"""How far a tensor may be from the reference's."""

from dataclasses import dataclass, replace
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from interchange.errors import InputError
from interchange.tensors import FLOAT_TYPES, Array


class _Precision(NamedTuple):
    spacing: float
    """The distance from 1 to the next number."""
    rtol: float
    """The relative error of a sound kernel. One for a half type sums in float32, and so stays
    within 4 spacings. The others sum in their own type, and get far more."""
    least: float
    """A smaller number may be lost, since runtimes flush denormal numbers to zero."""


_PRECISIONS = {
    "float64": _Precision(2.0**-52, 1e-9, 2.0**-1022),
    "float32": _Precision(2.0**-23, 3e-5, 2.0**-126),
    "tf32": _Precision(2.0**-10, 4e-3, 2.0**-126),
    "float16": _Precision(2.0**-10, 4e-3, 2.0**-24),
    "bfloat16": _Precision(2.0**-7, 3e-2, 2.0**-126),
    # Beside one outlier, the levels of a block of 32 err by 1.3% of its size. This is 4 times that.
    "int8": _Precision(1 / 127, 5e-2, 2.0**-126),
}
_ACCURACY_LEVELS = {2: "float16", 3: "bfloat16", 4: "int8"}
_EXACT = _Precision(0, 0, 0)
# Another order of summation gives another rounding error: this is how much larger it may be.
NOISE_MARGIN = 8
# Polynomial approximations of Erf, Tanh and their like stay within this many spacings at 1.
APPROXIMATION_SPACINGS = 8
# Values beyond this stand for infinity, as in attention masks. They say nothing of the scale.
SENTINEL = 1e30
# Values this many times a tensor's lower quartile are outliers, and not part of its bulk.
_OUTLIER_RATIO = 1000
# A bulk below this share of the outliers is lost beside them in float32, which has 7 digits.
_LEAST_BULK = 1e-8


@dataclass(frozen=True)
class Tolerance:
    """The user's bounds, or else bounds that follow from the precision and the tensor."""

    rtol: float | None = None
    atol: float | None = None
    precision: str = "as declared"
    """A precision that was computed in, which counts where it is coarser than the tensor's."""
    strictness: float = 1.0
    """Divides the relative error that is allowed."""

    def __post_init__(self) -> None:
        for name, bound in (("rtol", self.rtol), ("atol", self.atol)):
            if bound is not None and not 0 <= bound < inf:
                raise InputError(f"{name} must be a number of 0 or more, not {bound!r}.")

    @property
    def is_explicit(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def computed_in(self, *precisions: str | None) -> "Tolerance":
        coarsest = max(
            [self.precision, *filter(None, precisions)],
            key=lambda name: _PRECISIONS.get(name, _EXACT),
        )
        return replace(self, precision=coarsest)

    def spacing(self, dtype: np.dtype[Any]) -> float:
        return self._row(dtype).spacing

    def relative(self, dtype: np.dtype[Any]) -> float:
        return max(self._row(dtype).rtol, self.rtol or 0)

    def is_coarse(self, dtype: np.dtype[Any]) -> bool:
        """Whether a tensor was computed with fewer digits than float32 has."""
        return self.spacing(dtype) > _PRECISIONS["float32"].spacing

    def _row(self, dtype: np.dtype[Any]) -> _Precision:
        return max(_PRECISIONS[dtype.name], _PRECISIONS.get(self.precision, _EXACT))

    def allowance(self, expected: Array, dtype: np.dtype[Any], floor: float) -> Array:
        """The error allowed in each element, before the reference's own is added."""
        size = np.abs(expected)
        if self.is_explicit:
            rtol = self.rtol or 0.0
            return rtol * size + (rtol * scale_of(size) if self.atol is None else self.atol)
        spacing, rtol, least = self._row(dtype)
        scale = _scale_of_bulk(size) if self.strictness > 1 else scale_of(size)
        return rtol / self.strictness * (size + scale) + floor * spacing + least


def permitted_precision(node: ir.Node) -> str | None:
    """The coarser type in which a node allows runtimes to compute it."""
    return _ACCURACY_LEVELS.get(node.attributes.get_int("accuracy_level", 0))


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in FLOAT_TYPES


def scale_of(values: Array) -> float:
    """The root mean square of the ordinary values."""
    flat = np.asarray(values, np.float64).reshape(-1)
    total = float(flat @ flat)
    if not total < SENTINEL**2:
        flat = flat[np.abs(flat) < SENTINEL]
        total = float(flat @ flat)
    return sqrt(total / max(flat.size, 1))


def _scale_of_bulk(sizes: Array) -> float:
    """Like `scale_of`, but outliers such as a mask's -1e9 do not hide the values beside them."""
    scale, nonzero = scale_of(sizes), sizes[sizes > 0]
    bulk = _OUTLIER_RATIO * float(np.quantile(nonzero, 0.25)) if nonzero.size else scale
    return min(scale, max(bulk, _LEAST_BULK * scale))
