"""Compares a second model with the first: where they part, and what each layer adds."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.precision import widen
from executor.reference.program import Hook
from executor.validation.against_model.alignment import Alignment
from executor.validation.findings import Findings
from executor.validation.graphs.pieces import Example, cut_out
from executor.validation.graphs.subject import Subject, bodies
from executor.validation.judging.judge import Expectation, Feeds
from executor.validation.judging.lockstep import in_step, upstream
from executor.validation.judging.tolerance import Deviation, Tolerance, is_float, measure, worst_of
from interchange.errors import ExecutionError, listing
from interchange.passes.extraction import entries
from interchange.tensors import onnx_type

SIDE = "other"
# Both sides compute in float64, so a node that keeps its place can be held far more tightly than
# a runtime: only its stored float32 numbers may have been rounded otherwise.
_SAME_NODE_STRICTNESS = 30


@dataclass
class _Pass:
    """One run of both models side by side."""

    deviations: dict[ir.Value, Deviation] = field(default_factory=dict)
    trips: Counter[ir.Value] = field(default_factory=Counter)
    """How often each value was computed, up to the first time that it differed."""
    first: dict[str, Any] = field(default_factory=dict)
    second: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None


class ModelCheck:
    def __init__(
        self,
        first: Subject,
        second: Subject,
        tolerance: Tolerance,
        findings: Findings,
        advance: Callable[[], None],
    ) -> None:
        self._first, self._second = first, second
        self._findings = findings
        self._advance = advance
        self._alignment = Alignment(first, second)
        self._one_to_one = self._alignment.is_one_to_one()
        # Float64 would hide just what a conversion to a half type does, overflow above all.
        self._halved = next(iter(_half_types(second) - _half_types(first)), None)
        self._tolerance = tolerance.computed_in(self._halved or "float32")
        if self._halved:
            self._tolerance = replace(self._tolerance, strictness=0.25)
        self._has_parted = False
        self._harmful: set[ir.Value] = set()
        self._cancelling: set[ir.Value] = set()
        self._agreed: dict[ir.Value, bool] = {}
        """For each pair that ran, whether it always agreed."""
        paired = {*self._alignment.outputs, *self._alignment.outputs.values()}
        outputs = (*first.model.graph.outputs, *second.model.graph.outputs)
        if spare := [value.name or "" for value in outputs if value not in paired]:
            findings.note("unchecked", f"Only one of the models has the outputs {listing(spare)}")

    def feeds_for_second(self, feeds: Feeds) -> dict[str, Any]:
        pairs = self._alignment.inputs.items()
        renamed = {mine.name or "": feeds[theirs.name or ""] for mine, theirs in pairs}
        defaults = {port.name for port in self._second.inputs if port.has_default}
        return self._second.checked(renamed | {k: v for k, v in feeds.items() if k in defaults})

    def as_first(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """The second model's outputs under the first model's names."""
        return {a.name or "": results[b.name or ""] for b, a in self._alignment.outputs.items()}

    def check(self, feeds: Feeds) -> bool:
        """Returns whether the second model ran at all."""
        pairs = self._alignment.computed()
        free = self._run(feeds, pairs, substitute=False)
        wrong = {} if free.failure else self._wrong_outputs(feeds, free, not self._one_to_one)
        differing = {value for value, deviation in free.deviations.items() if not deviation.agrees}
        # A true difference carries on to an output. One that does not comes from a name that means
        # something else, or from a rewrite that a later node makes up for.
        agreeing = free.deviations.keys() - differing
        reached = (
            differing if free.failure else upstream(wrong, agreeing) & (differing | set(wrong))
        )
        is_identical = not any(deviation.error for deviation in free.deviations.values())
        local = free
        if (reached or self._one_to_one) and not is_identical:
            trusted = (
                pairs.keys()
                if self._one_to_one
                else agreeing
                | {
                    value
                    for value in reached
                    if self._is_plausible(value, free.deviations.get(value))
                }
            )
            local = self._run(feeds, {v: pairs[v] for v in pairs if v in trusted}, substitute=True)
        culprits = [
            value
            for value, deviation in local.deviations.items()
            if not deviation.agrees and (self._one_to_one or value in reached)
        ]
        if not wrong and not free.failure and self._cancel_out(culprits):
            culprits = []
        culprits = list(dict.fromkeys(self._instigator(value, free, local) for value in culprits))
        self._harmful.update(culprits if wrong or free.failure else ())
        self._record(feeds, free, local, culprits)
        self._has_parted |= bool(culprits or wrong or free.failure)
        if not culprits:
            self._blame_outputs(feeds, free, wrong)
        for value, deviation in local.deviations.items():
            self._agreed[value] = self._agreed.get(value, True) and deviation.agrees
        return free.failure is None

    def has_unseen_changes(self) -> bool:
        """Whether nodes were changed in an otherwise equal graph, and no sample has shown it."""
        if self._has_parted or self._halved or self._tolerance.is_explicit or not self._one_to_one:
            return False
        return any(map(self._alignment.changes, filter(self._agreed.get, self._agreed)))

    def _cancel_out(self, culprits: Sequence[ir.Value]) -> bool:
        """Given that the outputs agree. On some feeds, only one of such changes shows."""
        if self._cancelling.issuperset(culprits):
            return True
        if len({value.producer() for value in culprits}) == 1:
            return False
        self._cancelling.update(culprits)
        for value in self._cancelling - self._harmful:
            self._findings.withdraw(self._second, value, SIDE, "model")
        names = listing((value.name or "" for value in culprits), 4)
        message = f"The models differ at {names}, but their outputs agree"
        self._findings.note("equivalent", message, backend=SIDE)
        return True

    def _instigator(self, value: ir.Value, free: _Pass, local: _Pass) -> ir.Value:
        """An unchanged node in a body is not to blame for what a changed Loop or Scan feeds it."""
        if self._alignment.changes(value):
            return value
        loops = (node for node in self._second.scopes if node.op_type in ("Loop", "Scan"))
        owners = (node for node in loops if value.graph in bodies(node).values())
        outputs = [v for node in owners for v in node.outputs if v in free.deviations]
        output = max(outputs, key=lambda v: free.deviations[v].excess, default=None)
        if output is None or not self._alignment.changes(output):
            return value
        deviation = free.deviations[output]
        local.deviations[output] = local.deviations[value] if deviation.agrees else deviation
        return output

    def conclude(self, *, speaks_for_all_feeds: bool) -> None:
        """Looks for changed weights that no sample reached, such as one row of a large table."""
        if not self._one_to_one or self._tolerance.is_explicit:
            return
        for value in filter(self._agreed.get, self._agreed):
            for name, new, old in self._alignment.weights(value):
                if not is_float(new) or new.shape != old.shape or np.array_equal(new, old):
                    continue
                deviation = measure(widen(new), widen(old), tolerance=self._tolerance)
                if deviation.agrees:
                    continue
                message = f"No sample showed it, but the weight {name!r} {deviation.problem}"
                if speaks_for_all_feeds:
                    self._findings.fault(self._second, value, SIDE, "model", message)
                else:
                    self._findings.note("unchecked", message, value.producer() or "", SIDE)

    def _is_plausible(self, value: ir.Value, deviation: Deviation | None) -> bool:
        if deviation is None or value.is_graph_output() or self._alignment.is_wired_alike(value):
            return True
        twin = self._alignment.pairs[value].producer()
        node = value.producer()
        same_node = bool(node and twin and node.name == twin.name and "/" in (node.name or ""))
        fits = deviation.error < inf and self._alignment.is_read_alike(value)
        return same_node or fits or deviation.cosine > 0.5

    def _run(self, feeds: Feeds, pairs: Mapping[ir.Value, ir.Value], *, substitute: bool) -> _Pass:
        """With `substitute`, each layer of the second model reads the first model's tensors."""
        result = _Pass()
        overflowed: set[ir.Value | None] = set()

        def visit(value: ir.Value, mine: Any, theirs: Any) -> Any:
            self._advance()
            tolerance = self._tolerance
            if substitute and not self._halved and self._alignment.is_wired_alike(value):
                tolerance = replace(tolerance, strictness=_SAME_NODE_STRICTNESS)
            theirs = theirs if is_float(mine) else _like(theirs, mine)
            deviation = measure(widen(mine), theirs, tolerance=tolerance)
            result.trips[value] += result.deviations.get(value, Deviation()).agrees
            result.deviations[value] = worst_of(
                [result.deviations.get(value, deviation), deviation]
            )
            if not substitute:
                return None
            # A tensor that the half type cannot hold gives its readers no fair chance.
            if (node := value.producer()) and not overflowed.isdisjoint(node.inputs):
                del result.deviations[value]
            if self._halved and deviation.error == inf:
                overflowed.add(value)
            return _like(theirs, mine)

        def lead(hook: Hook) -> None:
            result.first = self._first.reference.exact(feeds, hook)

        def follow(hook: Hook) -> None:
            try:
                result.second = self._run_second(feeds, hook)
            except ExecutionError as error:
                result.failure = str(error)

        in_step(lead, follow, pairs, visit, finish=not substitute)
        return result

    def _run_second(self, feeds: Feeds, hook: Hook) -> dict[str, Any]:
        reference = self._second.reference
        run = reference.native if self._halved else reference.exact
        return run(self.feeds_for_second(feeds), hook)

    def _wrong_outputs(
        self, feeds: Feeds, free: _Pass, allow_rounding: bool
    ) -> dict[ir.Value, Deviation]:
        wrong = {}
        expectation = None
        for mine, theirs in self._alignment.outputs.items():
            name = theirs.name or ""
            actual = _like(free.second[mine.name or ""], free.first[name])
            deviation = measure(actual, free.first[name], tolerance=self._tolerance)
            if not deviation.agrees and allow_rounding:
                expectation = expectation or Expectation(self._first.reference, feeds)
                actual = _like(actual, expectation.native[name])
                deviation = expectation.judge(name, actual, self._tolerance)
            self._findings.measured(self._second, mine, SIDE, deviation, whole=True)
            if deviation.ill_conditioned:
                message = (
                    f"{name!r} differs by up to {deviation.error:.3g}, as rounding can make it"
                )
                self._findings.note("ill-conditioned", message, name, SIDE)
            if not deviation.agrees:
                wrong[mine] = deviation
        return wrong

    def _record(self, feeds: Feeds, free: _Pass, local: _Pass, culprits: list[ir.Value]) -> None:
        for value, deviation in local.deviations.items():
            if value in culprits or deviation.agrees:
                total = free.deviations.get(value, deviation).snr_db
                self._findings.measured(self._second, value, SIDE, deviation, total_snr_db=total)
        for value in culprits:
            changes = "; ".join(self._alignment.changes(value))
            message = f"On the first model's tensors, it {local.deviations[value].problem}"
            message += f". Against the first model, {changes}" if changes else ""
            group = _layer(value, set(local.deviations))
            example = partial(self._example, feeds, value, group, local.trips[value])
            working = [node for node in group if node.op_type != "Constant"]
            self._findings.fault(
                self._second, value, SIDE, "model", message, group=working, example=example
            )

    def _blame_outputs(
        self, feeds: Feeds, free: _Pass, wrong: Mapping[ir.Value, Deviation]
    ) -> None:
        """For a difference that no single layer accounts for."""
        if free.failure:
            node = self._second.node_named_in(free.failure)
            output = node.outputs[0] if node else self._second.model.graph.outputs[0]
            message = f"It fails on feeds that the first model takes: {free.failure}"
            self._findings.fault(self._second, output, SIDE, "model", message)
        if wrong and self._one_to_one:
            wrong = self._wrong_outputs(feeds, free, allow_rounding=True)
        for value, deviation in wrong.items():
            message = f"No layer adds much error, but in all {value.name!r} {deviation.problem}"
            cause = "rounding"
            if value not in free.deviations:  # One model stores it, or passes an input on.
                cause, message = "model", f"{value.name!r} {deviation.problem}"
            self._findings.fault(self._second, value, SIDE, cause, message)

    def _example(
        self, feeds: Feeds, value: ir.Value, nodes: Sequence[ir.Node], trip: int
    ) -> Example:
        """A layer of the second model, with the first model's values."""
        sources = {v: self._alignment.pairs.get(v) for v in (*entries(nodes), value)}
        first = partial(self._first.reference.native, feeds)
        theirs = _recorded(first, set(sources.values()), sources[value], trip)
        own = self.feeds_for_second(feeds)
        mine = _recorded(partial(self._second.reference.native, own), set(sources), value, trip)
        values = own | {
            v.name or "": _like(theirs.get(twin, mine.get(v)), mine.get(v))
            for v, twin in sources.items()
            if v in mine or twin in theirs
        }
        constants = {constant.name or "" for constant in self._second.constants} - own.keys()
        example = cut_out(self._second.model, nodes, [value], values, constants)
        example.expected = {value.name or "": values[value.name or ""]}
        if isinstance(result := mine.get(value), np.ndarray):  # It may be unlike the expected one.
            (output,) = example.model.graph.outputs
            output.type = ir.TensorType(onnx_type(result.dtype))
            output.shape = ir.Shape([None] * result.ndim)
        return example


def _layer(value: ir.Value, paired: set[ir.Value]) -> list[ir.Node]:
    """The nodes that compute a value from the last paired tensors."""
    between = upstream([value], paired | set(value.graph.inputs if value.graph else ()))
    return [node for node in value.graph or () if not between.isdisjoint(node.outputs)]


def _recorded(
    run: Callable[[Hook], object], wanted: set[ir.Value | None], last: ir.Value | None, trip: int
) -> dict[Any, Any]:
    """What some values held when `last` was computed for a given time, or the run ended."""
    left = max(trip, 1)
    found: dict[Any, Any] = {}

    def record(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        nonlocal left
        met = (*zip(node.inputs, inputs, strict=False), *zip(node.outputs, outputs, strict=False))
        if left:
            found.update((v, array) for v, array in met if v is not None and v in wanted)
            left -= last in node.outputs

    with suppress(ExecutionError):
        run(record)
    return found


def _like(value: Any, model: Any) -> Any:
    """A value in the type of another, where both are floats or both are integers."""
    if not isinstance(value, np.ndarray) or not isinstance(model, np.ndarray):
        return value
    both_integers = value.dtype.kind in "iu" and model.dtype.kind in "iu"
    if (is_float(value) and is_float(model)) or both_integers:
        with np.errstate(all="ignore"):
            return value.astype(model.dtype, copy=False)
    return value


def _half_types(subject: Subject) -> set[str]:
    graph = subject.model.graph
    types: set[Any] = {value.dtype for value in (*graph.inputs, *graph.initializers.values())}
    types.update(node.attributes["to"].value for node in subject.scopes if node.op_type == "Cast")
    return {
        code.numpy().name for code in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16) if code in types
    }
