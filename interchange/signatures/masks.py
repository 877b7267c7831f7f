"""Which way round a graph reads a mask.

The mask is followed twice through the arithmetic that prepares it, as all zeros and as all ones.
The value at which a score sinks out of sight, or the data stops mattering, marks the padding.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.graph.constants import constant
from interchange.graph.moves import origins, readers
from interchange.operators import traits
from interchange.signatures.facts import Polarity

Element: TypeAlias = float | None
"""What every element of a tensor holds, or None if that depends on the data."""

# Softmax gives nothing to a score that is lowered by this much: exp(-100) is 4e-44.
_HUGE = 100
# A larger constant is a weight, and is not read.
_MOST_ELEMENTS = 4096


def _sum(a: Element, b: Element) -> Element:
    if a is None or b is None:
        return next((x for x in (a, b) if x is not None and abs(x) >= _HUGE), None)
    return a + b


def _known(function: Callable[..., Any]) -> Callable[..., Element]:
    return lambda *operands: None if None in operands else float(np.float64(function(*operands)))


_ARITHMETIC: dict[str, Callable[..., Element]] = {
    "Add": _sum,
    "Sub": lambda a, b: _sum(a, None if b is None else -b),
    "Mul": lambda a, b: 0 if 0 in (a, b) else _known(np.multiply)(a, b),
    "And": lambda a, b: 0 if 0 in (a, b) else _known(np.logical_and)(a, b),
    "Or": lambda a, b: 1 if a or b else _known(np.logical_or)(a, b),
    "Where": lambda condition, a, b: None if condition is None else a if condition else b,
    "Div": _known(np.divide),
    "Equal": _known(np.equal),
    "Greater": _known(np.greater),
    "GreaterOrEqual": _known(np.greater_equal),
    "Less": _known(np.less),
    "LessOrEqual": _known(np.less_equal),
    "Log": _known(np.log),
    "Neg": _known(np.negative),
    "Not": _known(np.logical_not),
    "Xor": _known(np.logical_xor),
    "ReduceSum": lambda x, *_: x,  # A count of steps, on its way to becoming lengths.
}


class Reading(NamedTuple):
    polarity: Polarity
    is_attention: bool
    """It hides scores, which only a mask does. Other readings merely blank the data."""


def read_polarity(mask: ir.Value) -> Reading | None:
    """None if nothing reads the input as a mask, or if its readers disagree."""
    with np.errstate(all="ignore"):
        readings = set(_readings(mask))
    readings = {reading for reading in readings if reading.is_attention} or readings
    return readings.pop() if len(readings) == 1 else None


def _readings(mask: ir.Value) -> Iterator[Reading]:
    is_float = mask.dtype is not None and mask.dtype.is_floating_point()
    cases: dict[ir.Value, tuple[Element, Element]] = {mask: (0, 1)}
    """What each tensor holds where the mask is 0, and where it is 1."""
    pending = [mask]
    for value in pending:
        at_zero, at_one = cases[value]
        for node, index in readers(value):
            facts = traits(node)
            may_be_added = is_float and value is mask
            if index in facts.masks or index in facts.lengths:
                if may_be_added and index in facts.masks and _stays_float(node.inputs[index]):
                    yield Reading(Polarity.ADDITIVE, True)
                elif at_zero != at_one and 0 in (at_zero, at_one):
                    yield Reading(Polarity.KEEP if at_zero == 0 else Polarity.PADDING, True)
            elif node.op_type in _ARITHMETIC and (result := node.outputs[0]) not in pending:
                low, high = (_result(node, cases, case, value, index) for case in (0, 1))
                if reading := _reading(low, high, is_logical=facts.logical):
                    yield reading
                elif low != high:
                    cases[result] = low, high
                    pending.append(result)
                elif may_be_added and _ARITHMETIC[node.op_type] is _sum and _is_score(result):
                    yield Reading(Polarity.ADDITIVE, True)


def _reading(at_zero: Element, at_one: Element, *, is_logical: bool) -> Reading | None:
    sunk = [x is not None and x <= -_HUGE for x in (at_zero, at_one)]
    blanked = [x is not None and not is_logical for x in (at_zero, at_one)]
    for hidden, is_attention in ((sunk, True), (blanked, False)):
        if hidden[0] != hidden[1]:
            return Reading(Polarity.KEEP if hidden[0] else Polarity.PADDING, is_attention)
    return None


def _result(
    node: ir.Node,
    cases: dict[ir.Value, tuple[Element, Element]],
    case: int,
    source: ir.Value,
    index: int,
) -> Element:
    """The result of a node that `source` reaches by its input `index`."""
    operands = (source if i == index else value for i, value in enumerate(node.inputs))
    return _ARITHMETIC[node.op_type](*(_element(value, cases, case) for value in operands))


def _element(
    value: ir.Value | None, cases: dict[ir.Value, tuple[Element, Element]], case: int
) -> Element:
    if value is None or value in cases:
        return None if value is None else cases[value][case]
    found = {cases[v][case] if v in cases else _uniform(v) for v in origins(value)}
    return found.pop() if len(found) == 1 else None


def _uniform(value: ir.Value, depth: int = 3) -> Element:
    """The one number that fills a constant, which a few nodes may have computed."""
    array, node = constant(value, _MOST_ELEMENTS), value.producer()
    if node and node.op_type == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        array = np.zeros(1) if fill is None else fill.numpy()
    elif node and depth and node.op_type in _ARITHMETIC and traits(node).elementwise:
        operands = ([_uniform(v, depth - 1) for v in origins(x)] for x in node.inputs if x)
        return _known(_ARITHMETIC[node.op_type])(*(x[0] if len(x) == 1 else None for x in operands))
    if array is None or not array.size or array.dtype.kind in "OSUc":
        return None
    return float(array.flat[0]) if (array == array.flat[0]).all() else None


def _stays_float(value: ir.Value | None) -> bool:
    return value is not None and any(
        origin.is_graph_input()
        for origin in origins(value, lambda n, i: i in traits(n).moves and not traits(n).converts)
    )


def _is_score(value: ir.Value) -> bool:
    def passes(node: ir.Node, index: int) -> bool:
        return index in traits(node).moves or _ARITHMETIC.get(node.op_type) is _sum

    return any(n.op_type == "Softmax" or i in traits(n).masks for n, i in readers(value, passes))
