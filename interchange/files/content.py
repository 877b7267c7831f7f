"""Gets at what a file holds, through gzip, as bytes or as text."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from json import detect_encoding
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, TypeAlias, cast

from interchange.errors import FileError
from interchange.files.diagnosis import failed_download
from interchange.files.storage import PathLike, opened
from interchange.limits import check_deadline, current_limits, exceeded

Diagnosis: TypeAlias = Callable[[bytes], str | None]

_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 1024
_CHUNK_BYTES = 2**22


@contextmanager
def unpacked(path: PathLike, diagnose: Diagnosis = failed_download) -> Iterator[BinaryIO]:
    """A file's content as a seekable stream, decompressed if it is gzip.

    `diagnose` sees the first bytes, before the rest is decompressed, and may refuse the file.
    """

    def vet(head: bytes) -> None:
        if problem := diagnose(head[:_HEAD_BYTES]):
            raise FileError(f"{path} {problem}")

    with opened(path) as file:
        stream = file if file.seekable() else io.BytesIO(file.read())
        if peek(stream, 2) != _GZIP:
            vet(peek(stream))
            yield stream
            return
        # Spilling to disk means that a file which expands without end is refused in little memory.
        with SpooledTemporaryFile(16 * _CHUNK_BYTES) as spool:
            _decompress(stream, cast(BinaryIO, spool), path, vet)
            spool.seek(0)
            yield cast(BinaryIO, spool)


def _decompress(
    source: BinaryIO, target: BinaryIO, path: PathLike, vet: Callable[[bytes], None]
) -> None:
    try:
        with gzip.GzipFile(fileobj=source, mode="rb") as archive:
            vet(chunk := archive.read(_CHUNK_BYTES))
            while chunk:
                if target.tell() + len(chunk) > current_limits().decompressed_bytes:
                    raise exceeded("decompressed_bytes", f"{path} keeps growing when unpacked")
                check_deadline()
                target.write(chunk)
                chunk = archive.read(_CHUNK_BYTES)
    except EOFError as error:
        raise FileError(f"{path} is a truncated gzip file. Copy or download it again.") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise FileError(f"{path} is a damaged gzip file ({error}). Download it again.") from error


def peek(file: BinaryIO, count: int = _HEAD_BYTES) -> bytes:
    """The first bytes of a seekable stream, which is left at its start."""
    file.seek(0)
    head = file.read(count)
    file.seek(0)
    return head


def is_text(head: bytes) -> bool:
    """Whether the first bytes of a file are text."""
    return not re.search(r"[\0-\x08\x0e-\x19]", head.decode(detect_encoding(head), "replace"))


def as_text(file: BinaryIO) -> io.TextIOWrapper:
    """UTF-8, UTF-16 or UTF-32, with any line ends. Other bytes become lone surrogates.

    So they do no harm in a title or a comment, and no check takes them for text.
    """
    return io.TextIOWrapper(file, detect_encoding(peek(file)), "surrogateescape")


def read_text(file: BinaryIO, path: PathLike) -> str:
    """All that `as_text` gives, which must be valid throughout."""
    with as_text(file) as lines, decoding(path):
        lines.reconfigure(errors="strict")
        return lines.read()


def read_text_file(path: PathLike) -> str:
    with opened(path) as file:
        return read_text(file, path)


@contextmanager
def decoding(path: PathLike) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise FileError(
            f"{path} is damaged, or in an encoding other than Unicode ({error}). Save it as UTF-8."
        ) from error
