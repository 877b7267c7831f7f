"""Prints how each usable backend does on ONNX's node tests, as the table in docs/backends.md.

python scripts/run_node_tests.py [BACKEND]...
"""

import sys
import warnings
from collections import Counter
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from executor.runtimes.base import Settings
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.comparison import chosen_backends
from executor.validation.kinds import Cause

OUTCOMES = ("Right", "Wrong", "Refused", "Too new", "Crashed")


def as_value(stored: Any) -> Any:
    if isinstance(stored, onnx.TensorProto):
        return onnx.numpy_helper.to_array(stored)
    return np.asarray(stored) if isinstance(stored, np.generic) else stored


def matches(actual: Any, expected: Any, case: Any) -> bool:
    if isinstance(expected, list):
        is_alike = isinstance(actual, list) and len(actual) == len(expected)
        return is_alike and all(matches(a, b, case) for a, b in zip(actual, expected, strict=True))
    if expected is None or actual is None:
        return actual is expected
    if np.shape(actual) != expected.shape or actual.dtype != expected.dtype:
        return False
    if expected.dtype.kind in "OUbiuc":
        return np.array_equal(actual, expected)
    # As in ONNX's runner: a case's own tolerance is finer than a step of bfloat16.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    return np.allclose(actual.astype(float), expected.astype(float), rtol, case.atol, True)


def outcome(case: Any, candidate: Candidate) -> str:
    model = case.model
    inputs, outputs = (list(map(as_value, side)) for side in case.data_sets[0])
    feeds = dict(zip((value.name for value in model.graph.input), inputs, strict=False))
    try:
        results = candidate.run(model.SerializeToString(), feeds)
    except RuntimeFailure as failure:
        if failure.cause is Cause.CRASH:
            return "Crashed"
        opsets = {entry.domain: entry.version for entry in model.opset_import}
        return "Too new" if candidate.version_problem(opsets, model.ir_version) else "Refused"
    return "Right" if matches(list(results.values()), outputs, case) else "Wrong"


def main() -> None:
    with warnings.catch_warnings(action="ignore"):
        # The draws of these are those of one generator.
        cases = [case for case in load_model_tests(kind="node") if "bernoulli" not in case.name]
    print(f"| Backend | Version | {' | '.join(OUTCOMES)} |\n|---|---|{'--:|' * len(OUTCOMES)}")
    for name in sys.argv[1:] or ["reference", *chosen_backends("all")]:
        with Candidate(name, Settings()) as candidate:
            candidate.version_problem({"": 18}, 8)
            version = candidate.description.version
            counts = Counter(outcome(case, candidate) for case in cases)
        print(
            f"| `{name}` | {version} | {' | '.join(f'{counts[o]:,}' for o in OUTCOMES)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
