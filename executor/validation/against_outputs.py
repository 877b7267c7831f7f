"""Checks a side of which only the outputs are known."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.conversion import as_array
from executor.validation.context import Context
from executor.validation.graphs.submodels import Example
from executor.validation.kinds import Cause
from executor.validation.numerics.casting import kind_of
from executor.validation.numerics.expectation import Expectation
from executor.validation.positions import RealPositions
from interchange.errors import InputError
from interchange.graph.queries import named_values


def check_outputs(
    context: Context,
    expectation: Expectation,
    results: Mapping[str, Any],
    side: str,
    positions: RealPositions,
    *,
    are_typed: bool,
) -> list[ir.Value]:
    """Returns the tensors that are wrong. Each fault is at the tensor's own node.

    Results that `are_typed` have their types on purpose: there, 1.0 does not stand for 1 or True.
    """
    findings = context.findings
    # Nor does anything tell how it was computed, and float32 is the usual way.
    tolerance = context.tolerance.computed_in("float32")
    values, wrong = named_values(expectation.reference.model.graph), []
    for name in filter(results.__contains__, expectation.reference.outputs):
        value = values[name]
        theirs = _comparable(results[name], expectation.native[name], name, are_typed)
        own = getattr(results[name], "dtype", "")
        bounds = tolerance.computed_in(str(own).removeprefix("torch."))
        deviation = expectation.assess(name, theirs, bounds)
        if not deviation.agrees and (is_real := positions.of_port(name, theirs)) is not None:
            padded, deviation = deviation, expectation.assess(name, theirs, bounds, is_real=is_real)
            if deviation.agrees:
                findings.note_padding(name, padded, side)
        findings.measured(value, side, deviation, whole=True)
        if deviation.ill_conditioned:
            findings.note_rounding(f"{name!r} differs by up to {deviation.error:.3g}", name, side)
        elif not deviation.agrees:
            example = Example.of(expectation)
            example.expected[name] = theirs
            message = f"Against the model on the reference, the {side} side {deviation.problem}"
            if _is_too_wide(theirs, expectation.native[name]):
                message += ", which cannot hold its values"
            repro = example if value.is_graph_output() else None
            findings.fault(value, side, Cause.MODEL, message, example=repro)
            wrong.append(value)
    findings.note_float64_failure(expectation.float64_failure)
    return wrong


def _comparable(value: Any, like: Any, name: str, is_typed: bool) -> Any:
    """An expected output in the model's own type. A tensor that does not fit keeps its type."""
    if isinstance(like, list) and isinstance(value, list | tuple) and len(value) == len(like):
        return [_comparable(*pair, name, is_typed) for pair in zip(value, like, strict=True)]
    if not isinstance(like, np.ndarray):
        return value
    if is_typed and isinstance(value, np.ndarray) and kind_of(value.dtype) != kind_of(like.dtype):
        return value
    label = f"The expected output {name!r}"
    try:
        return as_array(value, like.dtype, label)
    except InputError:
        if not hasattr(value, "dtype"):
            raise
        return as_array(value, None, label)


def _is_too_wide(theirs: Any, native: Any) -> bool:
    if not isinstance(theirs, np.ndarray) or not isinstance(native, np.ndarray):
        return False
    return theirs.dtype != native.dtype and kind_of(theirs.dtype) == kind_of(native.dtype)
