"""Weights that live in a file beside the model. They are mapped into memory, never copied."""

import mmap
import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import IO, Any

import numpy as np
import onnx_ir as ir

from interchange.errors import FileError, ModelError
from interchange.files.diagnosis import is_lfs_pointer
from interchange.files.storage import opened, real_path
from interchange.files.weights import SMALL_BYTES, byte_size, check_length, from_bytes, raw_bytes
from interchange.tensors import Array

# What Windows needs in order to map a tensor, and a multiple of what the others need.
_PAGE_BYTES = 65536

DATA_USERS: defaultdict[Path, dict[Path | None, str]] = defaultdict(dict)
"""For each data file that this process has read: the model files that led to it, and by which
location. The model file is None where onnx-ir read it."""


class DataFile:
    """One mapped file. The mapping keeps its content even when the path is given to another."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with opened(path) as file:
            self._status = os.fstat(file.fileno())
            size = self._status.st_size
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        self.content: Array = np.frombuffer(mapping, np.uint8)

    def is_current(self) -> bool:
        """Whether the path still leads to what was mapped."""
        try:
            return os.path.samestat(self._status, self.path.stat())
        except OSError:
            return False


class MappedTensor(ir.ExternalTensor):
    """An external tensor whose place was checked when its model was loaded."""

    def __init__(self, file: DataFile, offset: int, like: ir.TensorProtocol) -> None:
        length = byte_size(like)
        super().__init__(
            file.path.name,
            offset,
            length,
            like.dtype,
            shape=ir.Shape(like.shape.numpy()),
            name=like.name or "",
            doc_string=like.doc_string,
            metadata_props=dict(like.metadata_props),
            base_dir=file.path.parent,
        )
        self.file = file
        self._content = from_bytes(file.content[offset : offset + length], like)

    def embedded(self) -> ir.TensorProtocol:
        """The same tensor, as one that is serialised with its data."""
        start = self.offset or 0
        return from_bytes(self.file.content[start : start + byte_size(self)], self)

    def numpy(self) -> Array:
        return self._content.numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype, copy=copy)

    def tobytes(self) -> bytes:
        return self._content.tobytes()

    def tofile(self, file: IO[bytes]) -> None:
        file.write(raw_bytes(self._content))


class DataFolder:
    """Finds the external data of one model file, and refuses what lies outside its folder."""

    def __init__(self, folder: Path, model_file: Path | None = None) -> None:
        self._folder = folder
        self._model_file = model_file and real_path(model_file)
        self._places = _linked_folders(model_file) if model_file else [real_path(folder)]
        self.files: dict[str, DataFile] = {}

    def read(self, tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        """The tensor that a reference stands for."""
        location, offset, size = os.fspath(tensor.location), tensor.offset or 0, byte_size(tensor)
        if tensor.dtype == ir.DataType.STRING or offset < 0:
            raise ModelError(f"The external tensor {tensor.name!r} has an impossible description.")
        check_length(tensor, tensor.length or size, size, "bytes")
        if location not in self.files:
            self.files[location] = DataFile(self._locate(location, tensor.name))
            DATA_USERS[self.files[location].path][self._model_file] = location
        file = self.files[location]
        if is_lfs_pointer(file.content[:64].tobytes()):
            raise FileError(
                f"The external data file {location!r} is a Git LFS pointer, not the weights. "
                "Run `git lfs pull` in its repository."
            )
        if offset + size > len(file.content):
            raise FileError(
                f"The external data file {location!r} is too short: it has {len(file.content):,} "
                f"bytes, and the tensor {tensor.name!r} ends at byte {offset + size:,}. It is "
                "truncated or belongs to another model: copy or download it again."
            )
        if size < SMALL_BYTES:
            return from_bytes(file.content[offset : offset + size].copy(), tensor)
        return MappedTensor(file, offset, tensor)

    def _locate(self, location: str, tensor: str | None) -> Path:
        outside = FileError(
            f"The external data of {tensor!r} is at {location!r}, which leads outside the model's "
            "folder and is not read. Keep the data beside the model, under a relative name."
        )
        # Models written on Windows use backslashes, and must be judged alike everywhere.
        relative = PureWindowsPath(location)
        if relative.anchor or ".." in relative.parts or "\0" in location:
            raise outside
        candidates = [place.joinpath(*relative.parts) for place in self._places]
        path = next((real_path(path) for path in candidates if os.path.lexists(path)), None)
        if path and not any(map(path.is_relative_to, self._places + _blob_stores(self._places))):
            raise outside
        if path is None or not path.is_file():
            raise FileError(
                f"The external data file {location!r}, which holds the weights, is missing from "
                f"{self._folder.absolute()}. Copy or download it into that folder."
            )
        if path.stat().st_nlink > 1:
            raise FileError(
                f"The external data file {location!r} has several hard links, so it may be a file "
                "from outside the model's folder. Replace it with a plain copy."
            )
        return path


def _linked_folders(path: Path) -> list[Path]:
    """The folder of a file, and that of each step on the way to which it links."""
    steps = [real_path(path.parent) / path.name]
    while os.path.islink(steps[-1]) and steps.count(steps[-1]) == 1:  # noqa: PTH114
        step = steps[-1].parent / steps[-1].readlink()
        steps.append(real_path(step.parent) / step.name)
    return [step.parent for step in steps]


def _blob_stores(folders: list[Path]) -> list[Path]:
    """Hugging Face's CACHE/REPO/snapshots links each file into REPO/blobs or CACHE/blobs."""
    repositories = [up.parent for f in folders for up in f.parents if up.name == "snapshots"]
    return [owner / "blobs" for repo in repositories for owner in (repo, repo.parent)]


def reference_to(location: str, offset: int, like: ir.TensorProtocol) -> ir.ExternalTensor:
    """What a model file holds in place of a tensor whose data is elsewhere."""
    return ir.ExternalTensor(
        location,
        offset,
        byte_size(like),
        like.dtype,
        shape=ir.Shape(like.shape.numpy()),
        name=like.name or "",
        doc_string=like.doc_string,
        metadata_props=dict(like.metadata_props),
    )


def aligned(file: IO[bytes], size: int) -> int:
    """Pads a file up to an offset at which a tensor of this size can be mapped."""
    file.write(bytes(-file.tell() % (_PAGE_BYTES if size >= 2**20 else 4096)))
    return file.tell()


class DataWriter:
    """Moves large tensors into one data file, each at an offset at which it can be mapped."""

    def __init__(self, file: IO[bytes], location: str) -> None:
        self._file = file
        self._location = location

    def __call__(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        size = byte_size(tensor)
        if size < SMALL_BYTES or tensor.dtype == ir.DataType.STRING:
            return tensor
        offset = aligned(self._file, size)
        self._file.write(raw_bytes(tensor))
        return reference_to(self._location, offset, tensor)
