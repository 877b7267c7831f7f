"""What a node works with, in a form that can be compared between models."""

import hashlib
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from interchange.operators.schemas import attribute_value, default_attributes

COMMUTATIVE = ("Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum")


def is_stored(value: ir.Value) -> bool:
    node = value.producer()
    return value.is_initializer() or (node is not None and node.op_type == "Constant")


def variables(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and not is_stored(value)]


def settings(prepared: PreparedModel, node: ir.Node) -> dict[str, str]:
    """A node's attributes as text, with the defaults of those that it leaves out."""
    schema = prepared.schema(node)
    attributes = dict(default_attributes(schema) if schema else {})
    for name, attribute in node.attributes.items():
        if attribute.type != ir.AttributeType.GRAPH:
            attributes[name] = attribute_value(attribute)
    return {name: _spelled(value) for name, value in attributes.items()}


def _spelled(value: Any) -> str:
    if isinstance(value, np.ndarray):  # Its own text leaves out the middle of a long one.
        return str(value.tolist())
    return str(np.float32(value) if isinstance(value, float) else value)


def fingerprint(value: ir.Value | None) -> bytes | None:
    """A digest of a stored value's content."""
    if value is None or (tensor := ir.convenience.get_const_tensor(value)) is None:
        return None
    if tensor.dtype == ir.DataType.STRING:
        content = repr(list(ir.serde.serialize_tensor(tensor).string_data)).encode()
    else:
        content = tensor.tobytes()
    return hashlib.blake2b(content, digest_size=16).digest()
