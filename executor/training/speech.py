"""Recordings with their transcripts, as the feeds of a CTC model or of Whisper's decoder."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from executor.decoding.stage import padded
from executor.pipelines.ctc import CtcTranscriber
from executor.pipelines.pipeline import Pipeline
from executor.pipelines.recordings import open_recording
from executor.pipelines.seq2seq import Seq2SeqTranscriber
from executor.pipelines.transcriber import Transcriber
from executor.training.records import Record
from executor.training.texts import Example, Tokenizing
from interchange.builder.leaves import input
from interchange.builder.value import Value
from interchange.errors import InputError
from interchange.tensors import Array
from interchange.transforms.training.losses import IGNORED_CLASS, padded_ctc


@dataclass(frozen=True)
class Utterance:
    """A recording, which is read again for each batch. A checkpoint knows it by its `repr`."""

    size: int
    checksum: int
    record: Record = field(repr=False)

    def __len__(self) -> int:
        return self.size


def _samples(record: Record, transcriber: Transcriber) -> Array:
    if record.audio is None:
        raise InputError(f'{record.place} has no "audio", and the other samples have.')
    with open_recording(record.audio, transcriber.rate) as recording:
        samples, is_whole = recording.window(0, transcriber.window)
    if not is_whole:
        seconds = transcriber.window / transcriber.rate
        raise InputError(f"{record.place} is longer than {seconds:g} s. Cut it, and its text.")
    return samples


def _utterance(record: Record, transcriber: Transcriber) -> Utterance:
    samples = _samples(record, transcriber)
    return Utterance(len(samples), zlib.crc32(samples.tobytes()), record)


def _feeds(examples: Sequence[Example], transcriber: Transcriber) -> dict[str, Array]:
    """The first model's feeds. Shorter recordings end in silence, which is heard like the rest."""
    rows = [_samples(example.encoded.record, transcriber) for example in examples]
    return transcriber.feeds(*rows)


class ForCtc:
    """For a CTC model, whose labels are letters."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._transcriber = transcriber = CtcTranscriber(pipeline)
        texts = transcriber.texts.items()
        self._labels = {text: label for label, text in texts if label != transcriber.blank}

    def loss(self, logits: Value) -> Value:
        target = input("target", "int64", [None, None])
        return padded_ctc(logits, target, blank=self._transcriber.blank)

    def example(self, record: Record) -> Example:
        heard, labels = _utterance(record, self._transcriber), []
        for letter in " ".join((record.answer or "").split()):
            cases = (own for own in (letter, letter.upper(), letter.lower()) if own in self._labels)
            if (known := next(cases, None)) is None:
                raise InputError(f"{record.place} has {letter!r}, which the model cannot write.")
            labels.append(self._labels[known])
        return Example([], labels or [IGNORED_CLASS], heard)

    def batch(self, examples: Sequence[Example]) -> dict[str, Array]:
        target, is_real = padded([example.target for example in examples])
        feeds = _feeds(examples, self._transcriber)
        return feeds | {"target": np.where(is_real, target, IGNORED_CLASS)}


class ForSeq2Seq(Tokenizing):
    """For a decoder behind an encoder of speech. It learns the words without timestamps."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._transcriber = cache(
            lambda language: Seq2SeqTranscriber(pipeline, language=language, timestamps=False)
        )
        super().__init__(pipeline, self._transcriber(None).codec, (), None)

    def example(self, record: Record) -> Example:
        transcriber = self._transcriber(record.language)
        if transcriber.detects_language:
            raise InputError(f'{record.place} needs its language, as in "language": "en".')
        heard, opening = _utterance(record, transcriber), transcriber.opening()
        # Whisper writes a space before each word, the first included.
        text = " " * transcriber.front_end.is_log_mel + (record.answer or "").strip()
        learnt = self._codec.encode_as_is(text.rstrip()) + self._end
        if len(opening + learnt) > (most := self._pipeline.context_length or np.inf):
            raise InputError(f"{record.place} has more than the model's {most} tokens. Cut it.")
        return Example(opening + learnt, [IGNORED_CLASS] * len(opening) + learnt, heard)

    def _encoded(self, examples: Sequence[Example]) -> dict[str, Array]:
        assert self._pipeline.encoder is not None
        return self._pipeline.encoder(_feeds(examples, self._transcriber(None)))


def for_speech(pipeline: Pipeline) -> ForCtc | ForSeq2Seq:
    if pipeline.reads_text:
        raise InputError('The samples have "audio", and the model reads text. Leave that out.')
    return ForSeq2Seq(pipeline) if pipeline.encoder else ForCtc(pipeline)
