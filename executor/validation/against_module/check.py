"""A PyTorch module as one side of a comparison: the layer at fault, and the error at each."""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from math import inf, log10

import onnx_ir as ir

from executor.validation.against_module.diagnosis import Blame, Diagnostician
from executor.validation.against_module.divergence import Divergence, DivergenceSearch
from executor.validation.against_module.matching import Matching, earlier_steps
from executor.validation.against_module.recording import Step
from executor.validation.against_module.scopes import declared_layer
from executor.validation.against_outputs import check_outputs
from executor.validation.context import Context
from executor.validation.expected import ModuleCall, read_expected
from executor.validation.findings import Findings
from executor.validation.kinds import EXPECTED, NoteKind
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Feeds
from executor.validation.positions import RealPositions
from executor.validation.results import Fault, Layer
from interchange.errors import Error
from interchange.graph.flow import downstream, first_output

_MOST_DIVERGENCES = 3  # Outputs that go wrong in different places.


class ModuleCheck:
    """Is told how each sample went, and looks inside the module once all have run."""

    def __init__(self, context: Context, subject: ModuleCall) -> None:
        self._context, self._subject, self._findings = context, subject, context.findings
        self._graph = context.prepared.model.graph
        self._modules = dict(subject.module.named_modules())
        self._agreeing: list[Feeds] = []
        self._failing: tuple[Feeds, list[ir.Value]] | None = None

    def add(self, feeds: Feeds, wrong: list[ir.Value]) -> None:
        if wrong:
            self._failing = self._failing or self._without_padding(feeds, wrong)
        elif len(self._agreeing) < _MOST_DIVERGENCES:
            self._agreeing.append(feeds)

    def _without_padding(self, feeds: Feeds, wrong: list[ir.Value]) -> tuple[Feeds, list[ir.Value]]:
        """Padding may differ harmlessly from the first layer on, and then no tensor would match."""
        prepared = self._context.prepared
        if (full := RealPositions(prepared, feeds).unpadded()) is not None and self.takes(full):
            theirs = read_expected(self._subject(full), prepared.outputs)
            context = replace(self._context, findings=Findings(prepared))
            expectation, positions = (
                Expectation(prepared.reference, full),
                RealPositions(prepared, full),
            )
            still = check_outputs(
                context, expectation, theirs, EXPECTED, positions, are_typed=False
            )
            if set(still) & set(wrong):
                return full, wrong
        return feeds, wrong

    def takes(self, feeds: Feeds) -> bool:
        try:
            self._subject(
                {
                    port.name: feeds[port.name]
                    for port in self._context.prepared.inputs
                    if port.name in feeds
                }
            )
        except Exception:
            return False
        return True

    def tested_numbers(self) -> list[int]:
        """The integers that the module's own code compares with, which may be sizes."""
        classes = dict.fromkeys(type(module) for module in self._modules.values())
        forwards = (
            inspect.unwrap(each.forward)
            for each in classes
            if not each.__module__.startswith("torch.")
        )
        codes = (list(dis.get_instructions(each)) for each in forwards if inspect.isfunction(each))
        pairs = (pair for code in codes for pair in pairwise(code))
        return list(
            dict.fromkeys(
                a.argval for a, b in pairs if b.opname == "COMPARE_OP" and type(a.argval) is int
            )
        )

    def conclude(self) -> tuple[Layer, ...]:
        """Moves the faults of outputs to where they start, and gives each fault its layer."""
        if not (self._failing or self._agreeing):
            return ()
        feeds, wrong = self._failing or (self._agreeing[0], [])
        self._context.progress.begin("Matching layers")
        try:
            matching = Matching(self._context, self._subject, feeds)
        except Error:
            raise
        except Exception as error:  # It ran without our hooks, so its outputs have been judged.
            message = f"The module's layers could not be recorded: {error}"
            self._findings.note(NoteKind.UNCHECKED, message, backend=EXPECTED)
            return ()
        errors: dict[str, float] = {}
        is_opaque = all(not step.place.lines for step in matching.recording.steps)
        wrong = [] if is_opaque else [value for value in wrong if value in matching.outputs]
        for _ in range(_MOST_DIVERGENCES):
            if wrong:
                divergence = DivergenceSearch(matching, wrong[0]).find()
                blame = Diagnostician(matching, divergence, self._agreeing).blame()
                errors[blame.layer] = matching.distance(divergence.step, divergence.value)
                reached = downstream(self._graph, [divergence.value]) | {wrong[0]}
                self._move([v for v in wrong if v in reached], divergence, blame)
                wrong = [value for value in wrong if value not in reached]
        if self._findings.blames(EXPECTED) and any(m.training for m in self._modules.values()):
            message = "The module is in training mode, where dropout and batch statistics act"
            self._findings.note(NoteKind.RANDOM, f"{message}. Call its eval() first", "", EXPECTED)
        self._findings.revise(lambda fault, value: self._with_layer(matching, fault, value))
        return tuple(self._layers(matching, errors))

    def _move(self, outputs: list[ir.Value], divergence: Divergence, blame: Blame) -> None:
        value = divergence.value
        if (
            not divergence.nodes
        ):  # A tensor that is stored, or is right in itself, shows in its reader.
            readers = (first_output(use.node) for use in value.uses())
            value = next((v for v in readers if v in divergence.wrong), value)
        lead = f"{blame.reason}. " if blame.reason else ""
        self._findings.move(
            outputs,
            value,
            EXPECTED,
            lambda fault: replace(
                fault,
                message=lead + fault.message,
                layer=blame.layer,
                source=blame.source,
                diagnosis=blame.diagnosis,
            ),
        )

    def _with_layer(self, matching: Matching, fault: Fault, value: ir.Value) -> Fault:
        """The layer of any other fault: as the exporter declares it, or that of the next match."""
        if fault.layer is not None:
            return fault
        layer = declared_layer(value.producer(), self._modules)
        later = downstream(self._graph, [value])
        matches = (
            step
            for v, steps in matching.steps_like.items()
            if v in later
            # Of steps with the same values, the one that first gives them this shape.
            for step in sorted(steps, key=lambda s: _shape(s) != matching.sketches[v].shape)
            if step.place.lines
        )
        if (step := next(matches, None)) is None:
            return replace(fault, layer=layer)
        own = step.place.call.layer
        if (
            layer is None
            or layer == own
            or (value in matching.steps_like and own.startswith(layer))
        ):
            return replace(fault, layer=own, source=step.place.source)
        steps = reversed(matching.recording.steps[: step.number + 1])
        source = next((s.place.source for s in steps if s.place.call.layer == layer), "")
        return replace(fault, layer=layer, source=source)

    def _layers(self, matching: Matching, errors: dict[str, float]) -> Iterator[Layer]:
        """The modules that ran, and the containers around them, in the order of running."""
        right = matching.values_like
        cleared = set(earlier_steps(s for s in right if s.sketch and s.sketch.is_distinctive))
        results: dict[str, list[Step]] = {"": list(matching.outputs.values())}
        for call in matching.recording.calls:
            parts = call.layer.split(".")
            for depth in range(1, len(parts)):
                results.setdefault(".".join(parts[:depth]), [])
            results.setdefault(call.layer, []).extend(call.results)
        results |= {name: [] for name in errors if name not in results}
        order = {name: number for number, name in enumerate(results)}

        def place(name: str) -> list[int]:
            parts = name.split(".") if name else []
            return [order.get(".".join(parts[: n + 1]), 0) for n in range(len(parts))]

        for name in sorted(results, key=place):
            # A tensor that is missing from the file, but leads to a right one, was fused away.
            shown = (s for s in results[name] if s in right or s not in cleared)
            found = (matching.values.distances(s.sketch).values() for s in shown if s.sketch)
            error = errors.get(name, max((min(each) for each in found if each), default=None))
            snr_db = None if error is None else -20 * log10(error) if error else inf
            agrees = name not in errors and (error is None or error <= matching.bound)
            yield Layer(name, type(self._modules[name]).__name__, snr_db, agrees)


def _shape(step: Step) -> tuple[int, ...] | None:
    return step.sketch.shape if step.sketch else None
