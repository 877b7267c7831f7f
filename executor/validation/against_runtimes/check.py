"""Checks backends on one model: node by node, and then as a whole."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.against_runtimes.candidate import (
    PATIENCE_FACTOR,
    PATIENCE_SECONDS,
    Candidate,
)
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.against_runtimes.conditioning import first_amplifier
from executor.validation.against_runtimes.minimization import Minimizer, Symptom
from executor.validation.against_runtimes.observation import Observer
from executor.validation.against_runtimes.replay import Replay, ReplayResult
from executor.validation.context import Context
from executor.validation.graphs.submodels import Example, NodeRun, side_by_side
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.deviation import Deviation
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import is_float
from interchange.errors import listing
from interchange.graph.constants import is_constant_node
from interchange.graph.flow import descendants, first_output
from interchange.graph.queries import is_random

# A group that is about to be blamed is small, so it can afford many disturbed runs.
_FINAL_TRIALS = 24
# Where sampled trips do not explain a wrong output, this many are all replayed.
_DENSE_TRIPS = 256


class RuntimeCheck:
    def __init__(self, context: Context, candidates: Sequence[Candidate]) -> None:
        self._context = context
        prepared = self._prepared = context.prepared
        self._findings = context.findings
        self._requested = candidates
        self._observer = Observer(prepared)
        self._amplifiers: dict[ir.Value, ir.Node | None] = {}
        self._unpinned = set(filter(is_random, prepared.scopes))

    @cached_property
    def _candidates(self) -> list[Candidate]:
        """Asked for as late as can be, so that their processes start while other work is done."""
        return list(filter(self._accepts_versions, self._requested))

    def _accepts_versions(self, candidate: Candidate) -> bool:
        """Tries a model of one node, so that too new an opset is one finding and not hundreds.

        Identity is the node, since runtimes have it at every opset.
        """
        model = self._prepared.model
        x, y = (ir.val(name, ir.DataType.FLOAT, [1]) for name in "xy")
        nodes, opsets = [ir.node("Identity", [x], outputs=[y])], {"": 1, **model.opset_imports}
        graph = ir.Graph([x], [y], nodes=nodes, opset_imports=opsets, name="trial")
        trial = ir.Model(graph, ir_version=model.ir_version)
        try:
            candidate.run(trial, {"x": np.ones(1, np.float32)}, whole=True)
        except RuntimeFailure as failure:
            first = next((node.outputs[0] for node in model.graph), model.graph.outputs[0])
            self._findings.fault(first, candidate.name, failure.cause, str(failure))
            return False
        return True

    def check(self, feeds: Feeds, *, thorough: bool = True) -> Expectation:
        """Unless `thorough`, nodes are replayed only if the whole model is off."""
        prepared = self._prepared
        replay = Replay(self._context, self._candidates if thorough else [])

        def hook(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            self._observer(node, inputs, outputs)
            if node not in self._unpinned:
                replay(node, inputs, outputs)

        native = prepared.reference.native(feeds, hook)
        replay.flush()

        @cache
        def expect() -> Expectation:
            start = time.monotonic()
            expectation = Expectation(prepared.reference, feeds, native)
            elapsed = time.monotonic() - start
            for candidate in self._candidates:
                candidate.patience = PATIENCE_SECONDS + PATIENCE_FACTOR * elapsed
            return expectation

        for candidate in self._candidates:
            self._check_whole(candidate, feeds, expect, replay.outcomes.get(candidate))
        self._observer.close_sample(feeds, native, self._findings)
        return expect()

    def conclude(self) -> None:
        self._observer.conclude(self._findings)
        for candidate in self._candidates:
            if left := candidate.description.cpu_nodes:
                message = f"{len(left)} nodes ran on the CPU: {listing(left, 4)}"
                self._findings.note(NoteKind.PLACEMENT, message, backend=candidate.name)

    def _replayed(self, candidate: Candidate, feeds: Feeds, dense_trips: int = 0) -> ReplayResult:
        replay = Replay(self._context, [candidate], dense_trips)
        self._prepared.reference.native(feeds, replay)
        replay.flush()
        return replay.outcomes[candidate]

    def _check_whole(
        self,
        candidate: Candidate,
        feeds: Feeds,
        expect: Callable[[], Expectation],
        outcome: ReplayResult | None,
    ) -> None:
        """`outcome` is what replaying the nodes showed, if that has been done."""
        prepared = self._prepared
        try:
            results = candidate.run(prepared.untouched, feeds, whole=True, meanwhile=expect)
        except RuntimeFailure as failure:
            outcome = outcome or self._replayed(candidate, feeds)
            for run, own in outcome.failures:
                self._blame_failure(candidate, run, own)
            # A node that gives the wrong shape makes a later one fail, through no fault of its own.
            if not outcome.failures and not outcome.misshapen:
                whole, last = Example.of(expect()), prepared.reference.outputs[-1]
                self._minimize(candidate, Symptom(whole, last, str(failure), failure.cause))
            return
        for run, own in outcome.failures if outcome else ():
            message = f"checked only as part of the model, since it fails alone: {own}"
            self._findings.note(NoteKind.UNCHECKED, message, run.node, candidate.name)
        expectation = expect()
        if not (wrong := self._wrong_outputs(candidate, results, expectation)):
            return
        graph = prepared.model.graph
        explained = descendants(graph, (outcome or self._replayed(candidate, feeds)).deviant)
        if prepared.loops and not explained.issuperset(wrong):
            explained |= descendants(graph, self._replayed(candidate, feeds, _DENSE_TRIPS).deviant)
        if value := next((value for value in wrong if value not in explained), None):
            symptom = Symptom(Example.of(expectation), value.name or "", wrong[value].problem)
            self._minimize(candidate, symptom)

    def _wrong_outputs(
        self, candidate: Candidate, results: Mapping[str, Any], expectation: Expectation
    ) -> dict[ir.Value, Deviation]:
        tolerance = candidate.allowed(self._context.tolerance)
        graph = self._prepared.model.graph
        random = descendants(graph, self._unpinned) if self._unpinned else set()
        wrong = {}
        for value in graph.outputs:
            name = value.name or ""
            if value in random or self._overflows(candidate, value, results[name], expectation):
                continue
            deviation = expectation.assess(name, results[name], tolerance)
            self._findings.measured(value, candidate.name, deviation, whole=True)
            if deviation.ill_conditioned:
                self._note_amplifier(candidate, expectation.feeds, value, deviation)
            elif not deviation.agrees:
                wrong[value] = deviation
        return wrong

    def _blame_failure(self, candidate: Candidate, run: NodeRun, failure: RuntimeFailure) -> None:
        def example() -> Example:
            alone, _ = side_by_side(self._prepared, [run])
            alone.solve()
            return alone

        self._findings.fault(
            first_output(run.node),
            candidate.name,
            failure.cause,
            str(failure),
            inputs=run.inputs,
            example=example,
        )

    def _overflows(
        self, candidate: Candidate, output: ir.Value, actual: Any, expectation: Expectation
    ) -> bool:
        """Blames the model's types where they, and not the runtime, lose a finite result."""
        native = expectation.native[output.name or ""]
        if not is_float(actual) or not is_float(native) or actual.shape != native.shape:
            return False
        expected = expectation.expected()[output.name or ""]
        lost = np.isfinite(expected) & ~np.isfinite(native) & ~np.isfinite(actual)
        if not lost.any() or not (origin := next(self._observer.origins_of(output), None)):
            return False
        message = (
            f"{origin.what} first appears here, in the model's own types on the reference too. It "
            f"spoils {int(lost.sum()):,} values of {output.name!r} that are finite in float64"
        )
        whole = Example.of(expectation)
        self._findings.fault(
            origin.value,
            candidate.name,
            Cause.PRECISION,
            message,
            example=lambda: whole,
        )
        return True

    def _note_amplifier(
        self, candidate: Candidate, feeds: Feeds, output: ir.Value, deviation: Deviation
    ) -> None:
        tolerance = candidate.allowed(self._context.tolerance)
        if output not in self._amplifiers:
            self._amplifiers[output] = first_amplifier(self._prepared, feeds, tolerance, output)
        spot = self._amplifiers[output]
        message = (
            f"{'magnifies rounding, so that ' if spot else ''}{output.name!r} differs by up to "
            f"{deviation.error:.3g}, as it does when the reference rounds otherwise"
        )
        self._findings.note(
            NoteKind.ILL_CONDITIONED, message, spot or output.name or "", candidate.name
        )

    def _minimize(self, candidate: Candidate, symptom: Symptom) -> None:
        tolerance = candidate.allowed(self._context.tolerance)
        minimizer = Minimizer(candidate, tolerance, symptom.failure)
        symptom = minimizer.minimize(symptom)
        example = symptom.example
        group = [node for node in example.model.graph if not is_constant_node(node)]
        output = self._prepared.value_named(symptom.output, {node.name for node in group})
        # A runtime refuses a whole If for one node in it, even in a branch that never runs.
        if symptom.failure and (named := self._prepared.node_named_in(symptom.problem)):
            output = first_output(named)
        if symptom.assess and symptom.assess(trials=_FINAL_TRIALS).agrees:
            message = f"{symptom.problem}, as rounding can make it"
            self._findings.note(
                NoteKind.ILL_CONDITIONED, message, output.producer() or "", candidate.name
            )
            return
        cause, opening = symptom.failure or Cause.KERNEL, "Within the model, it "
        if candidate.can_switch_optimizer_off and not minimizer.examine(example, optimize=False):
            cause, opening = Cause.OPTIMIZER, "Only with optimisation on, it "
        elif len(group) > 1 and not symptom.failure:
            cause = Cause.ROUNDING if tolerance.is_explicit else Cause.OPTIMIZER
            opening = f"Each node is right alone, but in this group of {len(group)} it "
        message = symptom.problem if symptom.failure else opening + symptom.problem
        self._findings.fault(
            output, candidate.name, cause, message, group=group, example=lambda: example
        )
