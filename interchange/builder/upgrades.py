"""Old versions of operators, rewritten in terms of the newest while a graph is lifted.

`onnx.version_converter` is not used: it fails on files whose declared shapes are wrong, and
cannot convert a model past 2 GB. An upgrade takes the old node's inputs and, by keyword, its
attributes with their old defaults. It may ask for `output_count` and `version`. Versions that only
gained types or attributes need no upgrade.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from onnx.defs import OpSchema

from interchange import op
from interchange.builder.calls import NEWEST_OPSET, apply
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import as_value
from interchange.builder.sizes import as_shape, rank_of, reshape_like, size_of
from interchange.builder.value import Operand, Value
from interchange.graphs import default_attributes

Function = TypeVar("Function", bound=Callable[..., Any])
Upgrade = Callable[[Sequence[Value | None], Mapping[str, Any], int], Sequence[Value]]

_UPGRADES: dict[str, tuple[int, Callable[..., Any]]] = {}


def upgrade(op_type: str, *, before: int) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        _UPGRADES[op_type] = before, function
        return function

    return register


@cache
def find_upgrade(schema: OpSchema) -> Upgrade | None:
    """The rewrite for this version of an operator, if it differs from the newest."""
    before, function = _UPGRADES.get(schema.name, (0, None))
    if schema.domain or function is None or schema.since_version >= before:
        return None
    parameters = inspect.signature(function).parameters

    def rewrite(
        inputs: Sequence[Value | None], attributes: Mapping[str, Any], output_count: int
    ) -> Sequence[Value]:
        offered = {"output_count": output_count, "version": schema.since_version}
        asked = {name: value for name, value in offered.items() if name in parameters}
        results = function(*inputs, **{**default_attributes(schema), **attributes, **asked})
        return results if isinstance(results, tuple) else (results,)

    return rewrite


def _with_moved_attributes(
    op_type: str, moved: Sequence[str], /, *inputs: Value, output_count: int, **attributes: Any
) -> tuple[Value, ...]:
    """An operator whose attributes `moved` became its next inputs."""
    more = [attributes.pop(name, None) for name in moved]
    return apply(op_type, [*inputs, *more], attributes, output_count, lenient=True)


def _through_floats(op_type: str, x: Value, /, axes: Any = None, **attributes: Any) -> Value:
    """An operator that no longer takes integers."""
    wide = np.float32 if op_type == "Erf" else np.float64
    data = x if x.type.is_float else op.cast(x, to=wide)
    (y,) = apply(op_type, [data, axes], attributes, lenient=True)
    return y if x.type.is_float else op.cast(y, to=x.dtype)


for _op_type, _before in [("Erf", 13), ("ReduceLogSum", 28), ("ReduceLogSumExp", 28)]:
    upgrade(_op_type, before=_before)(partial(_through_floats, _op_type))

_REDUCTIONS = "L1 L2 Max Mean Min Prod SumSquare"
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
def dropout(x: Value, *, ratio: float, output_count: int, version: int) -> tuple[Value, ...]:
    y, *masks = apply("Dropout", [x], {}, output_count)  # These versions never train.
    return y, *(mask if version >= 10 else op.cast(mask, to=x.dtype) for mask in masks)


@upgrade("Scatter", before=12)
def scatter(data: Value, indices: Value, updates: Value, *, axis: int) -> Value:
    return op.scatter_elements(data, indices, updates, axis=axis)


@upgrade("Upsample", before=11)
def upsample(x: Value, scales: Any, *, mode: str) -> Value:
    resized = partial(op.resize, coordinate_transformation_mode="asymmetric")
    scales = as_value(scales, np.float32)
    if mode != "nearest":
        return resized(x, None, scales, mode=mode.removeprefix("bi"))
    # Runtimes take the nearest element from above where they shrink an axis, else from below.
    known = exact_value(scales.term)
    if known is not None and (known.min() >= 1 or known.max() <= 1):
        return resized(x, None, scales, nearest_mode="floor" if known.min() >= 1 else "ceil")
    shrunk = resized(x, None, op.min(scales, 1), nearest_mode="ceil")
    return resized(shrunk, None, op.max(scales, 1), nearest_mode="floor")


@upgrade("Resize", before=13)
def resize(x: Value, *inputs: Value | None, **attributes: Any) -> Value:
    if "nearest_mode" not in attributes:
        assert inputs[0] is not None
        return upsample(x, inputs[0], **attributes)
    # An empty tensor stood for an input that is now omitted.
    given = [None if value is None or value.type.shape == (0,) else value for value in inputs]
    if attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn":
        return _resize_at_midpoints(x, *given[1:], **attributes)
    return op.resize(x, *given, **attributes)


def _resize_at_midpoints(
    x: Value, scales: Value | None, sizes: Value | None = None, **attributes: Any
) -> Value:
    # The places (i + 0.5) / scale are the odd ones of an asymmetric resize to twice the length.
    attributes["coordinate_transformation_mode"] = "asymmetric"
    if sizes is not None:
        steps = op.where(op.equal(sizes, op.shape(x)), 1, 2)
        doubled = op.resize(x, None, None, op.mul(sizes, steps), **attributes)
    else:
        assert scales is not None
        steps = op.where(op.equal(scales, 1), 1, 2)
        doubled = op.resize(x, None, op.mul(scales, op.cast(steps, to="float32")), **attributes)
    return op.slice(doubled, op.sub(steps, 1), op.shape(doubled), None, steps)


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
    return op.hamming_window(size, alpha=25 / 46, beta=21 / 46, **attributes)


@upgrade("Gemm", before=29)
def gemm(*inputs: Value | None, **attributes: Any) -> Value:
    (y,) = apply("Gemm", inputs, attributes, lenient=True)
    y.term.type = y.type.with_shape(y.type.shape or (None, None)).with_symbols()
    return y


@upgrade("OneHot", before=11)
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    # A negative index was out of range, where now it counts from the end.
    whole, count = op.cast(indices, to="int64"), op.cast(op.reshape(depth, []), to="int64")
    return op.one_hot(op.where(op.less(whole, 0), count, whole), depth, values, axis=axis)


@upgrade("GroupNormalization", before=21)
def group_normalization(
    x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int
) -> Value:
    # This version has one scale and one bias for each group, not for each channel.
    groups = op.reshape(x, [0, num_groups, -1])
    return reshape_like(op.instance_normalization(groups, scale, bias, epsilon=epsilon), x)


@upgrade("BatchNormalization", before=14)
def batch_normalization(
    x: Value, *parameters: Value, output_count: int, spatial: int = 1, **attributes: Any
) -> tuple[Value, ...]:
    if not spatial:
        # Each element of an image has statistics of its own, as if it were a channel.
        vectors = (op.reshape(parameter, [-1]) for parameter in parameters)
        y, *rest = batch_normalization(
            op.flatten(x), *vectors, output_count=output_count, **attributes
        )
        return reshape_like(y, x), *(reshape_like(value, parameters[2]) for value in rest)
    if output_count == 1:
        return apply("BatchNormalization", [x, *parameters], attributes, lenient=True)
    # A node that lists more outputs trains. The last two are the statistics of the batch.
    results = apply("BatchNormalization", [x, *parameters], attributes | {"training_mode": 1}, 3)
    channels = op.reshape(x, [0, 0, -1])
    mean = op.reduce_mean(channels, [0, 2])
    centered = op.sub(channels, mean)
    variance = op.reduce_mean(op.mul(centered, centered), [0, 2], keepdims=0)
    return *results, op.reshape(mean, [-1]), variance


@upgrade("Scan", before=9)
def scan(
    lengths: Value | None,
    *inputs: Value,
    body: Callable[..., Sequence[Value]],
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> tuple[Value, ...]:
    """This version scans each row of a batch, up to a length of its own."""
    count = len(inputs) - num_scan_inputs

    def whole_row(*row: Value) -> tuple[Value, ...]:
        settings = {"num_scan_inputs": num_scan_inputs, "scan_input_directions": directions}
        return apply("Scan", row, {"body": body, **settings})

    if lengths is None:
        return op.scan(*inputs, body=whole_row, num_scan_inputs=len(inputs))

    def step(*arguments: Value) -> list[Value]:
        *taken, is_within = arguments
        results = body(*taken)
        idle: list[Operand] = [*taken[:count], *[0] * (len(results) - count)]
        return [op.where(is_within, new, old) for new, old in zip(results, idle, strict=True)]

    def ragged_row(*row: Value) -> tuple[Value, ...]:
        return op.scan(*row, body=step, num_scan_inputs=num_scan_inputs + 1)

    sequences = [
        op.reverse_sequence(x, lengths, batch_axis=0, time_axis=1) if is_reversed else x
        for x, is_reversed in zip(inputs[count:], directions or [0] * num_scan_inputs, strict=True)
    ]
    times = op.range(0, op.reshape(as_shape([size_of(sequences[0], 1)]), []), 1)
    rows = [*inputs[:count], *sequences, op.less(times, op.unsqueeze(lengths, [1]))]
    return op.scan(*rows, body=ragged_row, num_scan_inputs=len(rows))
