"""What was said and when, as text, subtitles or JSON."""

import html
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from executor.data.json_files import to_json
from interchange.errors import InputError, listing
from interchange.files.storage import PathLike, as_path, atomic

VERSION = 1


@dataclass(frozen=True)
class Segment:
    """A stretch of speech, from `start` to `end` in seconds."""

    start: float
    end: float
    text: str
    tokens: tuple[int, ...] = ()


@dataclass(frozen=True)
class Transcript:
    """The result of `transcribe`. `language` is a code such as "en", if the model tells it."""

    text: str
    segments: list[Segment]
    language: str | None
    duration: float

    def __str__(self) -> str:
        return self.text

    def render(self, format: str) -> str:
        """The transcript as "txt", "srt", "vtt" or "json"."""
        return _WRITERS[checked_format(format)](self)

    def save(self, path: PathLike) -> None:
        """Writes a file in the format that its extension names."""
        content = self.render(format_of(as_path(path)))
        with atomic(path, "w") as file:
            file.write(content)


def format_of(path: Path) -> str:
    return checked_format(path.suffix.lower().removeprefix("."))


def checked_format(name: str) -> str:
    if not isinstance(name, str) or name not in _WRITERS:
        raise InputError(f"A transcript is written as {listing(_WRITERS)}, not as {name!r}.")
    return name


def _cue(format: str, number: int, segment: Segment) -> str:
    """One subtitle. A blank line or an arrow in its text would end it."""
    text, mark = " ".join(segment.text.split()), "," if format == "srt" else "."
    times = f"{_clock(segment.start, mark)} --> {_clock(segment.end, mark)}"
    if format == "srt":
        return f"{number}\n{times}\n{text.replace('-->', '-- >')}\n\n"
    return f"{times}\n{html.escape(text, quote=False)}\n\n"


def _cues(format: str, transcript: Transcript) -> str:
    return "".join(_cue(format, n, segment) for n, segment in enumerate(transcript.segments, 1))


def _clock(seconds: float, mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{milliseconds:03}"


_WRITERS: dict[str, Callable[[Transcript], str]] = {
    "txt": lambda transcript: f"{transcript.text}\n",
    "srt": lambda transcript: _cues("srt", transcript),
    "vtt": lambda transcript: f"WEBVTT\n\n{_cues('vtt', transcript)}",
    "json": lambda transcript: to_json({"version": VERSION, **asdict(transcript)}) + "\n",
}
