"""The sequences of `onnxloom batch`, from JSON lines or from a folder."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from executor.data.folders import visible_entries, would_collide
from executor.data.json_files import parse_json
from executor.data.reading import read_file
from executor.ports import Port
from executor.sequences.recognition import data_input
from executor.session import Session
from interchange.errors import FileError
from interchange.files.arrays import read_arrays
from interchange.files.content import as_text, undecodable, unpacked


def read_samples(path: Path, session: Session) -> Iterator[tuple[str, Any]]:
    """Each sample, read when it is asked for, under a name that suits its file of results."""
    samples = _read_folder(path, session) if path.is_dir() else _read_lines(path)
    if (first := next(samples, None)) is None:
        raise FileError(f"{path} holds no samples.")
    return chain([first], samples)


def _read_lines(path: Path) -> Iterator[tuple[str, Any]]:
    with unpacked(path) as file, as_text(file) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
        try:
            for index, (number, line) in enumerate(lines):
                yield str(index), parse_json(line.rstrip("\n"), f"{path}, line {number}")
        except UnicodeError as error:
            raise undecodable(path, error) from error


def _read_folder(folder: Path, session: Session) -> Iterator[tuple[str, Any]]:
    main = {port.name: port for port in session.inputs}[data_input(session)]
    rank = len(main.shape or ())
    unbatched = Port(main.name, main.dtype, (None,) * (rank - 1) if rank else None, main.type)

    def read(path: Path) -> Any:
        has_names = path.suffix.lower() in (".npz", ".safetensors")
        return read_arrays(path) if has_names else read_file(path, unbatched)

    paths = [path for path in visible_entries(folder) if path.is_file()]
    has_twins = would_collide([path.stem for path in paths])
    return ((path.name if has_twins else path.stem, read(path)) for path in paths)
