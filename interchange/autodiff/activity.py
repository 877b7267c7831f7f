"""Which tensors carry a gradient."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from interchange.autodiff.dtypes import SINGLE
from interchange.autodiff.registry import DISCRETE, find_rule, is_straight_through
from interchange.builder import op
from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.value import Value
from interchange.tensors import DType

# The inputs of which an operator reads only the shape or the type.
_UNREAD = {
    "CastLike": 1,
    **dict.fromkeys(("EyeLike", "RandomNormalLike", "RandomUniformLike", "Shape", "Size"), 0),
}
_QUANTIZING = frozenset({"Cast", "CastLike", "DynamicQuantizeLinear", "QuantizeLinear"})
_MOVING = "DepthToSpace Expand Flatten Gather Identity MaxPool Pad Reshape Slice SpaceToDepth Split"
# The inputs through which a quantised tensor is data, and not an index or a zero point.
_QUANTIZED_DATA: dict[str, Collection[int]] = {
    **dict.fromkeys((*_MOVING.split(), "Squeeze", "Tile", "Transpose", "Unsqueeze"), (0,)),
    **dict.fromkeys(("Cast", "CastLike", "DequantizeLinear"), (0,)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (0, 1)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (0, 3)),
    "Concat": range(2**31),
}


def active_terms(calls: Sequence[Call], targets: Collection[Term]) -> set[Term]:
    """The terms that vary with a target: floats and, going straight through, quantised ones."""
    active = {term for term in targets if term.type.is_float}
    for call in calls:
        if active.isdisjoint(call.operands) or not any(needed_operands(call, active)):
            continue
        if find_rule(call.domain, call.op_type) is DISCRETE:
            continue
        if call.op_type != "DynamicQuantizeLinear":  # Its scale counts as a constant.
            active.update(term for term in call.outputs if term.type.is_float)
        if is_straight_through() and (
            call.op_type in _QUANTIZING or call.op_type in _QUANTIZED_DATA
        ):
            outputs = call.outputs if call.op_type == "Split" else call.outputs[:1]
            active.update(term for term in outputs if term.type.dtype.kind not in "bO")
    return active


def needed_operands(call: Call, active: Collection[Term]) -> tuple[bool, ...]:
    """For each operand of a call, whether its rule must give a gradient for it."""
    return tuple(
        term is not None and term in active and carries_gradient(call, position, term)
        for position, term in enumerate(call.operands)
    )


def carries_gradient(call: Call, position: int, term: Term) -> bool:
    """Whether a gradient can flow from a call into one of its operands."""
    if term.type.is_float:
        return position != _UNREAD.get(call.op_type)
    return is_straight_through() and position in _QUANTIZED_DATA.get(call.op_type, ())


def gradient_type(term: Term) -> DType:
    return term.type.dtype if term.type.is_float else SINGLE


def as_float(term: Term) -> Value:
    """A term in the type of its gradient, so that rules need not know of quantised ones."""
    return Value(term) if term.type.is_float else op.cast(Value(term), to=gradient_type(term))


def read_terms(call: Call) -> list[Term | None]:
    """By position, the inputs whose values a call reads; then the results of its bodies."""
    unread = None if call.domain else _UNREAD.get(call.op_type)
    inputs = [None if position == unread else term for position, term in enumerate(call.inputs)]
    return [*inputs, *(term for body in call.bodies for term in body.results)]


def depends_on(outputs: Iterable[Value]) -> Mapping[Term, None]:
    """The terms whose values, and not merely whose shapes, the outputs depend on."""
    return dict.fromkeys(ancestors((y.term for y in outputs), read_terms)[0])
