"""The sequences of `onnxloom batch`, from JSON lines or from a folder."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from executor.data.folders import visible_entries, would_collide
from executor.data.json_files import parse_json
from executor.data.media import MEDIA_SUFFIXES, Media
from executor.data.reading import read_file
from executor.ports import Port
from interchange.errors import FileError
from interchange.files.arrays import read_arrays
from interchange.files.content import as_text, decoding, unpacked


def read_samples(path: Path, main: Port, media: Media) -> Iterator[tuple[str, Any]]:
    """Each sample, read when it is asked for, under a name that suits its file of results.

    A file that names no input is for `main`.
    """
    samples = _read_folder(path, main, media) if path.is_dir() else _read_lines(path)
    if (first := next(samples, None)) is None:
        raise FileError(f"{path} holds no samples.")
    return chain([first], samples)


def _read_lines(path: Path) -> Iterator[tuple[str, Any]]:
    with unpacked(path) as file, as_text(file) as text, decoding(path):
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip("\x1a\n\t "))
        for index, (number, line) in enumerate(lines):
            yield str(index), parse_json(line.rstrip("\n"), f"{path}, line {number}")


def _read_folder(folder: Path, main: Port, media: Media) -> Iterator[tuple[str, Any]]:
    rank = len(main.shape or ())
    unbatched = Port(main.name, main.dtype, (None,) * (rank - 1) if rank else None, main.type)

    def read(path: Path) -> Any:
        suffix = path.suffix.lower()
        if suffix in (".npz", ".safetensors"):
            return read_arrays(path)
        return read_file(path, main if suffix in MEDIA_SUFFIXES else unbatched, media)

    paths = [path for path in visible_entries(folder) if path.is_file()]
    stems_collide = would_collide([path.stem for path in paths])
    return ((path.name if stems_collide else path.stem, read(path)) for path in paths)
