"""Writes models."""

import os

import onnx
import onnx_ir as ir

from interchange.files.reading import ModelLike, as_model


def to_proto(model: ModelLike) -> onnx.ModelProto:
    """The model as an `onnx.ModelProto`."""
    return ir.serde.serialize_model(model if isinstance(model, ir.Model) else as_model(model))


def save(model: ModelLike, path: str | os.PathLike[str]) -> None:
    """Writes a model file."""
    onnx.save(to_proto(model), os.fspath(path))
