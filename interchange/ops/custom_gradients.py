"""Functions with a gradient of the user's own."""

import base64
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from interchange.builder import marks
from interchange.builder.bodies import trace
from interchange.builder.calls import record
from interchange.builder.expression import Body, Origin, Term, ancestors, next_serial
from interchange.builder.leaves import as_value
from interchange.builder.lowering import lower_for_any_opset
from interchange.builder.replay import replay
from interchange.builder.types import may_be_equal
from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.files import to_proto

__all__ = ["custom_gradient"]

Arguments = ParamSpec("Arguments")
Outputs = TypeVar("Outputs", bound=Value | tuple[Value, ...])


def custom_gradient(
    function: Callable[Arguments, tuple[Outputs, Callable[..., Any]]],
) -> Callable[Arguments, Outputs]:
    """Decorates a function that returns `(result, backward)`, so that it returns `result` alone.

    `result` is a value or a tuple of values. `backward` takes the gradient of each, and returns
    one gradient, or None, for each positional argument. It may read any value of the function.
    A saved file remembers it, and runs as plain ONNX all the same.
    """

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Any:
        start = next_serial()
        returned = function(*arguments, **keywords)
        if not isinstance(returned, tuple) or len(returned) != 2 or not callable(returned[1]):
            raise BuildError(f"A custom_gradient must return (result, backward), not {returned!r}.")
        result, backward = returned
        is_single = not isinstance(result, list | tuple)
        ys = [as_value(y).term for y in (result if isinstance(result, list | tuple) else [result])]
        outputs = _with_gradient(ys, arguments, backward, start)
        return outputs[0] if is_single else outputs

    return call


def _with_gradient(
    ys: Sequence[Term], arguments: Sequence[Any], backward: Callable[..., Any], start: int
) -> tuple[Value, ...]:
    xs = [x.term for x in arguments if isinstance(x, Value)]
    targets: list[Term] = []

    def checked(*seeds: Value) -> list[Value]:
        pairs = _paired(arguments, backward(*seeds))
        targets.extend(x for x, _ in pairs)
        return [gradient for _, gradient in pairs]

    body = trace(checked, [y.type for y in ys])
    saved = [
        t for t in body.captures if t in xs or t.origin is not Origin.CONSTANT or t.slot.trainable
    ]
    hidden = _hidden_operands(ys, xs, start)
    # An empty context is outside every body and name scope.
    rule = Context().run(_serialized, body, saved)
    attributes = {"rule": rule, "targets": len(targets), "saved": len(saved)}
    operands = [*ys, *targets, *saved, *hidden]
    types = [y.type for y in ys]
    return record(marks.CUSTOM_GRADIENT, operands, attributes, types, domain=marks.DOMAIN)


def _paired(arguments: Sequence[Any], returned: Any) -> list[tuple[Term, Value]]:
    gradients = returned if isinstance(returned, list | tuple) else [returned]
    if len(gradients) != len(arguments):
        raise BuildError(
            f"backward must return {len(arguments)} gradients, one for each positional argument, "
            f"but returned {len(gradients)}. Use None for an argument that has none."
        )
    pairs = [
        (x.term, as_value(g, x.dtype))
        for x, g in zip(arguments, gradients, strict=True)
        if isinstance(x, Value) and g is not None
    ]
    for x, g in pairs:
        if g.dtype != x.type.dtype or not may_be_equal(g.type.shape, x.type.shape):
            raise BuildError(f"backward gave a gradient of {g.type} for an argument of {x.type}.")
    return pairs


def _hidden_operands(ys: Sequence[Term], xs: Sequence[Term], start: int) -> list[Term]:
    """The floats that the function reads besides its arguments. It has no gradient for them."""
    terms, _ = ancestors(ys, marks.attached_floats, stop=lambda term: term.serial < start)
    outer = (term for term in terms if term.serial < start or term.call is None)
    return [
        t for t in outer if t not in xs and (t.origin is not Origin.CONSTANT or t.slot.trainable)
    ]


def _serialized(body: Body, saved: Sequence[Term]) -> str:
    """The rule as a model from the outputs' gradients and the saved terms to the gradients."""
    terms = [*body.arguments, *saved]
    inputs = [Term(term.type, Origin.INPUT, f"input_{index}") for index, term in enumerate(terms)]
    count = len(body.arguments)
    replacing = dict(zip(saved, inputs[count:], strict=True))
    results = replay(body, *map(Value, inputs[:count]), replacing=replacing)
    if not results:
        return ""
    outputs = {f"gradient_{index}": value.term for index, value in enumerate(results)}
    proto = to_proto(lower_for_any_opset(outputs, inputs))
    return base64.b64encode(proto.SerializeToString()).decode()
