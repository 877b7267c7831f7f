"""JSON, in and out. What is written is strict JSON, and can be read back."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from os import PathLike, fspath
from typing import Any

import numpy as np

from executor.ports import Port
from interchange.errors import FileError
from interchange.files.arrays import widened
from interchange.tensors import Array

_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def parse_json(text: str, source: str) -> Any:
    """A JSON document, or a list of the documents of a JSON lines file."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_duplicates)
    text = text.rstrip("\x1a")
    try:
        try:
            return decoder.decode(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or error.lineno == 1:
                raise
            try:
                return [decoder.decode(line) for line in text.split("\n") if line.strip()]
            except json.JSONDecodeError:
                raise error from None
    except (ValueError, RecursionError) as error:
        raise FileError(
            f"{source} is not valid JSON: {error}. It is truncated, or has a mistake there, such "
            "as a comment, single quotes or a trailing comma."
        ) from error


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} is given twice")
        result[key] = value
    return result


def is_tensor_object(value: Any) -> bool:
    """Whether a value is what `tensor_object` writes."""
    return isinstance(value, dict) and value.keys() == {"dtype", "shape", "values"}


def tensor_object(array: Array) -> dict[str, Any]:
    dtype = "string" if array.dtype.kind == "O" else array.dtype.name
    return {"dtype": dtype, "shape": array.shape, "values": array}


def from_json(value: Any, port: Port) -> Any:
    """A feed from JSON, which has no NaN, no integer keys, and no shape for an empty list."""
    if is_tensor_object(value):
        shape = value["shape"]
        sizes = isinstance(shape, list) and all(type(n) is int and 0 <= n < 2**31 for n in shape)
        if (
            value["values"] == []
            and sizes
            and 0 in shape
            and math.prod(filter(None, shape)) < 2**59
        ):
            return np.zeros(shape[:64])
        return from_json(value["values"], port)
    if isinstance(value, dict) and (parts := port.map_ports()):
        numbered = parts[0].dtype is not None and parts[0].dtype.kind != "O"
        return {
            int(key) if numbered and key.removeprefix("-").isdecimal() else key: item
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [x if type(x) in (int, float) else from_json(x, port) for x in value]
    if isinstance(value, str) and port.dtype is not None and port.dtype.kind != "O":
        return _NOT_FINITE.get(value, value)
    return value


def to_json(document: Any) -> str:
    """One line of JSON. NaN and the infinities become the strings that JavaScript names them by."""
    return json.dumps(_plain(document), allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        array = widened(np.asarray(value))
        if array.dtype.kind == "f" and array.itemsize < 8:
            array = array.astype(str).astype(np.float64)  # The shortest digits that read back.
        finite = array.dtype.kind in "biuf" and np.isfinite(array).all()
        return array.tolist() if finite else _plain(array.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if is_dataclass(value) and not isinstance(value, type):
        return _plain(asdict(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return fspath(value) if isinstance(value, PathLike) else value
