"""Tells one model from another."""

import hashlib

import onnx_ir as ir

from interchange.files.weights import raw_bytes, stored_tensors
from interchange.graph.queries import all_graphs
from interchange.tensors import to_array

_PLAIN = ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "STRINGS")


def fingerprint(model: ir.Model) -> str:
    """A digest of the nodes and weights, whichever file or format they came from."""
    digest = hashlib.sha256()
    for graph in all_graphs(model):
        for node in graph:
            attributes = {
                name: ir.serde.serialize_attribute(attribute).SerializeToString()
                for name, attribute in sorted(node.attributes.items())
                if attribute.type.name in _PLAIN and not attribute.is_ref()
            }
            names = [value.name for value in node.inputs if value is not None]
            digest.update(repr((node.op_type, names, attributes)).encode())
    parts = (
        repr(to_array(tensor).tolist()).encode()
        if tensor.dtype == ir.DataType.STRING
        else raw_bytes(tensor)
        for tensor in stored_tensors(model)
    )
    for part in sorted(hashlib.sha256(part).digest() for part in parts):
        digest.update(part)
    return digest.hexdigest()
