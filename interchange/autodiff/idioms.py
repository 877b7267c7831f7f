"""Operators that exporters spell in several nodes, and that are better differentiated whole."""

from collections.abc import Container
from dataclasses import replace

from interchange.autodiff.registry import find_rule
from interchange.builder.expression import Call, Term
from interchange.builder.known_values import exact_value
from interchange.graph.patterns import GELU, matches
from interchange.tensors import Array

# An angle is smooth where the quotient under its Atan is infinite.
_ANGLE = ("Atan", ("Div", "y", "x"))
# Each has its patterns, and its inputs. The rule of a GELU keeps none of the parts, so a runtime
# can fuse them too.
_IDIOMS = {"Atan2": ([_ANGLE], "yx"), "Gelu": (GELU, "x")}


def as_whole(call: Call, kept: Container[Term]) -> Call:
    """The last call of an idiom as the one that they all stand for, unless a part is to be `kept`.
    Any other as it is."""

    def producer(term: Term) -> Call | None:
        return None if term in kept else term.call

    for whole, (patterns, inputs) in _IDIOMS.items():
        for match in (m for p in patterns for m in matches(p, call, _float32, producer)):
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
