"""Identities that change only gradients, and how a standard ONNX file remembers them.

In an expression they are calls in a private domain. A file holds an Identity node for each
output, whose doc string says what it stands for. Runtimes ignore that, and lifting reads it back.
"""

import json
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from interchange.builder.calls import record
from interchange.builder.expression import Call, Term, current_prefix
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError

DOMAIN = "onnxloom"
DETACH = "Detach"
CUSTOM_GRADIENT = "CustomGradient"
"""Its first inputs are its outputs' values. The others are only for its gradient, so a file holds
just their names."""

_PREFIX, _VERSION = "onnxloom:", "1"
_ATTRIBUTES = {"rule": str, "targets": int, "saved": int}


def detach(input: Operand) -> Value:
    """The same elements, through which no gradient flows. A saved file remembers that."""
    x = as_value(input)
    return record(DETACH, [x.term], {}, [x.type], domain=DOMAIN)[0]


def attached_floats(call: Call) -> list[Term]:
    """The operands of a call that a gradient may reach."""
    read = () if call.op_type == DETACH else call.operands
    return [term for term in read if term and term.type.is_float]


def encode(call: Call, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The doc string of each Identity node, given the names that the file has for the tensors."""
    prefix = f"{_PREFIX}{_VERSION}:"
    if call.op_type == DETACH:
        return [f"{prefix}detach"]
    first = json.dumps({"inputs": inputs[1:], "outputs": len(outputs), **call.attributes})
    others = (json.dumps({"first": outputs[0], "index": i}) for i in range(1, len(outputs)))
    return [f"{prefix}gradient:{first}", *(f"{prefix}output:{other}" for other in others)]


def is_mark(node: ir.Node) -> bool:
    return node.op_type == "Identity" and (node.doc_string or "").startswith(_PREFIX)


def decode(node: ir.Node, x: Value, environment: Mapping[ir.Value, Value]) -> Value:
    """The output of a marked Identity node that reads `x`, given the tensors lifted so far."""
    result = _decoded(node.doc_string or "", x, environment)
    if (call := result.term.call) is not None and call.name is None and node.name:
        call.name = current_prefix.get() + node.name
    return result


def _decoded(mark: str, x: Value, environment: Mapping[ir.Value, Value]) -> Value:
    def named(name: str) -> Value:
        if (value := by_name.get(name)) is None:
            raise BuildError(
                f"its custom gradient reads {name!r}, which the model no longer has. "
                "Differentiate the file as it was saved, before other tools rewrite it."
            )
        return value

    version, kind, text = (*mark.split(":", 3)[1:], "", "")[:3]
    if version != _VERSION:
        raise BuildError(f"its mark has version {version!r}, not {_VERSION}. Upgrade onnxloom.")
    if kind == "detach":
        return detach(x)
    by_name = {tensor.name: value for tensor, value in environment.items()}
    try:
        fields = json.loads(text)
        if kind == "output":
            call = named(fields["first"]).term.call
            return Value(call.outputs[fields["index"]])  # type: ignore[union-attr]
        terms = [x.term, *(named(name).term for name in fields["inputs"])]
        types = [term.type for term in terms[: fields["outputs"]]]
        attributes = {name: of(fields[name]) for name, of in _ATTRIBUTES.items()}
        return record(CUSTOM_GRADIENT, terms, attributes, types, domain=DOMAIN)[0]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BuildError("its doc string holds a damaged custom gradient.") from None
