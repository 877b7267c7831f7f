"""The .pb files of ONNX's test-data layout: a tensor, sequence, optional or map each."""

from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from executor.ports import Port
from interchange.errors import FileError, ModelError
from interchange.files.weights import check_tensor
from interchange.tensors import Array, to_array

FORMATS = "Inputs are read from .npy, .npz, .pb, .safetensors, JSON, CSV, pictures and audio."


def read_message(data: bytes, port: Port | None, source: str) -> tuple[str, Any]:
    """The name and the value in a file. Only the port can tell which kind of message it is."""
    message: Any = onnx.TensorProto()
    if port and isinstance(port.type, ir.SequenceType):
        message = onnx.SequenceProto()
    elif port and isinstance(port.type, ir.OptionalType):
        message = onnx.OptionalProto()
    elif port and port.map_ports():
        message = onnx.MapProto()
    try:
        message.ParseFromString(data)
        return message.name, _value(message)
    except (DecodeError, ModelError, ValueError, ir.serde.SerdeError) as error:
        raise FileError(
            f"{source} is truncated, damaged or not an ONNX {type(message).__name__} "
            f"({str(error).split('. ')[0]}). {FORMATS}"
        ) from error


def _value(message: Any) -> Any:
    match message:
        case onnx.TensorProto():
            return _array(message)
        case onnx.SequenceProto():
            groups = (message.tensor_values, message.sequence_values, message.map_values)
            return [_value(item) for group in (*groups, message.optional_values) for item in group]
        case onnx.MapProto():
            keys = [*message.keys, *(key.decode() for key in message.string_keys)]
            return dict(zip(keys, _value(message.values), strict=True))
    held = (value for field, value in message.ListFields() if field.name.endswith("_value"))
    return next(map(_value, held), None)


def _array(message: onnx.TensorProto) -> Array:
    if message.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("its data is in another file")
    tensor = ir.serde.deserialize_tensor(message)
    check_tensor(tensor)
    return to_array(tensor)
