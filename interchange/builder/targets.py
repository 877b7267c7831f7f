"""Which opsets can express a call, and which versions a model declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import onnx
import onnx_ir as ir

from interchange.builder import marks
from interchange.builder.calls import NEWEST_OPSET
from interchange.builder.downgrades import Spelling, downgraded
from interchange.builder.expression import Call, Term
from interchange.builder.old_opsets import in_old_opset
from interchange.errors import BuildError
from interchange.operators.schemas import find_schema
from interchange.tensors import DType, onnx_type

_Types = tuple[DType | str | None, ...]

OLDEST_OPSET = 18
"""The oldest that a new model is built for. Nodes for an existing one may be older."""


class OpsetError(BuildError):
    """A call cannot be written for the target opset."""

    def __init__(self, message: str, call: Call, needed: int) -> None:
        super().__init__(message)
        self.call = call
        self.needed = needed


def check_opset(opset: int) -> None:
    if not isinstance(opset, int) or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise BuildError(f"The opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}.")


def ir_version(opsets: Mapping[str, int]) -> int:
    """The oldest IR version that can hold these opsets, which most consumers can read."""
    imports = [onnx.helper.make_opsetid(*pair) for pair in opsets.items()]
    return onnx.helper.find_min_ir_version_for(imports, ignore_unknown=True)


def domain_opsets(calls: Iterable[Call]) -> dict[str, int]:
    """The opset of each domain besides the default one: the newest that a call asks for."""
    foreign = [call for call in calls if call.domain not in ("", marks.DOMAIN)]
    opsets: dict[str, int] = {}
    for call in foreign:
        opsets[call.domain] = max(opsets.get(call.domain, 1), call.version or 1)
    for call in foreign:
        schema = find_schema(call.domain, call.op_type, opset := opsets[call.domain])
        if schema and schema.deprecated and call.version != opset:
            raise BuildError(
                f"{call.label}: {call.op_type} is gone from opset {opset} of {call.domain}, which "
                "another node needs. Put the two in separate models."
            )
    return opsets


def spell(call: Call, opset: int) -> Spelling:
    """The node for a call, or a BuildError that names the opset which it needs."""
    if spelling := fitting(call, opset):
        return spelling
    needed = next((n for n in range(opset, NEWEST_OPSET) if fitting(call, n)), NEWEST_OPSET)
    given = ", ".join([*(str(term.type) for term in call.inputs if term), *call.attributes])
    raise OpsetError(
        f"{call.label}: {call.op_type}({given}) needs opset {needed}, but the target is {opset}. "
        f"Build with opset={needed}.",
        call,
        needed,
    )


def fitting(call: Call, opset: int) -> Spelling | None:
    node: Spelling | None = downgraded(call, opset)
    if call.domain or call.version or call.is_alias:
        return node
    if node is not None and opset < OLDEST_OPSET:
        node = in_old_opset(node, call.outputs, opset)
    if node is None:
        return None
    for since, is_newer in _NEWER_FORMS.get(node.op_type, {}).items():
        if opset < since and is_newer(node):
            return None
    return node if schema_accepts(node, call.outputs, opset) else None


def schema_accepts(node: Spelling, outputs: Sequence[Term | None], opset: int) -> bool:
    """Whether an opset has the operator, with these attributes and types."""
    sides = (_types(node.inputs, opset), _types(outputs, opset))
    return _accepts(node.op_type, opset, *sides, tuple(node.attributes))


def _types(terms: Sequence[Term | None], opset: int) -> _Types:
    """A container's type is checked only for the opsets that did not yet take every kind."""
    return tuple(
        [t and (_container(t, opset) if t.type.container else t.type.dtype) for t in terms]
    )


def _container(term: Term, opset: int) -> str | None:
    kinds = {ir.SequenceType: "seq(", ir.OptionalType: "optional("}
    return kinds.get(type(term.type.container)) if opset < OLDEST_OPSET else None


@cache
def _accepts(
    op_type: str, opset: int, inputs: _Types, outputs: _Types, attributes: tuple[str, ...]
) -> bool:
    schema = find_schema("", op_type, opset)
    if schema is None or schema.deprecated or not set(attributes) <= set(schema.attributes):
        return False
    if len(inputs) > schema.max_input or len(outputs) > schema.max_output:
        return False
    bound: dict[str, str] = {}
    for formals, types in ((schema.inputs, inputs), (schema.outputs, outputs)):
        for index, of in ((index, of) for index, of in enumerate(types) if of is not None):
            formal = formals[min(index, len(formals) - 1)]
            text = of if isinstance(of, str) else f"tensor({onnx_type(of).name.lower()})"
            if not any(allowed.startswith(text) for allowed in formal.types):
                return False
            # Some inputs that now differ in type once had to share one.
            is_tied = opset < OLDEST_OPSET and formal.is_homogeneous
            if is_tied and bound.setdefault(formal.type_str, text) != text:
                return False
    return True


def _has(attribute: str, *values: str | None) -> Callable[[Spelling], bool]:
    return lambda node: node.attributes.get(attribute) in values


def _rank_is_not(rank: int) -> Callable[[Spelling], bool]:
    def differs(node: Spelling) -> bool:
        shape = node.inputs[0].type.shape if node.inputs[0] else None
        return shape is not None and len(shape) != rank

    return differs


def _floors_floats(node: Spelling) -> bool:
    return "fmod" not in node.attributes and any(t and t.type.is_float for t in node.inputs)


def _broadcasts(node: Spelling) -> bool:
    shapes = {term and term.type.shape for term in node.inputs}
    return len(shapes) > 1 or None in shapes


def _scales_an_axis(node: Spelling) -> bool:
    return node.inputs[1] is None or node.inputs[1].type.shape not in ((), (1,))


_SCATTERING = {18: _has("reduction", "max", "min"), 29: _has("reduction", "mean")}
# What each opset added to an operator that only its text records.
_NEWER_FORMS: dict[str, dict[int, Callable[[Spelling], bool]]] = {
    "Gemm": {29: _rank_is_not(2)},
    "GridSample": {20: _rank_is_not(4)},
    "Mod": {28: _floors_floats},
    "Pad": {19: _has("mode", "wrap")},
    "Resize": {19: _has("coordinate_transformation_mode", "half_pixel_symmetric")},
    "ScatterElements": _SCATTERING,
    "ScatterND": _SCATTERING,
    **{name: {8: _broadcasts} for name in ("Max", "Mean", "Min", "Sum")},
    **{name: {13: _scales_an_axis} for name in ("DequantizeLinear", "QuantizeLinear")},
}
