"""Which opsets can express a call, and which versions a model declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import onnx

from interchange.builder import marks
from interchange.builder.calls import NEWEST_OPSET
from interchange.builder.downgrades import Spelling, downgraded
from interchange.builder.expression import Call, Term
from interchange.errors import BuildError
from interchange.operators.schemas import find_schema
from interchange.tensors import DType, onnx_type

_DTypes = tuple[DType | None, ...]

OLDEST_OPSET = 18


class OpsetError(BuildError):
    """A call cannot be written for the target opset."""

    def __init__(self, message: str, needed: int) -> None:
        super().__init__(message)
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
    spelling = downgraded(call, opset)
    if spelling.domain or call.version or _fits(spelling, call.outputs, opset):
        return spelling
    later = range(opset, NEWEST_OPSET + 1)
    needed = next((n for n in later if _fits(downgraded(call, n), call.outputs, n)), NEWEST_OPSET)
    given = ", ".join([*(str(term.type) for term in call.inputs if term), *call.attributes])
    raise OpsetError(
        f"{call.label}: {call.op_type}({given}) needs opset {needed}, but the target is {opset}. "
        f"Build with opset={needed}.",
        needed,
    )


def _fits(node: Spelling, outputs: Sequence[Term], opset: int) -> bool:
    if node.op_type in _NEWER_FORMS:
        since, is_newer = _NEWER_FORMS[node.op_type]
        if opset < since and is_newer(node):
            return False
    attributes = tuple(node.attributes)
    return _accepts(node.op_type, opset, _dtypes(node.inputs), _dtypes(outputs), attributes)


def _dtypes(terms: Sequence[Term | None]) -> _DTypes:
    return tuple([t.type.dtype if t and not t.type.container else None for t in terms])


@cache
def _accepts(
    op_type: str, opset: int, inputs: _DTypes, outputs: _DTypes, attributes: tuple[str, ...]
) -> bool:
    schema = find_schema("", op_type, opset)
    if schema is None or schema.deprecated or not set(attributes) <= set(schema.attributes):
        return False
    if len(inputs) > schema.max_input or len(outputs) > schema.max_output:
        return False
    return all(
        f"tensor({onnx_type(dtype).name.lower()})" in formals[min(index, len(formals) - 1)].types
        for formals, types in ((schema.inputs, inputs), (schema.outputs, outputs))
        for index, dtype in enumerate(types)
        if dtype is not None
    )


def _has(attribute: str, value: str) -> Callable[[Spelling], bool]:
    return lambda node: node.attributes.get(attribute) == value


def _rank_is_not(rank: int) -> Callable[[Spelling], bool]:
    def differs(node: Spelling) -> bool:
        shape = node.inputs[0].type.shape if node.inputs[0] else None
        return shape is not None and len(shape) != rank

    return differs


def _floors_floats(node: Spelling) -> bool:
    return "fmod" not in node.attributes and any(t and t.type.is_float for t in node.inputs)


# What later opsets added that only their text records.
_NEWER_FORMS: dict[str, tuple[int, Callable[[Spelling], bool]]] = {
    "Gemm": (29, _rank_is_not(2)),
    "GridSample": (20, _rank_is_not(4)),
    "Mod": (28, _floors_floats),
    "Pad": (19, _has("mode", "wrap")),
    "Resize": (19, _has("coordinate_transformation_mode", "half_pixel_symmetric")),
    "ScatterElements": (29, _has("reduction", "mean")),
    "ScatterND": (29, _has("reduction", "mean")),
}
