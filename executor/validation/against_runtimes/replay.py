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
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.deviation import Deviation, measure
from executor.validation.numerics.reference import Reference
from executor.validation.numerics.tolerance import Tolerance, is_float
from interchange.errors import ExecutionError
from interchange.files.conversion import collector_paused
from interchange.graph.constants import is_constant_node
from interchange.graph.flow import bodies, is_used
from interchange.operators import traits

# Opening a model costs far more than running a node, so nodes are replayed in batches. These
# bound a batch, and with it the memory that a comparison takes.
_BATCH_NODES = 200
_BATCH_BYTES = 16 * 2**20
# Polynomial approximations of Erf, Tanh and their like stay within this many spacings at 1.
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
    run: NodeRun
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
        # In a loop, trips 1, 2, 4, 8... Nodes with bodies are checked by their nodes and as part
        # of the whole model, as are nodes of sequences and maps.
        is_skipped = visits > self._dense_trips and visits & (visits - 1)
        if is_skipped or is_constant_node(node) or bodies(node):
            return
        arrays = (run := NodeRun(node, inputs, list(outputs))).arrays()
        if node.op_type.startswith("Optional") or not all(type(x) is np.ndarray for x in arrays):
            return
        self._batch.append(run)
        self._bytes += sum(array.nbytes for array in arrays)
        if len(self._batch) >= _BATCH_NODES or self._bytes >= _BATCH_BYTES:
            self._run_batch()
            self._examine_suspects()

    def flush(self) -> None:
        self._run_batch()
        self._screen_answers()
        self._examine_suspects()

    def _run_batch(self) -> None:
        runs, self._batch, self._bytes = self._batch, [], 0
        if runs and self.outcomes:
            # A batch's graphs are cycles. Left alone until they are dead, one pass frees them.
            with collector_paused():
                self._replay(runs)

    def _replay(self, runs: Sequence[NodeRun]) -> None:
        @cache
        def exact() -> dict[NodeRun, list[Any]]:
            rounding = self._in_float64([run for run in runs if _rounds(run)])
            return {run: list(run.outputs) for run in runs} | rounding

        assembled = side_by_side(self._prepared, runs)
        for candidate in self.outcomes:
            self._ask(candidate, runs, exact, assembled)

    def _in_float64(self, runs: Sequence[NodeRun]) -> dict[NodeRun, list[Any]]:
        example, names = side_by_side(self._prepared, runs)
        try:
            results = Reference(example.model).exact(example.feeds) if runs else {}
        except ExecutionError:
            return {}
        return {run: list(map(results.get, own)) for run, own in zip(runs, names, strict=True)}

    def _ask(
        self,
        candidate: Candidate,
        runs: Sequence[NodeRun],
        exact: Callable[[], dict[NodeRun, list[Any]]],
        assembled: tuple[Example, list[list[str]]] | None = None,
    ) -> None:
        """Gets a backend's answers. A batch that fails is halved, to find the cause."""

        def meanwhile() -> None:
            self._screen_answers()  # Those of the batch before.
            exact()

        example, names = assembled or side_by_side(self._prepared, runs)
        try:
            given = candidate.run(example.model, example.feeds, optimize=False, meanwhile=meanwhile)
        except RuntimeFailure as failure:
            if len(runs) == 1:
                self.outcomes[candidate].failures.append((runs[0], failure))
            else:
                self._ask(candidate, runs[: len(runs) // 2], exact)
                self._ask(candidate, runs[len(runs) // 2 :], exact)
            return
        for run, own in zip(runs, names, strict=True):
            self._answers.append(_Answer(candidate, run, list(map(given.get, own)), exact()[run]))

    def _screen_answers(self) -> None:
        """Passes the nodes that plainly agree."""
        answers, self._answers = self._answers, []
        for answer in answers:
            candidate, run, actual, exact = answer
            compare = partial(measure, tolerance=self._bounds(candidate, run), floor=_floor(run))
            outputs = zip(run.node.outputs, actual, exact, run.outputs, strict=False)
            deviations = {value: compare(*sides) for value, *sides in outputs if is_used(value)}
            if all(deviation.agrees for deviation in deviations.values()):
                for value, deviation in deviations.items():
                    self._findings.measured(value, candidate.name, deviation)
            else:
                self._suspects.append(answer)

    def _examine_suspects(self) -> None:
        suspects, self._suspects = self._suspects, []
        for suspect in suspects:
            self._examine(suspect.candidate, suspect.run)

    def _bounds(self, candidate: Candidate, run: NodeRun) -> Tolerance:
        tolerance = candidate.allowed(self._context.tolerance)
        for array in filter(is_float, run.inputs):
            tolerance = tolerance.computed_in(array.dtype.name)
        return tolerance

    def _examine(self, candidate: Candidate, run: NodeRun) -> None:
        """Runs a suspect alone, and blames it unless rounding or an open point explains it."""
        if quirks.saturates(candidate.description.runtime, run.arrays()):
            return
        example, (names,) = side_by_side(self._prepared, [run])
        try:
            results = candidate.run(example.model, example.feeds, optimize=False)
        except RuntimeFailure as failure:
            self.outcomes[candidate].failures.append((run, failure))
            return
        expectation = example.solve()
        bounds = self._bounds(candidate, run)
        for index, (value, name) in enumerate(zip(run.node.outputs, names, strict=False)):
            if is_used(value):
                assess = partial(expectation.assess, name, tolerance=bounds, floor=_floor(run))
                deviation = self._verdict(candidate, run, index, results[name], assess, example)
                self._findings.measured(value, candidate.name, deviation)

    def _verdict(
        self,
        candidate: Candidate,
        run: NodeRun,
        index: int,
        actual: Any,
        assess: Callable[[Any], Deviation],
        example: Example,
    ) -> Deviation:
        deviation = assess(actual)
        node, runtime = run.node, candidate.description.runtime
        note = partial(self._findings.note, node=node, backend=candidate.name)
        is_tie = not self._context.tolerance.is_explicit and is_rounding_tie(run, index, actual)
        if deviation.agrees or is_tie:
            if deviation.ill_conditioned or not deviation.agrees:
                note(
                    NoteKind.ILL_CONDITIONED,
                    f"is off by {deviation.error:.3g}, as rounding can make it",
                )
            return replace(deviation, excess=min(deviation.excess, 1.0))
        self.outcomes[candidate].deviant.add(node)
        self.outcomes[candidate].misshapen |= np.shape(actual) != np.shape(run.outputs[index])
        mended, reason = set_aside(run, index, actual, self._prepared.model.opset_imports, runtime)
        if reason and (deviation := assess(mended)).agrees:
            note(NoteKind.UNSPECIFIED, f"differs in {reason}, which the specification leaves open")
            return deviation
        known = quirks.known_fault(runtime, node)
        self._findings.fault(
            node.outputs[index],
            candidate.name,
            Cause.KERNEL,
            f"Run alone, it {deviation.problem}. {known or ''}".strip(),
            inputs=run.inputs,
            example=lambda: example,
        )
        return deviation


def _rounds(run: NodeRun) -> bool:
    return traits(run.node).rounds and any(map(is_float, run.arrays()))


def _floor(run: NodeRun) -> float:
    return _APPROXIMATION_SPACINGS if traits(run.node).approximated else 0
