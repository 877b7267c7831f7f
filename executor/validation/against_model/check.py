"""Compares a second model with the first: where they part, and what each layer adds."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from math import inf

import onnx_ir as ir

from executor.validation.against_model.changes import changes, unread_changes
from executor.validation.against_model.layers import layer_example, layer_of
from executor.validation.against_model.pair import ModelPair, PairedRun
from executor.validation.context import Context
from executor.validation.kinds import OTHER, Cause, NoteKind
from executor.validation.numerics.casting import like, measure_across_types
from executor.validation.numerics.deviation import Deviation, only
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Feeds
from executor.validation.positions import RealPositions
from interchange.errors import listing
from interchange.graph.constants import is_constant_node
from interchange.graph.flow import bodies, upstream


class ModelCheck:
    def __init__(self, context: Context, pair: ModelPair) -> None:
        self._pair, self._first, self._second = pair, pair.first, pair.second
        self._alignment, self._tolerance = pair.alignment, pair.tolerance
        self._changes = partial(changes, self._alignment)
        self._findings = context.findings
        self._one_to_one = self._alignment.is_one_to_one()
        self._is_rounded_more = not pair.halved and bool(
            pair.first.reference.tested_inputs - pair.second.reference.tested_inputs
        )
        self._has_parted = False
        self._reached_output: set[ir.Value] = set()
        self._cancelling: set[ir.Value] = set()
        self._agreed: dict[ir.Value, bool] = {}
        """For each pair that ran, whether it always agreed."""

    def check(self, feeds: Feeds) -> bool:
        """Returns whether the second model ran at all."""
        free = self._pair.run(feeds, self._alignment.computed(), substitute=False)
        wrong = {} if free.failure else self._wrong_outputs(feeds, free, not self._one_to_one)
        differing = {value for value, deviation in free.deviations.items() if not deviation.agrees}
        # A true difference carries on to an output. One that does not comes from a name that means
        # something else, or from a rewrite that a later node makes up for.
        agreeing = free.deviations.keys() - differing
        reached = (
            differing if free.failure else upstream(wrong, agreeing) & (differing | set(wrong))
        )
        local = self._layer_by_layer(feeds, free, reached)
        culprits = [
            value
            for value, deviation in local.deviations.items()
            if not deviation.agrees and (self._one_to_one or value in reached)
        ]
        if not wrong and not free.failure and self._cancel_out(culprits):
            culprits = []
        culprits = list(dict.fromkeys(self._root_cause(value, free, local) for value in culprits))
        self._reached_output.update(culprits if wrong or free.failure else ())
        self._record(feeds, free, local, culprits)
        self._has_parted |= bool(culprits or wrong or free.failure)
        if not culprits:
            self._blame_outputs(feeds, free, wrong)
        for value, deviation in local.deviations.items():
            self._agreed[value] = self._agreed.get(value, True) and deviation.agrees
        return free.failure is None

    def has_unseen_changes(self) -> bool:
        """Whether nodes were changed in an otherwise equal graph, and no sample has shown it."""
        is_loose = self._pair.halved or self._tolerance.is_explicit
        if is_loose or self._has_parted or not self._one_to_one:
            return False
        return any(map(self._changes, filter(self._agreed.get, self._agreed)))

    def conclude(self, *, speaks_for_all_feeds: bool) -> None:
        """Looks for changes that no sample reached, such as one row of a large table."""
        if self._tolerance.is_explicit:
            return
        # In graphs that differ, only a pair that ran is known to be one.
        pairs = self._alignment.computed() if self._one_to_one else self._agreed
        done = {value.producer() for value, agreed in self._agreed.items() if not agreed}
        for value in pairs:
            node = value.producer()
            if node is None or node in done or not self._alignment.is_wired_alike(value):
                continue
            done.add(node)
            for change in unread_changes(self._alignment, value, self._tolerance):
                message = f"No sample showed it, but {change.text}"
                if change.alters_results and self._one_to_one and speaks_for_all_feeds:
                    self._findings.fault(value, OTHER, Cause.MODEL, message)
                elif change.alters_results or (self._one_to_one and not self._pair.halved):
                    self._findings.note(NoteKind.UNCHECKED, message, node, OTHER)

    def _layer_by_layer(self, feeds: Feeds, free: PairedRun, reached: set[ir.Value]) -> PairedRun:
        """A run in which the first model's tensors replace the matches that can be trusted."""
        is_identical = not any(deviation.error for deviation in free.deviations.values())
        if is_identical or not (reached or self._one_to_one):
            return free

        def is_trusted(value: ir.Value) -> bool:
            deviation = free.deviations.get(value)
            if self._one_to_one or (deviation and deviation.agrees):
                return True
            return value in reached and self._is_same_tensor(value, deviation)

        pairs = {v: match for v, match in self._alignment.computed().items() if is_trusted(v)}
        return self._pair.run(feeds, pairs, substitute=True)

    def _cancel_out(self, culprits: Sequence[ir.Value]) -> bool:
        """Given that the outputs agree. On some feeds, only one of such changes shows."""
        if self._cancelling.issuperset(culprits):
            return True
        if len({value.producer() for value in culprits}) == 1:
            return False
        self._cancelling.update(culprits)
        for value in self._cancelling - self._reached_output:
            self._findings.withdraw(value, OTHER, Cause.MODEL)
        names = listing((value.name or "" for value in culprits), 4)
        message = f"The models differ at {names}, but their outputs agree"
        self._findings.note(NoteKind.EQUIVALENT, message, backend=OTHER)
        return True

    def _root_cause(self, value: ir.Value, free: PairedRun, local: PairedRun) -> ir.Value:
        """An unchanged node in a body is not to blame for what a changed Loop or Scan feeds it."""
        if self._changes(value):
            return value
        owners = (node for node in self._second.loops if value.graph in bodies(node).values())
        outputs = [v for node in owners for v in node.outputs if v in free.deviations]
        output = max(outputs, key=lambda v: free.deviations[v].excess, default=None)
        if output is None or not self._changes(output):
            return value
        deviation = free.deviations[output]
        local.deviations[output] = local.deviations[value] if deviation.agrees else deviation
        return output

    def _is_same_tensor(self, value: ir.Value, deviation: Deviation | None) -> bool:
        """Whether a pair that differs is one tensor gone wrong, and not two that share a name.

        Its place shows that: the same operands, node or readers. Or else its values do.
        """
        if deviation is None or value.is_graph_output() or self._alignment.is_wired_alike(value):
            return True
        is_read_alike = deviation.error < inf and self._is_read_alike(value)
        return self._alignment.is_same_node(value) or is_read_alike or deviation.is_related

    def _is_read_alike(self, value: ir.Value) -> bool:
        """Whether every node that reads a value is unchanged from the first model."""
        results = [use.node.outputs[0] for use in value.uses()]
        pairs = self._alignment.pairs
        return bool(results) and all(v in pairs and not self._changes(v) for v in results)

    def _wrong_outputs(
        self, feeds: Feeds, free: PairedRun, allow_rounding: bool
    ) -> dict[ir.Value, Deviation]:
        wrong, positions = {}, RealPositions(self._first, feeds)
        first = cache(partial(Expectation, self._first.reference, feeds))
        second = cache(
            lambda: Expectation(self._second.reference, self._pair.feeds_for_second(feeds))
        )
        for mine, theirs in self._alignment.outputs.items():
            name, own = theirs.name or "", mine.name or ""
            actual, wanted = free.second[own], free.first[name]
            deviation = measure_across_types(actual, wanted, self._tolerance)
            if (is_real := positions.of_port(name, wanted)) is not None:
                padded = deviation
                sides = only(is_real, actual), only(is_real, wanted)
                deviation = measure_across_types(*sides, self._tolerance)
                if deviation.agrees and not padded.agrees:
                    self._findings.note_padding(name, padded, OTHER)
            if not deviation.agrees and allow_rounding:
                actual = like(actual, first().native[name])
                deviation = first().assess(name, actual, self._tolerance, is_real=is_real)
            # The second model may round on its way to a threshold that the first tests exactly.
            if not deviation.agrees and allow_rounding and self._is_rounded_more:
                wanted = like(wanted, second().native[own])
                if (found := second().assess(own, wanted, self._tolerance, is_real=is_real)).agrees:
                    deviation = found
            self._findings.measured(mine, OTHER, deviation, whole=True)
            if deviation.ill_conditioned:
                message = f"{name!r} differs by up to {deviation.error:.3g}"
                self._findings.note_rounding(message, name, OTHER)
            if not deviation.agrees:
                wrong[mine] = deviation
        return wrong

    def _record(
        self, feeds: Feeds, free: PairedRun, local: PairedRun, culprits: list[ir.Value]
    ) -> None:
        for value, deviation in local.deviations.items():
            if value in culprits or deviation.agrees:
                total = free.deviations.get(value, deviation).snr_db
                self._findings.measured(value, OTHER, deviation, total_snr_db=total)
        for value in culprits:
            changed = "; ".join(self._changes(value))
            message = f"On the first model's tensors, it {local.deviations[value].problem}"
            message += f". Against the first model, {changed}" if changed else ""
            group = layer_of(value, set(local.deviations))
            example = partial(layer_example, self._pair, feeds, value, group, local.trips[value])
            working = [node for node in group if not is_constant_node(node)]
            self._findings.fault(value, OTHER, Cause.MODEL, message, group=working, example=example)

    def _blame_outputs(
        self, feeds: Feeds, free: PairedRun, wrong: Mapping[ir.Value, Deviation]
    ) -> None:
        """For a difference that no single layer accounts for."""
        if free.failure:
            node = self._second.node_named_in(free.failure)
            output = node.outputs[0] if node else self._second.model.graph.outputs[0]
            message = f"It fails on feeds that the first model takes: {free.failure}"
            self._findings.fault(output, OTHER, Cause.MODEL, message)
        if wrong and self._one_to_one:
            wrong = self._wrong_outputs(feeds, free, allow_rounding=True)
        for value, deviation in wrong.items():
            message = f"No layer adds much error, but in all {value.name!r} {deviation.problem}"
            cause = Cause.ROUNDING
            if value not in free.deviations:  # One model stores it, or passes an input on.
                cause, message = Cause.MODEL, f"{value.name!r} {deviation.problem}"
            self._findings.fault(value, OTHER, cause, message)
