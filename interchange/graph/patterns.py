"""Finds groups of nodes by their shape.

A pattern is one of:

    ("Div", "x", ("Sqrt", "y"))   an operator, and a pattern for each of its inputs
    "x"                           any value, and the same one wherever the name recurs
    0.5                           a float constant with this one element

An operator outside the default domain is written in full: `com.microsoft.Gelu`. The two inputs of
a commutative operator match in either order.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from math import sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.graph.constants import constant
from interchange.graph.queries import operator_name
from interchange.operators.traits import Use, traits
from interchange.tensors import FLOAT_TYPES

Pattern: TypeAlias = tuple[Any, ...]
Lookup: TypeAlias = Callable[[Any], Any]


class Match(NamedTuple):
    """The nodes that a pattern covers, and the values that its names stand for."""

    nodes: frozenset[Any]
    values: Mapping[str, Any]


def _gelu_spellings() -> Iterator[Pattern]:
    for scaled in (("Div", "x", sqrt(2)), ("Mul", "x", sqrt(0.5))):
        gate = ("Add", ("Erf", scaled), 1.0)
        for halving, by in ("Mul", 0.5), ("Div", 2.0):
            yield halving, ("Mul", "x", gate), by
            yield "Mul", (halving, "x", by), gate
            yield "Mul", "x", (halving, gate, by)


GELU = tuple(_gelu_spellings())
"""`x * (erf(x / sqrt(2)) + 1) / 2`, in the orders that exporters write it."""

_stored_number = partial(constant, most=1)


def matches(
    pattern: Pattern,
    node: Use,
    constants: Lookup = _stored_number,
    producer: Lookup = ir.Value.producer,
) -> Iterator[Match]:
    """Each way in which a pattern ends at a node. `constants` may know more than the file holds.
    With both look-ups, the nodes and values may be an expression's calls and terms."""
    return _Matcher(constants, producer).node(pattern, node, Match(frozenset(), {}))


class _Matcher(NamedTuple):
    constants: Lookup
    producer: Lookup

    def node(self, pattern: Pattern, node: Any, match: Match) -> Iterator[Match]:
        if node is None or operator_name(node) != pattern[0]:
            return
        inputs = list(node.inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        if len(inputs) == len(pattern) - 1 and not any(v.name for v in node.outputs[1:]):
            extended = Match(match.nodes | {node}, match.values)
            yield from self.inputs(pattern[1:], inputs, extended)
            if len(inputs) == 2 and traits(node).commutative:
                yield from self.inputs(pattern[1:], inputs[::-1], extended)

    def inputs(
        self, patterns: Sequence[Any], values: Sequence[Any], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield match
        elif values[0] is not None:
            for begun in self.value(patterns[0], values[0], match):
                yield from self.inputs(patterns[1:], values[1:], begun)

    def value(self, pattern: Pattern | str | float, value: Any, match: Match) -> Iterator[Match]:
        if isinstance(pattern, tuple):
            yield from self.node(pattern, self.producer(value), match)
        elif isinstance(pattern, str):
            if match.values.get(pattern, value) is value:
                yield Match(match.nodes, {**match.values, pattern: value})
        elif _is_number(self.constants(value), pattern):
            yield match


def _is_number(array: Any, number: float) -> bool:
    is_scalar = isinstance(array, np.ndarray) and array.size == 1 and array.dtype in FLOAT_TYPES
    return is_scalar and bool(array == array.dtype.type(number))
