"""Old versions of operators, rewritten in terms of the newest while a graph is lifted.

`onnx.version_converter` is not used: it fails on files whose declared shapes are wrong, and
cannot convert a model past 2 GB. An upgrade takes the old node's inputs and, by keyword, its
attributes with their old defaults. Versions that only gained types or attributes need none.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from onnx.defs import OpSchema

from interchange import op
from interchange.builder.calls import apply
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.graphs import default_attributes

Function = TypeVar("Function", bound=Callable[..., Any])
Upgrade = Callable[[Sequence[Value | None], Mapping[str, Any], int], Sequence[Value]]

_UPGRADES: dict[str, tuple[int, Callable[..., Any]]] = {}


def upgrade(op_type: str, *, before: int) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _UPGRADES[op_type] = before, function
        return function

    return register


def find_upgrade(schema: OpSchema) -> Upgrade | None:
    """The rewrite for this version of an operator, if it differs from the newest."""
    before, function = _UPGRADES.get(schema.name, (0, None))
    if schema.domain or function is None or schema.since_version >= before:
        return None

    def rewrite(
        inputs: Sequence[Value | None], attributes: Mapping[str, Any], output_count: int
    ) -> Sequence[Value]:
        keywords = {**default_attributes(schema), **attributes}
        if "output_count" in inspect.signature(function).parameters:
            keywords["output_count"] = output_count
        results = function(*inputs, **keywords)
        return results if isinstance(results, tuple) else (results,)

    return rewrite


def _with_moved_attributes(
    op_type: str, moved: Sequence[str], /, *inputs: Value, output_count: int, **attributes: Any
) -> tuple[Value, ...]:
    """An operator whose attributes `moved` became its next inputs."""
    more = [attributes.pop(name, None) for name in moved]
    return apply(op_type, [*inputs, *more], attributes, output_count, lenient=True)


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
for _op_type, _before, _moved in [
    ("Clip", 11, ["min", "max"]),
    ("Pad", 11, ["pads", "value"]),
    ("ReduceSum", 13, ["axes"]),
    ("Slice", 10, ["starts", "ends", "axes"]),
    ("Squeeze", 13, ["axes"]),
    ("Unsqueeze", 13, ["axes"]),
    *((f"Reduce{name}", 18, ["axes"]) for name in _REDUCTIONS.split()),
]:
    upgrade(_op_type, before=_before)(partial(_with_moved_attributes, _op_type, _moved))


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
def dropout(x: Value, *, ratio: float, output_count: int) -> tuple[Value, ...]:
    return apply("Dropout", [x], {}, output_count)  # These versions never train.


@upgrade("Scatter", before=12)
def scatter(data: Value, indices: Value, updates: Value, *, axis: int) -> Value:
    return op.scatter_elements(data, indices, updates, axis=axis)


@upgrade("Upsample", before=11)
def upsample(x: Value, scales: Any, *, mode: str) -> Value:
    # onnxruntime rounds down when it enlarges, and Upsample only enlarges.
    return op.resize(
        x,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


@upgrade("Resize", before=13)
def resize(x: Value, *inputs: Value | None, **attributes: Any) -> Value:
    if "nearest_mode" not in attributes:
        assert inputs[0] is not None
        return upsample(x, inputs[0], **attributes)
    if attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn":
        raise BuildError("tf_half_pixel_for_nn has no equal in newer opsets of Resize.")
    # An empty tensor stood for an input that is now omitted.
    given = [None if value is None or value.type.shape == (0,) else value for value in inputs]
    return op.resize(x, *given, **attributes)


@upgrade("RoiAlign", before=16)
def roi_align(*inputs: Value, **attributes: Any) -> Value:
    return op.roi_align(*inputs, coordinate_transformation_mode="output_half_pixel", **attributes)


@upgrade("GridSample", before=20)
def grid_sample(x: Value, grid: Value, *, mode: str, **attributes: Any) -> Value:
    return op.grid_sample(x, grid, mode=mode.removeprefix("bi"), **attributes)


@upgrade("DFT", before=20)
def dft(x: Value, length: Value | None = None, *, axis: int, **attributes: Any) -> Value:
    return op.dft(x, length, np.array(axis), **attributes)


@upgrade("BatchNormalization", before=14)
def batch_normalization(
    *inputs: Value, epsilon: float, momentum: float, output_count: int, spatial: int = 1
) -> Value:
    if output_count > 1 or not spatial:
        raise BuildError("only the spatial inference form of this BatchNormalization is upgraded.")
    return apply("BatchNormalization", inputs, {"epsilon": epsilon, "momentum": momentum})[0]
