"""How the failure of a step is worded."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from executor.reference.steps import Step
from interchange.errors import Error, ExecutionError, LimitError
from interchange.graph.queries import node_label
from interchange.operators import traits
from interchange.tensors import describe_tensor


def failure(step: Step, inputs: Sequence[Any], error: Exception) -> Error | None:
    """A kernel's error with its node and inputs, or None if it was worded further in."""
    where = f"{node_label(step.node)} ({step.operator})"
    if isinstance(error, LimitError) and not isinstance(error.__cause__, LimitError):
        return LimitError(f"{where}: {error}")
    if isinstance(error, Error):
        return None
    if step.kind and traits(step.node).broadcasts and (clash := _clash(inputs)):
        return ExecutionError(f"{where}: cannot broadcast {clash}.")
    cause = str(error).strip().rstrip(".") or type(error).__name__
    return ExecutionError(
        f"{where}: {cause}. Inputs: {', '.join(map(_describe, inputs)) or 'none'}."
    )


def _clash(inputs: Sequence[Any]) -> str | None:
    for a, b in combinations((value for value in inputs if isinstance(value, np.ndarray)), 2):
        sizes = zip(reversed(a.shape), reversed(b.shape), strict=False)
        if any(m != n and 1 not in (m, n) for m, n in sizes):
            return f"{_describe(a)} with {_describe(b)}"
    return None


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return describe_tensor(value.dtype, value.shape)
    if isinstance(value, list | dict):
        return f"{'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "omitted" if value is None else type(value).__name__
