"""Corrects the types and shapes that a file declares, where its own graph contradicts them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.repairs.changes import Change
from executor.validation.numerics.reference import Feeds, Reference
from interchange.errors import ExecutionError, listing
from interchange.graph.queries import declared_shape, dependencies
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


def declare_operands(model: ir.Model, nodes: Sequence[ir.Node]) -> list[Change]:
    """Writes down the inferred shapes of the computed tensors that some nodes read, in place."""
    terms, names = infer_terms(model), []
    for value in dict.fromkeys(value for node in nodes for value in dependencies(node)):
        if value.producer() and value.shape is None and value in terms:
            of = terms[value].type
            if of.public_shape is not None and not of.container:
                value.type, value.shape = (
                    ir.TensorType(onnx_type(of.dtype)),
                    ir.Shape(of.public_shape),
                )
                names.append(value.name or "")
    return [Change(f"Declared the shapes of {listing(names, 4)}")] if names else []


def _fits(value: ir.Value, array: Any) -> bool:
    if value.dtype not in (None, onnx_type(array.dtype)):
        return False
    if (shape := declared_shape(value)) is None:
        return True
    sizes = zip(shape, array.shape, strict=False)
    return len(shape) == array.ndim and all(type(a) is not int or a == b for a, b in sizes)
