"""Where the rows of a stream's results go as they are made."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from os import SEEK_END
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import numpy as np

from executor.data.csv_lines import column_names, csv_line
from executor.data.json_files import to_json
from executor.data.writing import write_results
from executor.sequences.series.rows import Rows
from interchange.errors import FileError, InputError
from interchange.files.arrays import widened
from interchange.files.storage import PathLike, atomic, check_writable
from interchange.tensors import Array

FORMATS = ("npz", "csv", "jsonl")
LINES_VERSION = 1


def format_of(path: PathLike) -> str:
    """The format that a path's extension names. It also refuses a path that cannot be written."""
    suffix = check_writable(path).suffix.lower().removeprefix(".")
    if suffix not in FORMATS:
        raise FileError(f"Cannot tell a format from {path}. End it with .npz, .csv or .jsonl.")
    return suffix


class Spool:
    """Collects rows in temporary files, so that they take no memory until the end."""

    def __init__(self, empty: Mapping[str, Array], stack: ExitStack, target: Path | None) -> None:
        self._empty = {name: widened(array) for name, array in empty.items()}
        self._place = target or f"a temporary file in {gettempdir()}"
        with _write_errors(self._place):
            folder = target and target.parent
            self._files = {name: _closed_by(stack, TemporaryFile(dir=folder)) for name in empty}  # noqa: SIM115
        self._texts: dict[str, list[Array]] = {
            n: [x] for n, x in empty.items() if x.dtype == object
        }

    def __call__(self, rows: Rows) -> None:
        for name, array in rows.results.items():
            if array.shape[1:] != self._empty[name].shape[1:]:
                raise InputError(
                    f"The rows of {name!r} change their shape from step to step, so they cannot "
                    "be joined. Choose other results with --tensor NAME."
                )
            if name in self._texts:
                self._texts[name].append(array)
            else:
                with _write_errors(self._place):
                    self._files[name].write(widened(array).tobytes())

    def arrays(self, *, mapped: bool = True) -> dict[str, Array]:
        """The rows so far, mapped or read from their files."""
        return {name: self._array(name, like, mapped) for name, like in self._empty.items()}

    def _array(self, name: str, like: Array, mapped: bool) -> Array:
        if name in self._texts:
            return np.concatenate(self._texts[name])
        file = self._files[name]
        with _write_errors(self._place):
            file.flush()
        if not file.seek(0, SEEK_END):
            return like
        file.seek(0)
        flat = np.memmap(file, like.dtype, "r") if mapped else np.fromfile(file, like.dtype)
        return flat.reshape(-1, *like.shape[1:])

    def write(self, path: PathLike) -> None:
        write_results(self.arrays(), path)


class Lines:
    """CSV or JSON lines, flushed at every step. A file is not touched before the first.

    An earlier file is replaced only at the end, unless the series `is_live` and so has none.
    """

    def __init__(
        self, path: Path | None, format: str, rate: int | None, stack: ExitStack, *, is_live: bool
    ) -> None:
        self._is_live = is_live
        self._path, self._format, self._rate, self._stack = path, format, rate, stack
        self._file: IO[str] | None = None
        self._clock = "time" if rate else "index"

    def __call__(self, rows: Rows) -> None:
        results = {name: widened(array) for name, array in rows.results.items()}
        counts = {len(array) for array in results.values()}
        if len(counts) > 1:
            raise InputError(
                "Some results have a row for each sample and some for each frame, so they do not "
                "make one table. Write .npz, or choose results with --tensor NAME."
            )
        count = counts.pop()
        starts = [rows.start + row * rows.span // count for row in range(count)]
        times = [start / self._rate for start in starts] if self._rate else starts
        with _write_errors(self._path or "to standard output"):
            self._file = self._file or self._open(results)
            for time, *values in zip(times, *results.values(), strict=True):
                self._write(self._file, time, dict(zip(results, values, strict=True)))
            self._file.flush()

    def _open(self, results: Mapping[str, Array]) -> IO[str]:
        file: IO[str] = sys.stdout
        if self._path is not None and self._path.is_file() and not self._is_live:
            file = self._stack.enter_context(atomic(self._path, "w"))
        elif self._path is not None:
            file = _closed_by(self._stack, self._path.open("w", encoding="utf-8", newline=""))
        if self._format == "csv":
            file.write(csv_line([self._clock, *column_names(results)], "\n"))
        return file

    def _write(self, file: IO[str], time: float, values: Mapping[str, Any]) -> None:
        if self._format == "csv":
            file.write(csv_line([time, *values.values()], "\n"))
        else:
            line = {"version": LINES_VERSION, self._clock: time, "outputs": values}
            file.write(to_json(line) + "\n")


def _closed_by(stack: ExitStack, file: IO[Any]) -> IO[Any]:
    """All that matters is flushed. Closing only tries a failed write again, and hides its error."""

    def close() -> None:
        with suppress(OSError):
            file.close()

    stack.callback(close)
    return file


@contextmanager
def _write_errors(place: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f"Cannot write {place}: {error.strerror or error}.") from error
