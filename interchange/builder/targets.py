"""Writes a call, which is kept in its operator's newest version, for an older opset."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.defs import OpSchema

from interchange.builder import marks
from interchange.builder.calls import NEWEST_OPSET
from interchange.builder.expression import Call, Term
from interchange.builder.known_values import exact_value
from interchange.errors import BuildError
from interchange.graphs import find_schema
from interchange.tensors import DType, onnx_type

_DTypes = tuple[DType | None, ...]

OLDEST_OPSET = 18
HAMMING_BEFORE_29 = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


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
    spelling = _adapted(call, opset)
    if spelling.domain or call.version or _fits(spelling, call.outputs, opset):
        return spelling
    later = (n for n in range(opset, NEWEST_OPSET + 1) if _fits(_adapted(call, n), call.outputs, n))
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
    schema: OpSchema | None = find_schema("", op_type, opset)
    if schema is None or schema.deprecated or not set(attributes) <= set(schema.attributes):
        return False
    if len(inputs) > schema.max_input or len(outputs) > schema.max_output:
        return False
    return all(
        f"tensor({_type_name(dtype)})" in formals[min(index, len(formals) - 1)].types
        for formals, types in ((schema.inputs, inputs), (schema.outputs, outputs))
        for index, dtype in enumerate(types)
        if dtype is not None
    )


def _type_name(dtype: DType) -> str:
    return onnx_type(dtype).name.lower()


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


def _hamming_window(node: Spelling, opset: int) -> Spelling:
    if opset >= 29:
        return node
    # Older versions have no coefficients to set, and theirs are not today's defaults.
    given = {"alpha": None, "beta": None, **node.attributes}
    return node._replace(
        attributes={k: v for k, v in given.items() if (k, v) not in HAMMING_BEFORE_29.items()}
    )


def _pool(node: Spelling, opset: int) -> Spelling:
    """With `ceil_mode`, inference before opset 22 counts a last window that starts in the padding,
    though no runtime computes it. Where that would happen, padding replaces `ceil_mode`."""
    settings = dict(node.attributes)
    sizes = (node.inputs[0].type.shape or ())[2:] if node.inputs[0] else ()
    fixed = [size for size in sizes if isinstance(size, int)]
    count = len(settings["kernel_shape"])
    if (
        opset >= 22
        or not settings.pop("ceil_mode", 0)
        or "auto_pad" in settings
        or len(fixed) < count
    ):
        return node
    strides, dilations = (np.array(settings.get(k, [1] * count)) for k in ("strides", "dilations"))
    before, after = np.reshape(settings.get("pads", [0] * 2 * count), (2, count))
    spans = (np.array(settings["kernel_shape"]) - 1) * dilations + 1
    ends = fixed + before
    starts = -((spans - ends - after) // strides) * strides
    overhangs = np.where(starts < ends, starts + spans - ends - after, 0)
    if np.all(starts < ends) or (settings.get("count_include_pad") and overhangs.any()):
        return node
    return node._replace(
        attributes={**settings, "pads": [*before.tolist(), *(after + overhangs).tolist()]}
    )


def _mean_variance_normalization(node: Spelling, opset: int) -> Spelling:
    # The checker cannot expand its function body unless the default is written out.
    return node._replace(attributes={"axes": (0, 2, 3), **node.attributes})


def _has(attribute: str, value: str) -> Callable[[Spelling], bool]:
    return lambda node: node.attributes.get(attribute) == value


def _rank_is_not(rank: int) -> Callable[[Spelling], bool]:
    def differs(node: Spelling) -> bool:
        shape = node.inputs[0].type.shape if node.inputs[0] else None
        return shape is not None and len(shape) != rank

    return differs


def _floors_floats(node: Spelling) -> bool:
    return "fmod" not in node.attributes and any(t and t.type.is_float for t in node.inputs)


_ADAPTERS: dict[tuple[str, str], Callable[[Spelling, int], Spelling]] = {
    ("", "AveragePool"): _pool,
    ("", "DFT"): _dft,
    ("", "GridSample"): _grid_sample,
    ("", "HammingWindow"): _hamming_window,
    ("", "MaxPool"): _pool,
    ("", "MeanVarianceNormalization"): _mean_variance_normalization,
}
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
