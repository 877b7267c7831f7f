"""Expands an operator into the simpler ones by which the specification defines it."""

import onnx
import onnx_ir as ir

from interchange.builder.attributes import encoded
from interchange.builder.calls import schema_of
from interchange.builder.expression import Call
from interchange.builder.lifting import Lifter
from interchange.builder.protos import node_proto, type_proto
from interchange.builder.value import Value
from interchange.operators.schemas import default_attributes


def expand(call: Call, inputs: list[Value | None]) -> list[Value] | None:
    """A call's outputs through its function body, or None if it has no body."""
    schema = schema_of(call.op_type, call.domain, call.version)
    if schema is None or call.bodies:
        return None
    attributes = {**default_attributes(schema), **call.attributes}
    if schema.has_function:  # type: ignore[attr-defined]
        body = schema.function_body
    elif schema.has_context_dependent_function:  # type: ignore[attr-defined]
        types = [term and term.type for term in call.inputs]
        node = node_proto(schema, types, attributes, len(call.outputs))
        protos = [type_proto(of) if of else onnx.TypeProto() for of in types]
        serialized = schema.get_context_dependent_function(  # type: ignore[attr-defined]
            node.SerializeToString(), [proto.SerializeToString() for proto in protos]
        )
        body = onnx.FunctionProto.FromString(serialized)
    else:
        return None
    if not body.node:
        return None
    del body.output[len(call.outputs) :]
    given = {name: encoded(schema, name, value) for name, value in attributes.items()}
    return Lifter({}).inline(ir.serde.deserialize_function(body), inputs, given)
