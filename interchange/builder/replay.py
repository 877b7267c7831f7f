"""Repeats the calls of a body on other values, in the current scope."""

from collections.abc import Mapping, Sequence
from functools import partial

from interchange.builder.calls import apply, record, schema_of
from interchange.builder.expression import Body, Call, Term
from interchange.builder.inference.microsoft import infer_microsoft
from interchange.builder.value import Value


def replay(
    body: Body, *arguments: Value, replacing: Mapping[Term, Term] | None = None
) -> list[Value]:
    """A body's results for these arguments. `replacing` gives other terms for its captures."""
    terms = dict(replacing or {})
    terms.update(zip(body.arguments, (value.term for value in arguments), strict=True))
    for call in body.calls:
        outputs = (value.term for value in replay_call(call, terms))
        terms.update(zip(call.outputs, outputs, strict=True))
    return [Value(terms.get(term, term)) for term in body.results]


def replay_call(call: Call, replacing: Mapping[Term, Term]) -> Sequence[Value]:
    """A new call like this one, with some of the terms that it reads replaced."""
    inputs = [term and replacing.get(term, term) for term in call.inputs]
    if call.is_alias:  # What it says of the old terms need not hold of the new.
        return [Value(term) for term in inputs if term]
    domain, version = call.domain, call.version
    if schema_of(call.op_type, domain, version) is None:
        types = infer_microsoft(domain, call.op_type, inputs, call.attributes, len(call.outputs))
        types = types or [term.type.with_shape(term.type.public_shape) for term in call.outputs]
        outputs = record(
            call.op_type, inputs, call.attributes, types, domain=domain, version=version
        )
    else:
        captures = {term: replacing[term] for term in call.captures if term in replacing}
        attributes = {
            name: partial(replay, value, replacing=captures) if isinstance(value, Body) else value
            for name, value in call.attributes.items()
        }
        values = [term and Value(term) for term in inputs]
        count = len(call.outputs)
        outputs = apply(
            call.op_type, values, attributes, count, domain=domain, version=version, lenient=True
        )
    copy = outputs[0].term.call
    assert copy is not None
    copy.name = call.label
    copy.doc_string = call.doc_string
    return outputs
