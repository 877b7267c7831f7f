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
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.graph.constants import constant
from interchange.graph.queries import operator_name
from interchange.operators import traits
from interchange.tensors import FLOAT_TYPES

Pattern: TypeAlias = tuple[Any, ...]
Constants: TypeAlias = Callable[[ir.Value], Any]


class Match(NamedTuple):
    """The nodes that a pattern covers, and the values that its names stand for."""

    nodes: frozenset[ir.Node]
    values: Mapping[str, ir.Value]


_stored_number = partial(constant, most=1)


def matches(
    pattern: Pattern, node: ir.Node, constants: Constants = _stored_number
) -> Iterator[Match]:
    """Each way in which a pattern ends at a node. `constants` may know more than the file holds."""
    return _match_node(pattern, node, Match(frozenset(), {}), constants)


def _match_node(
    pattern: Pattern, node: ir.Node | None, match: Match, constants: Constants
) -> Iterator[Match]:
    if node is None or operator_name(node) != pattern[0] or any(v.name for v in node.outputs[1:]):
        return
    inputs = list(node.inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    if len(inputs) == len(pattern) - 1:
        extended = Match(match.nodes | {node}, match.values)
        yield from _match_inputs(pattern[1:], inputs, extended, constants)
        if len(inputs) == 2 and traits(node).commutative:
            yield from _match_inputs(pattern[1:], inputs[::-1], extended, constants)


def _match_inputs(
    patterns: Sequence[Any], values: Sequence[ir.Value | None], match: Match, constants: Constants
) -> Iterator[Match]:
    if not patterns:
        yield match
    elif values[0] is not None:
        for begun in _match_value(patterns[0], values[0], match, constants):
            yield from _match_inputs(patterns[1:], values[1:], begun, constants)


def _match_value(
    pattern: Pattern | str | float, value: ir.Value, match: Match, constants: Constants
) -> Iterator[Match]:
    if isinstance(pattern, tuple):
        yield from _match_node(pattern, value.producer(), match, constants)
    elif isinstance(pattern, str):
        if match.values.get(pattern, value) is value:
            yield Match(match.nodes, {**match.values, pattern: value})
    elif _is_number(constants(value), pattern):
        yield match


def _is_number(array: Any, number: float) -> bool:
    is_scalar = isinstance(array, np.ndarray) and array.size == 1 and array.dtype in FLOAT_TYPES
    return is_scalar and bool(array == array.dtype.type(number))
