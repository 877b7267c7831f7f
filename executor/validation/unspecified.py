"""Differences that the specification allows, or on which it is silent."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx_ir as ir

from executor.runtimes.quirks import CLIP_AS_THE_REFERENCE
from executor.validation.graphs.submodels import NodeRun
from executor.validation.numerics.casting import kind_of
from executor.validation.numerics.deviation import difference
from executor.validation.numerics.tolerance import is_float
from interchange.graph.queries import node_attributes
from interchange.operators import Traits, traits, traits_of
from interchange.tensors import Array

# A quotient seldom lies within rounding of a tie. A kernel that requantises may use a fixed-point
# scale, which moves far more. A wrong rounding mode moves half of all values.
_TIED_SHARE, _REQUANTIZED_TIED_SHARE = 0.01, 0.2
# A state of another range rounds to other int8 levels, and a few such steps add up.
_STATE_ERROR = 4 / 127
_TAKES_ALPHA = {"affine", "elu", "hardsigmoid", "leakyrelu", "scaledtanh", "thresholdedrelu"}


class _Output(NamedTuple):
    """One output of a node, as a runtime and the reference gave it."""

    node: ir.Node
    inputs: list[Any]
    attributes: Mapping[str, Any]
    position: int
    actual: Array
    expected: Array
    opset: int
    runtime: str


_OpenPoints = Iterator[tuple[str, Any]]
"""What is left open, and in which elements of the output."""
_Rule = Callable[[_Output], _OpenPoints]
_RULES: list[tuple[tuple[str, ...], Callable[[Traits], object] | None, _Rule]] = []


def _rule(
    *op_types: str, when: Callable[[Traits], object] | None = None
) -> Callable[[_Rule], None]:
    """Registers a rule for some operators, or for all whose description fits."""
    return lambda rule: _RULES.append((op_types, when, rule))


@np.errstate(all="ignore")
def set_aside(
    run: NodeRun, index: int, actual: Any, opsets: Mapping[str, int], runtime: str
) -> tuple[Any, str]:
    """Output `index` with the reference's values wherever any would do, and what was left open."""
    expected, reasons = run.outputs[index], []
    if not isinstance(actual, np.ndarray) or actual.shape != expected.shape:
        return actual, ""
    for reason, where in _points(run, index, actual, opsets, runtime):
        if np.any(where & (actual != expected)):
            actual = np.where(where, expected, actual)
            reasons.append(reason)
    return actual, " and ".join(reasons)


@np.errstate(all="ignore")
def open_points(run: NodeRun, opsets: Mapping[str, int]) -> set[str]:
    """What the specification leaves open in a node's first output."""
    if not isinstance(result := run.outputs[0], np.ndarray):
        return set()
    return {reason for reason, where in _points(run, 0, result, opsets, "") if np.any(where)}


def _points(
    run: NodeRun, index: int, actual: Array, opsets: Mapping[str, int], runtime: str
) -> _OpenPoints:
    node, expected = run.node, run.outputs[index]
    if rules := _rules_for(node.op_type, node.domain):
        attributes, opset = node_attributes(node, opsets), opsets.get("", 1)
        y = _Output(node, list(run.inputs), attributes, index, actual, expected, opset, runtime)
        yield from (point for rule in rules for point in rule(y))


@cache
def _rules_for(name: str, domain: str) -> list[_Rule]:
    facts = traits_of(name, domain)
    return [rule for names, when, rule in _RULES if name in names or (when and when(facts))]


def is_rounding_tie(run: NodeRun, index: int, actual: Any) -> bool:
    """Whether a quantised result is one step off, as where a quotient lies next to a tie."""
    facts, expected = traits(run.node), run.outputs[index]
    if not facts.quantizes or is_float(expected) or np.shape(actual) != expected.shape:
        return False
    steps = difference(actual, expected)
    share = _REQUANTIZED_TIED_SHARE if facts.quantized_inputs else _TIED_SHARE
    return bool(steps.max() <= 1 and steps.mean() <= share)


@_rule(when=lambda facts: facts.orders)
def _nan_in_an_order(y: _Output) -> _OpenPoints:
    if any(is_float(x) and np.isnan(x).any() for x in y.inputs):
        # Where an order gives places and not values, one NaN can shift them all.
        facts = traits(y.node)
        keeps_nan = (
            is_float(y.expected) and (facts.elementwise or facts.chooses) and not facts.sizes
        )
        yield "what NaN does here", np.isnan(y.expected) if keeps_nan else True


@_rule(when=lambda facts: facts.converts)
def _float_to_integer(y: _Output) -> _OpenPoints:
    if is_float(y.inputs[0]) and kind_of(y.expected.dtype) == "integers":
        limits, x = ml_dtypes.iinfo(y.expected.dtype), y.inputs[0].astype(np.float64)  # type: ignore[no-untyped-call]
        yield "a cast out of range", ~((x > limits.min - 1.0) & (x < limits.max + 1.0))
        if limits.bits < 8:
            yield "how a cast to under 8 bits rounds", x != np.trunc(x)


@_rule("ReduceMean")
def _integer_mean(y: _Output) -> _OpenPoints:
    if not is_float(y.expected):
        yield "how an integer mean is rounded", difference(y.actual, y.expected) <= 1


@_rule("Pow")
def _integer_power(y: _Output) -> _OpenPoints:
    if not is_float(y.expected):
        yield "an integer to a negative power", y.inputs[1] < 0
        exact = np.abs(y.inputs[0].astype(np.float64)) ** y.inputs[1].astype(np.float64)
        yield "an integer power that overflows", exact > min(np.iinfo(y.expected.dtype).max, 2**53)


@_rule("ReduceProd")
def _integer_product(y: _Output) -> _OpenPoints:
    if not is_float(y.expected) and y.expected.size:
        sizes = np.log2(np.maximum(np.abs(y.inputs[0].astype(np.float64)), 1), dtype=np.float64)
        most = np.sort(sizes, axis=None)[::-1][: sizes.size // y.expected.size].sum()
        yield "an integer product that may overflow", most > min(8 * y.expected.itemsize - 1, 53)


@_rule("Div", "Mod")
def _integer_division(y: _Output) -> _OpenPoints:
    if not is_float(y.expected):
        yield "integer division by zero", y.inputs[1] == 0


@_rule("Resize", "Upsample")
def _old_resize(y: _Output) -> _OpenPoints:
    yield "the coordinates of a resize before opset 11", y.opset < 11


@_rule("Attention")
def _masked_score(y: _Output) -> _OpenPoints:
    if y.position == 3 and is_float(y.actual):  # Softmax makes 0 of both.
        is_lowest = y.actual == ml_dtypes.finfo(y.actual.dtype).min  # type: ignore[no-untyped-call]
        yield (
            "whether a masked score is -inf or the lowest number",
            is_lowest & (y.expected == -np.inf),
        )


@_rule("GroupQueryAttention")
def _unused_positions(y: _Output) -> _OpenPoints:
    lengths = y.inputs[5].reshape(-1, 1) + 1
    if y.position == 0:
        yield (
            "a query past its row's length",
            (np.arange(y.expected.shape[1]) >= lengths)[..., None],
        )
    elif y.position < 3:  # The reference leaves zeros there.
        yield "the unused part of a cache", ~y.expected.any(axis=(1, 3), keepdims=True)


@_rule("TopK")
def _unsorted(y: _Output) -> _OpenPoints:
    if y.attributes.get("sorted") == 0:
        actual, expected = (np.sort(x, y.attributes["axis"]) for x in (y.actual, y.expected))
        yield "the order of an unsorted TopK", actual == expected


@_rule("AveragePool")
def _overhang(y: _Output) -> _OpenPoints:
    if y.attributes.get("ceil_mode") and y.attributes.get("count_include_pad"):
        is_last = np.ones(y.expected.shape, bool)
        is_last[(slice(None),) * 2 + (slice(-1),) * (y.expected.ndim - 2)] = False
        yield "whether a window's overhang counts in its average", is_last


@_rule("Scatter", "ScatterElements", "ScatterND")
def _repeated_index(y: _Output) -> _OpenPoints:
    data, indices, updates = y.inputs
    if (axis := y.attributes.get("axis")) is None:
        rows = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
        repeats = len(np.unique(rows, axis=0)) < len(rows)
    else:
        repeats = bool((np.diff(np.sort(indices % data.shape[axis], axis), axis=axis) == 0).any())
    if repeats and y.attributes.get("reduction", "none") == "none":
        yield "which update to a repeated index wins", np.isin(y.actual, updates)


@_rule(when=lambda facts: facts.states and facts.dynamic_scale)
def _quantized_state(y: _Output) -> _OpenPoints:
    if y.inputs[0].shape[1] > 1:  # In onnxruntime it depends on the threads, and on the lengths.
        is_near = difference(y.actual, y.expected) <= _STATE_ERROR * np.abs(y.expected).max(
            initial=0
        )
        yield "which rows share the range of the quantised state", is_near


@_rule(when=lambda facts: facts.states and not facts.dynamic_scale)
def _recurrence(y: _Output) -> _OpenPoints:
    facts, attributes = traits(y.node), y.attributes
    batch_first = attributes.get("layout", 0)
    steps = y.inputs[0].shape[batch_first]
    lengths = next((x for index, x in enumerate(y.inputs) if index in facts.lengths), None)
    if lengths is not None and y.position == 0:
        past = np.arange(steps)[:, None] >= lengths
        yield (
            "Y past a row's length",
            past.T[..., None, None] if batch_first else past[:, None, :, None],
        )
    elif lengths is not None:
        empty = (lengths == 0)[:, None]
        yield "the final state of a row of length 0", empty[:, None] if batch_first else empty
    if lengths is not None and (lengths != steps).any():
        return  # The points below cover every element, and would hide lengths that are ignored.
    has_cell = len(facts.states) > 1
    if has_cell and "clip" in attributes and y.runtime not in CLIP_AS_THE_REFERENCE:
        yield "whether clip bounds the cell state", True
    if attributes.get("input_forget"):
        yield "how input_forget couples the gates", True
    names = [name.lower() for name in attributes.get("activations", ())]
    if "activation_alpha" in attributes and not _TAKES_ALPHA.issuperset(names):
        yield "which activation each alpha and beta belongs to", True
