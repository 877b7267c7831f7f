"""Speech through a CTC model, which labels every frame. Long audio goes in overlapping chunks."""

from collections.abc import Iterator

from executor.decoding.ctc import Label, best_path, prefix_search
from executor.decoding.stage import logits_of
from executor.pipelines.pipeline import Pipeline
from executor.pipelines.recordings import Recording
from executor.pipelines.text import special_tokens
from executor.pipelines.transcriber import Transcriber
from executor.pipelines.transcripts import Segment
from interchange.errors import FileError, InputError
from interchange.tensors import Array

_MARGIN = 1 / 6  # This much at each end of a chunk is only context, and its frames are dropped.
# A segment ends at a pause, or where it would no longer fit a subtitle of two lines.
_PAUSE_SECONDS, _MOST_CHARACTERS = 0.5, 72


class CtcTranscriber(Transcriber):
    def __init__(self, pipeline: Pipeline, beams: int | None = None) -> None:
        super().__init__(pipeline)
        self._beams, self._stride = beams or 1, 1
        folder = pipeline.folder
        config, special = folder.config("tokenizer_config.json"), special_tokens(folder)
        folder.text("vocab.json", "speech")
        numbers = folder.config("vocab.json", *filter(None, [config.get("target_lang")]))
        blank = numbers.get(special.get("pad_token", "<pad>"), folder.size("pad_token_id"))
        if not isinstance(blank, int) or not all(isinstance(n, int) for n in numbers.values()):
            raise FileError(f"{folder.path('vocab.json')} must number the labels and the blank.")
        self.blank = blank
        silent = [special.get("bos_token", "<s>"), special.get("eos_token", "</s>")]
        spelt = {special.get("word_delimiter_token", "|"): " ", **dict.fromkeys(silent, "")}
        case = str.lower if config.get("do_lower_case") else str
        self.texts = {n: case(spelt.get(text, text)) for text, n in numbers.items()}
        self._added = len(config.get("added_tokens_decoder", ())) + len(silent)

    def segments(self, recording: Recording) -> Iterator[Segment]:
        blocks = self.frames(recording)
        if self._beams == 1:
            labels = best_path(blocks, self.blank)
        else:
            labels = prefix_search(blocks, self.blank, self._beams)
        held: list[Label] = []
        last = None  # The last label that is no space.
        for label in labels:
            is_spoken = bool(self.text([label]).strip())
            if is_spoken and last and self._ends_before(held, label.frame - last.frame):
                yield self._segment(held, recording)
                held = []
            held.append(label)
            last = label if is_spoken else last
        if last:
            yield self._segment(held, recording)

    def _ends_before(self, held: list[Label], gap: int) -> bool:
        """Some scripts have no spaces, so a segment that is twice too long ends without one."""
        text = self.text(held)
        is_due = gap * self._stride >= _PAUSE_SECONDS * self.rate or len(text) >= _MOST_CHARACTERS
        return (is_due and text.endswith(" ")) or len(text) >= 2 * _MOST_CHARACTERS

    def text(self, labels: list[Label]) -> str:
        return "".join(self.texts.get(label.token, "") for label in labels)

    def _segment(self, labels: list[Label], recording: Recording) -> Segment:
        frames = [label.frame for label in labels if self.text([label]).strip()]
        start, end = (min(f * self._stride, recording.length) for f in (frames[0], frames[-1] + 1))
        text = self.text(labels)
        text = " ".join(text.split()) + " " * text.endswith(" ")
        return Segment(start / self.rate, end / self.rate, text, tuple(x.token for x in labels))

    def frames(self, recording: Recording) -> Iterator[Array]:
        """The logits of every frame once, block by block."""
        start, is_last = 0, False
        while not is_last:
            samples, is_last = recording.window(start, self.window)
            logits = self._logits(samples)
            if not start:
                self._stride = round(max(len(samples), self.least) / len(logits))
            stride = self._stride
            margin = int(_MARGIN * self.window / stride)
            step = self.window // stride - 2 * margin
            end = -(-len(samples) // stride) if is_last else margin + step
            yield logits[margin if start else 0 : end]
            start += step * stride

    def _logits(self, samples: Array) -> Array:
        name, folder = logits_of(self.session), self.pipeline.folder
        logits: Array = self.session.run(self.feeds(samples), [name])[name]
        if logits.ndim != 3:
            raise InputError(f"{folder.name} does not label frames, so it cannot transcribe.")
        if not 0 <= logits.shape[-1] - len(self.texts) <= self._added:
            raise FileError(
                f"{folder.path('vocab.json')} is not the model's own: it has {len(self.texts)} "
                f"labels, and the model has {logits.shape[-1]}."
            )
        return logits[0].astype("float32", copy=False)  # type: ignore[no-any-return]
