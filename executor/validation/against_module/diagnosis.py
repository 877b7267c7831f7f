"""Tells why a file parts from its module, by finding the change that makes the two agree."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from executor.validation.against_module import weights
from executor.validation.against_module.divergence import Divergence
from executor.validation.against_module.matching import Matching
from executor.validation.against_module.recording import Changes, Decision, Place, Recording, Step
from executor.validation.against_module.scopes import declared_layer
from executor.validation.against_module.sketches import SketchIndex
from executor.validation.graphs.draws import STANDS_FOR
from executor.validation.graphs.submodels import recorded
from executor.validation.inputs.resizing import resized, sizes_of
from executor.validation.kinds import Diagnosis
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import is_float
from interchange.files.arrays import widened
from interchange.tensors import Array

# Each experiment is a run of the module, so each kind gets only a few.
_MOST_DECISIONS, _MOST_WEIGHTS, _MOST_SIZES = 6, 4, 24
_FAR = 1e9  # Beyond any threshold that a number from a tensor is tested against.
_USUAL_SIZES = (1, 2, 4, 8, 16, 32, 64)
_LONGEST_TRIED = 512
_UNIFORM = 1e-3  # Factors or offsets that are this near to each other count as the same.


class Blame(NamedTuple):
    layer: str
    source: str
    diagnosis: Diagnosis | None = None
    reason: str = ""

    @classmethod
    def at(cls, place: Place, diagnosis: Diagnosis | None = None, reason: str = "") -> "Blame":
        return cls(place.call.layer, place.source, diagnosis, reason)


class Diagnostician:
    """`agreeing` are samples on which the file and the module gave the same outputs."""

    def __init__(
        self, matching: Matching, divergence: Divergence, agreeing: Sequence[Feeds]
    ) -> None:
        self._matching, self._divergence, self._agreeing = matching, divergence, agreeing
        self._subject, self._feeds = matching.subject, matching.feeds
        self._layers = dict(self._subject.module.named_modules())
        self._wrong = SketchIndex(
            {v: own for v, own in divergence.wrong.items() if own.is_distinctive}
        )

    def blame(self) -> Blame:
        """The surest tests come first: those in which a changed module equals the file."""
        tests = self._training, self._decisions, self._transposed, self._stale, self._sizes
        return next((blame for test in tests for blame in test()), self._culprit)

    def _explains(self, changes: Changes) -> bool:
        """Whether the module, run with changes, computes tensors that the file alone had."""
        try:
            sketches = Recording(self._subject, self._feeds, changes).sketches()
        except Exception:  # The user's code was not written for this.
            return False
        return any(self._wrong.within(own, self._matching.bound) for own in sketches.values())

    @cached_property
    def _arrays(self) -> dict[ir.Value | None, Any]:
        """The file's wrong tensor, and the constants that it is computed from."""
        prepared, divergence = self._matching.prepared, self._divergence
        read = {value for node in divergence.nodes for value in node.inputs} & prepared.constants
        run = partial(prepared.reference.native, self._feeds)
        return recorded(run, {*read, divergence.value}, None)

    @cached_property
    def _stored(self) -> list[Array]:
        constants = self._matching.prepared.constants
        return [x for v, x in self._arrays.items() if v in constants and is_float(x) and x.size]

    @cached_property
    def _weights(self) -> list[tuple[Step, str, Any]]:
        return [
            (step, name, tensor)
            for step in self._divergence.steps
            for name, tensor in step.weights.items()
            if tensor.is_floating_point()
        ]

    @cached_property
    def _culprit(self) -> Blame:
        """Where the file goes wrong, if nothing tells why."""
        divergence = self._divergence
        if divergence.steps:
            return Blame.at(self._in_fused.place, reason=self._fusion)
        # The file does more than the module, which is the fault of the layer that it follows.
        place, reason = divergence.step.place, "The file does more here than the module"
        declared = (declared_layer(node, self._layers) for node in reversed(divergence.nodes))
        layer = next((name for name in declared if name is not None), place.call.layer)
        later = self._matching.recording.steps[divergence.step.number :]
        place = next((step.place for step in later if step.place.call.layer == layer), place)
        return Blame(layer, place.source, None, reason)

    @property
    def _fusion(self) -> str:
        layers = dict.fromkeys(
            step.place.call.layer for step in self._divergence.steps if step.weights
        )
        if not self._divergence.nodes:
            return f"The file leaves out {self._divergence.step.function}"
        return f"The file fuses {' and '.join(layers)}" if 1 < len(layers) < 4 else ""

    @cached_property
    def _in_fused(self) -> Step:
        """Of a convolution and the normalisation that is folded into it, the one that is wrong."""
        steps, last = self._divergence.steps, self._divergence.step
        pairs = (
            (read, step)
            for step in steps
            for read in step.reads
            if step.weights and read in steps and any(x.ndim > 1 for x in read.weights.values())
        )
        if (pair := next(pairs, None)) is None or self._divergence.value not in self._arrays:
            return last
        numbers = [step.number for step in (*pair, last)]
        again = Recording(self._subject, self._feeds, keep=numbers).steps
        inner, outer, result = (again[number].array for number in numbers)
        theirs = widened(self._arrays[self._divergence.value])
        if inner is None or outer is None or result is None or outer.ndim < 2:
            return last
        if not inner.shape == outer.shape == result.shape or theirs.size != result.size:
            return last
        # A residual or an activation may be fused too. Where that clamps nothing, it is an offset.
        theirs = theirs.reshape(result.shape)
        fit = partial(
            weights.channel_map, counted=(theirs != 0) & (result != 0), bound=_UNIFORM / 10
        )
        if (right := fit(inner, outer)) is None:
            return last
        if (found := fit(inner, theirs - result + outer)) is None:
            return pair[0]
        # The convolution's own scale changes every channel alike, and leaves the offsets alone.
        with np.errstate(all="ignore"):
            ratios = (found[0] / right[0])[np.abs(right[0]) > _UNIFORM * np.abs(right[0]).max()]
        is_scaled = ratios.size and np.ptp(ratios) < _UNIFORM < abs(ratios.mean() - 1)
        is_centred = np.abs(found[1] - right[1]).max(initial=0) < _UNIFORM * np.abs(outer).max()
        has_bias = len(pair[0].weights) > 1
        return pair[0] if is_scaled and (is_centred or has_bias) else pair[1]

    def _training(self) -> Iterator[Blame]:
        remedy = "Call eval() before exporting and before comparing"
        if any(
            STANDS_FOR in node.meta and node.meta[STANDS_FOR][2] == "Dropout"
            for node in self._divergence.nodes
        ):
            reason = (
                f"It looks like a module left in training mode: the file drops values. {remedy}"
            )
            yield self._culprit._replace(diagnosis=Diagnosis.TRAINING_MODE, reason=reason)
        # A layer that does nothing in eval mode comes just after the last tensor that is right.
        step = self._divergence.step
        steps = self._divergence.steps[::-1] or self._matching.recording.steps[step.number :][:2]
        places = {
            call.module: s.place._replace(call=call)
            for s in steps[::-1]
            for call in s.place.call.enclosing()
        }
        if not self._explains(Changes(toggled=places)):
            return
        for module in reversed(places):
            if self._explains(Changes(toggled=[module])):
                side = "the module is" if module.training else "the file was exported"
                reason = f"It looks like a module left in training mode: {side} in it. {remedy}"
                yield Blame.at(places[module], Diagnosis.TRAINING_MODE, reason)

    def _decisions(self) -> Iterator[Blame]:
        """Tries the other answer to the questions that the module asked nearest the divergence."""
        number = self._divergence.step.number
        asked = sorted(
            self._matching.recording.decisions, key=lambda d: abs(d.steps_before - number - 0.5)
        )
        nearest = {decision.place.key: decision for decision in reversed(asked)}
        for decision in islice((d for d in asked if nearest[d.place.key] is d), _MOST_DECISIONS):
            answers = [not decision.answer] if type(decision.answer) is bool else [0, _FAR, -_FAR]
            if any(self._explains(Changes({decision.place.key: each})) for each in answers):
                yield _decided(decision, "With the other answer, the module equals the file")
        # Code that is meant for the exporter alone may not run here at all.
        calls = {step.place.call for step in (*self._divergence.steps, self._divergence.step)}
        if not self._stale_weights:
            for decision in (d for d in asked if d.place.call in calls):
                if decision.is_export_flag or type(decision.answer) is not bool:
                    yield _decided(decision, "")

    def _transposed(self) -> Iterator[Blame]:
        matrices = (item for item in self._weights if item[2].ndim > 1)
        for step, name, tensor in islice(matrices, _MOST_WEIGHTS):
            for other in weights.transposes(tensor):
                if self._explains(Changes(weights={name: other})):
                    reason = f"It looks like a transposed weight: {name!r} has two axes mixed up"
                    yield self._at_weight(step, name, Diagnosis.TRANSPOSED_WEIGHT, reason)

    @cached_property
    def _stale_weights(self) -> list[tuple[Step, str]]:
        """The weights for which the file has room, but other numbers."""
        found = []
        for step, name, tensor in self._weights:
            weight = weights.numbers_of(tensor)
            has_room = any(x.size % max(weight.size, 1) == 0 for x in self._stored)
            if not has_room or weights.is_held(weight, self._stored):
                continue
            # An exporter leaves out a factor of 1 and an offset of 0.
            if weight.min() == weight.max() and weight.flat[0] in (0, 1) and not step.reads[1:]:
                found.append((2, step, name))
            elif (
                weight.ndim > 1
                and step is not self._divergence.step
                and weights.is_folded(weight, self._stored)
            ):
                found.append((1, step, name))
            else:
                found.append((0 if weight.ndim > 1 else 1, step, name))
        if matrices := [(step, name) for rank, step, name in found if rank == 0]:
            return matrices
        own = sorted(
            (item for item in found if item[1] is self._in_fused), key=lambda item: item[0]
        )
        return [(step, name) for _, step, name in own]

    def _stale(self) -> Iterator[Blame]:
        for step, name in self._stale_weights[:1]:
            if len(self._stale_weights) > 1 and step.weights[name].ndim < 2:
                name = name.rpartition(".")[0] + ".*"
            reason = (
                f"It looks like a stale weight: the file has other numbers for {name!r}. Export "
                "again after loading or changing weights"
            )
            # The weights of another layer are those of the branch that was not taken.
            if self._holds_another_layer(step):
                yield from self._sizes()
            yield self._at_weight(step, name, Diagnosis.STALE_WEIGHT, reason)

    def _holds_another_layer(self, step: Step) -> bool:
        sizes = {x.numel() for x in step.weights.values() if x.ndim > 1}
        own = set(map(id, step.weights.values()))
        others = (x for x in self._subject.module.parameters() if id(x) not in own)
        return any(
            weights.is_held(weights.numbers_of(x).ravel()[:_LONGEST_TRIED], self._stored)
            for x in others
            if x.numel() in sizes
        )

    def _at_weight(self, step: Step, name: str, diagnosis: Diagnosis, reason: str) -> Blame:
        """A layer may read the weights of one inside it without calling that."""
        owner, layer = name.rpartition(".")[0], step.place.call.layer
        is_inside = owner in self._layers and f"{owner}.".startswith(f"{layer}.".lstrip("."))
        return Blame(owner if is_inside else layer, step.place.source, diagnosis, reason)

    def _sizes(self) -> Iterator[Blame]:
        """Looks for sizes at which the file is right, and for another path of the module there."""
        prepared = self._matching.prepared
        sizes = sizes_of(prepared.inputs, self._feeds)
        for feeds in islice(self._resized(sizes), _MOST_SIZES):
            with suppress(Exception):  # Either side may not take these sizes.
                other = Matching(self._matching.context, self._subject, feeds)
                if any(other.distance(s, v) > other.bound for v, s in other.outputs.items()):
                    continue
                changed = sizes_of(prepared.inputs, feeds).items() - sizes.items()
                where = "the file is right at " + ", ".join(
                    f"{k} = {n}" for k, n in sorted(changed)
                )
                if place := self._fork(other.recording):
                    reason = f"It looks like a Python branch frozen by tracing: {where}"
                    reason += ", where the module takes another path"
                    yield Blame.at(place, Diagnosis.FROZEN_BRANCH, reason)
                reason = f"It looks like a size baked into the graph: {where}"
                yield self._culprit._replace(diagnosis=Diagnosis.FIXED_SIZE, reason=reason)

    def _resized(self, sizes: dict[str, int]) -> Iterator[Feeds]:
        """The sample at the sizes that agreed, that the wrong nodes mention, and that are usual."""
        inputs = self._matching.prepared.inputs
        small = (x for x in self._arrays.values() if isinstance(x, np.ndarray) and x.size <= 8)
        numbers = [abs(float(n)) for x in small if x.dtype.kind in "fiu" for n in x.flat if n]
        guesses = [n**power for power in (1, -1, 2, -2) for n in numbers if 1e-3 < n < 1e4]
        whole = (round(n) for n in guesses if abs(n - round(n)) < _UNIFORM)
        tried = dict.fromkeys(n for n in (*whole, *_USUAL_SIZES) if 0 < n <= _LONGEST_TRIED)
        options = [sizes_of(inputs, feeds) for feeds in self._agreeing]
        for size in tried:
            options += [sizes | {key: size} for key in reversed(sizes)]
            options += [sizes | dict.fromkeys(list(sizes)[1:], size)] * (len(sizes) > 2)
        return (resized(inputs, self._feeds, each) for each in options if each != sizes)

    def _fork(self, other: Recording) -> Place | None:
        """Where a run of the module takes a path that another run does not, by the divergence."""
        mine, divergence = self._matching.recording.steps, self._divergence
        known, theirs = ({_path(step) for step in steps} for steps in (mine, other.steps))
        own = next((step for step in divergence.steps if _path(step) not in theirs), None)
        # What only the other run does follows the last shared step before the divergence.
        before = own or next(iter(divergence.steps), None)
        earlier = mine[: before.number if before else divergence.step.number + 1]
        shared = next((_path(s) for s in reversed(earlier) if _path(s) in theirs), None)
        pairs = zip(other.steps, other.steps[1:], strict=False)
        extra = next((b for a, b in pairs if _path(a) == shared and _path(b) not in known), None)
        if not (step := own or extra):
            return None
        # The branch is in the innermost layer, and on the outermost line, that both runs enter.
        seen = theirs if own else known
        layers = {key[0] for key in seen} | {
            c.layer for c in (other if own else self._matching.recording).calls
        }
        call = next(
            (c for c in step.place.call.enclosing() if c.layer in layers),
            step.place.call.enclosing()[-1],
        )
        lines = {line for key in seen for line in key[1:]}
        new = [line for line in step.place.lines if line not in lines]
        return Place(call, tuple(new[-1:]) or step.place.lines)


def _path(step: Step) -> tuple[Any, ...]:
    """Both arms of a branch may stand on one line, so the function counts too."""
    return *step.place.key, step.function


def _decided(decision: Decision, proof: str) -> Blame:
    if decision.is_export_flag:
        diagnosis = Diagnosis.EXPORT_MODE
        reason = "a forward that differs under export: it asks whether it is being exported"
    else:
        diagnosis = Diagnosis.FROZEN_BRANCH
        reason = "a Python branch frozen by tracing: a tensor's value is read into Python"
    return Blame.at(decision.place, diagnosis, f"It looks like {reason}. {proof}".rstrip(". "))
