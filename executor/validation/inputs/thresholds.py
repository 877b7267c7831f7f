"""The constants that a graph tests its tensors against, and the sides that runs have reached."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from executor.validation.coverage import Tallies, Tally
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.trees import Trees
from executor.validation.numerics.casting import kind_of
from executor.validation.numerics.tolerance import SENTINEL, is_float
from interchange.files.arrays import widened
from interchange.graph.queries import node_attributes, node_label
from interchange.operators import traits
from interchange.tensors import Array, numpy_type

_Limits: TypeAlias = Iterator[tuple[int, Any]]
"""The position of an input, and a constant at which the node's behaviour changes."""
_Rule: TypeAlias = Callable[[Sequence[Any], dict[str, Any]], _Limits]
_RULES: dict[str, _Rule] = {}
_NO_LIMIT = 2**31 - 1  # An integer this large stands for no limit at all.


@dataclass(eq=False)
class Threshold:
    node: ir.Node
    value: ir.Value
    limit: Array
    """In float64. It broadcasts against the tensor."""
    below: bool = False
    on: bool = False
    above: bool = False

    @property
    def results(self) -> tuple[bool, bool]:
        """Which have been seen: for a test of equality, the constant and anything else."""
        if traits(self.node).compares and traits(self.node).commutative:
            return self.on, self.below or self.above
        return self.below, self.above

    @property
    def is_reached(self) -> bool:
        return all(self.results)

    @property
    def is_step(self) -> bool:
        """It is one of the many steps of a rounding, which stand for all the others."""
        return _RULES.get(self.node.op_type) in (_halves, _whole_numbers, _truncation)

    def __str__(self) -> str:
        limit = f" at {self.limit.item():g}" if self.limit.size == 1 else ""
        return f"{node_label(self.node)} ({self.node.op_type}){limit}"


class Thresholds:
    """A hook. It learns each constant from a run, since many are computed from others."""

    def __init__(self, prepared: PreparedModel) -> None:
        self._prepared = prepared
        self._tests = {node for node in prepared.scopes if _has_thresholds(node)}
        self._found: dict[ir.Node, list[Threshold]] = {}
        self.trees: dict[ir.Node, Trees] = {}

    @property
    def is_needed(self) -> bool:
        return any(node.outputs[0] in self._prepared.varying for node in self._tests)

    def __iter__(self) -> Iterator[Threshold]:
        return (threshold for own in self._found.values() for threshold in own)

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if node not in self._tests:
            return
        if traits(node).splits:
            if node not in self.trees:
                self.trees[node] = Trees(node, self._attributes(node))
            self.trees[node].walk(inputs[0])
            return
        if node not in self._found:
            self._found[node] = list(self._read(node, inputs))
        for threshold in self._found[node]:
            if threshold.is_reached or threshold.is_step:
                continue
            x, limit = widened(inputs[node.inputs.index(threshold.value)]), threshold.limit
            if limit.size == 1 or _broadcasts(limit, x):
                threshold.below |= bool((x < limit).any())
                threshold.on |= bool((x == limit).any())
                threshold.above |= bool((x > limit).any())

    def _attributes(self, node: ir.Node) -> dict[str, Any]:
        return node_attributes(node, self._prepared.model.opset_imports)

    def _read(self, node: ir.Node, inputs: Sequence[Any]) -> Iterator[Threshold]:
        varying = self._prepared.varying
        is_varying = [value in varying for value in node.inputs]
        if sum(is_varying) != 1 or kind_of(inputs[is_varying.index(True)].dtype) not in _NUMBERS:
            return
        for index, constant in _RULES.get(node.op_type, _operands)(inputs, self._attributes(node)):
            if constant is None or not is_varying[index] or not (value := node.inputs[index]):
                continue
            limit = np.asarray(widened(np.asarray(constant)), np.float64)
            largest = SENTINEL if is_float(inputs[index]) else _NO_LIMIT
            if limit.size and (np.abs(limit) < largest).all():
                yield Threshold(node, value, limit.reshape(()) if limit.size == 1 else limit)

    def tallies(self) -> Tallies:
        """What lies in a body that never ran is not known."""
        positions = self._prepared.positions
        found = {
            f"{positions[node]} {number}": Tally("thresholds", str(each), np.array([each.results]))
            for node, own in self._found.items()
            for number, each in enumerate(own)
            if not each.is_step
        }
        for node, trees in self.trees.items():
            found[f"{positions[node]} splits"] = trees.splits()
            found[f"{positions[node]} leaves"] = trees.leaves()
        return found


_NUMBERS = ("floats", "integers")


def _broadcasts(a: Array, b: Array) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


def _has_thresholds(node: ir.Node) -> bool:
    facts = traits(node)
    is_extreme = facts.elementwise and facts.orders and bool(facts.chooses)
    return facts.compares or facts.splits or is_extreme or bool(_RULES.get(node.op_type))


def _rule(op_types: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _operands(inputs: Sequence[Any], attributes: dict[str, Any]) -> _Limits:
    """A comparison, Max or Min tests each of its inputs against the others."""
    places = range(len(inputs))
    return ((index, inputs[other]) for index in places for other in places if other != index)


@_rule("Clip")
def _bounds(inputs: Sequence[Any], attributes: dict[str, Any]) -> _Limits:
    return ((0, limit) for limit in (*inputs[1:], attributes.get("min"), attributes.get("max")))


@_rule("ThresholdedRelu Binarizer Shrink Sign")
def _setting(inputs: Sequence[Any], attributes: dict[str, Any]) -> _Limits:
    limit = next((attributes[k] for k in ("alpha", "threshold", "lambd") if k in attributes), 0)
    return ((0, each) for each in ((limit, -limit) if "lambd" in attributes else (limit,)))


@_rule("Round")
def _halves(inputs: Sequence[Any], attributes: dict[str, Any]) -> _Limits:
    return ((0, limit) for limit in (0.5, -0.5, 1.5, -2.5))


@_rule("Floor Ceil")
def _whole_numbers(inputs: Sequence[Any], attributes: dict[str, Any]) -> _Limits:
    return ((0, limit) for limit in (0, 2, -1))


@_rule("Cast")
def _truncation(inputs: Sequence[Any], attributes: dict[str, Any]) -> _Limits:
    if is_float(inputs[0]) and (dtype := numpy_type(attributes["to"])).kind in "iub":
        yield from ((0, limit) for limit in {"i": (2, -1), "u": (2,), "b": (0,)}[dtype.kind])
