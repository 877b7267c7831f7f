"""Differences that the specification allows, or on which it is silent."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from executor.runtimes.quirks import CLIP_AS_THE_REFERENCE, RECURRENT
from executor.validation.graphs.submodels import NodeRun
from executor.validation.numerics.deviation import difference
from executor.validation.numerics.families import ORDERING
from executor.validation.numerics.tolerance import is_float
from interchange.tensors import Array

# What is left open, and in which elements of the output.
Unspecified = tuple[str, Any]

_CLIP = "whether clip bounds the cell state"
_TAKES_ALPHA = {"affine", "elu", "hardsigmoid", "leakyrelu", "scaledtanh", "thresholdedrelu"}


def set_aside(case: NodeRun, index: int, actual: Any, opset: int, runtime: str) -> tuple[Any, str]:
    """Output `index` with the reference's values wherever any would do, and what was left open."""
    expected = case.outputs[index]
    if not isinstance(actual, np.ndarray) or actual.shape != expected.shape:
        return actual, ""
    reasons = []
    with np.errstate(all="ignore"):
        for reason, where in _open_points(case, index, actual, opset):
            if reason == _CLIP and runtime in CLIP_AS_THE_REFERENCE:
                continue
            if np.any(where & (actual != expected)):
                actual = np.where(where, expected, actual)
                reasons.append(reason)
    return actual, " and ".join(reasons)


def _open_points(case: NodeRun, index: int, actual: Array, opset: int) -> Iterator[Unspecified]:
    op_type = case.node.op_type
    attributes = {name: attribute.value for name, attribute in case.node.attributes.items()}
    expected = case.outputs[index]
    padded: list[Any] = [*case.inputs, None, None]
    x, second = padded[:2]
    if op_type in RECURRENT:
        yield from _recurrent(case, index, attributes)
    elif op_type == "DynamicQuantizeLSTM" and x.shape[1] > 1:
        # In onnxruntime that depends on the threads, and on which rows have ended.
        few_levels = 4 * np.abs(expected).max(initial=0) / 127
        is_near = difference(actual, expected) <= few_levels
        yield "which rows share the range of the quantised state", is_near
    elif op_type in ORDERING and any(is_float(v) and np.isnan(v).any() for v in case.inputs):
        floats = is_float(expected) and op_type not in ("Hardmax", "TopK")
        yield "what NaN does here", np.isnan(expected) if floats else True
    elif op_type == "ReduceMean" and not is_float(x):
        yield "how an integer mean is rounded", difference(actual, expected) <= 1
    elif op_type == "Pow" and not is_float(x):
        yield "an integer to a negative power", second < 0
    elif op_type in ("Div", "Mod") and not is_float(x):
        yield "integer division by zero", second == 0
    elif op_type in ("Cast", "CastLike") and is_float(x) and "int" in expected.dtype.name:
        limits, wide = ml_dtypes.iinfo(expected.dtype), x.astype(np.float64)  # type: ignore[no-untyped-call]
        yield "a cast out of range", ~((wide > limits.min - 1.0) & (wide < limits.max + 1.0))
        if limits.bits < 8:
            yield "how a cast to under 8 bits rounds", wide != np.trunc(wide)
    elif op_type in ("Resize", "Upsample") and opset < 11:
        yield "the coordinates of a resize before opset 11", True
    elif op_type == "TopK" and attributes.get("sorted") == 0:
        axis = attributes.get("axis", -1)
        yield "the order of an unsorted TopK", np.sort(actual, axis) == np.sort(expected, axis)
    elif (
        op_type == "AveragePool"
        and attributes.get("ceil_mode")
        and attributes.get("count_include_pad")
    ):
        inner = np.ones(expected.shape, bool)
        inner[(slice(None),) * 2 + (slice(-1),) * (expected.ndim - 2)] = False
        yield "whether a window's overhang counts in its average", inner
    elif op_type.startswith("Scatter") and attributes.get("reduction", "none") == "none":
        yield (
            "which update to a repeated index wins",
            _repeats(case, attributes) & np.isin(actual, case.inputs[2]),
        )


def _recurrent(case: NodeRun, index: int, attributes: dict[str, Any]) -> Iterator[Unspecified]:
    lengths = case.inputs[4] if len(case.inputs) > 4 else None
    batch_first = attributes.get("layout", 0)
    if lengths is not None and index == 0:
        past = np.arange(case.inputs[0].shape[batch_first])[:, None] >= lengths
        yield (
            "Y past a row's length",
            past.T[..., None, None] if batch_first else past[:, None, :, None],
        )
    elif lengths is not None:
        empty = (lengths == 0)[:, None]
        yield "the final state of a row of length 0", empty[:, None] if batch_first else empty
    if lengths is not None and (lengths != case.inputs[0].shape[batch_first]).any():
        return  # The points below cover every element, and would hide lengths that are ignored.
    if case.node.op_type == "LSTM" and "clip" in attributes:
        yield _CLIP, True
    if attributes.get("input_forget"):
        yield "how input_forget couples the gates", True
    names = [name.lower() for name in attributes.get("activations", ())]
    if "activation_alpha" in attributes and not _TAKES_ALPHA.issuperset(names):
        yield "which activation each alpha and beta belongs to", True


def _repeats(case: NodeRun, attributes: dict[str, Any]) -> bool:
    data, indices = case.inputs[:2]
    if case.node.op_type == "ScatterND":
        rows = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
        return len(np.unique(rows, axis=0)) < len(rows)
    axis = attributes.get("axis", 0)
    return bool((np.diff(np.sort(indices % data.shape[axis], axis), axis=axis) == 0).any())


def is_rounding_tie(case: NodeRun, index: int, actual: Any) -> bool:
    """Whether a quantised result is one step off, as where a quotient lies next to a tie."""
    op_type, expected = case.node.op_type, case.outputs[index]
    requantizes = op_type.startswith(("QLinear", "QGemm"))
    if not (requantizes or op_type.endswith("QuantizeLinear")) or is_float(expected):
        return False
    if not isinstance(actual, np.ndarray) or actual.shape != expected.shape:
        return False
    steps = difference(actual, expected)
    return bool(steps.max() <= 1 and steps.mean() <= (0.2 if requantizes else 0.01))
