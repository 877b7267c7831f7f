"""Runs two models side by side, and measures each tensor of one against its match."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.program import Hook
from executor.validation.against_model.alignment import Alignment
from executor.validation.context import Context
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.kinds import NoteKind
from executor.validation.numerics.casting import forced_like, is_whole, measure_across_types
from executor.validation.numerics.deviation import Deviation, only, worst_of
from executor.validation.numerics.lockstep import in_step
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import is_float
from executor.validation.positions import RealPositions
from interchange.errors import ExecutionError, listing

# Both sides compute in float64, so a node that keeps its place can be held far more tightly than
# a runtime: only its stored float32 numbers may have been rounded otherwise.
_SAME_NODE_STRICTNESS = 30
# A layer of a copy in a half type rounds its inputs and weights too, and not just its result.
_HALVED_STRICTNESS = 1 / 4


@dataclass
class PairedRun:
    """One run of both models side by side."""

    deviations: dict[ir.Value, Deviation] = field(default_factory=dict)
    trips: Counter[ir.Value] = field(default_factory=Counter)
    """How often each value was computed, up to the first time that it differed."""
    first: dict[str, Any] = field(default_factory=dict)
    second: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None


class ModelPair:
    def __init__(self, context: Context, first: PreparedModel) -> None:
        self.first, self.second = first, context.prepared
        self.alignment = Alignment(first, self.second)
        self._progress = context.progress
        # Float64 would hide just what a conversion to a half type does, overflow above all.
        self.halved = next(iter(self.second.half_types - first.half_types), None)
        self.tolerance = context.tolerance.computed_in(self.halved or "float32")
        if self.halved:
            self.tolerance = replace(self.tolerance, strictness=_HALVED_STRICTNESS)
        paired = {*self.alignment.outputs, *self.alignment.outputs.values()}
        outputs = (*first.model.graph.outputs, *self.second.model.graph.outputs)
        if spare := [value.name or "" for value in outputs if value not in paired]:
            message = f"Only one of the models has the outputs {listing(spare)}"
            context.findings.note(NoteKind.UNCHECKED, message)

    def fixed_sizes(self) -> dict[str, int]:
        """The sizes that are dynamic in the first model and fixed in the second."""
        theirs = {port.name: port.shape for port in self.second.inputs}
        return {
            dim or f"{port.name}[{axis}]": size
            for port in self.first.inputs
            if port.is_required
            for axis, (dim, size) in enumerate(
                zip(port.shape or (), theirs.get(port.name) or (), strict=False)
            )
            if not isinstance(dim, int) and isinstance(size, int)
        }

    def input_names(self) -> dict[str, str]:
        """The second model's name for each of the first's inputs."""
        return {a.name or "": b.name or "" for b, a in self.alignment.inputs.items()}

    def feeds_for_second(self, feeds: Feeds) -> dict[str, Any]:
        pairs = self.alignment.inputs.items()
        renamed = {mine.name or "": feeds[theirs.name or ""] for mine, theirs in pairs}
        defaults = {port.name for port in self.second.inputs if port.has_default}
        return self.second.checked(renamed | {k: v for k, v in feeds.items() if k in defaults})

    def as_first(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """The second model's outputs under the first model's names."""
        return {a.name or "": results[b.name or ""] for b, a in self.alignment.outputs.items()}

    def run(
        self, feeds: Feeds, pairs: Mapping[ir.Value, ir.Value], *, substitute: bool
    ) -> PairedRun:
        """With `substitute`, each layer of the second model reads the first model's tensors."""
        result = PairedRun()
        overflowed: set[ir.Value | None] = set()
        positions = RealPositions(self.first, feeds)

        def visit(value: ir.Value, mine: Any, theirs: Any) -> Any:
            self._progress.advance()
            tolerance = self.tolerance
            if substitute and not self.halved and self.alignment.is_wired_alike(value):
                tolerance = replace(tolerance, strictness=_SAME_NODE_STRICTNESS)
            # Inside a model, floats may stand in for whole numbers, as they do in masks.
            is_count = isinstance(theirs, np.ndarray) and is_whole(theirs.dtype)
            if is_count and is_float(mine) and value not in self.alignment.outputs:
                theirs = theirs.astype(np.float64)
            is_real = positions.of(pairs[value], theirs)
            deviation = measure_across_types(only(is_real, mine), only(is_real, theirs), tolerance)
            result.trips[value] += result.deviations.get(value, Deviation()).agrees
            result.deviations[value] = worst_of(
                [result.deviations.get(value, deviation), deviation]
            )
            if not substitute:
                return None
            # A tensor that the half type cannot hold gives its readers no fair chance.
            if (node := value.producer()) and not overflowed.isdisjoint(node.inputs):
                del result.deviations[value]
            if self.halved and deviation.error == inf:
                overflowed.add(value)
            return forced_like(theirs, mine)

        def lead(hook: Hook) -> None:
            result.first = self.first.reference.exact(feeds, hook)

        def follow(hook: Hook) -> None:
            run = self.second.reference.native if self.halved else self.second.reference.exact
            try:
                result.second = run(self.feeds_for_second(feeds), hook)
            except ExecutionError as error:
                result.failure = str(error)

        in_step(lead, follow, pairs, visit, finish=not substitute)
        return result
