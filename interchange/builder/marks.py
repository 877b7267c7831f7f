"""Identities that change only gradients, and how a standard ONNX file remembers them.

In an expression they are calls in a private domain. A file holds an Identity node for each
output, whose doc string says what it stands for. Runtimes ignore that, and lifting reads it back.
"""

import json
from collections.abc import Callable, Sequence

from interchange.builder.calls import record
from interchange.builder.expression import Call
from interchange.builder.leaves import as_value
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError

DOMAIN = "onnxloom"
DETACH = "Detach"
CUSTOM_GRADIENT = "CustomGradient"
"""Its first inputs are its outputs' values. The others are only for its gradient, so a file holds
just their names."""

_PREFIX, _VERSION = "onnxloom:", "1"


def detach(input: Operand) -> Value:
    """The same elements, through which no gradient flows. A saved file remembers that."""
    x = as_value(input)
    return record(DETACH, [x.term], {}, [x.type], domain=DOMAIN)[0]


def encode(call: Call, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """The doc string of each Identity node, given the names that the file has for the tensors."""
    prefix = f"{_PREFIX}{_VERSION}:"
    if call.op_type == DETACH:
        return [f"{prefix}detach"]
    first = json.dumps({"inputs": inputs[1:], "outputs": len(outputs), **call.attributes})
    others = (json.dumps({"first": outputs[0], "index": i}) for i in range(1, len(outputs)))
    return [f"{prefix}gradient:{first}", *(f"{prefix}output:{other}" for other in others)]


def is_mark(op_type: str, doc_string: str | None) -> bool:
    return op_type == "Identity" and (doc_string or "").startswith(_PREFIX)


def decode(mark: str, x: Value, find: Callable[[str], Value | None]) -> Value:
    """The output of a marked Identity node that reads `x`. `find` looks up a tensor by name."""

    def named(name: str) -> Value:
        if (value := find(name)) is None:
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
    try:
        fields = json.loads(text)
        if kind == "output":
            call = named(fields["first"]).term.call
            return Value(call.outputs[fields["index"]])  # type: ignore[union-attr]
        terms = [x.term, *(named(name).term for name in fields.pop("inputs"))]
        types = [term.type for term in terms[: fields.pop("outputs")]]
        return record(CUSTOM_GRADIENT, terms, fields, types, domain=DOMAIN)[0]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BuildError("its doc string holds a damaged custom gradient.") from None
