"""Checks backends on one model: node by node, and then as a whole."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.against_runtimes.candidate import Candidate
from executor.validation.against_runtimes.child import RuntimeFailure
from executor.validation.against_runtimes.conditioning import first_amplifier
from executor.validation.against_runtimes.minimization import Minimizer, Symptom
from executor.validation.against_runtimes.observation import Observer
from executor.validation.against_runtimes.overflow import check_overflow
from executor.validation.against_runtimes.replay import Replay, replay_nodes
from executor.validation.context import Context
from executor.validation.coverage import Tallies
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.graphs.submodels import Example, NodeRun, side_by_side
from executor.validation.kinds import Cause, NoteKind
from executor.validation.numerics.deviation import Deviation, near
from executor.validation.numerics.expectation import Expectation, is_spoilt
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import Tolerance, is_float
from interchange.errors import listing
from interchange.graph.constants import is_constant_node
from interchange.graph.flow import descendants, first_output

# A group that is about to be blamed is small, so it can afford many disturbed runs.
_FINAL_TRIALS = 24
# Where sampled trips do not explain a wrong output, this many are all replayed.
_DENSE_TRIPS = 256


class RuntimeCheck:
    def __init__(self, context: Context, candidates: Sequence[Candidate]) -> None:
        self._context = context
        self._observer = Observer(context.prepared)
        self._requested = [_BackendCheck(context, each, self._observer) for each in candidates]

    @cached_property
    def _backends(self) -> list["_BackendCheck"]:
        """Asked for as late as can be, so that their processes start while other work is done."""
        return [backend for backend in self._requested if backend.accepts_versions()]

    def check(self, feeds: Feeds, *, thorough: bool = True) -> Expectation:
        """Unless `thorough`, nodes are replayed only if the whole model is off."""
        context = self._context
        replays = {b: Replay(context, b.candidate) for b in (self._backends if thorough else ())}
        native = replay_nodes(context, feeds, list(replays.values()), self._observer)

        @cache
        def expect() -> Expectation:
            start = time.monotonic()
            expectation = Expectation(context.prepared.reference, feeds, native)
            if thorough:
                expectation.expected()  # While the backend works.
            for backend in self._backends:
                backend.candidate.wait_longer_than(time.monotonic() - start)
            return expectation

        for backend in self._backends:
            backend.check_whole(feeds, expect, replays.get(backend))
        check_overflow(context, expect, self._observer.origins.values())
        self._observer.close_sample(feeds, native, context.findings)
        context.findings.note_float64_failure(expect().float64_failure)
        return expect()

    def tallies(self) -> Tallies:
        return self._observer.tallies()

    def conclude(self) -> None:
        findings = self._context.findings
        self._observer.conclude(findings)
        if self._backends and (permitted := self._context.prepared.permitted):
            message = f"Outputs are held only to {listing(sorted(permitted))}"
            findings.note(NoteKind.UNSPECIFIED, f"{message}, which accuracy_level permits")
        for candidate in (backend.candidate for backend in self._backends):
            if left := candidate.description.cpu_nodes:
                message = f"{len(left)} nodes ran on the CPU: {listing(left, 4)}"
                findings.note(NoteKind.PLACEMENT, message, backend=candidate.name)


class _BackendCheck:
    """One backend on the whole model."""

    def __init__(self, context: Context, candidate: Candidate, observer: Observer) -> None:
        self._context, self.candidate, self._observer = context, candidate, observer
        self._prepared, self._findings = context.prepared, context.findings
        self._side = candidate.name
        self._is_verbatim, self._has_failed = True, False
        self._amplifiers: dict[ir.Value, ir.Node | None] = {}

    @property
    def _tolerance(self) -> Tolerance:
        return self.candidate.allowed(self._context.tolerance).computed_in(
            *self._prepared.permitted
        )

    def accepts_versions(self) -> bool:
        """So that too new an opset is one finding, and not hundreds."""
        model = self._prepared.model
        if failure := self.candidate.version_problem(model.opset_imports, model.ir_version):
            first = next(map(first_output, model.graph), model.graph.outputs[0])
            self._findings.fault(first, self._side, failure.cause, str(failure))
            return False
        return True

    def check_whole(
        self, feeds: Feeds, expect: Callable[[], Expectation], replay: Replay | None
    ) -> None:
        """`replay` is what the nodes showed alone, if they have been tried."""
        prepared = self._prepared
        try:
            results = self._run_whole(feeds, expect)
        except RuntimeFailure as failure:
            if replay is None and self._has_failed:
                return
            self._has_failed, replay = True, replay or self._replayed(feeds)
            failures = replay.confirmed_failures()
            for run, own in failures:
                output, example = first_output(run.node), partial(_solved_alone, prepared, run)
                self._findings.fault(
                    output, self._side, own.cause, str(own), inputs=run.inputs, example=example
                )
            # A node that gives the wrong shape makes a later one fail, through no fault of its own.
            if not failures and not replay.misshapen:
                whole, last = Example.of(expect()), prepared.reference.outputs[-1]
                self._minimize(Symptom(whole, last, str(failure), failure.cause))
            return
        for run, own in replay.failures if replay else ():
            message = f"checked only as part of the model, since it fails alone: {own}"
            self._findings.note(NoteKind.UNCHECKED, message, run.node, self._side)
        if replay is None and self._plainly_agree(results, expect()):
            return
        if not (wrong := self._wrong_outputs(results, expect())):
            return
        graph = prepared.model.graph
        explained = descendants(graph, (replay or self._replayed(feeds)).deviant)
        if prepared.loops and not explained.issuperset(wrong):
            explained |= descendants(graph, self._replayed(feeds, _DENSE_TRIPS).deviant)
        if value := next((value for value in wrong if value not in explained), None):
            name = value.name or ""
            spoilt = is_spoilt(results[name], expect().exact[name])
            self._minimize(
                Symptom(Example.of(expect()), name, wrong[value].problem, is_spoilt=spoilt)
            )

    def _run_whole(self, feeds: Feeds, meanwhile: Callable[[], object]) -> dict[str, Any]:
        """Runs the user's own bytes, unless draws have to be fixed or the runtime refuses them."""
        prepared, refusal = self._prepared, None
        run = partial(self.candidate.run, feeds=feeds, whole=True, meanwhile=meanwhile)
        if self._is_verbatim:
            try:
                results = run(prepared.verbatim, verbatim=True)
                if not prepared.pinned:
                    return results
            except RuntimeFailure as failure:
                refusal = failure
            self._is_verbatim = False
        results = run(prepared.untouched)
        if refusal and refusal.cause is Cause.REFUSAL:
            node = prepared.node_named_in(str(refusal)) or next(iter(prepared.model.graph), None)
            output = first_output(node) if node else prepared.model.graph.outputs[0]
            message = f"The file is refused as it stands, and runs only once tidied: {refusal}"
            self._findings.fault(output, self._side, refusal.cause, message)
        return results

    def _replayed(self, feeds: Feeds, dense_trips: int = 0) -> Replay:
        replay = Replay(self._context, self.candidate)
        replay_nodes(self._context, feeds, [replay], dense_trips=dense_trips)
        return replay

    def _plainly_agree(self, results: Mapping[str, Any], expectation: Expectation) -> bool:
        """Whether the outputs pass without a run in float64."""
        found = {}
        for value in self._prepared.model.graph.outputs:
            name = value.name or ""
            if (
                deviation := near(results[name], expectation.native[name], self._tolerance)
            ) is None:
                return False
            found[value] = deviation
        for value, deviation in found.items():
            self._findings.measured(value, self._side, deviation, whole=True)
        return True

    def _wrong_outputs(
        self, results: Mapping[str, Any], expectation: Expectation
    ) -> dict[ir.Value, Deviation]:
        wrong = {}
        for value in self._prepared.model.graph.outputs:
            name = value.name or ""
            if value in self._prepared.random or self._overflows(value, results[name], expectation):
                continue
            deviation = expectation.assess(name, results[name], self._tolerance)
            self._findings.measured(value, self._side, deviation, whole=True)
            if deviation.ill_conditioned:
                self._note_amplifier(expectation.feeds, value, deviation)
            elif not deviation.agrees:
                wrong[value] = deviation
        return wrong

    def _overflows(self, output: ir.Value, actual: Any, expectation: Expectation) -> bool:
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
        self._findings.fault(origin.value, self._side, Cause.PRECISION, message, example=whole)
        return True

    def _note_amplifier(self, feeds: Feeds, output: ir.Value, deviation: Deviation) -> None:
        name = output.name or ""
        if output not in self._amplifiers:
            self._amplifiers[output] = first_amplifier(
                self._prepared, feeds, self._tolerance, output
            )
        node = self._amplifiers[output]
        message = (
            f"{'magnifies rounding, so that ' if node else ''}{name!r} differs by up to "
            f"{deviation.error:.3g}, as it does when the reference rounds otherwise"
        )
        self._findings.note(NoteKind.ILL_CONDITIONED, message, node or name, self._side)

    def _minimize(self, symptom: Symptom) -> None:
        minimizer = Minimizer(self.candidate, self._tolerance, symptom.failure)
        symptom = minimizer.minimize(symptom)
        example = symptom.example
        group = [node for node in example.model.graph if not is_constant_node(node)]
        output = self._prepared.value_named(symptom.output, {node.name for node in group})
        # A runtime refuses a whole If for one node in it, even in a branch that never runs.
        if symptom.failure and (named := self._prepared.node_named_in(symptom.problem)):
            output = first_output(named)
        if symptom.assess and symptom.assess(trials=_FINAL_TRIALS).agrees:
            self._findings.note_rounding(symptom.problem, output.producer() or "", self._side)
            return
        cause, opening = symptom.failure or Cause.KERNEL, "Within the model, it "
        is_optional = self.candidate.can_switch_optimizer_off
        if is_optional and not minimizer.examine(example, optimize=False):
            cause, opening = Cause.OPTIMIZER, "Only with optimisation on, it "
        elif len(group) > 1 and symptom.is_spoilt:
            cause, opening = (
                Cause.PRECISION,
                f"Rounding in this group of {len(group)} is fatal: it ",
            )
        elif len(group) > 1 and not symptom.failure:
            cause = Cause.ROUNDING if self._tolerance.is_explicit else Cause.OPTIMIZER
            opening = f"Each node is right alone, but in this group of {len(group)} it "
        message = symptom.problem if symptom.failure else opening + symptom.problem
        self._findings.fault(output, self._side, cause, message, group=group, example=example)


def _solved_alone(prepared: PreparedModel, run: NodeRun) -> Example:
    example, _ = side_by_side(prepared, [run])
    example.solve()
    return example
