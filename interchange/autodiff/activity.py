"""Which tensors carry a gradient."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from interchange.autodiff.dtypes import SINGLE
from interchange.autodiff.registry import DISCRETE, find_rule, is_straight_through
from interchange.builder import op
from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.value import Value
from interchange.builder.weights import read_terms
from interchange.operators import traits
from interchange.tensors import DType


def active_terms(calls: Sequence[Call], targets: Collection[Term]) -> set[Term]:
    """The terms that vary with a target: floats and, going straight through, quantised ones."""
    active = {term for term in targets if term.type.is_float}
    for call in calls:
        if active.isdisjoint(call.operands) or not any(needed_operands(call, active)):
            continue
        if find_rule(call.domain, call.op_type) is DISCRETE:
            continue
        facts = traits(call)
        if not facts.quantizes:  # A scale that it gives counts as a constant.
            active.update(term for term in call.outputs if term.type.is_float)
        passes_levels = facts.quantizes or facts.quantized_inputs or facts.moves or facts.chooses
        if is_straight_through() and passes_levels:
            outputs = call.outputs if facts.moves else call.outputs[:1]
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
        return position not in traits(call).unread
    return is_straight_through() and traits(call).takes_levels(position)


def gradient_type(term: Term) -> DType:
    return term.type.dtype if term.type.is_float else SINGLE


def as_float(term: Term) -> Value:
    """A term in the type of its gradient, so that rules need not know of quantised ones."""
    return Value(term) if term.type.is_float else op.cast(Value(term), to=gradient_type(term))


def depends_on(outputs: Iterable[Value]) -> Mapping[Term, None]:
    """The terms whose values, and not merely whose shapes, the outputs depend on."""
    return dict.fromkeys(ancestors((y.term for y in outputs), read_terms)[0])
