"""Which tensors carry a gradient."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence

from interchange.autodiff.dtypes import SINGLE
from interchange.autodiff.registry import DISCRETE, find_rule, is_straight_through, straight_through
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
        if not active.isdisjoint(call.operands) and any(needed_operands(call, active)):
            active.update(_varying_outputs(call))
    return active


def _varying_outputs(call: Call) -> Sequence[Term]:
    if _is_discrete(call):
        return []
    facts = traits(call)
    floats = [term for term in call.outputs if term.type.is_float]
    passes_levels = facts.quantizes or facts.quantized_inputs or facts.moves or facts.chooses
    if not (is_straight_through() and passes_levels) or call.outputs[0].type.dtype.kind in "bO":
        return floats
    if facts.quantizes:  # With nothing rounded, a scale that it also gives would cancel out.
        return call.outputs[:1]
    return call.outputs if facts.moves else [call.outputs[0], *floats]


def _is_discrete(call: Call) -> bool:
    return find_rule(call.domain, call.op_type) is DISCRETE


def behind_rounding(ys: Iterable[Value]) -> dict[Term, Call]:
    """The terms from which a gradient of `ys` is cut off, on some path, unless it goes straight
    through; and for each, a call that rounds there."""
    with straight_through():
        calls = _upstream(y.term for y in ys)[1]
    owners = {term: call for call in calls for body in call.bodies for term in body.arguments}
    found: dict[Term, Call] = {}
    for call in [call for call in calls if _rounds(call)]:
        pending = [call]
        while pending:  # A body's arguments come from the operands of the call that holds it.
            with straight_through():
                terms = _upstream(_carrying(pending.pop()), found)[0]
            pending += {owners[term] for term in terms if term in owners and term not in found}
            found |= {term: call for term in terms if term not in found}
    return found


def _upstream(roots: Iterable[Term], known: Container[Term] = ()) -> tuple[list[Term], list[Call]]:
    def stops(term: Term) -> bool:
        return term in known or term.call is None or term not in _varying_outputs(term.call)

    return ancestors(roots, _carrying, stops)


def _carrying(call: Call) -> list[Term]:
    read = enumerate(read_terms(call))
    return [term for position, term in read if term and carries_gradient(call, position, term)]


def _rounds(call: Call) -> bool:
    gives_levels = not call.outputs[0].type.is_float and bool(_carrying(call))
    return gives_levels or _is_discrete(call) or traits(call).dynamic_scale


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
