"""Gets at what a file holds, through gzip and whatever text encoding it was saved in."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, cast

from interchange.errors import FileError
from interchange.files.storage import PathLike, opened
from interchange.limits import current_limits, exceeded

_GZIP = b"\x1f\x8b"
_CHUNK_BYTES = 2**22
_WIDE_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


@contextmanager
def unpacked(path: PathLike) -> Iterator[BinaryIO]:
    """A file's content as a seekable stream, decompressed if it is gzip."""
    with opened(path) as file:
        stream = file if file.seekable() else io.BytesIO(file.read())
        if peek(stream, 2) != _GZIP:
            yield stream
            return
        # Spilling to disk means that a file which expands without end is refused in little memory.
        with SpooledTemporaryFile(16 * _CHUNK_BYTES) as spool:
            _decompress(stream, cast(BinaryIO, spool), path)
            spool.seek(0)
            yield cast(BinaryIO, spool)


def _decompress(source: BinaryIO, target: BinaryIO, path: PathLike) -> None:
    try:
        with gzip.GzipFile(fileobj=source, mode="rb") as archive:
            while chunk := archive.read(_CHUNK_BYTES):
                if target.tell() + len(chunk) > current_limits().decompressed_bytes:
                    raise exceeded("decompressed_bytes", f"{path} decompresses to too much")
                target.write(chunk)
    except EOFError as error:
        raise FileError(f"{path} is a truncated gzip file. Copy or download it again.") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FileError(f"{path} is a damaged gzip file ({error}). Download it again.") from error


def peek(file: BinaryIO, count: int = 1024) -> bytes:
    """The first bytes of a seekable stream, which is left at its start."""
    file.seek(0)
    head = file.read(count)
    file.seek(0)
    return head


def is_text(head: bytes) -> bool:
    """Whether the first bytes of a file are text."""
    wide = any(head.startswith(marks) for marks, _ in _WIDE_ENCODINGS)
    return wide or not re.search(rb"[\0-\x08\x0e-\x19]", head)


def decode_text(data: bytes) -> str:
    """Text as editors, shells and spreadsheets save it: UTF-8, UTF-16, or else Windows-1252."""
    for marks, encoding in _WIDE_ENCODINGS:
        if data.startswith(marks):
            return data.decode(encoding, "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
