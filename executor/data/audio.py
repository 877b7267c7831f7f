"""Audio as blocks of float32 samples in [-1, 1]. WAV and raw PCM need no extra."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, BinaryIO, NamedTuple, cast

import numpy as np

from executor.data.bitstreams import Excerpt, mpeg_recordings, ogg_recordings
from executor.data.resampling import Resampler
from executor.ports import Port
from interchange.errors import FileError, InputError, listing
from interchange.extras import require
from interchange.files.arrays import widened
from interchange.tensors import Array, describe_tensor

SIGNATURE = re.compile(
    rb"(RIFF|RF64|RIFX)....WAVE|fLaC|OggS|FORM....AIF|ID3[\2-\4]|\.snd|caff\0|riff\.\x91", re.DOTALL
)
SUFFIXES = (
    ".wav",
    ".flac",
    ".ogg",
    ".oga",
    ".opus",
    ".mp3",
    ".mp2",
    ".aif",
    ".aiff",
    ".aifc",
    ".au",
)
# The kind and bytes of a sample. Raw formats are named as ffmpeg names them.
FORMATS = {"u8": "u1", "s16le": "i2", "s24le": "i3", "s32le": "i4", "f32le": "f4", "f64le": "f8"}

_BLOCK = 1 << 15
_PCM, _FLOAT, _MP3, _EXTENSIBLE = 1, 3, 0x55, b"\xfe\xff"
_MOST_CHANNELS = 8  # 7.1 surround
_UNKNOWN_FRAMES = 2**63 - 1
# Some encoders count the frame that holds the count, and it has no samples.
_MP3_FRAME = 1152
# libsndfile reads what there is of a chunk that is too short, and tells only its log.
_SHORTFALL = re.compile(r"(RIFF|FORM|riff|data|SSND|Data Size) *: (\d+) \(should be (\d+)\)")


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


def adapted(
    audio: Audio,
    name: str,
    port: Port,
    rate: int | None,
    resampler: Resampler | None,
    *,
    goes_on: bool = False,
) -> tuple[Audio, list[str]]:
    """The audio as `port` takes it, and in words each step that leads there."""
    blocks, channels = audio.blocks, audio.channels
    steps = [f"{audio.kind}, {channels} channel{'s' * (channels > 1)}"]
    if audio.rate or rate:
        steps.append(f"{audio.rate} Hz" if audio.rate else f"taken to be {rate} Hz (see --raw)")
    if channels > 1 and channels not in (port.shape or ()):
        blocks, channels = (block.mean(1, keepdims=True) for block in blocks), 1
        steps.append("mixed down to one")
    if resampler is not None:
        if resampler.held is not None and resampler.held.shape[1:] != (channels,):
            raise InputError(f"The state comes from audio with other channels than {name}.")
        blocks = resampler(blocks, goes_on=goes_on)
        steps.append(f"resampled to {rate} Hz")
    if port.dtype is not None and port.dtype.kind == "i":
        half = 2.0 ** (8 * port.dtype.itemsize - 1)
        blocks = (np.rint(block.astype(float) * half).clip(-half, half - 1) for block in blocks)
        steps.append(f"scaled to the range of {port.dtype}")
    else:
        steps.append("scaled to [-1, 1]")
    return Audio(blocks, channels, rate, audio.kind), steps


def unknown_rate(heard: int) -> str:
    return f"The model's rate is not known, so it gets {heard} Hz. --rate N would resample."


def read_raw(file: io.BufferedIOBase, name: str, raw: RawFormat, head: bytes = b"") -> Audio:
    blocks = _decoded(file, name, FORMATS[raw.format], raw.channels, None, head)
    return Audio(blocks, raw.channels, raw.rate, f"raw {raw.format}")


def read_audio(file: io.BufferedIOBase, name: str, head: bytes) -> Audio:
    """The audio of a file whose first 12 bytes, `head`, have been read."""
    start, size = 0, None
    if head[:4] in (b"RIFF", b"RF64"):
        layout, size = _wav_header(file, name)
        encoding = int.from_bytes(
            layout[24:26] if layout[:2] == _EXTENSIBLE else layout[:2], "little"
        )
        if encoding in (_PCM, _FLOAT):
            return _read_wav(file, name, layout, size, is_float=encoding == _FLOAT)
        start = file.tell() if encoding == _MP3 and file.seekable() else 0
    if not file.seekable():
        raise FileError(f"Only PCM, raw or as WAV, can be read from {name}. Name a file instead.")
    whole, source = range(file.seek(0, io.SEEK_END)), cast(BinaryIO, file)
    find = ogg_recordings if head.startswith(b"OggS") else mpeg_recordings
    with _decoding(name):
        span = range(start, start + size) if start and size else whole[start:]
        if span.stop > whole.stop:
            raise EOFError(f"{span.stop - whole.stop:,} of its bytes are missing")
        recordings = list(find(source, span)) or [Excerpt(source, whole)]
        with _open_sound(recordings[0]) as sound:
            channels, rate, kind = sound.channels, sound.samplerate, sound.format
    return Audio(_sound_blocks(recordings, name, channels, rate), channels, rate, kind)


def _open_sound(recording: Excerpt) -> Any:
    recording.seek(0)
    sound = require("soundfile", "audio").SoundFile(recording)
    # soundfile would seek after each read, which makes an MP3 decoder lose its earlier frames.
    sound.seekable = lambda: False
    return sound


def _sound_blocks(
    recordings: list[Excerpt], name: str, channels: int, rate: int
) -> Iterator[Array]:
    for recording in recordings:
        with _decoding(name), _open_sound(recording) as sound:
            if (sound.channels, sound.samplerate) != (channels, rate):
                raise _unreadable(name, "it joins recordings of different rates or channels")
            for label, declared, found in _SHORTFALL.findall(sound.extra_info):
                missing = int(declared) - int(found)
                # Some writers count the 8 bytes of the file's own header.
                if missing > 8 * (label in ("RIFF", "FORM")) and not _is_placeholder(int(declared)):
                    raise EOFError(f"{missing:,} of its bytes are missing")
            left = sound.frames
            while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
                left -= len(block)
                yield block
            if left > _MP3_FRAME * (sound.format == "MP3") and sound.frames != _UNKNOWN_FRAMES:
                raise EOFError(f"{left:,} of its {sound.frames:,} samples are missing")


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except EOFError as error:
        raise _unreadable(name, f"it is truncated: {error}") from None
    except RuntimeError as error:
        if not hasattr(error, "error_string"):  # It is not libsndfile's.
            raise
        cause = error.error_string.removeprefix("Error : ").rstrip(". ")
        raise _unreadable(name, f"it is truncated, damaged or of another kind ({cause})") from None


def _unreadable(name: str, cause: str) -> FileError:
    return FileError(f"Cannot read {name} as audio: {cause}. Copy or convert it again.")


def _wav_header(file: io.BufferedIOBase, name: str) -> tuple[bytes, int | None]:
    """The format chunk, and the size of the samples if it is known. It reads up to those."""
    chunks = {b"fmt ": b"", b"ds64": b""}
    while len(header := file.read(8)) == 8:
        label, size = struct.unpack("<4sI", header)
        if label == b"data":
            break
        for start in range(0, size + size % 2, _BLOCK):
            if not (content := file.read(min(_BLOCK, size + size % 2 - start))):
                break
            if label in chunks and not start:
                chunks[label] = content
    if len(header) < 8 or len(chunks[b"fmt "]) < 16:
        raise _unreadable(name, "it is truncated or damaged: its header is incomplete")
    if chunks[b"ds64"]:  # RF64 keeps the size there.
        return chunks[b"fmt "], int.from_bytes(chunks[b"ds64"][8:16], "little") or None
    return chunks[b"fmt "], size if not _is_placeholder(size) or _is_whole(file, size) else None


def _read_wav(
    file: io.BufferedIOBase, name: str, layout: bytes, size: int | None, *, is_float: bool
) -> Audio:
    channels, rate, _, frame_bytes = struct.unpack_from("<HIIH", layout, 2)
    width = frame_bytes // channels if channels else 0
    sample = f"{'f' if is_float else 'u' if width == 1 else 'i'}{width}"
    if sample not in FORMATS.values() or width * channels != frame_bytes or not 0 < rate < 1e7:
        raise _unreadable(name, f"its header has {channels} channels of {width} bytes at {rate} Hz")
    kind = f"{8 * width}-bit {'float ' * is_float}WAV"
    return Audio(_decoded(file, name, sample, channels, size), channels, rate, kind)


def _is_placeholder(size: int) -> bool:
    """A program that writes to a pipe cannot know the size, and puts 0, or about 2 or 4 GiB."""
    return size == 0 or 0x7EFF0000 <= size <= 0x8000FFFF or 0xFFFF0000 <= size <= 0xFFFFFFFF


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


def write_wav(file: IO[bytes], name: str, result: Array, rate: int | None) -> None:
    """Writes floats as floats, so that nothing is clipped or rounded."""
    from scipy.io import wavfile

    if rate is None:
        raise InputError("A .wav file needs a sample rate, and the model states none. Add --rate.")
    samples = np.atleast_1d(widened(result).squeeze())
    is_sound = samples.dtype.kind == "f" or samples.dtype == np.int16
    if not is_sound or samples.ndim > 2 or samples.size > _MOST_CHANNELS * max(samples.shape):
        raise InputError(
            f"{name!r} is {describe_tensor(result.dtype, result.shape)}, and audio is float or "
            f"int16, in at most {_MOST_CHANNELS} channels. Write .npz, or choose another --tensor."
        )
    samples = samples.T if len(samples) < samples.shape[-1] else samples
    wavfile.write(file, rate, samples.astype(np.float32) if samples.dtype.kind == "f" else samples)
