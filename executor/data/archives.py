"""Our own files of arrays: an .npz whose `header` is JSON that names the format and its version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from interchange.errors import FileError
from interchange.files.arrays import read_arrays, write_npz
from interchange.files.storage import PathLike, atomic
from interchange.tensors import Array


@dataclass(frozen=True)
class ArchiveFormat:
    name: str
    version: int
    refusal: str
    """What is said of any other file, after its path."""

    def write(self, path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        text = json.dumps({"format": self.name, "version": self.version, **header})
        with atomic(path) as file:
            write_npz(file, {"header": np.array(text), **arrays})

    @contextmanager
    def read(self, path: PathLike) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
        """The header and the arrays. A field that the block finds missing or unfit is damage."""
        arrays = read_arrays(path)
        try:
            header = json.loads(arrays.pop("header").item())
            if header["format"] != self.name:
                raise ValueError(header["format"])
            if header["version"] not in range(1, self.version + 1):
                raise FileError(
                    f"{path} has version {header['version']!r} of its format, and this onnxloom "
                    f"reads up to {self.version}. Upgrade onnxloom."
                )
            yield header, arrays
        except (KeyError, TypeError, ValueError, RecursionError):
            raise FileError(f"{path} {self.refusal}") from None
