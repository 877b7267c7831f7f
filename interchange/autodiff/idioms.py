"""Operators that exporters spell in several nodes, and that are better differentiated whole."""

from collections.abc import Container
from dataclasses import replace

from interchange.autodiff.registry import find_rule
from interchange.builder.expression import Call, Term
from interchange.builder.known_values import exact_value
from interchange.graph.patterns import GELU, matches
from interchange.tensors import Array

_IDIOMS = (
    # An angle is smooth where the quotient under its Atan is infinite.
    (("Atan", ("Div", "y", "x")), "Atan2", "yx"),
    # The rule of a GELU keeps none of the parts, so a runtime can fuse them too.
    *((pattern, "Gelu", "x") for pattern in GELU),
)
"""Each is a pattern, the operator that it stands for, and that one's inputs."""
# Every call of a backward pass is looked up, and most end no pattern.
_ENDING_IN = {
    last: [idiom for idiom in _IDIOMS if idiom[0][0] == last] for (last, *_), _, _ in _IDIOMS
}


def as_whole(call: Call, kept: Container[Term]) -> Call:
    """The last call of an idiom as the one that they all stand for, unless a part is to be `kept`.
    Any other as it is."""

    def producer(term: Term) -> Call | None:
        return None if term in kept else term.call

    for pattern, whole, inputs in _ENDING_IN.get(call.op_type, ()):
        for match in matches(pattern, call, _float32, producer):
            names = [whole, *(part.op_type for part in match.nodes)]
            if not any(map(_is_overridden, names)):
                terms = tuple(match.values[name] for name in inputs)
                return replace(call, op_type=whole, inputs=terms, attributes={})
    return call


def _is_overridden(name: str) -> bool:
    return (rule := find_rule("", name)) is None or rule.is_users


def _float32(term: Term) -> Array | None:
    """A number whose rounding keeps the whole's gradient as near as the function is."""
    known = exact_value(term)
    return known if known is not None and not known.ndim and known.itemsize == 4 else None
