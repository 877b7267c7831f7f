"""A short decode that records what each model of a folder is fed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from executor.decoding.settings import Settings
from executor.decoding.stage import logits_of
from executor.pipelines.ctc import CtcTranscriber
from executor.pipelines.generation import Request
from executor.pipelines.pipeline import Pipeline
from executor.pipelines.recordings import open_recording
from executor.pipelines.seq2seq import Seq2SeqTranscriber
from executor.pipelines.transcription import transcriber_for
from executor.runtimes.base import Runtime
from interchange.errors import InputError
from interchange.files.storage import PathLike
from interchange.tensors import Array

_PROMPT = "Translate to German: The old keeper climbed the stairs of the lighthouse, and"
_TOKENS = 24
_SECONDS = 3


class Recorder:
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

    def steps(self) -> dict[int, dict[str, Any]]:
        """The feeds of the run that reads the prompt and of the last one, by their numbers."""
        sizes = [sum(np.size(x) for x in feeds.values()) for feeds in self.feeds]
        first = len(sizes) - 1 - int(np.argmin(sizes[::-1]))
        first = 0 if sizes[0] > sizes[-1] else first  # Recurrent state does not grow.
        return {number + 1: self.feeds[number] for number in (first, len(sizes) - 1)}


def record(pipeline: Pipeline, scores: list[Array]) -> dict[str, Recorder]:
    """Puts a recorder before each model of a pipeline."""
    recorders = {}
    for role, session in pipeline.sessions.items():
        logits = None if role == "encoder" else logits_of(session)
        session.runtime = recorders[role] = Recorder(session.runtime, logits, scores)
    return recorders


class Decode(NamedTuple):
    tokens: list[int]
    """Each step's choice: a token, with the one that ends the text, or a frame's label."""
    text: str


def trial_decode(pipeline: Pipeline, given: str | PathLike | None) -> Decode:
    """Greedy and without penalties, so that a choice follows from its logits alone."""
    if pipeline.reads_text:
        if (codec := pipeline.codec) is None or not isinstance(given, str | None):
            raise InputError(f"{pipeline.folder.name} needs its tokenizer, and a text as prompt.")
        ends = pipeline.settings().end_tokens or codec.end_tokens
        request = Request(pipeline, Settings(max_tokens=_TOKENS, end_tokens=ends))
        if not (prompt := codec.encode(given or _PROMPT)):
            raise InputError(f"The text {given!r} has no token to start from.")
        (answer,) = request.run([prompt])
        text = codec.decode(answer.tokens)
    else:
        transcriber = transcriber_for(pipeline, beams=1)
        with open_recording(given or _sweep(transcriber.rate), transcriber.rate) as recording:
            if isinstance(transcriber, CtcTranscriber):
                return Decode(next(transcriber.frames(recording)).argmax(1).tolist(), "")
            assert isinstance(transcriber, Seq2SeqTranscriber)
            answer = transcriber.answer(recording.window(0, transcriber.window)[0], _TOKENS)
        text = transcriber.codec.decode([t for t in answer.tokens if not transcriber.is_time(t)])
    return Decode(answer.tokens + ([] if answer.end is None else [answer.end]), text)


def _sweep(rate: int) -> Array:
    """A voice-like tone that rises and pulses, for want of a recording."""
    time = np.arange(_SECONDS * rate) / rate
    phase = 2 * np.pi * (100 * time + 20 * time**2)
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    return np.asarray(0.2 * tone * np.sin(3 * np.pi * time) ** 2, np.float32)
