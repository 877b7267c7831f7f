"""Runs each node on the reference's inputs, to tell the error it adds from error it inherits."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.program import Hook
from executor.runtimes import quirks
from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.context import Context
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.graphs.submodels import Example, NodeRun, side_by_side
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.deviation import Deviation, measure, near
from executor.validation.numerics.reference import Feeds, Reference
from executor.validation.numerics.tolerance import (
    APPROXIMATION_SPACINGS,
    Tolerance,
    is_float,
    permitted_precision,
)
from executor.validation.unspecified import is_rounding_tie, set_aside
from interchange.errors import ExecutionError
from interchange.files.conversion import collector_paused
from interchange.graph.constants import is_constant_node
from interchange.graph.flow import bodies, is_used
from interchange.graph.queries import is_random
from interchange.operators import traits

# Opening a model costs far more than running a node, so nodes are replayed in batches. These
# bound a batch, and with it the memory that a comparison takes.
_BATCH_NODES = 200
_BATCH_BYTES = 16 * 2**20


class _Batch:
    """Runs of nodes as one model, which every backend is given."""

    def __init__(
        self, prepared: PreparedModel, runs: Sequence[NodeRun], fixes_sizes: bool = False
    ) -> None:
        self.runs, self.fixes_sizes = runs, fixes_sizes
        self.is_large = sum(x.nbytes for run in runs for x in run.arrays()) > 4 * _BATCH_BYTES
        self.example, self.names = side_by_side(prepared, runs, fixes_sizes=fixes_sizes)


def _exact(context: Context, runs: Sequence[NodeRun]) -> dict[NodeRun, Sequence[Any]]:
    """The outputs in float64, of the nodes that round."""
    runs = [r for r in runs if traits(r.node).rounds and any(map(is_float, r.arrays()))]
    example, names = side_by_side(context.prepared, runs)
    try:
        results = Reference(example.model).exact(example.feeds) if runs else {}
    except ExecutionError as error:
        context.findings.note_float64_failure(str(error))
        return {}
    return {run: list(map(results.get, own)) for run, own in zip(runs, names, strict=True)}


class Replay:
    """What the nodes of one sample show of one backend."""

    def __init__(self, context: Context, candidate: Candidate) -> None:
        self._context, self._candidate = context, candidate
        self._prepared, self._findings = context.prepared, context.findings
        self._answers: list[tuple[NodeRun, Sequence[Any]]] = []
        self._suspects: list[NodeRun] = []
        self.deviant: set[ir.Node] = set()
        """Nodes that differ, rightly or not, and so explain a difference after them."""
        self.misshapen = False
        """Whether any of those gives another shape."""
        self.failures: list[tuple[NodeRun, RuntimeFailure]] = []
        """Nodes that gave no result. That may be down to being run alone."""

    def ask(self, batch: _Batch) -> None:
        """Gets the backend's answers. A batch that fails is halved, to find the cause."""
        model, feeds, runs = batch.example.model, batch.example.feeds, batch.runs
        try:
            given = self._candidate.run(model, feeds, optimize=False, meanwhile=self.screen_answers)
        except RuntimeFailure as failure:
            if len(runs) == 1 and not batch.fixes_sizes and failure.cause is Cause.REFUSAL:
                # Some runtimes take a shape only if they can work it out, as they can in the model.
                self.ask(_Batch(self._prepared, runs, fixes_sizes=True))
            elif len(runs) == 1:
                self.failures.append((runs[0], failure))
            else:
                # Nodes of one operator tend to fail together, so they go into the same half.
                runs = sorted(runs, key=lambda run: run.node.op_type)
                for half in runs[: len(runs) // 2], runs[len(runs) // 2 :]:
                    self.ask(_Batch(self._prepared, half))
            return
        for run, own in zip(runs, batch.names, strict=True):
            actual = list(map(given.get, own))
            self._answers.append((run, actual))

    def confirmed_failures(self) -> list[tuple[NodeRun, RuntimeFailure]]:
        """A crash counts only if it repeats in a new process: a node that corrupts memory brings
        down whichever runs after it."""
        return [
            (run, failure)
            for run, failure in self.failures
            if failure.cause is not Cause.CRASH or self._fails_afresh(run)
        ]

    def _fails_afresh(self, run: NodeRun) -> bool:
        example, _ = side_by_side(self._prepared, [run])
        self._candidate.restart()
        try:
            self._candidate.run(example.model, example.feeds, optimize=False)
        except RuntimeFailure:
            return True
        return False

    def screen_answers(self) -> None:
        """Passes the nodes that plainly agree."""
        answers, self._answers = self._answers, []
        doubtful = [(run, actual) for run, actual in answers if not self._passes(run, actual)]
        exact = _exact(self._context, [run for run, _ in doubtful])
        for run, actual in doubtful:
            if not self._passes(run, actual, exact.get(run, run.outputs)):
                self._suspects.append(run)

    def _passes(self, run: NodeRun, actual: Sequence[Any], exact: Sequence[Any] = ()) -> bool:
        tolerance, found = self._bounds(run), {}
        for index, (value, own) in enumerate(zip(run.node.outputs, run.outputs, strict=False)):
            if not is_used(value):
                continue
            if exact:
                sides = actual[index], exact[index], own
                found[value] = measure(*sides, tolerance=tolerance, floor=_floor(run))
            elif (deviation := near(actual[index], own, tolerance)) is not None:
                found[value] = deviation
            else:
                return False
        if agrees := all(deviation.agrees for deviation in found.values()):
            for value, deviation in found.items():
                self._findings.measured(value, self._candidate.name, deviation)
        return agrees

    def examine_suspects(self) -> None:
        """Runs each alone, and blames it unless rounding or an open point explains it."""
        suspects, self._suspects = self._suspects, []
        for run in suspects:
            if quirks.saturates(self._candidate.description.runtime, run.arrays()):
                continue
            example, (names,) = side_by_side(self._prepared, [run])
            try:
                results = self._candidate.run(example.model, example.feeds, optimize=False)
            except RuntimeFailure as failure:
                self.failures.append((run, failure))
                continue
            assess = partial(example.solve().assess, tolerance=self._bounds(run), floor=_floor(run))
            for index, (value, name) in enumerate(zip(run.node.outputs, names, strict=False)):
                if is_used(value):
                    found = self._verdict(run, index, results[name], partial(assess, name), example)
                    self._findings.measured(value, self._candidate.name, found)

    def _bounds(self, run: NodeRun) -> Tolerance:
        tolerance = self._candidate.allowed(self._context.tolerance)
        types = (array.dtype.name for array in filter(is_float, run.inputs))
        return tolerance.computed_in(permitted_precision(run.node), *types)

    def _verdict(
        self,
        run: NodeRun,
        index: int,
        actual: Any,
        assess: Callable[[Any], Deviation],
        example: Example,
    ) -> Deviation:
        deviation = assess(actual)
        node, side, runtime = run.node, self._candidate.name, self._candidate.description.runtime
        is_tie = not self._context.tolerance.is_explicit and is_rounding_tie(run, index, actual)
        if deviation.agrees or is_tie:
            if deviation.ill_conditioned or not deviation.agrees:
                self._findings.note_rounding(f"is off by {deviation.error:.3g}", node, side)
            return replace(deviation, excess=min(deviation.excess, 1.0))
        self.deviant.add(node)
        self.misshapen |= np.shape(actual) != np.shape(run.outputs[index])
        mended, reason = set_aside(run, index, actual, self._prepared.model.opset_imports, runtime)
        if reason and (deviation := assess(mended)).agrees:
            message = f"differs in {reason}, which the specification leaves open"
            self._findings.note(NoteKind.UNSPECIFIED, message, node, side)
            return deviation
        known = quirks.known_fault(runtime, node) or ""
        message = f"Run alone, it {deviation.problem}. {known}".strip()
        self._findings.fault(
            node.outputs[index], side, Cause.KERNEL, message, inputs=run.inputs, example=example
        )
        return deviation


def replay_nodes(
    context: Context,
    feeds: Feeds,
    replays: Sequence[Replay],
    observer: Hook | None = None,
    dense_trips: int = 0,
) -> dict[str, Any]:
    """Runs the reference, passes its nodes on as it goes, and returns its outputs.

    Of a loop, it passes on the first `dense_trips` and the trips 1, 2, 4, 8...
    """
    visits: Counter[ir.Node] = Counter()
    runs: list[NodeRun] = []
    size = 0

    def flush() -> None:
        nonlocal runs, size
        if runs:
            # A batch's graphs are cycles. Left alone until they are dead, one pass frees them.
            with collector_paused():
                _ask_all(replays, _Batch(context.prepared, runs))
        runs, size = [], 0

    def collect(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        nonlocal size
        if observer is not None:
            observer(node, inputs, outputs)
        trip = visits[node] = visits[node] + 1
        if trip == 1:
            context.progress.advance()
        is_due = trip <= dense_trips or trip.bit_count() == 1
        if replays and is_due and _can_run_alone(run := NodeRun(node, inputs, list(outputs))):
            runs.append(run)
            size += sum(array.nbytes for array in run.arrays())
        if len(runs) >= _BATCH_NODES or size >= _BATCH_BYTES:
            flush()

    results = context.prepared.reference.native(feeds, collect)
    flush()
    for replay in replays:
        replay.screen_answers()
        replay.examine_suspects()
    return results


def _ask_all(replays: Sequence[Replay], batch: _Batch) -> None:
    for replay in replays:
        replay.ask(batch)
        if batch.is_large:  # It is not to be held while the next one is computed.
            replay.screen_answers()
        replay.examine_suspects()


def _can_run_alone(run: NodeRun) -> bool:
    """The other nodes are checked as part of the whole model, and by the nodes of their bodies."""
    node = run.node
    if is_constant_node(node) or is_random(node) or bodies(node):
        return False
    are_tensors = all(type(x) is np.ndarray for x in run.arrays())
    return are_tensors and not node.op_type.startswith("Optional")


def _floor(run: NodeRun) -> float:
    return APPROXIMATION_SPACINGS if traits(run.node).approximated else 0
