"""Differentiates one execution of a body, by computing it again inside the backward body.

Recomputing keeps the memory of a loop's gradient to its carried values. Only random draws cannot be
recomputed, so the forward pass hands those over as noise.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from interchange.autodiff.backward import backpropagate
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.expression import Body, Call, Term, current_scope
from interchange.builder.known_values import exact_value
from interchange.builder.replay import replay_call
from interchange.builder.sizes import filled, reshape_like, shape_of
from interchange.builder.types import Type, may_be_equal
from interchange.builder.value import Value, producer
from interchange.errors import BuildError
from interchange.operators import traits


def noise_types(body: Body) -> list[Type]:
    """The type of each draw that a body makes."""
    for call in body.calls:
        if any(map(noise_types, call.bodies)):
            raise BuildError(
                f"{call.label} draws random numbers two bodies deep, where the backward pass "
                "cannot repeat them. Draw them further out, and pass them in."
            )
    return [call.outputs[0].type for call in body.calls if _is_random(call)]


def run_forward(body: Body, arguments: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """A body's results for these arguments, and the noise that it drew."""
    noise: list[Value] = []
    return _recompute(body, arguments, None, noise), noise


def pull_back(
    body: Body,
    arguments: Sequence[Value],
    noise: Sequence[Value],
    gradients: Sequence[Value | None],
    wanted: Collection[Term],
    masked: bool,
) -> dict[Term, Value]:
    """The gradients of those arguments and captures of a body that are `wanted` and reached."""
    results = _recompute(body, arguments, iter(noise), [])
    actual = dict(zip(body.arguments, (value.term for value in arguments), strict=True))
    actual |= {term: term for term in body.captures}
    found = backpropagate(
        [(y, _fitted(g, y)) for y, g in zip(results, gradients, strict=True) if g is not None],
        [term for formal, term in actual.items() if formal in wanted],
        boundary=[*actual.values(), *(value.term for value in noise)],
        masked=masked,
    )
    return {formal: found[term] for formal, term in actual.items() if term in found}


def _fitted(g: Value, y: Value) -> Value:
    """Branches may differ in shape, and what reads an If may suit only the one that is taken."""
    return g if may_be_equal(g.type.shape, y.type.shape) else reshape_like(g, y)


def supersede(call: Call, outputs: Sequence[Value]) -> None:
    """Lets a call that also saves residuals stand in for `call`, so that only one of them runs."""
    replacement = producer(outputs[0])
    if call.scope is current_scope.get():
        replacement.supersedes = {a: b.term for a, b in zip(call.outputs, outputs, strict=False)}
        replacement.name = call.name
    elif any(map(noise_types, call.bodies)):
        raise BuildError("its random draws cannot be repeated from inside another body.")


def _is_random(call: Call) -> bool:
    facts = traits(call)
    if facts.random_if is None or len(call.inputs) <= facts.random_if:
        return facts.random
    training = call.inputs[facts.random_if]
    known = exact_value(training)
    return training is not None and (known is None or bool(known))


def _recompute(
    body: Body, arguments: Sequence[Value], saved: Iterator[Value] | None, drawn: list[Value]
) -> list[Value]:
    terms = dict(zip(body.arguments, (value.term for value in arguments), strict=True))
    for call in body.calls:
        if _is_random(call):
            drawn.append(_draw(call, terms) if saved is None else next(saved))
            outputs = _with_noise(call, terms, drawn[-1])
        else:
            outputs = replay_call(call, terms)
        terms.update(zip(call.outputs, (value.term for value in outputs), strict=False))
    return [Value(terms.get(term, term)) for term in body.results]


def _draw(call: Call, terms: Mapping[Term, Term]) -> Value:
    if traits(call).random:
        return replay_call(call, terms)[0]
    # Dropout of ones is its mask and its scale in one tensor.
    x, *settings = (term and Value(terms.get(term, term)) for term in call.inputs)
    assert x is not None
    return apply("Dropout", [filled(shape_of(x), 1, x.dtype), *settings], call.attributes)[0]


def _with_noise(call: Call, terms: Mapping[Term, Term], noise: Value) -> Sequence[Value]:
    if traits(call).random:
        return [noise]
    assert call.inputs[0] is not None
    return [op.mul(Value(terms.get(call.inputs[0], call.inputs[0])), noise), op.greater(noise, 0)]
