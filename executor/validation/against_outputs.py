"""Judges a side of which only the outputs are known."""

from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any

from executor.validation.findings import Findings
from executor.validation.graphs.pieces import Example
from executor.validation.graphs.subject import Subject
from executor.validation.judging.judge import Expectation
from executor.validation.judging.tolerance import Tolerance
from executor.validation.samples import comparable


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
        theirs = comparable(results[name], expectation.native[name], name)
        own = getattr(results[name], "dtype", "")
        bounds = tolerance.computed_in(str(own).removeprefix("torch."))
        deviation = expectation.judge(name, theirs, bounds)
        findings.measured(subject, value, side, deviation, whole=True)
        if deviation.ill_conditioned:
            message = f"{name!r} differs by up to {deviation.error:.3g}, as rounding can make it"
            findings.note("ill-conditioned", message, name, side)
        elif not deviation.agrees:
            expected = expectation.expected() | {name: theirs}
            example = partial(copy, Example(subject.model, dict(expectation.feeds), expected))
            message = f"Against the model on the reference, the {side} side {deviation.problem}"
            findings.fault(subject, value, side, "model", message, example=example)
