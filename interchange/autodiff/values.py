"""Derivatives of values that are still being built."""

from collections.abc import Iterable, Sequence
from typing import overload

from interchange.arguments import check_type
from interchange.autodiff.activity import depends_on
from interchange.autodiff.backward import backpropagate
from interchange.autodiff.cotangents import or_zeros
from interchange.builder import op
from interchange.builder.calls import assume
from interchange.builder.leaves import as_value, constant
from interchange.builder.sizes import filled, reshape_like, shape_of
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
    check_type("xs", xs, Iterable)
    xs = list(xs)
    check_dependence([y], xs)
    if seed is None and y.type.shape != ():
        raise GradientError(f"{y!r} is not a scalar. Give a seed of its shape, or sum it first.")
    start = constant(1, y.dtype) if seed is None else as_value(seed, y.dtype)
    if start.dtype != y.dtype or not may_be_equal(start.type.shape, y.type.shape):
        raise GradientError(f"The seed must be {y.type}, like the value, but is {start.type}.")
    return vector_jacobian_product([y], xs, [start])


def check_dependence(ys: Sequence[Value], xs: Sequence[Value]) -> None:
    """Refuses a derivative that could only be zero because it was asked for by mistake."""
    for value in (*ys, *xs):
        if not isinstance(value, Value):
            raise GradientError(f"Only values have gradients, not a {type(value).__name__}.")
        if not value.type.is_float:
            raise GradientError(f"{_label(value)} is {value.type}; only floats have gradients.")
    sources = depends_on(ys)
    if unrelated := [x for x in xs if x.term not in sources]:
        of, wrt = (", ".join(map(_label, values)) for values in (ys, unrelated))
        raise GradientError(f"{of} does not depend on {wrt}. Leave that out of wrt.")


def vector_jacobian_product(
    ys: Sequence[Value], xs: Sequence[Value], seeds: Sequence[Value]
) -> list[Value]:
    """A gradient for each of `xs`: zero where discrete operators stop it on every path."""
    found = backpropagate(zip(ys, seeds, strict=True), [x.term for x in xs])
    return [or_zeros(found.get(x.term), x) for x in xs]


def jacobian_vector_product(
    ys: Sequence[Value], xs: Sequence[Value], tangents: Sequence[Value]
) -> list[Value]:
    """The tangent of each of `ys`.

    The backward pass is linear in its seed, so its own gradient with respect to the seed is the
    forward derivative, whatever the seed's value. No second set of rules is needed.
    """
    seeds = [assume(filled(shape_of(y), 1, y.dtype), y.type) for y in ys]
    return vector_jacobian_product(vector_jacobian_product(ys, xs, seeds), seeds, tangents)


def jacobians(y: Value, xs: Sequence[Value]) -> list[Value]:
    """For each of `xs`, the tensor of shape `y.shape + x.shape`, one backward pass for each row."""
    count = op.size(y)
    positions = op.range(0, count, 1)

    def row(index: Value, going: Value) -> list[Value]:
        seed = reshape_like(op.cast(op.equal(positions, index), to=y.dtype), y)
        return [going, *vector_jacobian_product([y], xs, [seed])]

    results = []
    for rows, x in zip(op.loop(count, True, body=row), xs, strict=True):
        results.append(op.reshape(rows, op.concat(shape_of(y), shape_of(x), axis=0), allowzero=1))
    return results


def _label(value: Value) -> str:
    return repr(value.name or value)
