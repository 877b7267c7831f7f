"""Gradients of values that are still being built."""

from collections.abc import Sequence
from typing import overload

from interchange.autodiff.backward import backpropagate, depends_on
from interchange.autodiff.cotangents import zeros_like
from interchange.builder.leaves import as_value, constant
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import GradientError


@overload
def gradients(y: Value, xs: Value, seed: Operand | None = None) -> Value: ...
@overload
def gradients(y: Value, xs: Sequence[Value], seed: Operand | None = None) -> list[Value]: ...
def gradients(
    y: Value, xs: Value | Sequence[Value], seed: Operand | None = None
) -> Value | list[Value]:
    """The gradient of `y` with respect to each of `xs`. Unless `y` is a scalar, it needs a seed."""
    if isinstance(xs, Value):
        return gradients(y, [xs], seed)[0]
    if seed is None and y.type.shape != ():
        raise GradientError(f"{y!r} is not a scalar. Give a seed of its shape, or sum it first.")
    start = constant(1, y.dtype) if seed is None else as_value(seed, y.dtype)
    if start.dtype != y.dtype or not may_be_equal(start.type.shape, y.type.shape):
        raise GradientError(f"The seed must be {y.type}, like the value, but is {start.type}.")
    return required_gradients([(y, start)], xs)


def required_gradients(seeds: Sequence[tuple[Value, Value]], xs: Sequence[Value]) -> list[Value]:
    """A gradient for each of `xs`: zero only where discrete operators stop it on every path."""
    outputs = [y for y, _ in seeds]
    for value in (*outputs, *xs):
        if not value.type.is_float:
            raise GradientError(f"{_label(value)} is {value.type}; only floats have gradients.")
    sources = depends_on(outputs)
    if unrelated := [x for x in xs if x.term not in sources]:
        of, wrt = (", ".join(map(_label, values)) for values in (outputs, unrelated))
        raise GradientError(f"{of} does not depend on {wrt}. Leave that out of wrt.")
    found = backpropagate(seeds, [x.term for x in xs])
    return [found[x.term] if x.term in found else zeros_like(x) for x in xs]


def _label(value: Value) -> str:
    return repr(value.name or value)
