"""Gradients that keep a few activations, and compute the others again when they need them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isqrt

from interchange.autodiff.activity import active_terms
from interchange.autodiff.backward import backpropagate
from interchange.autodiff.cotangents import add_gradients, or_zeros
from interchange.autodiff.masking import Hazards
from interchange.autodiff.scheduling import delayed, zero_after
from interchange.autodiff.values import check_dependence
from interchange.builder.calls import assume
from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.leaves import constant
from interchange.builder.replay import replay_call
from interchange.builder.value import Value
from interchange.operators import traits


def gradients_recomputing(cost: Value, xs: Sequence[Value]) -> list[Value]:
    """As `gradients` of a scalar. The forward pass is cut into segments, and only what crosses
    from one to another is kept (Chen et al. 2016)."""
    check_dependence([cost], xs)
    calls = ancestors([cost.term])[1]
    active = active_terms(calls, {x.term for x in xs})
    found = {cost.term: constant(1, cost.dtype)}
    latest, hazards = list(found.values()), defaultdict[Term, Hazards](Hazards)
    segments = _segments([call for call in calls if not active.isdisjoint(call.outputs)])
    for number, segment in enumerate(reversed(list(segments))):
        own = {term for call in segment for term in call.outputs}
        read = (term for call in segment for term in call.operands)
        entries = [term for term in dict.fromkeys(read) if term in active and term not in own]
        # The last segment's activations are still there, and a draw cannot be repeated.
        is_kept = not number or any(map(_draws, segment))
        copies = {} if is_kept else _replayed(segment, entries, latest)
        given = [term for call in segment for term in call.outputs if term in found]
        seeds = [(Value(copies.get(term, term)), found[term]) for term in given]
        targets = {copies.get(term, term): term for term in entries if term}
        hazards.update({copies.get(term, term): hazards[term] for term in given})
        results = backpropagate(seeds, targets, boundary=targets, hazards=hazards)
        for copy, gradient in results.items():
            term = targets[copy]
            hazards[term] = hazards[term].joined(hazards[copy])
            found[term] = add_gradients(found[term], gradient) if term in found else gradient
        newest = (found[targets[copy]] for copy in results)
        latest = [gradient for gradient in newest if not gradient.type.container] or latest
    return [or_zeros(found.get(x.term), x) for x in xs]


def _draws(call: Call) -> bool:
    facts = traits(call)
    is_random = facts.random or (facts.random_if is not None and len(call.inputs) > facts.random_if)
    return is_random or any(_draws(inner) for body in call.bodies for inner in body.calls)


def _segments(calls: Sequence[Call]) -> Iterator[list[Call]]:
    """About as many as each has calls, which keeps the least. A call that draws stands alone."""
    segment: list[Call] = []
    for call in calls:
        if segment and (len(segment) > 2 * isqrt(len(calls)) or _draws(call) or _draws(segment[0])):
            yield segment
            segment = []
        segment.append(call)
    yield segment


def _replayed(
    segment: Sequence[Call], entries: Sequence[Term | None], after: Sequence[Value]
) -> dict[Term, Term]:
    """New terms for those of a segment, which no runtime can compute before it has `after`."""
    zero = sum(map(zero_after, after[1:]), zero_after(after[0]))
    computed = (term for term in entries if term and term.call and not term.type.container)
    copies = {term: delayed(Value(term), zero).term for term in computed}
    for call in segment:
        for old, new in zip(call.outputs, replay_call(call, copies), strict=True):
            copies[old] = (new if new.type == old.type else assume(new, old.type)).term
    return copies
