"""Finds the first operation of the module that the file gets wrong."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.against_module.matching import Matching, earlier_steps
from executor.validation.against_module.recording import Recording, Step
from executor.validation.against_module.scopes import declared_layer
from executor.validation.against_module.sketches import Sketch, SketchIndex, sketch
from executor.validation.graphs.submodels import cut_out, recorded
from executor.validation.numerics.reference import Reference
from interchange.errors import ExecutionError
from interchange.graph.extraction import entries
from interchange.graph.flow import downstream, upstream
from interchange.tensors import Array, numpy_type

_MOST_TRIALS = 96  # Enough to get through an attention block that is fused on one side.
_TRIAL_NODES = 200  # A repair shows within this many nodes: attention decomposes into under 100.
_TENSORS_AT_ONCE = 12  # The module is run again for each such number of tensors to try.


@dataclass
class Divergence:
    """A tensor of the module, and the tensor that the file has in its place."""

    step: Step
    value: ir.Value
    steps: list[Step]
    """The module's way to it from tensors that are right. None, if the file alone does more."""
    nodes: list[ir.Node]
    """The file's way to it. None, if the file leaves the steps out."""
    wrong: dict[ir.Value, Sketch]
    """The tensors from there on, which nothing in the module equals."""


class _Ended(Exception):
    """A trial run has shown what it can."""


class DivergenceSearch:
    """Puts tensors of the module into the file, the earliest first, until what follows is right.

    Only that tells a tensor which is wrong from one which the other side never computes.
    """

    def __init__(self, matching: Matching, output: ir.Value) -> None:
        self._matching, self._output = matching, output
        self._prepared = prepared = matching.prepared
        self._graph = prepared.model.graph
        self._layers = dict(matching.subject.module.named_modules())
        self._steps = earlier_steps([matching.outputs[output]], matching.values_like)
        self._index = SketchIndex({s: s.sketch for s in self._steps if s.sketch})
        self._values = upstream([output], matching.steps_like)
        self._nodes = [node for node in self._graph if not self._values.isdisjoint(node.outputs)]
        self._entries = dict.fromkeys(entries(self._nodes))
        computed = {value for value in self._entries if not value.is_initializer()}
        arrays = recorded(partial(prepared.reference.native, matching.feeds), computed, None)
        named = {value.name or "": array for value, array in arrays.items() if value}
        piece = cut_out(prepared.model, self._nodes, [output], {**matching.feeds, **named}, ())
        self._rest, self._feeds = Reference(piece.model), piece.feeds
        """The part of the file that may be wrong, with the tensors that it starts from."""

    def find(self) -> Divergence:
        matching, trials = self._matching, list(islice(self._trials(), _MOST_TRIALS))
        arrays: dict[int, Array | None] = {}
        for at, (step, value) in enumerate(trials):
            if step.number not in arrays:
                keep = list(dict.fromkeys(s.number for s, _ in trials[at:]))[:_TENSORS_AT_ONCE]
                again = Recording(matching.subject, matching.feeds, keep=keep).steps
                arrays = {n: again[n].array if n < len(again) else None for n in keep}
            if (array := arrays[step.number]) is not None and self._repairs(step, value, array):
                return self._divergence(step, value)
        return self._divergence(matching.outputs[self._output], self._output)

    def _divergence(self, step: Step, value: ir.Value) -> Divergence:
        matching = self._matching
        is_right = step in matching.values_like
        steps = [] if is_right else earlier_steps([step], matching.values_like)
        way = upstream([value], matching.steps_like) if value in self._values else set()
        later = downstream(self._graph, [value]) & self._values
        return Divergence(
            step,
            value,
            steps,
            [node for node in self._nodes if not way.isdisjoint(node.outputs)],
            {v: own for v, own in matching.sketches.items() if v in later},
        )

    def _trials(self) -> Iterator[tuple[Step, ir.Value]]:
        """Steps that are right count too: the file may go on to do more with their tensors."""
        steps = {*self._steps, *(read for step in self._steps for read in step.reads)}
        for step in sorted(steps, key=lambda step: step.number):
            if step.sketch:
                yield from ((step, value) for value in self._counterparts(step, step.sketch))

    def _counterparts(self, step: Step, own: Sketch) -> list[ir.Value]:
        """The tensors that may stand for a step: by their layer, their values or their place."""
        matching = self._matching
        right = matching.values_like
        way = [] if step in right else earlier_steps([step], right)
        starts = [read for each in way for read in each.reads if read in right] if way else [step]
        reached = downstream(self._graph, [value for start in starts for value in right[start]])
        found = [
            value
            for value, distance in matching.values.distances(own).items()
            if distance > matching.bound and (value in self._values or value in self._entries)
            if value in reached or (way and value in self._prepared.constants)
        ]
        alike = sorted(found, key=lambda value: -own.likeness(matching.sketches[value]))
        if not own.is_distinctive:
            return alike[:1]
        first = [value for value in found if value in self._values][:3]
        layer = step.place.call.layer
        declared = (v for v in found if declared_layer(v.producer(), self._layers) == layer)
        return list(dict.fromkeys([*alike[:2], *first, *islice(declared, 2)]))

    def _repairs(self, step: Step, value: ir.Value, array: Array) -> bool:
        """Whether the file, with a step's tensor in place of `value`, gets a later one right."""
        bound, name, given = self._matching.bound, value.name or "", step.sketch
        later = {v.name for v in downstream(self._graph, [value])} - {name}
        left, is_repaired = _TRIAL_NODES, False

        def is_news(found: Step) -> bool:
            assert found.sketch is not None
            assert given is not None
            is_copy = found.sketch.distance(given) <= bound
            return found.number > step.number and found.sketch.is_distinctive and not is_copy

        def hook(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
            nonlocal left, is_repaired
            for index, (own, result) in enumerate(zip(node.outputs, outputs, strict=False)):
                if own.name == name:
                    outputs[index] = array.reshape(result.shape).astype(result.dtype)
                elif own.name in later:
                    left -= 1
                    if self._index.has_shape(np.shape(result)) and (found := sketch(result)):
                        is_repaired |= any(map(is_news, self._index.within(found, bound)))
            if is_repaired or left <= 0:
                raise _Ended

        feeds = dict(self._feeds)
        if value in self._entries:
            dtype = feeds[name].dtype if name in feeds else numpy_type(value.dtype or 0)
            feeds[name] = array.reshape(self._matching.sketches[value].shape).astype(dtype)
        with suppress(_Ended, ExecutionError):
            self._rest.native(feeds, hook)
        return is_repaired
