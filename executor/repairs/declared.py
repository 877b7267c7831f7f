"""Corrects the types and shapes that a file declares, where its own graph contradicts them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.repairs.changes import Change
from executor.validation.numerics.reference import Feeds, Reference
from interchange.errors import ExecutionError, listing
from interchange.graph.queries import declared_shape
from interchange.tensors import onnx_type
from interchange.transforms.inference import infer_terms


def correct_declarations(model: ir.Model, samples: Iterable[Feeds]) -> list[Change]:
    """Works in place. Inputs stay as they are, since they say what the model is meant for."""
    wrong: dict[ir.Value, Any] = {}

    def watch(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        for value, array in zip(node.outputs, outputs, strict=False):
            if isinstance(array, np.ndarray) and not _fits(value, array):
                wrong[value] = array

    reference = Reference(model)
    for feeds in samples:
        with suppress(ExecutionError):
            reference.native(feeds, watch)
    terms = infer_terms(model) if wrong else {}
    for value, array in wrong.items():
        inferred = terms[value].type.public_shape if value in terms else None
        if inferred is None or len(inferred) != array.ndim:
            inferred = (None,) * array.ndim
        value.type, value.shape = ir.TensorType(onnx_type(array.dtype)), ir.Shape(inferred)
    names = listing([value.name or "" for value in wrong], 4)
    return [Change(f"Corrected the declared type or shape of {names}")] if wrong else []


def _fits(value: ir.Value, array: Any) -> bool:
    if value.dtype not in (None, onnx_type(array.dtype)):
        return False
    if (shape := declared_shape(value)) is None:
        return True
    sizes = zip(shape, array.shape, strict=False)
    return len(shape) == array.ndim and all(type(a) is not int or a == b for a, b in sizes)
