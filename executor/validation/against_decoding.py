"""Checks an exported folder on the inputs that a real decode gives its models."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from executor.decoding.settings import Settings
from executor.decoding.stage import logits_of
from executor.pipelines.aligned import AlignedListener
from executor.pipelines.attending import AttendingListener
from executor.pipelines.folder import Folder
from executor.pipelines.generation import Request
from executor.pipelines.pipeline import Pipeline, open_folder
from executor.pipelines.recordings import open_recording
from executor.pipelines.transcription import listener_for
from executor.runtimes.base import Runtime
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.tolerance import Tolerance, permitted_precision
from executor.validation.report import Report
from executor.validation.results import Fault, Note
from executor.validation.samples import GivenSample
from interchange.errors import InputError
from interchange.files.storage import PathLike
from interchange.graph.queries import all_nodes
from interchange.tensors import Array

_PROMPT = "Translate to German: The old keeper climbed the stairs of the lighthouse, and"
_TOKENS = 24
_SECONDS = 3


class _Recorder:
    """A runtime that keeps the feeds of each run, and adds its scores to a shared list."""

    def __init__(self, runtime: Runtime, logits: str | None, scores: list[Array]) -> None:
        self._runtime, self._logits, self._scores = runtime, logits, scores
        self.feeds: list[dict[str, Any]] = []

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        results = self._runtime.run(feeds, outputs)
        self.feeds.append(dict(feeds))
        if self._logits in outputs:
            logits = results[outputs.index(self._logits or "")]
            self._scores.append(logits.reshape(-1, logits.shape[-1]))
        return results

    def samples(self, file: str) -> Iterator[GivenSample]:
        """The step with the emptiest cache, and the last one."""
        sizes = [sum(np.size(x) for x in feeds.values()) for feeds in self.feeds]
        first = len(sizes) - 1 - int(np.argmin(sizes[::-1]))
        for number in dict.fromkeys((first, len(sizes) - 1)):
            yield GivenSample(f"{file}, run {number + 1}", self.feeds[number])


class _Decode(NamedTuple):
    tokens: list[int]
    """Each step's choice: a token, with the one that ends the text, or a frame's label."""
    text: str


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
    recorders = {}
    for role, session in pipeline.sessions.items():
        logits = None if role == "encoder" else logits_of(session)
        session.runtime = recorders[role] = _Recorder(session.runtime, logits, scores)
    right = _decode(pipeline, given)
    # A CTC model labels all its frames in one run.
    is_stepwise = len(scores) >= len(right.tokens)
    steps = [x[-1] for x in scores[-len(right.tokens) :]] if is_stepwise else scores[-1]
    nodes = (node for session in pipeline.sessions.values() for node in all_nodes(session.model))
    tolerance = Tolerance().computed_in(*map(permitted_precision, nodes))
    del pipeline

    whole = Report(folder.name)
    for role, path in folder.models.items():
        if recorders[role].feeds:
            _include(
                whole, compare(path, feeds=list(recorders[role].samples(path.name))), path.name
            )
        else:
            message = f"The text ended before {path.name} was needed. Give another prompt."
            whole.notes.append(Note(NoteKind.UNCHECKED, message))
    failed = {f.backend for f in whole.faults if f.cause in (Cause.REFUSAL, Cause.CRASH)}
    for backend in (name for name in backends if name not in failed):
        found = _decode(open_folder(folder, backend, **opening), given)
        allowed = tolerance.computed_in(whole.backends[backend].precision)
        _judge(whole, backend, found, right, steps, allowed)
    return whole


def _decode(pipeline: Pipeline, given: str | PathLike | None) -> _Decode:
    """Greedy and without penalties, so that a choice follows from its logits alone."""
    first = next(iter(pipeline.sessions.values())).inputs[0]
    if first.dtype is not None and first.dtype.kind in "iu":
        if (codec := pipeline.codec) is None or not isinstance(given, str | None):
            raise InputError(f"{pipeline.folder.name} needs its tokenizer, and a text as prompt.")
        ends = pipeline.settings().end_tokens or codec.end_tokens
        request = Request(pipeline, Settings(max_tokens=_TOKENS, end_tokens=ends))
        (answer,) = request.run([codec.encode(given or _PROMPT)])
        text = codec.decode(answer.tokens)
    else:
        listener = listener_for(pipeline, beams=1)
        with open_recording(given or _sweep(listener.rate), listener.rate) as recording:
            if isinstance(listener, AlignedListener):
                return _Decode(next(listener.frames(recording)).argmax(1).tolist(), "")
            assert isinstance(listener, AttendingListener)
            answer = listener.answer(recording.window(0, listener.window)[0], _TOKENS)
        text = listener.codec.decode([t for t in answer.tokens if not listener.is_time(t)])
    return _Decode(answer.tokens + ([] if answer.end is None else [answer.end]), text)


def _sweep(rate: int) -> Array:
    """A voice-like tone that rises and pulses, for want of a recording."""
    time = np.arange(_SECONDS * rate) / rate
    phase = 2 * np.pi * (100 * time + 20 * time**2)
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    return np.asarray(0.2 * tone * np.sin(3 * np.pi * time) ** 2, np.float32)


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


def _judge(
    report: Report,
    backend: str,
    found: _Decode,
    right: _Decode,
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
