"""Reverse-mode differentiation of an expression: prunes, applies rules, unbroadcasts and adds."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import reduce

from interchange.autodiff.activity import active_terms, as_float, gradient_type, needed_operands
from interchange.autodiff.cotangents import add_gradients, summed_to, unexpanded, zeros_like
from interchange.autodiff.idioms import as_whole
from interchange.autodiff.masking import Hazards, guarded
from interchange.autodiff.registry import Rule, find_rule, straight_through
from interchange.builder import op
from interchange.builder.calls import assume, schema_of
from interchange.builder.expression import (
    Call,
    Term,
    ancestors,
    current_prefix,
    current_scope,
    next_serial,
)
from interchange.builder.function_bodies import expand
from interchange.builder.lifting import NODE_FAULTS, explained
from interchange.builder.types import may_be_equal
from interchange.builder.value import Value
from interchange.errors import BuildError, GradientError, GradientWarning, listing
from interchange.graph.queries import operator_name
from interchange.limits import check_deadline
from interchange.plain_text import inert


class MissingRulesError(GradientError):
    """Some nodes cannot be differentiated. They are gathered, so that one message lists all."""

    def __init__(self, nodes: Sequence[str]) -> None:
        self.nodes = nodes
        super().__init__(
            f"No gradient rule for {len(nodes)} node{'s' * (len(nodes) > 1)}:",
            *(f"  {node}" for node in nodes),
            "Add one with interchange.register_gradient, or choose a wrt that lies after them.",
        )


def backpropagate(
    seeds: Iterable[tuple[Value, Value]],
    targets: Collection[Term],
    *,
    boundary: Collection[Term] = (),
    masked: bool = False,
    hazards: defaultdict[Term, Hazards] | None = None,
) -> dict[Term, Value]:
    """The gradient of each target, given pairs of an output and its gradient.

    A target that no gradient reaches has no entry. Terms of the `boundary` count as independent:
    what lies behind them is left to the caller. `masked` says that the seeds come from a Where.
    A caller that goes on from the boundary passes `hazards`, which is read and added to.
    """
    seeds, boundary = list(seeds), set(boundary)
    _, calls = ancestors((y.term for y, _ in seeds), stop=boundary.__contains__)
    active = active_terms(calls, targets)
    gradients: dict[Term, Value] = {}
    hazards = defaultdict(Hazards) if hazards is None else hazards
    start = next_serial()

    def accumulate(term: Term, gradient: Value, held: Hazards) -> None:
        hazards[term] = hazards[term].joined(held)
        if term in gradients:
            gradient = add_gradients(gradients[term], unexpanded(gradient, start))
        gradients[term] = _shaped_like(gradient, term)

    for y, seed in seeds:
        if y.term in active:
            accumulate(y.term, seed, Hazards(masked))
    missing: list[str] = []
    kept = boundary.union(targets)
    for call in (as_whole(call, kept) for call in reversed(calls)):
        given = tuple(None if t in boundary else gradients.get(t) for t in call.outputs)
        if all(g is None for g in given) or not any(needed := needed_operands(call, active)):
            continue
        check_deadline()
        held = reduce(Hazards.joined, (hazards[term] for term in call.outputs))
        token = current_prefix.set(f"{call.label}/grad/")
        try:
            try:
                results = _differentiate(call, given, needed, held, start)
            except MissingRulesError as error:
                # Carry on with stand-ins, to find the other nodes that lack a rule.
                missing = [*error.nodes, *missing]
                pairs = zip(call.operands, needed, strict=True)
                results = [zeros_like(as_float(t)) if t and wanted else None for t, wanted in pairs]
            for term, gradient in zip(call.operands, results, strict=False):
                if term is not None and gradient is not None:
                    accumulate(term, _checked(gradient, term), held.behind(call))
        except NODE_FAULTS as error:
            raise GradientError(f"{call.label} ({call.op_type}): {explained(error)}") from error
        finally:
            current_prefix.reset(token)
    if missing:
        raise MissingRulesError(missing)
    return {term: gradients[term] for term in targets if term in gradients}


def _differentiate(
    call: Call, given: tuple[Value | None, ...], needed: tuple[bool, ...], held: Hazards, start: int
) -> Sequence[Value | None]:
    rule = find_rule(call.domain, call.op_type)
    if rule is not None and (refused := rule.refuses(call.attributes)):
        raise MissingRulesError([f"{_described(call)}, with the attribute {listing(refused)}"])
    inputs = [
        term and (as_float(term) if is_needed else Value(term))
        for term, is_needed in zip(call.inputs, needed, strict=False)
    ]
    if rule is None or rule.decomposes:
        return _through_simpler_operators(rule, call, given, inputs, needed, held.masked)
    schema = schema_of(call.op_type, call.domain, call.version)
    pairs = zip(call.outputs, given, strict=True)
    outputs = tuple(Value(term) if g is None else as_float(term) for term, g in pairs)
    is_single = (schema.max_output if schema else len(outputs)) == 1
    g_and_y = (given[0], outputs[0]) if is_single else (given, outputs)
    unexpanded_g = None if given[0] is None else unexpanded(given[0], start)
    entries = rule.apply(
        call, *g_and_y, *inputs, needed=needed, unexpanded_g=unexpanded_g, **held._asdict()
    )
    if rule.is_users and any(needed[len(entries) :]):
        position = needed.index(True, len(entries))
        warnings.warn(
            f"The rule for {inert(_described(call))} returns nothing for input {position}, "
            "whose gradient is then zero. Return its gradient, or None if zero is meant.",
            GradientWarning,
            stacklevel=1,
        )
    results = []
    for x, is_needed, entry in zip(call.operands, needed, entries, strict=False):
        gradient = (entry() if callable(entry) else entry) if is_needed else None
        if gradient is not None and not isinstance(gradient, Value):
            raise BuildError(f"its rule gave {type(gradient).__name__}, not a Value or None.")
        if x and gradient is not None:
            if rule.pointwise and held.masked and given[0] is not None:
                gradient = guarded(gradient, given[0])
            if rule.broadcasts:
                gradient = summed_to(Value(x), gradient, outputs[0], inputs)
        results.append(gradient)
    return results


def _through_simpler_operators(
    rule: Rule | None,
    call: Call,
    given: tuple[Value | None, ...],
    inputs: Sequence[Value | None],
    needed: tuple[bool, ...],
    is_masked: bool,
) -> Sequence[Value | None]:
    """Differentiates a call through its decomposition, or else its function body."""
    # Copies keep the inputs apart, should the node read one tensor twice.
    copies = [
        op.identity(x) if x is not None and is_needed and call.inputs.count(x.term) > 1 else x
        for x, is_needed in zip(inputs, needed, strict=False)
    ]
    first = next(g for g in given if g is not None)
    outputs = expand(call, copies) if rule is None else rule.apply(call, *copies, gradient=first)
    if outputs is None:
        with straight_through():
            rounds = find_rule(call.domain, call.op_type) is not None
        hint = ", unless with straight_through=True (--straight-through)"
        raise MissingRulesError([_described(call) + hint * rounds])
    seeds = [(y, g) for y, g in zip(outputs, given, strict=False) if g is not None]
    terms = [None if x is None else x.term for x in copies]
    targets = [term for term, is_needed in zip(terms, needed, strict=True) if term and is_needed]
    boundary = [*(term for term in terms if term), *call.outputs]
    with straight_through(enabled=False):  # Rounding inside an operator is part of its formula.
        found = backpropagate(seeds, targets, boundary=boundary, masked=is_masked)
    return [term and found.get(term) for term in terms]


def _described(call: Call) -> str:
    return f"{call.label} ({operator_name(call)})"


def _checked(gradient: Value, of: Term) -> Value:
    if gradient.dtype != gradient_type(of) or not may_be_equal(gradient.type.shape, of.type.shape):
        raise BuildError(
            f"its rule gave a gradient of {gradient.type} for an input of {of.type}. They must "
            "agree; where the operator broadcasts, register the rule with broadcasts=True."
        )
    return gradient


def _shaped_like(gradient: Value, of: Term) -> Value:
    """A gradient with the shape of its term, which inference often cannot see."""
    term, shape = gradient.term, of.type.shape
    if shape is None or term.call is None or term.scope is not current_scope.get():
        return gradient
    own = term.type.shape or shape
    pairs = zip(own, shape, strict=False)
    refined = term.type.with_shape(a if isinstance(a, int) else b for a, b in pairs)
    return gradient if refined == term.type else assume(gradient, refined)
