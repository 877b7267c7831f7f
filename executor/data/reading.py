"""Feeds from what follows `-i`: `NAME=FILE`, `NAME=LITERAL`, or a file that holds several."""

import ast
import io
import os
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.data import audio, images
from executor.data.folders import is_test_data
from executor.data.json_files import from_json, is_tensor_object, parse_json
from executor.data.media import MEDIA_SUFFIXES, Media
from executor.data.messages import FORMATS, read_message
from executor.data.table_feeds import fitted, table_feeds
from executor.data.tables import parse_number
from executor.feeds import describe_ports, unknown_input
from executor.ports import Port
from executor.shell import quoted
from interchange.errors import FileError, InputError, listing
from interchange.files.arrays import ZIP, is_safetensors, read_npy, read_npz, read_safetensors
from interchange.files.content import as_text, is_text, peek, read_text, unpacked
from interchange.files.diagnosis import failed_download
from interchange.files.storage import PathLike, read_errors

SUFFIXES = (".npz", ".npy", ".pb", ".safetensors", ".json", ".csv", *MEDIA_SUFFIXES)
"""Those of files that hold a sample."""

_OTHER_FILES = (
    (rb"\x80[\x02-\x05]", f"is a pickle, and nothing is ever unpickled. {FORMATS}"),
    (rb"....ftyp|\x1aE\xdf\xa3", "is an MP4, HEIC, AVIF or WebM file. Convert it to WAV or PNG."),
    (rb"\xd0\xcf\x11\xe0|PAR1", "is a spreadsheet or a Parquet file. Save it as CSV."),
)


class UnnamedValueError(InputError):
    """A file holds one value, and several inputs could take it."""


def read_feeds(
    arguments: Iterable[str] | None, ports: Sequence[Port], media: Media | None = None
) -> dict[str, Any]:
    """The feeds that some `-i` arguments give. `NAME=...` overrides a file that holds several."""
    by_name = {port.name: port for port in ports}
    named: dict[str, Any] = {}
    bundled: dict[str, Any] = {}
    pairs = [(argument, input_name(argument, by_name)) for argument in arguments or ()]
    for argument, name in pairs:
        if name is not None:
            _add(named, {name: read_value(argument[len(name) + 1 :], by_name[name], media)})
    for argument, name in pairs:
        if name is None:
            _add(bundled, read_bundle(argument, ports, given=named, media=media))
    return bundled | named


def input_name(argument: str, names: Collection[str]) -> str | None:
    """The NAME of `NAME=VALUE`, or None for a path. Either may hold an equals sign."""
    if fitting := [name for name in names if argument.startswith(f"{name}=")]:
        return max(fitting, key=len)
    if "=" in argument and not os.path.exists(argument):  # noqa: PTH110  (Path.exists can raise)
        raise unknown_input(argument.partition("=")[0], names)
    return None


def _add(feeds: dict[str, Any], more: Mapping[str, Any]) -> None:
    if twice := sorted(feeds.keys() & more.keys()):
        raise InputError(f"The input {listing(twice)} is given twice. Give each input once.")
    feeds.update(more)


def read_value(text: str, port: Port, media: Media | None) -> Any:
    """One input's value, from a literal or from the file that `text` names."""
    path = os.path.expanduser(text)  # noqa: PTH111  (no shell expands a ~ that follows an =)
    exists = os.path.exists(path)  # noqa: PTH110
    if not port.is_text and (value := _literal(text, port)) is not NotImplemented:
        return value
    if exists or text.lower().endswith((*SUFFIXES, ".jsonl", ".tsv", ".txt", ".gz")):
        return read_file(path, port, media)
    if port.is_text:
        value = _literal(text, port) if text.lstrip().startswith("[") else NotImplemented
        return fitted(np.array([[text]], object), port) if value is NotImplemented else value
    raise InputError(
        f"The value {text[:80]!r} for the input {port.name!r} is neither a file that exists nor a "
        "literal, such as 3, 0.5, true, 1,2,3 or [[1,2],[3,4]]."
    )


def _literal(text: str, port: Port) -> Any:
    text = text.strip()
    if not text.startswith(("[", "(", "{")) and text not in ("null", "None"):
        numbers = [parse_number(cell) for cell in re.split(r"\s*,\s*|\s+", text)]
        if None in numbers:
            return NotImplemented
        return fitted(np.array([numbers], None if port.dtype is None else object), port)
    try:
        try:
            value = parse_json(text, "")
        except FileError:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text)
        return from_json(value, port)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return NotImplemented


def read_file(path: PathLike, port: Port, media: Media | None = None) -> Any:
    """One input's value from a file. From a file of several, its name selects it."""
    content = _read(path, port, [port], media)
    if port.name in content or len(content) == 1:
        return content.get(port.name, next(iter(content.values())))
    raise InputError(
        f"{path} holds {listing(content)}, but nothing named {port.name!r}. Save that input under "
        "its name, or in a file of its own."
    )


def read_bundle(
    path: PathLike, ports: Sequence[Port], *, given: Iterable[str] = (), media: Media | None = None
) -> dict[str, Any]:
    """The feeds in a file or a test-data folder. A lone value is for the one input not `given`."""
    if os.path.isdir(path):  # noqa: PTH112
        return _read_test_data(Path(path), ports)
    known = {port.name: port for port in ports}
    open_ports = [port for port in ports if port.is_required and port.name not in given]
    candidates = open_ports if len(open_ports) == 1 else ports
    content = _read(path, candidates[0] if len(candidates) == 1 else None, ports, media)
    if content.keys() <= known.keys():
        return content
    if len(content) == 1 and len(open_ports) == 1:
        return {open_ports[0].name: next(iter(content.values()))}
    name = next(name for name in content if name not in known)
    if name:
        raise InputError(f"{path}: {unknown_input(name, known)}")
    raise UnnamedValueError(
        f"{path} does not say which input it is for: write -i {quoted(f'NAME={path}')}. The model "
        f"takes {describe_ports(ports)}."
    )


def _read_test_data(folder: Path, ports: Sequence[Port]) -> dict[str, Any]:
    fed = [port for port in ports if not port.has_default]
    files = [(port, folder / f"input_{index}.pb") for index, port in enumerate(fed)]
    with read_errors(folder):
        if not is_test_data(folder):
            raise FileError(f"{folder} is a folder without input_0.pb. Name a file inside it.")
    return {port.name: read_file(file, port) for port, file in files if file.exists()}


def _read(
    path: PathLike, only: Port | None, ports: Sequence[Port], media: Media | None
) -> dict[str, Any]:
    """What a file holds by name, or under "" where it has none. The content decides the format."""
    source = str(path)
    suffix = Path(source.lower().removesuffix(".gz")).suffix
    with unpacked(path, _other_kind) as file:
        head = peek(file)
        if head.startswith(b"\x93NUMPY") or (suffix == ".npy" and not head.startswith(ZIP)):
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            return {"": read_npy(file, size, source)}
        if head.startswith(ZIP) or suffix == ".npz":
            return read_npz(file, source)
        if suffix == ".safetensors" or (suffix != ".pb" and is_safetensors(head)):
            return read_safetensors(file, source)
        is_audio = bool(audio.SIGNATURE.match(head))
        is_image = bool(
            images.SIGNATURE.match(head) or (suffix in images.SUFFIXES and not is_audio)
        )
        if is_image or is_audio or suffix in audio.SUFFIXES:
            return {"": only and (media or Media()).read(file, source, only, is_image=is_image)}
        if suffix == ".pb" or not is_text(head):
            name, value = read_message(file.read(), only, source)
            return {name if isinstance(name, str) else "": value}
        is_json = suffix in (".json", ".jsonl") or re.match(
            rb"[\s\0\xbb\xbf\xef\xfe\xff]*[\[{]", head
        )
        if suffix == ".txt" and only and only.is_text and b"\t" not in head and not is_json:
            prompts = [[x] for x in read_text(file, path).rstrip("\x1a").split("\n") if x.strip()]
            return {"": fitted(np.array(prompts, object), only)}
        if suffix in (".csv", ".tsv") or not is_json:
            with as_text(file) as lines:
                return table_feeds(lines, source, only, ports)
        return _json_feeds(parse_json(read_text(file, path), source), source, only, ports)


def _other_kind(head: bytes) -> str | None:
    kinds = (text for start, text in _OTHER_FILES if re.match(start, head, re.DOTALL))
    return failed_download(head) or next(kinds, None)


def _json_feeds(
    document: Any, source: str, only: Port | None, ports: Sequence[Port]
) -> dict[str, Any]:
    by_name = {port.name: port for port in ports}
    unknown = only or Port("", None, None, None)
    if isinstance(document, dict) and document.keys() >= {"version", "outputs"}:
        document = document["outputs"]
    named = isinstance(document, dict) and not is_tensor_object(document)
    if named and only and _takes_map(only) and not isinstance(document.get(only.name), dict):
        named = False
    try:
        items = document.items() if named else [("", document)]
        return {name: from_json(value, by_name.get(name, unknown)) for name, value in items}
    except (RecursionError, ValueError) as error:
        raise FileError(f"{source} is nested too deep, or has a key that is too long.") from error


def _takes_map(port: Port) -> bool:
    return bool((port.element() if isinstance(port.type, ir.OptionalType) else port).map_ports())
