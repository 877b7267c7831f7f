"""Functions that exporters spell in several nodes, and that have a slope where a part has none.

A root has a pole at zero. But a radicand that is made of powers, or was clamped at zero, only
touches zero. Its root is a norm, a distance or a standard deviation: it has a kink there, and takes
the slope 0, as Abs does.
"""

from collections.abc import Callable, Sequence
from typing import Any

from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.known_values import exact_value
from interchange.operators import traits
from interchange.tensors import Array


def is_magnitude(term: Term) -> bool:
    """Whether a term is zero only where the powers or absolute values in it are."""
    pending, seen = [term], set()
    while pending:
        if (term := pending.pop()) in seen or _is_zero(term):
            continue
        seen.add(term)
        if term.call is None or (parts := _parts(term.call)) is None:
            return False
        pending += parts
    return True


def _parts(call: Call) -> Sequence[Term] | None:
    """The inputs that must be magnitudes for the result to be one; None if it never is."""
    if moved := traits(call).moves or traits(call).chooses:
        parts = [x for position, x in enumerate(call.inputs) if x and position in moved]
        is_clamp = traits(call).orders and any(map(_is_zero, parts))
        return [] if is_clamp else parts
    rule = None if call.domain else _PARTS.get(call.op_type)
    return rule and rule(*call.inputs)


def _constant(term: Term | None) -> Array | None:
    """A known value, also behind the Cast that exporters put after a number."""
    while term and term.call and traits(term.call).converts and term.type.is_float:
        term = term.call.inputs[0]
    return exact_value(term)


def _is_zero(term: Term | None) -> bool:
    return (value := _constant(term)) is not None and not value.any()


def _is_root(exponent: Term) -> bool:
    return (value := _constant(exponent)) is not None and bool((value < 1).any())


def _is_factor(term: Term) -> bool:
    """Whether a term is a positive number, or comes from a count, as a variance's N - 1 does."""

    def is_source(x: Term) -> bool:
        return not (x.type.is_float and (traits(x.call).broadcasts or traits(x.call).moves))

    sources = filter(is_source, ancestors([term], stop=is_source)[0])
    values = (exact_value(x) for x in sources if x.type.is_float)
    return all(value is not None and (value > 0).all() for value in values)


_PARTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Abs", "ReduceL1", "ReduceL2", "ReduceSumSquare", "Relu"), lambda *_: []),
    **dict.fromkeys(("Add", "Mean", "Sum"), lambda *terms: [*terms]),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "CumSum"), lambda x, *_: [x]),
    **dict.fromkeys(("Div", "ReduceMean", "ReduceSum", "Sqrt"), lambda x, *_: [x]),
    "Mul": lambda a, b: [] if a is b else [x for x in (a, b) if not _is_factor(x)],
    "Pow": lambda x, exponent: [x] if _is_root(exponent) else [],
    "Clip": lambda x, *bounds: [] if bounds and _is_zero(bounds[0]) else [x],
}
