"""Tells one model from another."""

import hashlib
from itertools import chain, count

import onnx_ir as ir

from interchange.files.weights import raw_bytes, stored_tensors
from interchange.graph.queries import all_graphs
from interchange.tensors import to_array

_PLAIN = ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "STRINGS")


def fingerprint(model: ir.Model, version: int = 2) -> str:
    """A digest of the nodes and weights, whichever file or format they came from.

    Version 1, which stored files still hold, does not see two weights change places.
    """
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
            if version > 1:
                slots = [value and value.name for value in (*node.inputs, *node.outputs)]
                digest.update(repr((node.domain, slots)).encode())
    tensors = stored_tensors(model)
    parts = [hashlib.sha256(_content(tensor)).digest() for tensor in tensors]
    if version > 1:
        # Files list initializers in any order. Attributes follow them, in that of their nodes.
        graphs = enumerate(all_graphs(model))
        places = chain([(n, name) for n, graph in graphs for name in graph.initializers], count())
        parts = [
            repr((place, int(x.dtype), x.shape.numpy(), part)).encode()
            for place, x, part in zip(places, tensors, parts, strict=False)
        ]
    digest.update(b"".join(sorted(parts)))
    return digest.hexdigest()


def _content(tensor: ir.TensorProtocol) -> bytes | memoryview:
    is_text = tensor.dtype == ir.DataType.STRING
    return repr(to_array(tensor).tolist()).encode() if is_text else raw_bytes(tensor)
