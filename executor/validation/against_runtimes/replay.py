"""Runs each node on the reference's inputs, to tell the error it adds from error it inherits."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from executor.runtimes import quirks
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.against_runtimes.unspecified import is_rounding_tie, set_aside
from executor.validation.context import Context
from executor.validation.graphs.submodels import Example, NodeRun, side_by_side
from executor.validation.numerics.deviation import Deviation, measure
from executor.validation.numerics.families import APPROXIMATED, EXACT
from executor.validation.numerics.reference import Reference
from executor.validation.numerics.tolerance import Tolerance, is_float
from interchange.errors import ExecutionError
from interchange.files.conversion import collector_paused
from interchange.graph.flow import bodies, descendants, is_used
from interchange.graph.queries import declared_shape

# Opening a model costs far more than running a node, so nodes are replayed in batches. These
# bound a batch, and with it the memory that a comparison takes.
_BATCH_NODES = 200
_BATCH_BYTES = 16 * 2**20
_APPROXIMATION_SPACINGS = 8


@dataclass
class ReplayResult:
    """What replaying one sample showed of one backend."""

    deviant: set[ir.Node] = field(default_factory=set)
    """Nodes that differ, rightly or not, and so explain a difference after them."""
    misshapen: bool = False
    """Whether any of those gives another shape."""
    failures: list[tuple[NodeRun, RuntimeFailure]] = field(default_factory=list)
    """Nodes that gave no result. That may be down to being run alone."""


class _Answer(NamedTuple):
    """What a backend gave for the outputs of one node, and what float64 gives."""

    candidate: Candidate
    case: NodeRun
    actual: list[Any]
    exact: list[Any]


class Replay:
    """A hook for a run of the reference. Call `flush` after the run."""

    def __init__(
        self, context: Context, candidates: Sequence[Candidate], dense_trips: int = 0
    ) -> None:
        self._context = context
        self._prepared, self._findings = context.prepared, context.findings
        self._dense_trips = dense_trips
        self._dynamic = _dynamic_values(context.prepared.model.graph)
        self._visits: Counter[ir.Node] = Counter()
        self._batch: list[NodeRun] = []
        self._bytes = 0
        self._answers: list[_Answer] = []
        self._suspects: list[_Answer] = []
        self.outcomes = {candidate: ReplayResult() for candidate in candidates}

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        self._visits[node] += 1
        visits = self._visits[node]
        if visits == 1:
            self._context.progress.advance()
        arrays = [value for value in (*inputs, *outputs) if value is not None]
        # In a loop, trips 1, 2, 4, 8... Nodes with bodies are checked by their nodes and as part
        # of the whole model, as are nodes of sequences and maps.
        is_skipped = visits > self._dense_trips and visits & (visits - 1)
        if is_skipped or node.op_type == "Constant" or bodies(node):
            return
        if node.op_type.startswith("Optional") or not all(type(x) is np.ndarray for x in arrays):
            return
        x = node.inputs[0] if node.inputs else None
        dynamic = (
            x is not None
            and not _is_static(x)
            and (x in self._dynamic or bool(self._dynamic and self._prepared.scopes[node]))
        )
        self._batch.append(NodeRun(node, inputs, list(outputs), dynamic))
        self._bytes += sum(array.nbytes for array in arrays)
        if len(self._batch) >= _BATCH_NODES or self._bytes >= _BATCH_BYTES:
            self._run_batch()
            self._examine_suspects()

    def flush(self) -> None:
        self._run_batch()
        self._screen_answers()
        self._examine_suspects()

    def _run_batch(self) -> None:
        cases, self._batch, self._bytes = self._batch, [], 0
        if cases and self.outcomes:
            # A batch's graphs are cycles. Left alone until they are dead, one pass frees them.
            with collector_paused():
                self._replay(cases)

    def _replay(self, cases: Sequence[NodeRun]) -> None:
        @cache
        def exact() -> dict[NodeRun, list[Any]]:
            rounding = self._in_float64([case for case in cases if _rounds(case)])
            return {case: list(case.outputs) for case in cases} | rounding

        assembled = self._assemble(cases)
        for candidate in self.outcomes:
            self._ask(candidate, cases, exact, assembled)

    def _in_float64(self, cases: Sequence[NodeRun]) -> dict[NodeRun, list[Any]]:
        example, names = self._assemble(cases)
        try:
            results = Reference(example.model).exact(example.feeds) if cases else {}
        except ExecutionError:
            return {}
        return {case: list(map(results.get, own)) for case, own in zip(cases, names, strict=True)}

    def _assemble(self, cases: Sequence[NodeRun]) -> tuple[Example, list[list[str]]]:
        return side_by_side(self._prepared.model, cases, self._prepared.constants)

    def _ask(
        self,
        candidate: Candidate,
        cases: Sequence[NodeRun],
        exact: Callable[[], dict[NodeRun, list[Any]]],
        assembled: tuple[Example, list[list[str]]] | None = None,
    ) -> None:
        """Gets a backend's answers. A batch that fails is halved, to find the cause."""

        def meanwhile() -> None:
            self._screen_answers()  # Those of the batch before.
            exact()

        example, names = assembled or self._assemble(cases)
        try:
            given = candidate.run(example.model, example.feeds, optimize=False, meanwhile=meanwhile)
        except RuntimeFailure as failure:
            if len(cases) == 1:
                self.outcomes[candidate].failures.append((cases[0], failure))
            else:
                self._ask(candidate, cases[: len(cases) // 2], exact)
                self._ask(candidate, cases[len(cases) // 2 :], exact)
            return
        for case, own in zip(cases, names, strict=True):
            self._answers.append(_Answer(candidate, case, list(map(given.get, own)), exact()[case]))

    def _screen_answers(self) -> None:
        """Passes the nodes that plainly agree."""
        answers, self._answers = self._answers, []
        for answer in answers:
            candidate, case, actual, exact = answer
            compare = partial(measure, tolerance=self._bounds(candidate, case), floor=_floor(case))
            outputs = zip(case.node.outputs, actual, exact, case.outputs, strict=False)
            deviations = {value: compare(*sides) for value, *sides in outputs if is_used(value)}
            if all(deviation.agrees for deviation in deviations.values()):
                for value, deviation in deviations.items():
                    self._findings.measured(self._prepared, value, candidate.name, deviation)
            else:
                self._suspects.append(answer)

    def _examine_suspects(self) -> None:
        suspects, self._suspects = self._suspects, []
        for suspect in suspects:
            self._examine(suspect.candidate, suspect.case)

    def _bounds(self, candidate: Candidate, case: NodeRun) -> Tolerance:
        tolerance = candidate.allowed(self._context.tolerance)
        for array in filter(is_float, case.inputs):
            tolerance = tolerance.computed_in(array.dtype.name)
        return tolerance

    def _examine(self, candidate: Candidate, case: NodeRun) -> None:
        """Runs a suspect quite alone, and hears every excuse before blaming it."""
        arrays = [x for x in (*case.inputs, *case.outputs) if x is not None]
        if quirks.saturates(candidate.description.runtime, arrays):
            return
        example, (names,) = self._assemble([case])
        try:
            results = candidate.run(example.model, example.feeds, optimize=False)
        except RuntimeFailure as failure:
            self.outcomes[candidate].failures.append((case, failure))
            return
        expectation = example.solve()
        bounds = self._bounds(candidate, case)
        for index, (value, name) in enumerate(zip(case.node.outputs, names, strict=False)):
            if is_used(value):
                assess = partial(expectation.assess, name, tolerance=bounds, floor=_floor(case))
                deviation = self._rule(candidate, case, index, results[name], assess, example)
                self._findings.measured(self._prepared, value, candidate.name, deviation)

    def _rule(
        self,
        candidate: Candidate,
        case: NodeRun,
        index: int,
        actual: Any,
        assess: Callable[[Any], Deviation],
        example: Example,
    ) -> Deviation:
        deviation = assess(actual)
        node, runtime = case.node, candidate.description.runtime
        note = partial(self._findings.note, node=node, backend=candidate.name)
        is_tie = not self._context.tolerance.is_explicit and is_rounding_tie(case, index, actual)
        if deviation.agrees or is_tie:
            if deviation.ill_conditioned or not deviation.agrees:
                note("ill-conditioned", f"is off by {deviation.error:.3g}, as rounding can make it")
            return replace(deviation, excess=min(deviation.excess, 1.0))
        self.outcomes[candidate].deviant.add(node)
        self.outcomes[candidate].misshapen |= np.shape(actual) != np.shape(case.outputs[index])
        opset = self._prepared.model.opset_imports.get("", 1)
        mended, reason = set_aside(case, index, actual, opset, runtime)
        if reason and (deviation := assess(mended)).agrees:
            note("unspecified", f"differs in {reason}, which the specification leaves open")
            return deviation
        known = quirks.known_fault(runtime, node)
        self._findings.fault(
            self._prepared,
            node.outputs[index],
            candidate.name,
            "kernel",
            f"Run alone, it {deviation.problem}. {known or ''}".strip(),
            inputs=case.inputs,
            example=lambda: example,
        )
        return deviation


def _rounds(case: NodeRun) -> bool:
    return case.node.op_type not in EXACT and any(map(is_float, (*case.inputs, *case.outputs)))


def _floor(case: NodeRun) -> float:
    return _APPROXIMATION_SPACINGS if case.node.op_type in APPROXIMATED else 0


def _is_static(value: ir.Value) -> bool:
    shape = declared_shape(value)
    return shape is not None and all(isinstance(size, int) for size in shape)


def _dynamic_values(graph: ir.Graph) -> set[ir.Value]:
    """The inputs that have a dynamic shape, and what is computed from them."""
    inputs = {value for value in graph.inputs if not _is_static(value)}
    return inputs | descendants(graph, {use.node for value in inputs for use in value.uses()})
