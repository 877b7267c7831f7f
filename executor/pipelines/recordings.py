"""A recording of any length, of which only one window is in memory."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import cast

import numpy as np

from executor.data.audio import SUFFIXES, read_audio
from executor.data.resampling import Resampler
from interchange.errors import InputError
from interchange.files.storage import PathLike, opened
from interchange.tensors import Array


class Recording:
    """One channel at a model's rate, from its blocks of samples."""

    def __init__(self, blocks: Iterable[Array], name: str) -> None:
        self._blocks, self._name = iter(blocks), name
        self._held = np.zeros(0, np.float32)
        self.length = 0
        """How many samples have been read."""

    def window(self, start: int, size: int) -> tuple[Array, bool]:
        """Some samples, and whether they are the last. Those before them are forgotten."""
        parts = [self._held]
        while self.length <= start + size and (block := next(self._blocks, None)) is not None:
            if not np.isfinite(block).all():
                raise InputError(f"{self._name} holds samples that are NaN or infinite.")
            parts.append(block)
            self.length += len(block)
        if not self.length:
            raise InputError(f"{self._name} holds no samples.")
        held = np.concatenate(parts, dtype=np.float32)
        self._held = held[len(held) - max(self.length - start, 0) :]
        return self._held[:size], self.length <= start + size


@contextmanager
def open_recording(audio: PathLike | Array, rate: int) -> Iterator[Recording]:
    """A file is mixed down and resampled. An array must be what that would give."""
    if isinstance(audio, np.ndarray):
        if audio.ndim != 1 or audio.dtype.kind != "f":
            raise InputError(f"An array of audio holds one channel of floats, at {rate} Hz.")
        yield Recording((audio[at : at + rate] for at in range(0, len(audio), rate)), "The array")
        return
    with opened(audio) as file:
        sound = read_audio(cast(BufferedIOBase, file), str(audio), file.read(12))
        blocks: Iterator[Array] = (block.mean(1) for block in sound.blocks)
        if sound.rate and sound.rate != rate:
            blocks = Resampler(sound.rate, rate)(blocks)
        yield Recording(blocks, str(audio))


def is_recording(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in SUFFIXES
