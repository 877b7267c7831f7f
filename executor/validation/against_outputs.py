"""Judges a side of which only the outputs are known."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from executor.data.conversion import as_array
from executor.validation.findings import Findings
from executor.validation.graphs.pieces import Example
from executor.validation.graphs.subject import Subject
from executor.validation.judging.expectation import Expectation
from executor.validation.judging.tolerance import Tolerance


def check_outputs(
    subject: Subject,
    expectation: Expectation,
    results: Mapping[str, Any],
    side: str,
    tolerance: Tolerance,
    findings: Findings,
) -> None:
    """Nothing tells where such a side goes astray, so the fault is at the output's own node."""
    # Nor does anything tell how it was computed, and float32 is the usual way.
    tolerance = tolerance.computed_in("float32")
    for value in subject.model.graph.outputs:
        if (name := value.name or "") not in results:
            continue
        theirs = _comparable(results[name], expectation.native[name], name)
        own = getattr(results[name], "dtype", "")
        bounds = tolerance.computed_in(str(own).removeprefix("torch."))
        deviation = expectation.judge(name, theirs, bounds)
        findings.measured(subject, value, side, deviation, whole=True)
        if deviation.ill_conditioned:
            findings.note_rounding(name, side, deviation)
        elif not deviation.agrees:
            expected = expectation.expected() | {name: theirs}
            example = partial(copy, Example(subject.model, dict(expectation.feeds), expected))
            message = f"Against the model on the reference, the {side} side {deviation.problem}"
            findings.fault(subject, value, side, "model", message, example=example)


def _comparable(value: Any, like: Any, name: str) -> Any:
    """An expected output in the type of the model's own."""
    if isinstance(like, list) and isinstance(value, list | tuple) and len(value) == len(like):
        return [_comparable(*pair, name) for pair in zip(value, like, strict=True)]
    if not isinstance(like, np.ndarray):
        return value
    return as_array(value, like.dtype, f"The expected output {name!r}")
