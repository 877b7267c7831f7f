"""A series, whatever holds it, as blocks whose first axis is time."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from io import BufferedIOBase
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from executor.data.audio import (
    SIGNATURE,
    SUFFIXES,
    Audio,
    RawFormat,
    read_audio,
    read_raw,
)
from executor.data.reading import read_file
from executor.data.tables import Table
from executor.ports import Port
from interchange.errors import FileError, InputError
from interchange.files.content import as_text, is_text, unpacked
from interchange.files.diagnosis import failed_download
from interchange.files.storage import opened
from interchange.tensors import Array

STANDARD_INPUT = "-"

_BLOCK_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Series:
    name: str
    blocks: Iterator[Array]
    shape: tuple[int, ...]
    """That of one sample."""
    audio: Audio | None = None
    is_table: bool = False


def is_audio(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return source == STANDARD_INPUT or Path(source).suffix.lower() in (*SUFFIXES, ".raw", ".pcm")


def open_series(
    source: Any, port: Port, time_axis: int | None, raw: RawFormat | None, stack: ExitStack
) -> Series:
    """Opens a path, `-` for standard input, or an array. `stack` closes what it opens."""
    if not isinstance(source, str | os.PathLike):
        array = np.asarray(source)
        return _array_series(f"the array for {port.name!r}", lambda: array, port, time_axis)
    if source == STANDARD_INPUT:
        name, file = "standard input", cast(BufferedIOBase, sys.stdin.buffer)
    else:
        name, file = str(source), cast(BufferedIOBase, stack.enter_context(opened(source)))
    head = file.read(12)
    if not head:
        raise FileError(f"{name} is empty.")
    suffix = Path(name).suffix.lower()
    if SIGNATURE.match(head):
        audio = read_audio(file, name, head)
    elif raw or source == STANDARD_INPUT or suffix in (".raw", ".pcm"):
        audio = read_raw(file, name, raw or RawFormat(), head)
    elif suffix in SUFFIXES:
        if problem := failed_download(head + file.read(1024)):
            raise FileError(f"{name} {problem}")
        audio = read_audio(file, name, head)
    elif head.startswith(b"\x93NUMPY") and Path(name).is_file():
        return _array_series(name, lambda: _mapped(name), port, time_axis)
    elif _is_table(name, head + file.read(1024)):
        return _table_series(name, port, time_axis, stack)
    else:
        array = np.asarray(read_file(name, port))
        return _array_series(name, lambda: array, port, time_axis)
    stack.callback(getattr(audio.blocks, "close"))  # noqa: B009
    return _checked(Series(name, audio.blocks, (audio.channels,), audio))


def _is_table(name: str, head: bytes) -> bool:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    return suffix in (".csv", ".tsv") or (
        is_text(head) and suffix not in (".json", ".jsonl", ".npy")
    )


def _checked(series: Series) -> Series:
    first = next(series.blocks, None)
    if first is None or not first.size:
        raise InputError(f"{series.name} holds no samples.")
    return replace(series, blocks=chain([first], series.blocks), shape=first.shape[1:])


def _table_series(path: str, port: Port, time_axis: int | None, stack: ExitStack) -> Series:
    sizes = [size for axis, size in enumerate(port.shape or ()) if axis != time_axis]
    width = max((size for size in sizes if isinstance(size, int)), default=1)
    dtype = np.dtype(np.float32) if port.dtype is None else port.dtype
    lines = stack.enter_context(as_text(stack.enter_context(unpacked(path))))
    table = Table(lines, path, dtype, names=[port.name], width=width)
    columns: Sequence[int] = table.columns_of(port.name)
    if not columns or width == len(table.columns):
        columns = table.columns
    blocks = (table.values(rows, columns, dtype) for rows in table.blocks())
    return _checked(Series(path, blocks, (), is_table=True))


def _mapped(path: str) -> Array:
    try:
        return cast(Array, np.load(path, mmap_mode="r", allow_pickle=False))
    except Exception as error:  # The header is parsed as Python, and can fail in as many ways.
        raise FileError(f"{path} is not a valid .npy file of numbers: {error}.") from error


def _array_series(name: str, get: Callable[[], Array], port: Port, time_axis: int | None) -> Series:
    """Time is the first axis, unless the array is laid out as the model's input is."""
    shape, rank = get().shape, len(port.shape or ())
    if not shape or get().dtype.kind not in "biufV":
        raise InputError(f"{name} is not a series of numbers.")
    if time_axis is None and len(shape) == rank and shape[0] == 1:
        # The input's window is fixed, and the array outgrows it on one axis.
        sizes = enumerate(zip(port.shape or (), shape, strict=True))
        odd = [axis for axis, (size, given) in sizes if isinstance(size, int) and size != given]
        time_axis = odd[0] if len(odd) == 1 else None
    is_row = len(shape) == 2 and shape[0] == 1 and time_axis == 1
    axis = time_axis if time_axis and len(shape) == rank and (rank > 2 or is_row) else 0
    step = max(1, _BLOCK_ELEMENTS * shape[axis] // max(1, get().size))
    # Mapping the file anew for each block keeps the pages that were read from piling up.
    blocks = (
        np.array(np.moveaxis(get(), axis, 0)[start : start + step])
        for start in range(0, shape[axis], step)
    )
    return _checked(Series(name, blocks, ()))
