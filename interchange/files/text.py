"""The three text forms of a model: JSON, protobuf's text format, and ONNX's own syntax."""

import re
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf import json_format, text_format

from interchange.errors import FileError
from interchange.files.protos import Parts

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
    return _print_onnx_text(model)


def _print_onnx_text(model: onnx.ModelProto) -> str:
    """onnx prints some models in a way that it cannot parse, so the text is read back."""
    for attribute in Parts(model).attributes:
        if attribute.HasField("g"):  # A quoted name would be taken for a string attribute.
            attribute.g.name = re.sub(r"\W|^(?=\d|$)", "_", attribute.g.name, flags=re.ASCII)
    text = onnx.printer.to_text(model)
    try:
        intact = _weights(onnx.parser.parse_model(text)) == _weights(model)
    except Exception:
        intact = False
    if not intact:
        raise FileError(
            "ONNX's text syntax cannot hold this model exactly (it lacks some types, such as int4 "
            "and complex). Save it as .textproto, .json or .onnx."
        )
    return text


def _weights(model: onnx.ModelProto) -> list[object]:
    return [
        list(tensor.string_data) or ir.serde.TensorProtoTensor(tensor).tobytes()
        for tensor in Parts(model).tensors()
        if tensor.data_location != tensor.EXTERNAL and 0 not in tensor.dims
    ]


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
