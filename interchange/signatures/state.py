"""Finds which output feeds which input at the next step."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import onnx_ir as ir

from interchange.builder.types import may_be_equal
from interchange.errors import InputError, suggestion
from interchange.graph.constants import is_fed
from interchange.graph.moves import origins
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.operators.traits import EVERY
from interchange.signatures.axes import free_axes
from interchange.signatures.facts import Evidence, Fact

_BEFORE = frozenset({"in", "init", "initial", "input", "old", "past", "prev", "previous"})
_AFTER = frozenset({"final", "n", "new", "next", "out", "output", "present", "updated"})
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_GROWING = re.compile(r"past|prev|cache|seq|total|time|len", re.IGNORECASE)


class StatePair(NamedTuple):
    input: str
    output: str
    reason: str

    def __str__(self) -> str:
        return f"{self.input} <- {self.output} ({self.reason})"


class StateMatcher:
    """Pairs what is `stated`, where None is no state, then goes by names and by structure."""

    def __init__(self, graph: ir.Graph, stated: Mapping[str, tuple[str | None, str]]) -> None:
        self._all_inputs = {value.name or "": value for value in graph.inputs}
        self._all_outputs = {value.name or "": value for value in graph.outputs}
        self.inputs, self._outputs = dict(self._all_inputs), dict(self._all_outputs)
        """Those that are still to be paired."""
        self.pairs: list[StatePair] = []
        self._has_data = False
        self._parts = cache(lambda value: set(origins(value)))
        self._ends = list(_state_ends(graph))
        for name, (output, reason) in stated.items():
            self._assign(name, output, reason)
        self.assign_unique(self.candidates(self._share_a_cell), "by structure")
        self.assign_unique(self.candidates(names_match), "by name")
        self._keep_data()

    def _assign(self, name: str, output: str | None, reason: str) -> None:
        if name not in self._all_inputs:
            hint = suggestion(name, self._all_inputs)
            raise InputError(f"The state {name!r} is not an input of the model. {hint}")
        source = self.inputs.pop(name)
        if output is None:
            self._has_data |= declared_shape(source) != ()
            return
        if not isinstance(output, str):
            raise InputError(
                f"The state {name!r} needs the name of an output. First values go in `initial`."
            )
        if output not in self._all_outputs:
            hint = suggestion(output, self._all_outputs)
            raise InputError(f"The state {output!r} is not an output of the model. {hint}")
        target = self._all_outputs[output]
        # Files declare wrong shapes often enough that a person's word outweighs them.
        if not _keeps_type(source, target):
            raise InputError(
                f"The output {output!r} ({target.type}) cannot feed the input {name!r} "
                f"({source.type}). State is a tensor that keeps its type."
            )
        self._outputs.pop(output, None)
        self.pairs.append(StatePair(name, output, reason))

    def candidates(self, suits: Callable[[ir.Value, ir.Value], bool]) -> dict[str, list[str]]:
        outputs = self._outputs.items()
        return {
            name: [n for n, target in outputs if _can_feed(value, target) and suits(value, target)]
            for name, value in self.inputs.items()
        }

    def assign_unique(self, candidates: Mapping[str, list[str]], reason: str) -> None:
        """Pairs each input that suits just one output, which suits no other."""
        wanted = [output for outputs in candidates.values() for output in outputs]
        for name, outputs in candidates.items():
            if len(outputs) == 1 and wanted.count(outputs[0]) == 1:
                self._assign(name, outputs[0], reason)

    def _share_a_cell(self, source: ir.Value, target: ir.Value) -> bool:
        starts = {last for first, last in self._ends if source in self._parts(first)}
        return bool(starts) and starts == self._parts(target)

    def cells(self, name: str) -> Iterator[ir.Node]:
        """The cells and Scans whose first state holds an input."""
        ends = (last for first, last in self._ends if self._all_inputs[name] in self._parts(first))
        return filter(None, (last.producer() for last in ends))

    def lacks_data(self, left: list[str]) -> bool:
        """Whether nothing would have to be fed, if only these inputs were no state."""
        return not self._has_data and not any(_is_required(self.inputs[name]) for name in left)

    def _keep_data(self) -> None:
        """Where nothing would be left to feed, `audio_in` and `audio_out` are not state."""
        found = [pair for pair in self.pairs if pair.reason == "by name"]
        first = min(found, key=lambda pair: [*self._all_inputs].index(pair.input), default=None)
        is_result = first is not None and "out" in first.output.lower()
        if first and is_result and self.lacks_data([*self.inputs]) and len(self.pairs) > 1:
            self.pairs.remove(first)
            self._has_data = True


def _is_required(value: ir.Value) -> bool:
    return is_fed(value) and not isinstance(value.type, ir.OptionalType)


def _state_ends(graph: ir.Graph) -> Iterator[tuple[ir.Value, ir.Value]]:
    """The first and the last state of each cell and each Scan."""
    for node in graph:
        slots = [(state.input, state.output) for state in traits(node).states]
        if scanned := node.attributes.get_int("num_scan_inputs", 0):
            slots = [(position, position) for position in range(len(node.inputs) - scanned)]
        for source, target in slots:
            first = node.inputs[source] if source < len(node.inputs) else None
            if first is not None and target < len(node.outputs):
                yield first, node.outputs[target]


def names_match(source: ir.Value, target: ir.Value) -> bool:
    """Whether the names are the same but for a word that says before or after."""
    names = ((value.name or "").replace("_key_values", "") for value in (source, target))
    before, after = ([word.lower() for word in _WORD.findall(name)] for name in names)
    if any(after in ([word, *before], [*before, word]) for word in _AFTER - {"n"}):
        return True  # even where the stem is such a word itself, as in `n` and `n_next`
    stem = [word for word in before if word not in _BEFORE]
    stems = {"".join(stem), "".join(stem[:-1] if stem[-1:] == ["0"] else stem)}
    rest = "".join(word for word in after if word not in _AFTER)
    if not "".join(stem).strip("0123456789") and "past" not in before:
        return False  # `input_1` and `output_1` are merely numbered.
    return any(rest in (stem, f"{stem}n") for stem in stems)


def _keeps_type(source: ir.Value, target: ir.Value) -> bool:
    is_tensor = isinstance(source.type, ir.TensorType) and bool(source.dtype)
    return is_tensor and (not target.dtype or target.dtype == source.dtype)


def _can_feed(source: ir.Value, target: ir.Value) -> bool:
    before, after = declared_shape(source), declared_shape(target)
    return _keeps_type(source, target) and may_be_equal(before, after)


def growing_axis(state: ir.Value, returned: ir.Value) -> Fact | None:
    """The axis along which a state gets longer at every step, if it is a cache."""
    shape, later = declared_shape(state) or (), declared_shape(returned) or ()
    joins = [node for node, _ in state.uses() if traits(node).moves == EVERY]
    free = free_axes(shape)
    # A file may give both lengths one name, but what is returned joined is sure to grow.
    if len(later) == len(shape) and returned.producer() not in joins:
        free = [axis for axis in free if shape[axis] is None or shape[axis] != later[axis]]
    joined = (node.attributes.get_int("axis", 0) % len(shape) for node in joins if shape)
    named = [axis for axis in free if _GROWING.search(str(shape[axis] or ""))]
    if "past" in (state.name or "").lower() and len(shape) >= 3:
        named.append(len(shape) - 2)
    found = [Fact(a, Evidence.GRAPH) for a in joined] + [Fact(a, Evidence.NAME) for a in named]
    return next((fact for fact in found if fact.value in free), None)
