"""Finds results that are too large for their half type, which a runtime on a CPU may hide."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.against_runtimes.observation import NonFiniteOrigin
from executor.validation.context import Context
from executor.validation.graphs.submodels import Example
from executor.validation.kinds import REFERENCE, Cause, NoteKind
from executor.validation.numerics.deviation import measure
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.tolerance import SENTINEL
from interchange.errors import ExecutionError
from interchange.tensors import HALF_TYPES


def check_overflow(
    context: Context, expect: Callable[[], Expectation], origins: Iterable[NonFiniteOrigin]
) -> None:
    """Runs in float64 with nothing but the overflows put in, to see whether they do harm.

    Many do none: a masked score may as well be -inf, and 1 / (1 + inf) is the right sigmoid.
    """
    suspects = {origin.value: origin.dtype for origin in origins if origin.dtype in HALF_TYPES}
    if not suspects or context.findings.has_fault(Cause.PRECISION):
        return
    expectation, sizes = expect(), dict[ir.Value, float]()
    tolerance = context.tolerance.computed_in(next(iter(suspects.values())).name)

    def harm(values: Collection[ir.Value]) -> str:
        def overflow(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            for index, (value, exact) in enumerate(zip(node.outputs, outputs, strict=False)):
                if value in values:
                    narrow = exact.astype(suspects[value])
                    if (is_lost := np.isinf(narrow) & np.isfinite(exact)).any():
                        sizes[value] = float(np.abs(exact[is_lost]).max())
                        outputs[index] = np.where(is_lost, narrow.astype(exact.dtype), exact)

        with suppress(ExecutionError):
            for name, result in expectation.reference.exact(expectation.feeds, overflow).items():
                if not (
                    off := measure(result, expectation.exact[name], tolerance=tolerance)
                ).agrees:
                    return f"{name!r} {off.problem}"
        return ""

    def excess(value: ir.Value) -> str:
        return f"reaches {sizes[value]:.3g}, which overflows {suspects[value].name}"

    if not (problem := harm(suspects)):
        for value in [value for value, size in sizes.items() if size < SENTINEL][:1]:
            message = f"it {excess(value)}, but no output shows that"
            context.findings.note(NoteKind.NONFINITE, message, value.producer() or "")
        return
    overflowing = list(sizes)
    value = next((v for v in overflowing[:-1] if harm([v])), overflowing[-1])
    if context.findings.is_blamed(value):
        return
    message = (
        f"It {excess(value)}. A runtime that computes wider hides that; on any other, {problem}. "
        "Keep this part in float32"
    )
    example = Example.of(expectation)
    context.findings.fault(value, REFERENCE, Cause.PRECISION, message, example=example)
