"""Casts and quantisation, with their rounding and wrapping done by arithmetic."""

from typing import Any

import ml_dtypes
import numpy as np

from interchange.autodiff.axes import along
from interchange.builder import op
from interchange.builder.expression import Call
from interchange.builder.sizes import rank_of, static_shape
from interchange.builder.value import Value
from interchange.transforms.rewriting import equivalent


@equivalent("Cast")
def rounded_first(x: Value, *, call: Call, **_: Any) -> Value | None:
    """after arithmetic that leaves the cast nothing to round or wrap"""
    to = call.outputs[0].type.dtype
    if to.kind == "b" and x.dtype.kind in "fiu":
        return ~op.equal(x, 0)
    if to.kind in "iu" and x.dtype.kind == "f":
        return op.cast(op.where(x < 0, op.ceil(x), op.floor(x)), to=to)
    if to.kind in "iu" and x.dtype.kind in "iu" and to.itemsize < 4:
        least, count = int(np.iinfo(to).min), 256**to.itemsize
        rest = op.mod(x if x.dtype.itemsize > 2 else op.cast(x, to=np.int32), count)
        return op.cast(op.mod(op.cast(rest, to=np.int32) - least, count) + least, to=to)
    if to.name in ("float16", "bfloat16") and x.dtype == np.float32:
        return op.cast(_on_grid(x, ml_dtypes.finfo(to)), to=to)  # type: ignore[no-untyped-call]
    return None


def _on_grid(x: Value, grid: Any) -> Value:
    """A logarithm that is off beside a power of two does no harm: both grids hold that power."""
    exponents = np.arange(grid.minexp, grid.maxexp)
    place = op.floor(op.log(op.max(op.abs(x), float(grid.tiny))) / np.log(2)) - grid.minexp
    place = op.clip(op.where(op.is_nan(place), 0, place), 0, len(exponents) - 1)
    spacings = np.float32(2.0 ** np.maximum(exponents - grid.nmant, -126))
    spacing = op.gather(spacings, op.cast(place, to=np.int64))
    y = op.round(x / spacing) * spacing
    return op.where(op.abs(y) > float(grid.max), y * np.inf, y)


@equivalent("QuantizeLinear")
def as_arithmetic(
    x: Value,
    scale: Value,
    zero: Value | None,
    *,
    axis: int,
    call: Call,
    output_dtype: int,
    saturate: int,
) -> Value | None:
    """as Div, Round, Add and Clip"""
    to = call.outputs[0].type.dtype
    if to.kind not in "iu" or rank_of(scale) not in (0, 1) or x.dtype != scale.dtype:
        return None

    def spread(setting: Value) -> Value:
        is_single = static_shape(setting) in ((), (1,))
        return op.reshape(setting, []) if is_single else along(setting, axis, x)

    levels = op.cast(op.round(x / spread(scale)), to=np.float32)
    levels = levels if zero is None else levels + spread(op.cast(zero, to=np.float32))
    return op.cast(op.clip(levels, np.iinfo(to).min, np.iinfo(to).max), to=to)
