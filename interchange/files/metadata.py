"""What onnxloom records in a model's metadata: under each key, a JSON object with a version."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import onnx_ir as ir

from interchange.errors import InputError, ModelError

T = TypeVar("T")


def encode_entry(fields: Mapping[str, Any], version: int = 1) -> str:
    return json.dumps({"version": version, **fields})


def read_entry(
    model: ir.Model,
    key: str,
    parse: Callable[[dict[str, Any]], T],
    remedy: str,
    version_for: Callable[[Mapping[str, Any]], int] = lambda _: 1,
) -> T | None:
    """What `parse` makes of an entry's fields, or None if the model has no such entry."""
    if key not in model.metadata_props:
        return None
    try:
        if not isinstance(fields := json.loads(model.metadata_props[key]), dict):
            raise ValueError("it is not a JSON object")
        if (version := fields.pop("version", None)) != (expected := version_for(fields)):
            raise ValueError(
                f"it has version {version!r}, where this onnxloom reads {expected}. A newer "
                "onnxloom may read it."
            )
        return parse(fields)
    except (InputError, ValueError, TypeError, AttributeError, KeyError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        cause += "" if cause.endswith((".", "?")) else "."
        raise ModelError(f"The model's metadata {key!r} cannot be used: {cause} {remedy}") from None
