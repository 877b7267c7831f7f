"""Reverse-mode differentiation of an expression: prunes, applies rules, unbroadcasts and adds."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from interchange import op
from interchange.autodiff.cotangents import (
    add_gradients,
    is_never_broadcast,
    unbroadcast,
    zeros_like,
)
from interchange.autodiff.function_bodies import expand
from interchange.autodiff.registry import Gradient, Rule, find_rule
from interchange.builder.calls import schema_of
from interchange.builder.expression import Call, Term, ancestors, current_prefix, current_scope
from interchange.builder.types import may_be_equal
from interchange.builder.value import Value
from interchange.errors import BuildError, GradientError, listing
from interchange.graphs import default_attributes


class MissingRulesError(GradientError):
    """Some nodes cannot be differentiated. They are gathered, so that one message lists all."""

    def __init__(self, nodes: Sequence[str]) -> None:
        self.nodes = nodes
        lines = "".join(f"\n  {node}" for node in nodes)
        super().__init__(
            f"No gradient rule for {len(nodes)} node{'s' * (len(nodes) > 1)}:{lines}\n"
            "Add one with interchange.register_gradient, or choose a wrt that lies after them."
        )


def backpropagate(
    seeds: Iterable[tuple[Value, Value]],
    targets: Collection[Term],
    *,
    boundary: Collection[Term] = (),
) -> dict[Term, Value]:
    """The gradient of each target, given pairs of an output and its gradient.

    A target that no gradient reaches has no entry. Terms of the `boundary` count as independent:
    what lies behind them is left to the caller.
    """
    seeds, boundary = list(seeds), set(boundary)
    _, calls = ancestors((y.term for y, _ in seeds), stop=boundary.__contains__)
    active = _active_terms(calls, targets)
    gradients: dict[Term, Value] = {}

    def accumulate(term: Term, gradient: Value) -> None:
        total = add_gradients(gradients[term], gradient) if term in gradients else gradient
        gradients[term] = _shaped_like(total, term)

    for y, seed in seeds:
        if y.term in active:
            accumulate(y.term, seed)
    missing: list[str] = []
    for call in reversed(calls):
        given = tuple(None if t in boundary else gradients.get(t) for t in call.outputs)
        needed = tuple(term in active for term in call.operands)
        if all(g is None for g in given) or not any(needed):
            continue
        token = current_prefix.set(f"{call.label}/grad/")
        try:
            try:
                results = _differentiate(call, given, needed)
            except MissingRulesError as error:
                # Carry on with stand-ins, to find the other nodes that lack a rule.
                missing = [*error.nodes, *missing]
                results = [zeros_like(Value(t)) if t in active else None for t in call.operands]
            for term, gradient in zip(call.operands, results, strict=False):
                if term is not None and gradient is not None:
                    accumulate(term, _checked(gradient, term))
        except BuildError as error:
            raise GradientError(f"{call.label} ({call.op_type}): {error}") from error
        finally:
            current_prefix.reset(token)
    if missing:
        raise MissingRulesError(missing)
    return {term: gradients[term] for term in targets if term in gradients}


def _active_terms(calls: Sequence[Call], targets: Collection[Term]) -> set[Term]:
    """The float terms that depend on a target through float terms."""
    active = {term for term in targets if term.type.is_float}
    for call in calls:
        if not active.isdisjoint(call.operands):
            active.update(term for term in call.outputs if term.type.is_float)
    return active


def _differentiate(
    call: Call, given: tuple[Value | None, ...], needed: tuple[bool, ...]
) -> Sequence[Value | None]:
    rule = find_rule(call.domain, call.op_type)
    if rule is None:
        return _through_function_body(call, given, needed)
    if refused := rule.refuses(call.attributes):
        raise MissingRulesError([f"{_described(call)}, with the attribute {listing(refused)}"])
    inputs = [term and Value(term) for term in call.inputs]
    results = []
    for x, is_needed, entry in zip(
        call.operands, needed, _apply(rule, call, given, inputs, needed), strict=False
    ):
        gradient = (entry() if callable(entry) else entry) if is_needed else None
        is_broadcast = rule.broadcasts and x and not is_never_broadcast(Value(x), inputs)
        if is_broadcast and x and gradient is not None:
            gradient = unbroadcast(gradient, Value(x), call.outputs[0].type.shape)
        results.append(gradient)
    return results


def _apply(
    rule: Rule,
    call: Call,
    given: tuple[Value | None, ...],
    inputs: Sequence[Value | None],
    needed: tuple[bool, ...],
) -> Sequence[Gradient]:
    schema = schema_of(call.op_type, call.domain, call.version)
    offered = {**(default_attributes(schema) if schema else {}), "call": call, "needed": needed}
    outputs = tuple(map(Value, call.outputs))
    is_single = (schema.max_output if schema else len(outputs)) == 1
    g_and_y = (given[0], outputs[0]) if is_single else (given, outputs)
    returned = rule.function(*g_and_y, *inputs, **rule.keywords(call.attributes, offered))
    return returned if isinstance(returned, list | tuple) else [returned]  # type: ignore[list-item]


def _through_function_body(
    call: Call, given: tuple[Value | None, ...], needed: tuple[bool, ...]
) -> Sequence[Value | None]:
    # Copies keep the inputs apart, should the node read one tensor twice.
    inputs = [
        term and (op.identity(Value(term)) if is_needed else Value(term))
        for term, is_needed in zip(call.inputs, needed, strict=False)
    ]
    outputs = expand(call, inputs)
    if outputs is None:
        raise MissingRulesError([_described(call)])
    seeds = [(y, g) for y, g in zip(outputs, given, strict=True) if g is not None]
    targets = [
        x.term for x, is_needed in zip(inputs, needed, strict=True) if is_needed and x is not None
    ]
    found = backpropagate(seeds, targets, boundary=[x.term for x in inputs if x is not None])
    return [None if x is None else found.get(x.term) for x in inputs]


def _described(call: Call) -> str:
    return f"{call.label} ({call.domain}{'.' * bool(call.domain)}{call.op_type})"


def _checked(gradient: Value, of: Term) -> Value:
    if gradient.dtype != of.type.dtype or not may_be_equal(gradient.type.shape, of.type.shape):
        raise BuildError(f"its rule gave a gradient of {gradient.type} for an input of {of.type}.")
    return gradient


def _shaped_like(gradient: Value, of: Term) -> Value:
    """Records that a gradient has the shape of its term, which inference often cannot see."""
    term, shape = gradient.term, of.type.shape
    if shape is None or term.call is None or term.scope is not current_scope.get():
        return gradient
    own = term.type.shape or shape
    pairs = zip(own, shape, strict=False)
    term.type = term.type.with_shape(a if isinstance(a, int) else b for a, b in pairs)
    return gradient


def depends_on(outputs: Iterable[Value]) -> Mapping[Term, None]:
    """The terms whose values, and not merely whose shapes, the outputs depend on."""

    def follow(call: Call) -> Iterable[Term | None]:
        if call.op_type in ("Shape", "Size") and not call.domain:
            return ()
        return (*call.inputs, *(term for body in call.bodies for term in body.results))

    return dict.fromkeys(ancestors((y.term for y in outputs), follow)[0])
