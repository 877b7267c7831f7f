"""NumPy's .npy and .npz, and .safetensors. Sizes are checked first, and nothing is unpickled."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from typing import IO, BinaryIO
from urllib.parse import quote, unquote

import ml_dtypes
import numpy as np
from numpy.lib import format as npy

from interchange.errors import Error, FileError
from interchange.files.content import peek, unpacked
from interchange.files.storage import PathLike
from interchange.limits import check_tensor_size, current_limits, describe_bytes, exceeded
from interchange.tensors import Array, DType

ZIP = b"PK\x03\x04"

_SAFETENSORS_TYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "C64": np.dtype("<c8"),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"{k}{8 * n}": np.dtype(f"<{k.lower()}{n}") for k in "IU" for n in (1, 2, 4, 8)},
}
# What would lead an unpacking program out of its folder, or end a member's name early.
_UNSAFE = re.compile(r"\.\.|[\\\0]|%(?=[0-9A-F]{2})")
_CHUNK_BYTES = 2**20
_NAME_NOTE = b"percent-encoded"


def read_arrays(path: PathLike) -> dict[str, Array]:
    """The named arrays of an .npz or .safetensors file."""
    with unpacked(path) as file:
        head = peek(file)
        if head.startswith(ZIP):
            return read_npz(file, str(path))
        if is_safetensors(head):
            return read_safetensors(file, str(path))
    raise FileError(
        f"{path} is neither an .npz nor a .safetensors file. Save the arrays as one of those: "
        "nothing is ever unpickled."
    )


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def widened(array: Array) -> Array:
    """The same values in one of NumPy's own types, for arrays of bfloat16, float8 or int4."""
    if array.dtype.type.__module__ != ml_dtypes.__name__:
        return array
    return array.astype(np.int8 if "int" in array.dtype.name else np.float32)


def read_npy(file: IO[bytes], size: int, source: str) -> Array:
    """The array of a .npy stream that holds `size` bytes."""
    try:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise FileError(
                f"{source} holds pickled Python objects, and nothing is ever unpickled. Save it as "
                "an array of numbers or of str, with rows of equal length."
            )
        if (needed := file.tell() + prod(shape) * dtype.itemsize) > size:
            raise FileError(
                f"{source} is truncated: it has {size:,} bytes, and needs {needed:,}. Copy or "
                "write it again."
            )
        check_tensor_size(shape, dtype if dtype.itemsize else np.uint8)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except (Error, MemoryError):
        raise
    except Exception as error:  # The header is parsed as Python, and can fail in as many ways.
        raise FileError(f"{source} is not a valid .npy file: {error}. Write it again.") from error


def read_npz(file: BinaryIO, source: str) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(file) as archive:
            return dict(_members(archive, file.seek(0, io.SEEK_END), source))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        raise FileError(
            f"{source} is a truncated or damaged .npz file ({error}). Copy or write it again."
        ) from error


def _members(
    archive: zipfile.ZipFile, archive_size: int, source: str
) -> Iterator[tuple[str, Array]]:
    members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    if not members:
        raise FileError(
            f"{source} is a zip archive without arrays. If it is a PyTorch file, which is never "
            "unpickled here, or a spreadsheet, save it as .npz, .safetensors or .csv."
        )
    size = sum(member.file_size for member in members if member.compress_type)
    if size > current_limits().decompressed_bytes:
        raise exceeded("decompressed_bytes", f"{source} decompresses to {describe_bytes(size)}")
    for member in members:
        stored = member.compress_type == zipfile.ZIP_STORED and member.file_size <= archive_size
        if not stored and member.compress_type != zipfile.ZIP_DEFLATED:
            raise ValueError(f"{member.filename!r} is not stored as NumPy stores arrays")
        name = member.filename.removesuffix(".npy")
        with archive.open(member) as stream:
            array = read_npy(stream, member.file_size, f"{name!r} in {source}")
        yield unquote(name) if member.comment == _NAME_NOTE else name, array


def write_npy(file: IO[bytes], array: Array) -> None:
    """Writes strings and narrow types as NumPy's own, so that reading them needs no pickle."""
    plain = array.astype(str) if array.dtype.kind == "O" else widened(array)
    header = npy.header_data_from_array_1_0(plain)
    npy.write_array_header_1_0(file, header)
    # `npy.write_array` would copy the data, or else lose the reason for a failure.
    flat = (plain.T if header["fortran_order"] else plain).ravel()
    data = flat.view(np.uint8).data if flat.nbytes else b""
    for start in range(0, len(data), _CHUNK_BYTES):
        file.write(data[start : start + _CHUNK_BYTES])


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    escape = partial(_UNSAFE.sub, lambda match: quote(match[0], safe="").replace(".", "%2E"))
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{escape(name)}.npy")
            member.comment = _NAME_NOTE if escape(name) != name else b""
            with archive.open(member, "w", force_zip64=True) as stream:
                write_npy(stream, array)


def read_safetensors(file: BinaryIO, source: str) -> dict[str, Array]:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    start = 8 + int.from_bytes(file.read(8), "little")
    arrays = {}
    try:
        entries = json.loads(file.read(min(start, size) - 8))
        entries.pop("__metadata__", None)
        for name, entry in entries.items():
            dtype, shape = _SAFETENSORS_TYPES[entry["dtype"]], entry["shape"]
            begin, end = entry["data_offsets"]
            check_tensor_size(shape, dtype)
            if not 0 <= begin <= end <= size - start:
                raise ValueError(f"the data of {name!r} lies outside it")
            file.seek(start + begin)
            arrays[name] = np.frombuffer(file.read(end - begin), dtype).reshape(shape)
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise FileError(
            f"{source} is a truncated or damaged safetensors file, or has an unknown type "
            f"({error}). Copy or write it again."
        ) from error
    return arrays
