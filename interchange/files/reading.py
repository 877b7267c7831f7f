"""Turns what a user calls a model into an onnx-ir model."""

import os
from typing import TypeAlias

import onnx
import onnx_ir as ir

ModelLike: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | ir.Model


def load(path: str | os.PathLike[str]) -> ir.Model:
    """Reads a model file. External weights are mapped, not copied."""
    model = ir.load(path)
    model.graph.sort()
    return model


def as_model(model: ModelLike) -> ir.Model:
    """A sorted model that the caller may modify, whichever way it was given."""
    if isinstance(model, onnx.ModelProto):
        copy = ir.serde.deserialize_model(model)
    elif isinstance(model, ir.Model):
        copy = model.clone()
    else:
        return load(model)
    copy.graph.sort()
    return copy
