"""Keeps the weights of a large single file in a private file, for a runtime to map.

A runtime then reads them without a copy in our memory or in a message. The user's own file cannot
serve for that: whoever exports to the same path again would change the weights of a live session.
"""

from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import onnx_ir as ir

from interchange.files.external import DataFile, aligned
from interchange.files.weights import from_bytes
from interchange.files.wire import read_bytes

_CHUNK_BYTES = 2**20


class SpilledTensor(ir.Tensor[Any]):
    """An embedded tensor like any other, whose bytes are mapped from `file`."""

    file: DataFile
    offset: int


class Spill:
    """Takes weights as a model is read, and hands them out once all are written."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def take(self, source: BinaryIO, length: int) -> slice:
        with self._path.open("ab") as file:
            start = aligned(file, length)
            for done in range(0, length, _CHUNK_BYTES):
                file.write(read_bytes(source, min(_CHUNK_BYTES, length - done)).data)
        return slice(start, start + length)

    def tensor(self, place: slice, like: ir.TensorProtocol) -> ir.TensorProtocol:
        plain = from_bytes(self._file.content[place], like)
        if not isinstance(plain, ir.Tensor):
            return plain
        tensor = SpilledTensor(plain.raw, plain.dtype, name=plain.name, doc_string=plain.doc_string)
        tensor.metadata_props.update(plain.metadata_props)
        tensor.file, tensor.offset = self._file, place.start
        return tensor

    @cached_property
    def _file(self) -> DataFile:
        return DataFile(self._path)
