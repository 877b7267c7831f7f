"""Narrows a fault that no single node shows to the smallest group of nodes that does."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.graphs.submodels import Example, cut_out, recorded
from executor.validation.kinds import Cause
from executor.validation.numerics.deviation import Deviation
from executor.validation.numerics.expectation import is_spoilt
from executor.validation.numerics.reference import Reference
from executor.validation.numerics.tolerance import Tolerance
from interchange.errors import ExecutionError, ModelError
from interchange.files.copying import copy_model
from interchange.graph.constants import is_constant_node
from interchange.graph.extraction import ancestors, entries, exits
from interchange.graph.flow import bodies, constant_values, first_output

_MOST_TO_TRY_SINGLY = 32


@dataclass
class Symptom:
    """A model that goes wrong, and how."""

    example: Example
    output: str
    problem: str
    failure: Cause | None = None
    """`refusal` or `crash`, where there was no result at all."""
    assess: Callable[..., Deviation] | None = None
    """Measures the same wrong result again, given a number of `trials`."""
    is_spoilt: bool = False
    """NaN or infinity stands where the exact result is an ordinary number."""


class Minimizer:
    """Shrinks models for as long as they go wrong in one way: by failing, or by wrong values."""

    def __init__(self, candidate: Candidate, tolerance: Tolerance, failure: Cause | None) -> None:
        self._candidate = candidate
        self._tolerance = tolerance
        self._failure = failure

    def examine(self, example: Example, *, optimize: bool = True) -> Symptom | None:
        """The symptom that is being chased, if the example shows it."""
        try:
            expectation = example.solve()
        except (ExecutionError, ModelError):
            return None
        if self._failure is Cause.CRASH:  # An earlier trial may have corrupted its memory.
            self._candidate.restart()
        try:
            results = self._candidate.run(example.model, example.feeds, optimize=optimize)
        except RuntimeFailure as failure:
            symptom = Symptom(example, list(example.expected)[-1], str(failure), failure.cause)
            return symptom if failure.cause == self._failure else None
        for name in () if self._failure else example.expected:
            assess = partial(expectation.assess, name, results[name], self._tolerance)
            if not (deviation := assess()).agrees:
                spoilt = is_spoilt(results[name], expectation.exact[name])
                return Symptom(example, name, deviation.problem, assess=assess, is_spoilt=spoilt)
        return None

    def minimize(self, symptom: Symptom) -> Symptom:
        model = copy_model(symptom.example.model)
        with suppress(Exception):  # Known shapes only help: fusions depend on them.
            model = ShapeInferencePass(strict_mode=False)(model).model
        example = Example(model, symptom.example.feeds)
        cutter = _Cutter(example)
        best = symptom

        def fails(nodes: Sequence[ir.Node], outputs: Sequence[ir.Value] | None = None) -> bool:
            nonlocal best
            outputs = exits(nodes) if nodes and outputs is None else outputs
            found = self.examine(cutter.cut(nodes, outputs)) if outputs else None
            best = found or best
            return found is not None

        nodes = [node for node in model.graph if not is_constant_node(node)]
        nodes = nodes[: _least(len(nodes), lambda count: fails(nodes[:count]))]
        wrong = [v for node in nodes for v in node.outputs if v.name == best.output]
        # Other exits may have to stay: a fusion can depend on what else reads a tensor.
        target = wrong if wrong and fails(ancestors(nodes, wrong), wrong) else None
        nodes = ancestors(nodes, target) if target else nodes
        nodes = nodes[-_least(len(nodes), lambda count: fails(nodes[-count:], target)) :]
        if len(nodes) <= _MOST_TO_TRY_SINGLY:
            for dropped in nodes[:-1]:
                rest = [node for node in nodes if node is not dropped]
                rest = ancestors(rest, target) if target else rest
                if len(rest) < len(nodes) and fails(rest, target):
                    nodes = rest
        if len(nodes) == 1:
            for body in bodies(nodes[0]).values():
                if (inner := cutter.body(body)) and (found := self.examine(inner)):
                    return self.minimize(found)
        return best


def _least(most: int, holds: Callable[[int], bool]) -> int:
    """The least count for which something holds that is known to hold for `most`."""
    least = 0
    while most - least > 1:
        middle = (least + most) // 2
        least, most = (least, middle) if holds(middle) else (middle, most)
    return most


class _Cutter:
    """Cuts groups out of one example, and feeds them what the reference computes for them."""

    def __init__(self, example: Example) -> None:
        self._example = example
        self._reference = Reference(example.model)
        constants = {value.name or "" for value in constant_values(example.model.graph)}
        self._constants = constants - example.feeds.keys()

    def cut(self, nodes: Sequence[ir.Node], outputs: Sequence[ir.Value]) -> Example:
        model, feeds = self._example.model, self._example.feeds
        computed = [value.name or "" for value in entries(nodes) if value.producer()]
        values = {**feeds, **(self._reference.native(feeds, outputs=computed) if computed else {})}
        return cut_out(model, nodes, outputs, values, self._constants)

    def body(self, graph: ir.Graph) -> Example | None:
        """A body as a model, fed what it met on its first trip. None if it never ran."""
        outputs = [v for v in dict.fromkeys(graph.outputs) if v.producer() and v.graph is graph]
        nodes = ancestors(list(graph), outputs)
        if not nodes:
            return None
        feeds, last = self._example.feeds, first_output(nodes[-1])
        met = recorded(partial(self._reference.native, feeds), {*entries(nodes), last}, last)
        if last not in met:
            return None
        values = {value.name or "": x for value, x in met.items() if value} | feeds
        return cut_out(self._example.model, nodes, outputs, values, self._constants)
