"""Judges backends on one model: node by node, and then as a whole."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.runtimes.compiled import is_random
from executor.validation.against_runtimes.isolation import (
    PATIENCE_SECONDS,
    Contender,
    RuntimeFailure,
)
from executor.validation.against_runtimes.narrowing import Narrower, Symptom
from executor.validation.against_runtimes.observation import Observer
from executor.validation.against_runtimes.replay import Outcome, Replay
from executor.validation.against_runtimes.weak_spots import weakest_spot
from executor.validation.findings import Findings
from executor.validation.graphs.pieces import Case, Example
from executor.validation.graphs.subject import Subject, descendants
from executor.validation.judging.judge import Expectation, Feeds, Reference
from executor.validation.judging.tolerance import Deviation, Tolerance, is_float
from interchange.errors import listing

# A group that is about to be blamed is small, so it can afford many disturbed runs.
_FINAL_TRIALS = 24
# Where sampled trips do not explain a wrong output, this many are all replayed.
_DENSE_TRIPS = 256


class RuntimeCheck:
    def __init__(
        self,
        subject: Subject,
        contenders: Sequence[Contender],
        tolerance: Tolerance,
        findings: Findings,
        advance: Callable[[], None],
    ) -> None:
        self._subject = subject
        self._tolerance = tolerance
        self._findings = findings
        self._advance = advance
        self._candidates = contenders
        self._observer = Observer(subject)
        self._weak_spots: dict[ir.Value, ir.Node | None] = {}
        self._unpinned = set(filter(is_random, subject.scopes))

    @cached_property
    def _contenders(self) -> list[Contender]:
        """Asked for as late as can be, so that their processes start while other work is done."""
        return list(filter(self._accepts_versions, self._candidates))

    def _accepts_versions(self, contender: Contender) -> bool:
        """Tries a model of one node, so that too new an opset is one finding and not hundreds."""
        model = self._subject.model
        x, y = (ir.val(name, ir.DataType.FLOAT, [1]) for name in "xy")
        opsets = {"": model.opset_imports.get("", 18)}
        graph = ir.Graph([x], [y], nodes=[ir.node("Neg", [x], outputs=[y])], opset_imports=opsets)
        graph.name = "trial"
        trial = ir.Model(graph, ir_version=model.ir_version)
        try:
            contender.run(trial, {"x": np.ones(1, np.float32)}, whole=True)
        except RuntimeFailure as failure:
            first = next((node.outputs[0] for node in model.graph), model.graph.outputs[0])
            self._findings.fault(self._subject, first, contender.name, failure.cause, str(failure))
            return False
        return True

    def check(self, feeds: Feeds, *, thorough: bool = True) -> Expectation:
        """Unless `thorough`, nodes are replayed only if the whole model is off."""
        subject = self._subject
        contenders = self._contenders if thorough else []
        replay = Replay(subject, contenders, self._tolerance, self._findings, self._advance)

        def hook(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            self._observer(node, inputs, outputs)
            if node not in self._unpinned:
                replay(node, inputs, outputs)

        native = subject.reference.native(feeds, hook)
        replay.flush()
        start = time.monotonic()
        expectation = Expectation(subject.reference, feeds, native)
        patience = PATIENCE_SECONDS + 50 * (time.monotonic() - start)
        for contender in self._contenders:
            contender.patience = patience
            self._check_whole(contender, feeds, expectation, replay)
        self._observer.close_sample(feeds, native, self._findings)
        return expectation

    def conclude(self) -> None:
        self._observer.conclude(self._findings)
        for contender in self._contenders:
            if left := contender.description.cpu_nodes:
                message = f"{len(left)} nodes ran on the CPU: {listing(left, 4)}"
                self._findings.note("placement", message, backend=contender.name)

    def _outcome(self, contender: Contender, feeds: Feeds, replay: Replay) -> Outcome:
        return replay.outcomes.get(contender) or self._replayed(contender, feeds)

    def _replayed(self, contender: Contender, feeds: Feeds, dense_trips: int = 0) -> Outcome:
        replay = Replay(
            self._subject, [contender], self._tolerance, self._findings, lambda: None, dense_trips
        )
        self._subject.reference.native(feeds, replay)
        replay.flush()
        return replay.outcomes[contender]

    def _check_whole(
        self, contender: Contender, feeds: Feeds, expectation: Expectation, replay: Replay
    ) -> None:
        subject, findings = self._subject, self._findings
        whole = Example(subject.model, dict(feeds), expectation.expected())
        try:
            results = contender.run(subject.untouched, feeds, whole=True)
        except RuntimeFailure as failure:
            outcome = self._outcome(contender, feeds, replay)
            for case, own in outcome.failures:
                self._blame_failure(contender, case, own, replay)
            # A node that gives the wrong shape makes a later one fail, through no fault of its own.
            if not outcome.failures and not outcome.misshapen:
                last = subject.reference.outputs[-1]
                self._narrow(contender, Symptom(whole, last, str(failure), failure.cause))
            return
        for case, own in replay.outcomes.get(contender, Outcome()).failures:
            message = f"checked only as part of the model, since it fails alone: {own}"
            findings.note("unchecked", message, case.node, contender.name)

        tolerance = self._tolerance.computed_in(contender.description.precision)
        graph = subject.model.graph
        random = descendants(graph, self._unpinned) if self._unpinned else set()
        wrong: dict[ir.Value, Deviation] = {}
        for value in (value for value in graph.outputs if value not in random):
            name = value.name or ""
            if self._overflows(contender, value, results[name], expectation):
                continue
            deviation = expectation.judge(name, results[name], tolerance)
            findings.measured(subject, value, contender.name, deviation, whole=True)
            if deviation.ill_conditioned:
                self._note_weak_spot(contender, feeds, value, deviation)
            elif not deviation.agrees:
                wrong[value] = deviation
        if wrong:
            explained = descendants(graph, self._outcome(contender, feeds, replay).deviant)
            has_loop = any(node.op_type in ("Loop", "Scan") for node in subject.scopes)
            if has_loop and not explained.issuperset(wrong):
                deviant = self._replayed(contender, feeds, _DENSE_TRIPS).deviant
                explained |= descendants(graph, deviant)
            for value in [value for value in wrong if value not in explained][:1]:
                self._narrow(contender, Symptom(whole, value.name or "", wrong[value].problem))

    def _blame_failure(
        self, contender: Contender, case: Case, failure: RuntimeFailure, replay: Replay
    ) -> None:
        def example() -> Example:
            alone, _ = replay.assemble([case])
            alone.expected = Expectation(Reference(alone.model), alone.feeds).expected()
            return alone

        output = next(value for value in case.node.outputs if value.name)
        fault = partial(self._findings.fault, self._subject, output, contender.name, failure.cause)
        fault(str(failure), inputs=case.inputs, example=example)

    def _overflows(
        self, contender: Contender, output: ir.Value, actual: Any, expectation: Expectation
    ) -> bool:
        """Blames the model's types where they, and not the runtime, lose a finite result."""
        native = expectation.native[output.name or ""]
        if not is_float(actual) or not is_float(native) or actual.shape != native.shape:
            return False
        expected = expectation.expected()[output.name or ""]
        lost = np.isfinite(expected) & ~np.isfinite(native) & ~np.isfinite(actual)
        if not lost.any() or not (origin := self._observer.origin_of(output)):
            return False
        message = (
            f"{origin.what} first appears here, in the model's own types on the reference too. It "
            f"spoils {int(lost.sum()):,} values of {output.name!r} that are finite in float64"
        )
        whole = Example(self._subject.model, dict(expectation.feeds), expectation.expected())
        self._findings.fault(
            self._subject, origin.value, contender.name, "precision", message, example=lambda: whole
        )
        return True

    def _note_weak_spot(
        self, contender: Contender, feeds: Feeds, output: ir.Value, deviation: Deviation
    ) -> None:
        tolerance = self._tolerance.computed_in(contender.description.precision)
        if output not in self._weak_spots:
            self._weak_spots[output] = weakest_spot(self._subject, feeds, tolerance, output)
        spot = self._weak_spots[output]
        message = (
            f"{'magnifies rounding, so that ' if spot else ''}{output.name!r} differs by up to "
            f"{deviation.error:.3g}, as it does when the reference rounds otherwise"
        )
        self._findings.note("ill-conditioned", message, spot or output.name or "", contender.name)

    def _narrow(self, contender: Contender, symptom: Symptom) -> None:
        tolerance = self._tolerance.computed_in(contender.description.precision)
        narrower = Narrower(contender, tolerance, symptom.failure)
        symptom = narrower.narrow(symptom)
        example = symptom.example
        group = [node for node in example.model.graph if node.op_type != "Constant"]
        output = self._subject.value_named(symptom.output, {node.name for node in group})
        # A runtime refuses a whole If for one node in it, even in a branch that never runs.
        if symptom.failure and (named := self._subject.node_named_in(symptom.problem)):
            output = next(value for value in named.outputs if value.name)
        if symptom.judge and symptom.judge(trials=_FINAL_TRIALS).agrees:
            message = f"{symptom.problem}, as rounding can make it"
            self._findings.note("ill-conditioned", message, output.producer() or "", contender.name)
            return
        cause, opening = symptom.failure or "kernel", "Within the model, it "
        if contender.can_switch_optimizer_off and not narrower.examine(example, optimize=False):
            cause, opening = "optimizer", "Only with optimisation on, it "
        elif len(group) > 1 and not symptom.failure:
            cause = "rounding" if tolerance.is_explicit else "optimizer"
            opening = f"Each node is right alone, but in this group of {len(group)} it "
        message = symptom.problem if symptom.failure else opening + symptom.problem
        self._findings.fault(
            self._subject,
            output,
            contender.name,
            cause,
            message,
            group=group,
            example=lambda: example,
        )
