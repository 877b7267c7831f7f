"""Operators whose attributes became inputs, or whose names, defaults or types changed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from interchange.builder import op
from interchange.builder.calls import NEWEST_OPSET, apply, assume
from interchange.builder.downgrades import HAMMING_BEFORE_29
from interchange.builder.sizes import rank_of
from interchange.builder.upgrades.registry import upgrade
from interchange.builder.value import Value
from interchange.operators.schemas import MOVED_TO_INPUTS


def _with_moved_attributes(
    op_type: str, moved: Sequence[str], /, *inputs: Value, output_count: int, **attributes: Any
) -> tuple[Value, ...]:
    """An operator whose attributes `moved` became its next inputs."""
    more = [attributes.pop(name, None) for name in moved]
    return apply(op_type, [*inputs, *more], attributes, output_count, lenient=True)


def _through_floats(
    op_type: str, wide: type, x: Value, /, axes: Any = None, **attributes: Any
) -> Value:
    """An operator that no longer takes integers."""
    data = x if x.type.is_float else op.cast(x, to=wide)
    (y,) = apply(op_type, [data, axes], attributes, lenient=True)
    return y if x.type.is_float else op.cast(y, to=x.dtype)


for _op_type, (_before, _moved) in MOVED_TO_INPUTS.items():
    upgrade(_op_type, before=_before)(partial(_with_moved_attributes, _op_type, _moved))
upgrade("Erf", before=13)(partial(_through_floats, "Erf", np.float32))
# These replace their upgrades from the loop above.
for _op_type in ("ReduceLogSum", "ReduceLogSumExp"):
    upgrade(_op_type, before=28)(partial(_through_floats, _op_type, np.float64))


def _flattened(op_type: str, x: Value, /, *, axis: int) -> Value:
    # Before opset 13, all the axes from `axis` on formed one distribution.
    if axis == -1 or (x.type.shape is not None and axis == x.ndim - 1):
        return apply(op_type, [x], {"axis": -1})[0]
    (flat,) = apply(op_type, [op.flatten(x, axis=axis)], {"axis": -1})
    return op.reshape(flat, op.shape(x), allowzero=1)


for _op_type in ("Hardmax", "LogSoftmax", "Softmax"):
    upgrade(_op_type, before=13)(partial(_flattened, _op_type))


@upgrade("Split", before=18)
def split(x: Value, split: Any = None, *, axis: int, output_count: int) -> tuple[Value, ...]:
    equal_parts = output_count if split is None else None
    attributes = {"axis": axis, "num_outputs": equal_parts}
    return apply("Split", [x, split], attributes, output_count, lenient=True)


@upgrade("TopK", before=10)
def top_k(x: Value, *, k: int, axis: int) -> tuple[Value, ...]:
    return op.top_k(x, [k], axis=axis)


@upgrade("Dropout", before=12)
def dropout(x: Value, *, ratio: float, output_count: int, version: int) -> tuple[Value, ...]:
    y, *masks = apply("Dropout", [x], {}, output_count)  # These versions never train.
    return y, *(mask if version >= 10 else op.cast(mask, to=x.dtype) for mask in masks)


@upgrade("Scatter", before=12)
def scatter(data: Value, indices: Value, updates: Value, *, axis: int) -> Value:
    return op.scatter_elements(data, indices, updates, axis=axis)


@upgrade("RoiAlign", before=16)
def roi_align(*inputs: Value, **attributes: Any) -> Value:
    return op.roi_align(*inputs, coordinate_transformation_mode="output_half_pixel", **attributes)


@upgrade("GridSample", before=20)
def grid_sample(x: Value, grid: Value, *, mode: str, **attributes: Any) -> Value:
    return op.grid_sample(x, grid, mode=mode.removeprefix("bi"), **attributes)


@upgrade("DFT", before=20)
def dft(x: Value, length: Value | None = None, *, axis: int, **attributes: Any) -> Value:
    return op.dft(x, length, np.array(axis), **attributes)


@upgrade("STFT", before=NEWEST_OPSET + 1)
def stft(x: Value, *inputs: Any, **attributes: Any) -> Value:
    # Exporters also write a real signal without its last axis.
    signal = op.unsqueeze(x, [2]) if rank_of(x) == 2 else x
    return apply("STFT", [signal, *inputs], attributes, lenient=True)[0]


@upgrade("HammingWindow", before=29)
def hamming_window(size: Value, **attributes: Any) -> Value:
    return apply("HammingWindow", [size], HAMMING_BEFORE_29 | attributes)[0]


@upgrade("Gemm", before=29)
def gemm(*inputs: Value | None, **attributes: Any) -> Value:
    (y,) = apply("Gemm", inputs, attributes, lenient=True)
    return y if y.type.shape else assume(y, y.type.with_shape((None, None)))


@upgrade("Mod", before=28)
def mod(a: Value, b: Value, *, fmod: int) -> Value:
    if fmod or not a.type.is_float:
        return apply("Mod", [a, b], {"fmod": fmod}, lenient=True)[0]
    # These versions forbid it, yet files have it, and the reference reads it as opset 28 does.
    rest = op.mod(a, b, fmod=1)
    return op.where(op.less(op.mul(op.sign(rest), op.sign(b)), 0), op.add(rest, b), rest)


@upgrade("OneHot", before=11)
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    # A negative index was out of range, where now it counts from the end.
    whole, count = op.cast(indices, to="int64"), op.cast(op.reshape(depth, []), to="int64")
    return op.one_hot(op.where(op.less(whole, 0), count, whole), depth, values, axis=axis)
