"""Speech through an encoder and a decoder, window by window, with Whisper's special tokens."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from executor.decoding.beams import beam_search
from executor.decoding.constraints import Constraints
from executor.decoding.rows import Rows
from executor.decoding.search import Answer, sample
from executor.pipelines.languages import CODES
from executor.pipelines.pipeline import Pipeline
from executor.pipelines.recordings import Recording
from executor.pipelines.transcriber import Transcriber
from executor.pipelines.transcripts import Segment
from interchange.errors import FileError, InputError, listing
from interchange.tensors import Array

_TICK = 0.02  # The seconds from one timestamp token to the next.
_MOST_TOKENS = 448  # Whisper's, for a folder that gives no length.


class Seq2SeqTranscriber(Transcriber):
    def __init__(
        self,
        pipeline: Pipeline,
        beams: int | None = None,
        language: str | None = None,
        task: str | None = None,
        timestamps: bool = True,
    ) -> None:
        super().__init__(pipeline)
        config, source = pipeline.generation
        assert pipeline.codec is not None
        self.codec = pipeline.codec
        settings = pipeline.settings().updated(beams=beams)
        forced = settings.forced_positions
        self._settings = replace(settings, end_tokens=settings.end_tokens or self.codec.end_tokens)
        self._no_timestamps = config.get("no_timestamps_token_id")
        self._languages = {
            re.sub("[<|>]", "", k): n for k, n in config.get("lang_to_id", {}).items()
        }
        if config.get("is_multilingual") is False:
            self._languages = {}
        if self._no_timestamps is not None:
            self._settings = replace(self._settings, forced_positions={})
        elif self.front_end.is_log_mel:
            raise FileError(f"{source} is missing, or lacks Whisper's no_timestamps_token_id.")
        self._has_times = timestamps and self._no_timestamps is not None
        self._first_tick = config.get("max_initial_timestamp_index")
        declared = next((code for code, n in self._languages.items() if n == forced.get(1)), None)
        self.language = self._code(language or config.get("language") or declared)
        tasks = config.get("task_to_id", {}) if self._languages else {}
        if (task := task or config.get("task")) not in (None, "transcribe", *tasks):
            raise InputError(f"The model cannot {task!r}, only {listing(tasks or ['transcribe'])}.")
        declared_task = forced.get(2) if task is None and forced.get(2) in tasks.values() else None
        self._task = declared_task or tasks.get(task or "transcribe")

    def _code(self, language: str | None) -> str | None:
        known = self._languages or ["en"]
        if language is None:
            return "en" if not self._languages and self._no_timestamps is not None else None
        name = re.sub("[<|>]", "", language.lower())
        if (code := CODES.get(name, name)) not in known:
            raise InputError(f"The model has no language {language!r}, only {listing(known, 200)}.")
        return code

    def segments(self, recording: Recording) -> Iterator[Segment]:
        start = 0
        while len(samples := recording.window(start, self.window)[0]):
            seconds = len(samples) / self.rate
            # The model would make words up for digital silence.
            tokens = self.answer(samples).tokens if samples.any() else []
            spans, heard = self._spans(tokens, seconds)
            for begin, end, own in spans:
                words = [token for token in own if not self.is_time(token)]
                if (text := self.codec.decode(words)).strip():
                    begin, end = (start / self.rate + min(x, seconds) for x in (begin, end))
                    text = text if self._no_timestamps is not None else f"{text} "
                    yield Segment(begin, end, text, tuple(words))
            start += min(round(heard * self.rate), len(samples)) or len(samples)

    def answer(self, samples: Array, most: int = _MOST_TOKENS) -> Answer:
        """The tokens for one window. The first also settles the language."""
        pipeline, settings = self.pipeline, self._settings
        assert pipeline.encoder is not None
        rows = Rows(pipeline.decoder, 1, pipeline.encoder(self.feeds(samples)))
        if self.detects_language:
            logits = rows.start([pipeline.opening([])])[0]
            self.language = max(self._languages, key=lambda code: logits[self._languages[code]])
        prompt = self.opening()
        logits = rows.advance(np.array([prompt[rows.tokens.shape[1] :]]))[:, 0]
        room = (pipeline.context_length or _MOST_TOKENS) - len(prompt)
        limit = min(most, room, settings.most_tokens(len(prompt)) or room)
        rule = self._keep_times_sound if self._has_times else None
        answer = Answer(Constraints(settings, prompt, limit, rule))
        (beam_search if settings.beams > 1 else sample)(rows, logits, [answer])
        return answer

    @property
    def detects_language(self) -> bool:
        return bool(self._languages) and self.language is None

    def opening(self) -> list[int]:
        """The tokens before the words, which say the language and the task."""
        flags = [self._languages.get(self.language or ""), self._task]
        flags += [] if self._has_times else [self._no_timestamps]
        return self.pipeline.opening([]) + [token for token in flags if token is not None]

    def is_time(self, token: int) -> bool:
        return self._no_timestamps is not None and token > self._no_timestamps

    def _keep_times_sound(self, added: Sequence[int], scores: Array) -> None:
        """Text lies between two timestamps, and time never runs backwards."""
        assert self._no_timestamps is not None
        zero = self._no_timestamps + 1
        words, times = scores[:zero], scores[zero:]
        words[-1] = -np.inf
        if not added:
            words[:] = -np.inf
            times[len(times) if self._first_tick is None else self._first_tick + 1 :] = -np.inf
            return
        is_after_time = added[-1] >= zero
        has_closed = is_after_time and len(added) > 1 and added[-2] < zero
        latest = max(added) - zero
        times[: max(latest + (not has_closed), 0)] = -np.inf
        if has_closed:
            words[: self._settings.end_tokens[0]] = -np.inf
        elif is_after_time:
            times[:] = -np.inf
        # Neighbouring times share their probability, so together they compete with each word.
        best = times.max(initial=-np.inf)
        if best > -np.inf and best + np.log(np.exp(times - best).sum()) > words.max():
            words[:] = -np.inf

    def _spans(
        self, tokens: list[int], seconds: float
    ) -> tuple[list[tuple[float, float, list[int]]], float]:
        """A window's segments, and up to when they are complete. The next window starts there."""
        zero = (self._no_timestamps or 0) + 1
        marks = list(map(self.is_time, tokens))
        cuts = [at for at, pair in enumerate(pairwise(marks), 1) if all(pair)]
        if not cuts:
            ticks = max((token - zero for token in tokens if self.is_time(token)), default=0)
            begin = (tokens[0] - zero) * _TICK if any(marks[:1]) else 0
            return [(begin, ticks * _TICK if sum(marks) > 1 else seconds, tokens)], seconds
        is_complete = marks[-2:] == [False, True]
        parts = [tokens[a:b] for a, b in pairwise([0, *cuts, *[len(tokens)] * is_complete])]
        spans = [(max(p[0] - zero, 0) * _TICK, (p[-1] - zero) * _TICK, p) for p in parts]
        return spans, seconds if is_complete else spans[-1][1]
