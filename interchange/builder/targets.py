"""Writes a call, which is kept in its operator's newest version, for an older opset."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import onnx
from onnx.defs import OpSchema

from interchange.builder.calls import NEWEST_OPSET
from interchange.builder.expression import Call, Term
from interchange.builder.known_values import exact_value
from interchange.errors import BuildError
from interchange.graphs import find_schema
from interchange.tensors import DType, onnx_type

OLDEST_OPSET = 18


class Spelling(NamedTuple):
    """A call as one node of the target opset."""

    op_type: str
    inputs: Sequence[Term | None]
    attributes: Mapping[str, Any]
    domain: str = ""
    doc_string: str | None = None


class OpsetError(BuildError):
    """A call cannot be written for the target opset."""

    def __init__(self, message: str, needed: int) -> None:
        super().__init__(message)
        self.needed = needed


def check_opset(opset: int) -> None:
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise BuildError(f"The opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}.")


def ir_version(opset: int) -> int:
    """The oldest IR version that can hold an opset, which most consumers can read."""
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def spell(call: Call, opset: int) -> Spelling:
    """The node for a call, or a BuildError that names the opset which it needs."""
    spelling = _adapted(call, opset)
    if spelling.domain or call.version or _fits(spelling, opset):
        return spelling
    later = (n for n in range(opset, NEWEST_OPSET + 1) if _fits(_adapted(call, n), n))
    needed = next(later, NEWEST_OPSET)
    given = ", ".join([*(str(term.type) for term in call.inputs if term), *call.attributes])
    raise OpsetError(
        f"{call.label}: {call.op_type}({given}) needs opset {needed}, but the target is {opset}. "
        f"Build with opset={needed}.",
        needed,
    )


def _adapted(call: Call, opset: int) -> Spelling:
    plain = Spelling(call.op_type, call.inputs, call.attributes, call.domain, call.doc_string)
    adapt = _ADAPTERS.get((call.domain, call.op_type))
    return adapt(plain, opset) if adapt else plain


def _fits(node: Spelling, opset: int) -> bool:
    types = tuple(t.type.dtype if t and not t.type.container else None for t in node.inputs)
    return _accepts(node.op_type, opset, types, tuple(node.attributes)) and all(
        node.attributes.get(name) != value or opset >= since
        for name, value, since in _NEWER_CHOICES.get(node.op_type, ())
    )


@cache
def _accepts(
    op_type: str, opset: int, types: tuple[DType | None, ...], attributes: tuple[str, ...]
) -> bool:
    schema: OpSchema | None = find_schema("", op_type, opset)
    if schema is None or schema.deprecated or len(types) > schema.max_input:
        return False
    formals = schema.inputs
    return set(attributes) <= set(schema.attributes) and all(
        f"tensor({onnx_type(dtype).name.lower()})" in formals[min(index, len(formals) - 1)].types
        for index, dtype in enumerate(types)
        if dtype is not None
    )


def _dft(node: Spelling, opset: int) -> Spelling:
    if opset >= 20:
        return node
    axis = exact_value(node.inputs[2]) if len(node.inputs) > 2 else -2
    if axis is None:
        return node
    inputs = node.inputs[: 2 if len(node.inputs) > 1 and node.inputs[1] else 1]
    return node._replace(inputs=inputs, attributes={**node.attributes, "axis": int(axis)})


def _grid_sample(node: Spelling, opset: int) -> Spelling:
    if opset < 20 and node.attributes.get("mode") == "cubic":
        return node._replace(attributes={**node.attributes, "mode": "bicubic"})
    return node


_ADAPTERS: dict[tuple[str, str], Callable[[Spelling, int], Spelling]] = {
    ("", "DFT"): _dft,
    ("", "GridSample"): _grid_sample,
}
# Values of an attribute that later opsets added, which no schema records.
_NEWER_CHOICES = {
    "Pad": [("mode", "wrap", 19)],
    "Resize": [("coordinate_transformation_mode", "half_pixel_symmetric", 19)],
}
