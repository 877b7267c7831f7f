"""Reads a binary model so that each large weight goes from the file straight into its own array.

Parsing the whole file with protobuf would hold every weight three times: as the file's bytes, in
the message, and as an array. So this follows the wire format down to the `raw_data` of the main
graph's initializers, and leaves all the rest to protobuf. Writing takes the same way.
"""

import io
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, BinaryIO, TypeAlias, cast

import numpy as np
import onnx

from interchange.files.weights import SMALL_BYTES
from interchange.limits import check_tensor_size
from interchange.tensors import Array

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | _DELIMITED
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER << 3 | _DELIMITED
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER << 3 | _DELIMITED

Take: TypeAlias = Callable[[BinaryIO, int], Any]
"""Reads as many bytes of a weight from the file."""


class Truncated(ValueError):
    """The file ends in the middle of a field."""

    def __init__(self, size: int, needed: int) -> None:
        super().__init__(f"it has {size:,} bytes, and needs at least {needed:,}")


def read_bytes(file: BinaryIO, length: int) -> Array:
    data = np.empty(length, np.uint8)
    if (read := cast(io.BufferedIOBase, file).readinto(data.data)) != length:
        raise Truncated(file.tell(), file.tell() - read + length)
    return data


def read_binary(file: BinaryIO, take: Take = read_bytes) -> tuple[onnx.ModelProto, dict[int, Any]]:
    """A model without its large weights, and what `take` made of those, by their positions."""
    reader = _Reader(file, take)
    skeleton = reader.message(reader.size, _GRAPH, reader.graph)
    return onnx.ModelProto.FromString(skeleton), reader.weights


def with_weights_put_in(skeleton: bytes, weights: Mapping[int, Any]) -> list[Any]:
    """The pieces of a model's file: the reverse of `read_binary`, which copies no weight."""
    positions = count()

    def initializer(tensor: bytes) -> list[Any]:
        data = weights.get(next(positions))
        return [tensor] if data is None else _replaced(tensor, _RAW_DATA, lambda _: [data])

    return _replaced(skeleton, _GRAPH, lambda graph: _replaced(graph, _INITIALIZER, initializer))


def _replaced(message: bytes, wanted: int, pieces: Callable[[bytes], list[Any]]) -> list[Any]:
    file = io.BytesIO(message)
    reader, found, kept = _Reader(file, read_bytes), [], 0
    while (position := file.tell()) < len(message):
        tag = reader.varint()
        content = file.read(reader.length(tag))
        if tag == wanted:
            new = pieces(content)
            found += [message[kept:position], _encode(tag) + _encode(sum(map(len, new))), *new]
            kept = file.tell()
    return [*found, message[kept:]]


class _Reader:
    def __init__(self, file: BinaryIO, take: Take) -> None:
        self._file, self._take = file, take
        self.size = file.seek(0, io.SEEK_END)
        self.weights: dict[int, Any] = {}
        self._initializers = 0
        file.seek(0)

    def message(self, end: int, wanted: int, descend: Callable[[int], bytes | None]) -> bytes:
        """The bytes up to `end`, with each `wanted` field rewritten or dropped by `descend`."""
        file, parts = self._file, []
        kept = position = file.tell()
        while position < end:
            tag = self.varint()
            length = self.length(tag)
            start = file.tell()
            if start + length > end:
                if end == self.size and wanted == _GRAPH:
                    raise Truncated(self.size, start + length)
                raise ValueError(f"the field at byte {position:,} overruns its message")
            if tag == wanted:
                file.seek(kept)
                parts.append(file.read(position - kept))
                file.seek(start)
                if (content := descend(start + length)) is not None:
                    parts += [_encode(tag), _encode(len(content)), content]
                kept = start + length
            position = file.seek(start + length)
        file.seek(kept)
        return b"".join([*parts, file.read(end - kept)])

    def graph(self, end: int) -> bytes:
        return self.message(end, _INITIALIZER, self._initializer)

    def _initializer(self, end: int) -> bytes:
        length = end - self._file.tell()
        small = length < SMALL_BYTES
        content = self._file.read(length) if small else self.message(end, _RAW_DATA, self._weight)
        self._initializers += 1
        return content

    def _weight(self, end: int) -> None:
        length = end - self._file.tell()
        check_tensor_size([length], np.uint8)
        self.weights[self._initializers] = self._take(self._file, length)

    def length(self, tag: int) -> int:
        kind = tag & 7 if tag >> 3 else None  # No field has number 0, which runs of zeros spell.
        if kind == _DELIMITED:
            return self.varint()
        if kind == _VARINT:
            self.varint()
            return 0
        if kind in (_FIXED32, _FIXED64):
            return 4 if kind == _FIXED32 else 8
        raise ValueError(f"there is no valid field at byte {self._file.tell() - 1:,}")

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := self._file.read(1)):
                raise Truncated(self.size, self.size + 1)
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise ValueError(f"the number at byte {self._file.tell() - 10:,} never ends")


def _encode(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
