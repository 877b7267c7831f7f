"""Walks over a `ModelProto`, and carries through onnx-ir what it cannot hold: maps and sparsity."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf import text_format

from interchange.errors import ModelError
from interchange.limits import check_nesting, check_tensor_size
from interchange.tensors import to_array, to_tensor

Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto

# A map travels as an opaque type of this domain, whose name spells out its key and value types.
_MAP_DOMAIN = "onnxloom.map"


class Parts:
    """The graphs, functions and attributes of a model, gathered in one pass."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graphs: list[onnx.GraphProto] = []
        self.functions = list(model.functions)
        self.attributes = [a for function in self.functions for a in function.attribute_proto]
        self._gather(model.graph, 0)
        for function in self.functions:
            self._gather(function, 0)
        self.bodies: list[Body] = [*self.graphs, *self.functions]

    def _gather(self, body: Body, depth: int) -> None:
        check_nesting(depth)
        if isinstance(body, onnx.GraphProto):
            self.graphs.append(body)
        for node in body.node:
            for attribute in node.attribute:
                self.attributes.append(attribute)
                if attribute.type == attribute.GRAPH and not attribute.ref_attr_name:
                    self._gather(attribute.g, depth + 1)
                elif attribute.type == attribute.GRAPHS:
                    for graph in attribute.graphs:
                        self._gather(graph, depth + 1)

    def innermost_types(self) -> Iterator[onnx.TypeProto]:
        """Every declared type, without the sequences and optionals around it."""
        groups = [body.value_info for body in self.bodies]
        groups += [ports for graph in self.graphs for ports in (graph.input, graph.output)]
        types = [info.type for group in groups for info in group]
        types += [a.tp for a in self.attributes if a.type == a.TYPE_PROTO]
        types += [t for a in self.attributes if a.type == a.TYPE_PROTOS for t in a.type_protos]
        return map(_innermost, types)

    def tensors(self) -> list[onnx.TensorProto]:
        """Every initializer and tensor attribute."""
        tensors = [tensor for graph in self.graphs for tensor in graph.initializer]
        tensors += [attribute.t for attribute in self.attributes if attribute.HasField("t")]
        return tensors + [tensor for attribute in self.attributes for tensor in attribute.tensors]

    def need_rewriting(self) -> bool:
        return (
            any(graph.sparse_initializer for graph in self.graphs)
            or any(a.type in (a.SPARSE_TENSOR, a.SPARSE_TENSORS) for a in self.attributes)
            or any(declared.HasField("map_type") for declared in self.innermost_types())
        )


def rewrite_for_ir(parts: Parts) -> None:
    """Disguises map types and makes sparse tensors dense, in place."""
    for declared in parts.innermost_types():
        _disguise_map(declared)
    for graph in parts.graphs:
        names = {sparse.values.name for sparse in graph.sparse_initializer}
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
        for info in (*graph.input, *graph.value_info) if names else ():
            if info.name in names and info.type.HasField("sparse_tensor_type"):
                dense = onnx.TypeProto.Tensor.FromString(
                    info.type.sparse_tensor_type.SerializeToString()
                )
                info.type.tensor_type.CopyFrom(dense)
    for attribute in parts.attributes:
        _densify_attribute(attribute)


def restore_maps(model: onnx.ModelProto) -> None:
    """Undoes the disguise of map types, in place."""
    for declared in Parts(model).innermost_types():
        if declared.HasField("opaque_type") and declared.opaque_type.domain == _MAP_DOMAIN:
            declared.map_type.CopyFrom(_parse_map(declared.opaque_type.name))


def map_parts(
    declared: ir.TypeProtocol | None,
) -> tuple[ir.TypeProtocol, ir.TypeProtocol | None] | None:
    """The key type and value type of the map for which an onnx-ir type stands, if it does."""
    if not isinstance(declared, ir.OpaqueType) or declared.domain != _MAP_DOMAIN:
        return None
    parsed = _parse_map(declared.name or "")
    _disguise_map(_innermost(parsed.value_type))
    keys = ir.TensorType(ir.DataType(parsed.key_type))
    return keys, ir.serde.deserialize_type_proto_for_type(parsed.value_type)


def _innermost(declared: onnx.TypeProto) -> onnx.TypeProto:
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return declared


def _disguise_map(declared: onnx.TypeProto) -> None:
    if declared.HasField("map_type"):
        name = text_format.MessageToString(declared.map_type, as_one_line=True)
        declared.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=_MAP_DOMAIN, name=name))


def _parse_map(text: str) -> onnx.TypeProto.Map:
    return text_format.Parse(text, onnx.TypeProto.Map())


def _densify_attribute(attribute: onnx.AttributeProto) -> None:
    if attribute.type == attribute.SPARSE_TENSOR:
        attribute.type = attribute.TENSOR
        if attribute.name == "sparse_value":
            attribute.name = "value"
        if not attribute.ref_attr_name:
            attribute.t.CopyFrom(_dense(attribute.sparse_tensor))
        attribute.ClearField("sparse_tensor")
    elif attribute.type == attribute.SPARSE_TENSORS:
        attribute.type = attribute.TENSORS
        attribute.tensors.extend(map(_dense, attribute.sparse_tensors))
        attribute.ClearField("sparse_tensors")


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    name, shape = sparse.values.name, tuple(sparse.dims)
    try:
        if onnx.TensorProto.EXTERNAL in (sparse.values.data_location, sparse.indices.data_location):
            raise ValueError("its values must be stored in the model file itself")
        values = to_array(ir.serde.deserialize_tensor(sparse.values))
        check_tensor_size(shape, values.dtype)
        dense = np.full(shape, "" if values.dtype == object else 0, values.dtype)
        if values.size:
            indices = to_array(ir.serde.deserialize_tensor(sparse.indices))
            if len(indices) != len(values) or indices.min() < 0:
                raise ValueError("its indices do not match its values")
            flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
            dense.reshape(-1)[flat] = values
    except (ValueError, IndexError, TypeError) as error:
        raise ModelError(f"The sparse tensor {name!r} is damaged: {error}.") from error
    return ir.serde.serialize_tensor(to_tensor(dense, name))
