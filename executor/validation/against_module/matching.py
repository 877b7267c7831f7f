"""Which tensors of the file equal which of the module, on one sample."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.against_module.recording import Recording, Step
from executor.validation.against_module.sketches import Sketch, SketchIndex, sketch
from executor.validation.context import Context
from executor.validation.expected import ModuleCall, read_expected
from executor.validation.numerics.reference import Feeds
from interchange.errors import ExecutionError

# Two tensors are one if they are this much nearer to each other than the wrong outputs are, but
# the bound stays between a tenth and three times the relative tolerance.
_NEARER, _BOUNDS = 10, (0.1, 3)


class Matching:
    """A run of the module and a run of the file, side by side.

    Names are of no use for this, since they do not say that a tensor is right. A tensor without a
    match need not be wrong either: the other side may fuse or decompose the operations around it.
    """

    def __init__(self, context: Context, subject: ModuleCall, feeds: Feeds) -> None:
        self.context, self.subject, self.feeds = context, subject, feeds
        self.prepared = prepared = context.prepared
        self.recording = Recording(subject, feeds)
        self.steps = SketchIndex(self.recording.sketches())
        self.sketches: dict[ir.Value, Sketch] = {}
        """The main graph's tensors that have the shape of one of the module's, as they come."""
        with suppress(ExecutionError):  # What ran before a node that fails still tells its layer.
            prepared.reference.native(feeds, self._watch)
        self.values = SketchIndex(self.sketches)
        results = read_expected(self.recording.result, prepared.outputs).items()
        steps = {name: self.recording.step_of(tensor) for name, tensor in results}
        self.outputs = {
            v: s for v in prepared.model.graph.outputs if (s := steps.get(v.name or ""))
        }
        self.bound = self._bound()
        self.steps_like = {
            value: found
            for value, own in self.sketches.items()
            if (found := self.steps.within(own, self.bound))
        }
        self.values_like: dict[Step, list[ir.Value]] = {}
        for value, found in self.steps_like.items():
            for step in found:
                self.values_like.setdefault(step, []).append(value)

    def _watch(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        self.context.progress.advance()
        if node.graph is not self.prepared.model.graph:
            return
        pairs = (*zip(node.inputs, inputs, strict=False), *zip(node.outputs, outputs, strict=False))
        for value, array in pairs:
            if value is None or value in self.sketches or not isinstance(array, np.ndarray):
                continue
            if self.steps.has_shape(array.shape) and (found := sketch(array)):
                self.sketches[value] = found

    def _bound(self) -> float:
        tolerance = self.context.tolerance.computed_in("float32")
        for name in self.prepared.half_types | self.subject.float_types:
            tolerance = tolerance.computed_in(name)
        rtol = tolerance.relative(np.dtype(np.float64))
        error = max((self.distance(step, value) for value, step in self.outputs.items()), default=0)
        return float(np.clip(error / _NEARER, *np.multiply(_BOUNDS, rtol)))

    def distance(self, step: Step, value: ir.Value) -> float:
        own = self.sketches.get(value)
        return step.sketch.distance(own) if step.sketch and own else np.inf


def earlier_steps(starts: Iterable[Step], barriers: Any = ()) -> list[Step]:
    """`starts` and the steps that they are computed from without passing a barrier, in order."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        found = {step for step in pending.pop().reads if step not in barriers} - reached
        reached |= found
        pending += found
    return sorted(reached, key=lambda step: step.number)
