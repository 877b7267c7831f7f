"""Runs `compare` and `check_gradients` on each model in a folder that onnxruntime runs.

    python scripts/sweep_models.py FOLDER_OR_FILE... [--results FILE]

It prints each model that does not pass, then the totals. With `--results`, a later run repeats only
the checks that did not pass.
"""

import argparse
import json
import multiprocessing
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import executor as ex
import interchange as ix
from interchange.autodiff.activity import depends_on
from interchange.autodiff.selection import DifferentiableModel
from interchange.builder.weights import weights_of
from interchange.limits import time_limit

SECONDS = 120
"""For each check of each model."""
PASSED, SKIPPED, FAILED = "passed", "does not apply", "failed"

Outcome = tuple[str, str]


def plain_feeds(path: Path, size: int, integer: int) -> dict[str, Any]:
    """Inputs that owe nothing to onnxloom, so that its faults cannot hide a model."""
    graph, rng = onnx.load(path, load_external_data=False).graph, np.random.default_rng(0)
    stored, feeds = {tensor.name for tensor in graph.initializer}, {}
    for value in (value for value in graph.input if value.name not in stored):
        tensor = value.type.tensor_type
        shape = [d.dim_value if d.HasField("dim_value") else size for d in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = rng.uniform(0.1, 0.9, shape) if dtype.kind == "f" else np.full(shape, integer)
        feeds[value.name] = np.asarray(values).astype(dtype)
    return feeds


def accepted_feeds(path: Path) -> dict[str, Any] | None:
    """The first inputs on which stock onnxruntime runs the model: plain ones, or derived ones."""
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with suppress(Exception):
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        for plain in ((2, 1), (1, 0), (4, 2), None):
            with suppress(Exception):
                feeds = plain_feeds(path, *plain) if plain else ex.generate_feeds(path)
                session.run(None, feeds)
                return feeds
    return None


def runs(path: Path) -> Outcome:
    return SKIPPED if accepted_feeds(path) is None else PASSED, ""


def compare(path: Path) -> Outcome:
    """Compares on derived inputs, and on those that onnxruntime was seen to accept."""
    for feeds in (None, accepted_feeds(path)):
        if not (report := ex.compare(path, feeds=feeds, threads=1)).ok:
            return FAILED, str(report)
    return PASSED, ""


def gradients(path: Path) -> Outcome:
    """Checks the gradient of every float output, by each float input and weight that it reads."""
    model = DifferentiableModel(path)
    of = {name: y for name, y in model.outputs.items() if y.type.is_float}
    read = depends_on(of.values())
    inputs = [x for x in model.inputs if x.type.is_float and x.term in read]
    if not (wrt := [x.name or "" for x in (*inputs, *weights_of(of.values()))]):
        return SKIPPED, ""
    report = ex.check_gradients(path, list(of), wrt)
    is_whole = all(found.verdict != "kink" for found in report.derivatives)
    return (PASSED, "") if report.ok and is_whole else (FAILED, str(report))


def attempt(check: Callable[[Path], Outcome], path: Path) -> Outcome:
    try:
        with time_limit(SECONDS), warnings.catch_warnings(action="ignore"):
            return check(path)
    except Exception as error:
        kind = "" if isinstance(error, ix.Error) else "internal "
        return FAILED, f"{kind}{type(error).__name__}: {error}"


def sweep(paths: list[Path], known: dict[str, dict[str, Outcome]]) -> Iterator[Path]:
    """Fills in `known`. One process does the work, until a model crashes it."""
    worker = None
    for path in paths:
        outcomes = known.setdefault(str(path), {})
        for check in (runs, compare, gradients):
            if outcomes.get(check.__name__, (FAILED,))[0] == FAILED:
                worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                try:
                    outcomes[check.__name__] = worker.submit(attempt, check, path).result()
                except BrokenProcessPool:
                    verdict = SKIPPED if check is runs else FAILED
                    outcomes[check.__name__], worker = (verdict, "The process crashed."), None
            if outcomes["runs"][0] != PASSED:
                break
        yield path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    store = arguments.results
    known = json.loads(store.read_text("utf-8")) if store and store.exists() else {}
    paths = [
        path
        for given in arguments.models
        for path in (sorted(given.rglob("*.onnx")) if given.is_dir() else [given])
    ]
    counts: Counter[tuple[str, str]] = Counter()
    for path in sweep(paths, known):
        for check, (verdict, details) in known[str(path)].items():
            counts[check, verdict] += 1
            if verdict == FAILED:
                print(f"{path}: {check}\n{details}\n", flush=True)
        if store:
            store.write_text(json.dumps(known), "utf-8")
    print(f"onnxruntime runs {counts['runs', PASSED]} of {len(paths)} models.")
    for check in ("compare", "gradients"):
        passed = counts[check, PASSED]
        print(f"{check}: {passed} of {passed + counts[check, FAILED]} pass.")


if __name__ == "__main__":
    main()
