"""The three text forms of a model: JSON, protobuf's text format, and ONNX's own syntax."""

import re
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format

from interchange.errors import FileError

JSON, TEXTPROTO, ONNXTXT = "ONNX JSON", "protobuf text", "ONNX text"

_FORMATS = {
    **dict.fromkeys((".json", ".onnxjson"), JSON),
    **dict.fromkeys((".textproto", ".txtpb", ".pbtxt", ".prototxt"), TEXTPROTO),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), ONNXTXT),
}


def text_format_of(path: Path) -> str | None:
    """The text form that a file's extension asks for."""
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def parse_text(text: str, path: Path) -> onnx.ModelProto:
    """A model from its text. The content decides the form, since files get renamed."""
    form = _recognise(text) or text_format_of(path)
    if not text.strip():
        raise FileError(f"{path} is empty but for white space. Export or download it again.")
    if form is None:
        raise FileError(
            f"{path} is not an ONNX model, but text that starts {text.strip()[:60]!r}. Check the "
            "path, or the address that it was downloaded from."
        )
    try:
        if form == JSON:
            return json_format.Parse(text, onnx.ModelProto())
        if form == TEXTPROTO:
            return text_format.Parse(text, onnx.ModelProto())
        return onnx.parser.parse_model(text)
    except MemoryError:
        raise
    except Exception as error:  # The parsers let all kinds of errors through.
        detail = error.args[0] if error.args else error
        detail = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
        raise FileError(
            f"{path} is not a model in {form}: {_shortened(detail)}. If it is meant to be one, it "
            "is truncated or has a mistake at that place."
        ) from error


def print_text(model: onnx.ModelProto, form: str) -> str:
    if form == JSON:
        return json_format.MessageToJson(model, preserving_proto_field_name=True)
    if form == TEXTPROTO:
        return text_format.MessageToString(model)
    return onnx.printer.to_text(model)


def _recognise(text: str) -> str | None:
    start = re.sub(r"(?m)^\s*#.*", "", text[:4096]).lstrip()
    if start.startswith("{"):
        return JSON
    if re.match(r"<\s*\w+\s*:", start):
        return ONNXTXT
    field = re.match(r"(\w+)\s*[:{]", start)
    return TEXTPROTO if field and field[1] in onnx.ModelProto.DESCRIPTOR.fields_by_name else None


def _shortened(detail: str) -> str:
    detail = " ".join(detail.split("Available Fields")[0].split()).rstrip(".")
    return detail if len(detail) <= 240 else f"{detail[:120]} ... {detail[-115:]}"
