"""Checks an exported folder on the inputs that a real decode gives its models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from executor.pipelines.folder import Folder
from executor.pipelines.pipeline import open_folder
from executor.pipelines.trial_decoding import Decode, record, trial_decode
from executor.validation.coverage import coverage_of
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.tolerance import Tolerance, permitted_precision
from executor.validation.report import Report
from executor.validation.results import Fault, Note
from executor.validation.samples import GivenSample
from interchange.files.storage import PathLike
from interchange.graph.queries import all_nodes
from interchange.tensors import Array


def compare_folder(
    folder: Folder,
    given: str | PathLike | None,
    backends: Sequence[str],
    compare: Callable[..., Report],
    **opening: Any,
) -> Report:
    """`given` is a prompt or a recording, and `compare` checks one model on some samples."""
    pipeline = open_folder(folder, "reference", as_shipped=True)
    scores: list[Array] = []
    recorders = record(pipeline, scores)
    right = trial_decode(pipeline, given)
    # A CTC model labels all its frames in one run.
    is_stepwise = len(scores) >= len(right.tokens)
    steps = [x[-1] for x in scores[-len(right.tokens) :]] if is_stepwise else scores[-1]
    nodes = (node for session in pipeline.sessions.values() for node in all_nodes(session.model))
    tolerance = Tolerance().computed_in(*map(permitted_precision, nodes))
    del pipeline

    whole = Report(folder.name)
    for role, path in folder.models.items():
        if recorders[role].feeds:
            runs = recorders[role].steps().items()
            samples = [GivenSample(f"{path.name}, run {n}", feeds) for n, feeds in runs]
            _include(whole, compare(path, feeds=samples), path.name)
        else:
            message = f"The text ended before {path.name} was needed. Give another prompt."
            whole.notes.append(Note(NoteKind.UNCHECKED, message))
    failed = {f.backend for f in whole.faults if f.cause in (Cause.REFUSAL, Cause.CRASH)}
    for backend in (name for name in backends if name not in failed):
        found = trial_decode(open_folder(folder, backend, **opening), given)
        allowed = tolerance.computed_in(whole.backends[backend].precision)
        _judge(whole, backend, found, right, steps, allowed)
    return whole


def _include(whole: Report, part: Report, file: str) -> None:
    start = 1 + max(
        [-1, *(row.position for row in whole.nodes), *(f.position for f in whole.faults)]
    )
    whole.seed, whole.backends = part.seed, part.backends
    whole.samples += part.samples
    whole.faults += (
        replace(f, scope=", ".join(filter(None, (file, f.scope))), position=start + f.position)
        for f in part.faults
    )
    whole.notes += (replace(note, message=f"{file}: {note.message}") for note in part.notes)
    whole.nodes += (replace(row, position=start + row.position) for row in part.nodes)
    whole.outputs += (replace(row, position=start + row.position) for row in part.outputs)
    for key, tally in part.tallies.items():
        whole.tallies[f"{file} {key}"] = tally._replace(name=f"{tally.name} in {file}")
    whole.coverage = coverage_of(whole.tallies)


def _judge(
    report: Report,
    backend: str,
    found: Decode,
    right: Decode,
    scores: Sequence[Array] | Array,
    tolerance: Tolerance,
) -> None:
    pairs = enumerate(zip_longest(found.tokens, right.tokens))
    if (step := next((n for n, (a, b) in pairs if a != b), None)) is None:
        shown = f": {right.text!r}" if right.text else ""
        message = f"All {len(right.tokens)} steps choose as the reference does{shown}."
        report.notes.append(Note(NoteKind.DECODING, message, backend=backend))
        return
    chosen, logits = [right.tokens[step], found.tokens[step]], scores[step]
    margin = float(logits[chosen[0]]) - float(logits[chosen[1]])
    allowed = tolerance.allowance(logits.astype(np.float64), logits.dtype, 0)[chosen].sum()
    message = (
        f"The text parts from the reference's at step {step + 1}, with token {chosen[1]} for "
        f"{chosen[0]}. The reference's margin there is {margin:.3g}"
    )
    if abs(margin) <= allowed or any(fault.backend == backend for fault in report.faults):
        reason = ", which rounding can overturn." if abs(margin) <= allowed else "."
        report.notes.append(Note(NoteKind.DECODING, message + reason, backend=backend))
    else:
        message += ", too wide for the rounding of one step."
        report.faults.append(Fault("decoding", "logits", "", backend, Cause.ROUNDING, message))
