"""Audio as blocks of float32 samples in [-1, 1]. WAV and raw PCM need no extra."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from interchange.errors import FileError, InputError, listing
from interchange.extras import require
from interchange.tensors import Array

SIGNATURE = re.compile(rb"(RIFF|RF64|RIFX)....WAVE|fLaC|OggS|FORM....AIF|ID3[\2-\4]", re.DOTALL)
SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
# The kind and bytes of a sample. Raw formats are named as ffmpeg names them.
FORMATS = {"u8": "u1", "s16le": "i2", "s24le": "i3", "s32le": "i4", "f32le": "f4", "f64le": "f8"}

_BLOCK = 1 << 15
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
# A program that writes to a pipe cannot know the size, and puts 0 or a huge one.
_UNKNOWN_SIZE = 0x7FFF0000


class Audio(NamedTuple):
    blocks: Iterator[Array]
    """Each has the shape [samples, channels]."""
    channels: int
    rate: int | None
    kind: str


@dataclass(frozen=True)
class RawFormat:
    """How to read samples that come without a header."""

    format: str = "s16le"
    channels: int = 1
    rate: int | None = None

    @classmethod
    def parse(cls, text: str) -> "RawFormat":
        """From `FORMAT[:RATE[:CHANNELS]]`."""
        match = re.fullmatch(r"(\w+)(?::([1-9]\d{0,6})(?::([1-9]\d?))?)?", text)
        if not match or match[1] not in FORMATS:
            raise InputError(
                f"Raw audio is described as FORMAT[:RATE[:CHANNELS]], such as s16le:16000:1, not "
                f"{text!r}. The formats are {listing(FORMATS)}."
            )
        return cls(match[1], int(match[3] or 1), int(match[2]) if match[2] else None)


def read_raw(file: io.BufferedIOBase, name: str, raw: RawFormat, head: bytes = b"") -> Audio:
    blocks = _decoded(file, name, FORMATS[raw.format], raw.channels, None, head)
    return Audio(blocks, raw.channels, raw.rate, f"raw {raw.format}")


def read_audio(file: io.BufferedIOBase, name: str, head: bytes) -> Audio:
    """The audio of a file whose first 12 bytes, `head`, have been read."""
    if head[:4] in (b"RIFF", b"RF64") and (audio := _read_wav(file, name)):
        return audio
    if not file.seekable():
        raise FileError(f"Only PCM, raw or as WAV, can be read from {name}. Name a file instead.")
    file.seek(0)
    soundfile = require("soundfile", "audio")
    try:
        sound = soundfile.SoundFile(file)
    except RuntimeError as error:
        raise _unreadable(name, getattr(error, "error_string", error)) from None
    return Audio(_sound_blocks(sound, name), sound.channels, sound.samplerate, sound.format)


def _sound_blocks(sound: Any, name: str) -> Iterator[Array]:
    with sound:
        try:
            while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
                yield block
        except RuntimeError as error:
            raise _unreadable(name, getattr(error, "error_string", error)) from None


def _unreadable(name: str, cause: object) -> FileError:
    reason = str(cause).rstrip(". ")
    return FileError(f"Cannot read {name} as audio: {reason}. Copy or convert it again.")


def _read_wav(file: io.BufferedIOBase, name: str) -> Audio | None:
    """None for a compressed WAV."""
    layout = b""
    while len(header := file.read(8)) == 8:
        label, size = struct.unpack("<4sI", header)
        if label == b"data":
            break
        for start in range(0, size + size % 2, _BLOCK):
            content = file.read(min(_BLOCK, size + size % 2 - start))
            layout = content if label == b"fmt " and not start else layout
            if not content:
                break
    if len(header) < 8 or len(layout) < 16:
        raise _unreadable(name, "its header is incomplete")
    encoding, channels, rate, _, frame_bytes = struct.unpack_from("<HHIIH", layout)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(layout[24:26], "little")
    if encoding not in (_PCM, _FLOAT):
        return None
    width = frame_bytes // channels if channels else 0
    sample = f"{'f' if encoding == _FLOAT else 'u' if width == 1 else 'i'}{width}"
    if sample not in FORMATS.values() or width * channels != frame_bytes or not 0 < rate < 1e7:
        raise _unreadable(name, f"its header has {channels} channels of {width} bytes at {rate} Hz")
    known = size if 0 < size < _UNKNOWN_SIZE or _is_whole(file, size) else None
    kind = f"{8 * width}-bit {'float ' * (encoding == _FLOAT)}WAV"
    return Audio(_decoded(file, name, sample, channels, known), channels, rate, kind)


def _is_whole(file: io.BufferedIOBase, size: int) -> bool:
    """Whether a size that looks like a placeholder is real: the file's own size vouches for it."""
    if not file.seekable():
        return False
    here = file.tell()
    file.seek(4)
    declared, end = int.from_bytes(file.read(4), "little") + 8, file.seek(0, io.SEEK_END)
    file.seek(here)
    return declared == end and here + size <= end


def _decoded(
    file: io.BufferedIOBase,
    name: str,
    sample: str,
    channels: int,
    size: int | None,
    held: bytes = b"",
) -> Iterator[Array]:
    frame_bytes, left = int(sample[1]) * channels, size
    while True:
        # Unlike read, read1 returns what a live source has so far.
        data = file.read1(min(_BLOCK * frame_bytes, 1 << 20 if left is None else left))
        left = None if left is None else left - len(data)
        held += data
        if whole := len(held) - len(held) % frame_bytes:
            yield _scaled(held[:whole], sample).reshape(-1, channels)
            held = held[whole:]
        if not data:
            break
    if left:
        raise _unreadable(name, f"it is truncated, with {left:,} of its {size:,} bytes missing")


def _scaled(data: bytes, sample: str) -> Array:
    if sample == "i3":
        padded = np.zeros((len(data) // 3, 4), np.uint8)
        padded[:, 1:] = np.frombuffer(data, np.uint8).reshape(-1, 3)
        return full_scale(padded.view("<i4").ravel())
    return full_scale(np.frombuffer(data, f"<{sample}"))


def full_scale(samples: Array) -> Array:
    """Integer samples as floats in [-1, 1]."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32)
    half = 2.0 ** (8 * samples.dtype.itemsize - 1)
    return (samples.astype(np.float32) - half * (samples.dtype.kind == "u")) / half
