"""Runs models on the stock backend, in a process of its own: narrow types crash some runtimes."""

from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.numerics.reference import Feeds
from interchange.errors import ExecutionError

_MOST_TIMINGS, _TIMING_SECONDS = 16, 1


def run(backend: Candidate, model: ir.Model, feeds: Feeds) -> dict[str, Any]:
    try:
        return backend.run(model, feeds, whole=True)
    except RuntimeFailure as failure:
        raise ExecutionError(
            f"{failure}\nIf `onnxloom compare` finds a fault in the original, repair that first. "
            "Otherwise choose another type, or another form of activations."
        ) from None


def seconds(backend: Candidate, model: ir.Model, feeds: Feeds) -> float:
    """The median of a few warm runs, or of fewer where they are slow."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < _MOST_TIMINGS and sum(times) < _TIMING_SECONDS):
        run(backend, model, feeds)
        times.append(backend.seconds)
    return float(np.median(times[1:]))
