"""Reads and replaces a model's stored tensors by name, wherever the file keeps them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.arguments import typechecked
from interchange.errors import InputError, ModelError, suggestion
from interchange.files import ModelLike, as_model
from interchange.graph.constants import stored_tensor, stored_values
from interchange.tensors import Array, describe_tensor, to_array, to_tensor


def read_weights(model: ModelLike, names: Iterable[str]) -> dict[str, Array]:
    """Copies of the named initializers or Constant nodes."""
    return {name: np.array(_read(value)) for name, value in _find(as_model(model), names).items()}


@typechecked
def with_weights(model: ModelLike, weights: Mapping[str, Any]) -> ir.Model:
    """The model with other values in the named initializers or Constant nodes."""
    result = as_model(model)
    for name, value in _find(result, weights).items():
        old = _read(value)
        try:
            new = np.asarray(weights[name])
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"The new value of {name!r} is no array: {error}") from None
        if new.shape != old.shape or not np.can_cast(new.dtype, old.dtype, "same_kind"):
            expected, given = (describe_tensor(array.dtype, array.shape) for array in (old, new))
            raise InputError(f"The weight {name!r} is {expected}, and cannot be set to {given}.")
        tensor = to_tensor(np.array(new, old.dtype, order="C"), name)
        previous = stored_tensor(value)
        tensor.doc_string = previous.doc_string if previous else None
        if node := value.producer():
            node.attributes.clear()
            node.attributes["value"] = ir.AttrTensor("value", tensor)
        else:
            value.const_value = tensor
    return result


def _find(model: ir.Model, names: Iterable[str]) -> dict[str, ir.Value]:
    stored: dict[str, list[ir.Value]] = {}
    for graph in model.graphs():
        for value in stored_values(graph):
            stored.setdefault(value.name or "", []).append(value)
    found = {}
    for name in names:
        if name not in stored:
            raise InputError(f"The model stores no tensor {name!r}. {suggestion(name, stored)}")
        if len(stored[name]) > 1:
            raise ModelError(f"Several branches store a tensor {name!r}. Give each its own name.")
        found[name] = stored[name][0]
    return found


def _read(value: ir.Value) -> Array:
    tensor = stored_tensor(value)
    assert tensor is not None
    return to_array(tensor)
