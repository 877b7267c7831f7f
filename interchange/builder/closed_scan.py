"""A Scan whose body reads nothing from outside but stored tensors, which OpenVINO requires."""

from collections.abc import Sequence
from typing import Any

from interchange.builder import op
from interchange.builder.expression import Call, Origin, Term, ancestors
from interchange.builder.replay import replay, replay_call
from interchange.builder.value import Value, producer
from interchange.operators import traits


def closed(outputs: Sequence[Value], **changes: Any) -> list[Value]:
    """The outputs of a Scan, from an equal one that OpenVINO accepts, with changed attributes.

    An outer value that only rearranges stored weights is rearranged in the body instead, where
    onnxruntime still folds it and packs it for its products. Any other travels as one more state.
    """
    call = producer(outputs[0])
    (body,), inputs = call.bodies, [Value(term) for term in call.inputs if term]
    folded = [term for term in body.captures if _is_folded(term)]
    carried = [term for term in body.captures if term not in folded]
    count = len(inputs) - call.attributes["num_scan_inputs"]
    total = count + len(carried)

    def step(*arguments: Value) -> list[Value]:
        unchanged = arguments[count:total]
        terms = {term: value.term for term, value in zip(carried, unchanged, strict=True)}
        terms |= _repeated([term for term in folded if term.call])
        results = replay(body, *arguments[:count], *arguments[total:], replacing=terms)
        return [*results[:count], *unchanged, *results[count:]]

    attributes = {**call.attributes, **changes, "body": step}
    results = op.scan(*inputs[:count], *map(Value, carried), *inputs[count:], **attributes)
    return [*results[:count], *results[total:]]


def _repeated(outer: Sequence[Term]) -> dict[Term, Term]:
    """Stand-ins that a file computes anew, while gradients still flow through the outer terms."""
    copies: dict[Term, Term] = {}
    for call in ancestors(outer)[1]:
        copies.update(zip(call.outputs, (v.term for v in replay_call(call, copies)), strict=True))
    stand_ins = {term: op.identity(Value(term)) for term in outer}
    for term, stand_in in stand_ins.items():
        producer(stand_in).supersedes = {stand_in.term: copies[term]}
    return {term: stand_in.term for term, stand_in in stand_ins.items()}


def _is_folded(term: Term) -> bool:
    def folds(call: Call | None) -> bool:
        """Whether runtimes compute it while they load a model, if its inputs are stored."""
        facts = traits(call)
        return bool(facts.moves or facts.contracts or facts.broadcasts) and not facts.states

    sources, _ = ancestors([term], stop=lambda source: not folds(source.call))
    return all(folds(t.call) or t.origin in (Origin.INITIALIZER, Origin.CONSTANT) for t in sources)
