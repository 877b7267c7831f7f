"""`transcribe`, for one recording and as the task of a job."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from executor.jobs import Worker
from executor.pipelines.ctc import CtcTranscriber
from executor.pipelines.folder import Folder
from executor.pipelines.pipeline import Pipeline, as_pipeline, open_folder
from executor.pipelines.recordings import open_recording
from executor.pipelines.seq2seq import Seq2SeqTranscriber
from executor.pipelines.transcriber import Transcriber
from executor.pipelines.transcripts import Segment, Transcript
from interchange.arguments import check_integers, typechecked
from interchange.errors import InputError
from interchange.files.storage import PathLike, opened
from interchange.tensors import Array


@typechecked
def transcribe(
    folder: Pipeline | PathLike,
    audio: PathLike | Array,
    *,
    beams: int | None = None,
    language: str | None = None,
    task: str | None = None,
    timestamps: bool = True,
    on_segment: Callable[[Segment], object] | None = None,
) -> Transcript:
    """What is said in a recording of any length, with `.text` and timed `.segments`.

    Args:
        folder: An exported Whisper or CTC model, or its pipeline.
        audio: A file, or an array of one channel at the model's rate.
        beams: How many hypotheses the search keeps. By default that is 1, or as the folder says.
        language: A code or a name, such as "de". Whisper otherwise detects it.
        task: With "translate", Whisper writes English.
        timestamps: Without them, Whisper makes one segment of every 30 seconds.
        on_segment: Gets each segment as soon as it is known.
    """
    check_integers(1, beams=beams)
    if not isinstance(folder, Pipeline) and not hasattr(audio, "ndim"):
        with opened(audio):  # A wrong name should not wait for the models.
            pass
    transcriber = transcriber_for(as_pipeline(folder), beams, language, task, timestamps)
    texts, segments = [], []
    with open_recording(audio, transcriber.rate) as recording:
        for found in transcriber.segments(recording):
            texts.append(found.text)
            start, end = round(found.start, 3), round(found.end, 3)
            segments.append(replace(found, start=start, end=end, text=found.text.strip()))
            if on_segment is not None:
                on_segment(segments[-1])
    duration = recording.length / transcriber.rate
    return Transcript("".join(texts).strip(), segments, transcriber.language, duration)


def transcriber_for(
    pipeline: Pipeline,
    beams: int | None = None,
    language: str | None = None,
    task: str | None = None,
    timestamps: bool = True,
) -> Transcriber:
    if pipeline.folder.is_one_file:
        raise InputError(f"To transcribe, name the model's folder: {pipeline.folder.name}.")
    if pipeline.encoder:
        return Seq2SeqTranscriber(pipeline, beams, language, task, timestamps)
    transcriber = CtcTranscriber(pipeline, beams)
    if language is not None or task not in (None, "transcribe"):
        raise InputError("A CTC model writes what it hears. Leave the language and the task out.")
    return transcriber


def open_transcriber(
    *models: Path,
    roles: list[str],
    documents: dict[str, str],
    settings: dict[str, Any],
    **opening: Any,
) -> Worker:
    """A job's worker. The configs travel as text, so another machine needs no folder."""
    folder = Folder("", dict(zip(roles, models, strict=True)), documents)
    pipeline = open_folder(folder, **opening)
    transcriber_for(pipeline, **settings)  # Wrong settings are reported once.

    def work(recording: Path, target: Path) -> dict[str, Any]:
        transcript = transcribe(pipeline, recording, **settings)
        transcript.save(target)
        return {"seconds": transcript.duration, "language": transcript.language}

    return work
