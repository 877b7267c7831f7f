"""Finds which output feeds which input at the next step."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import onnx_ir as ir

from executor.ports import Port
from executor.sequences.recognition import Conventions
from executor.session import Session
from executor.shell import quoted
from interchange.errors import InputError, listing, suggestion
from interchange.graph.queries import all_nodes
from interchange.transforms.state import (
    MOVING,
    STATE_SLOTS,
    check_forward,
    expose_state,
    is_cell,
    sources,
)

_BEFORE = frozenset({"in", "init", "initial", "input", "old", "past", "prev", "previous"})
_AFTER = frozenset({"final", "n", "new", "next", "out", "output", "present", "updated"})
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


class Pair(NamedTuple):
    input: str
    output: str
    reason: str

    def __str__(self) -> str:
        return f"{self.input} <- {self.output} ({self.reason})"


def pair_state(
    session: Session, state: Mapping[str, str | None] | None
) -> tuple[Session, Conventions, list[Pair]]:
    """The session to run, which may be of a rewritten model, and its pairs."""
    conventions = Conventions(session)
    if state is not None and not state:
        return session, conventions, []
    pairs = find_pairs(session, state or {}, conventions)
    # A guess from shapes alone says nothing about what the cells do.
    is_exposed = any(pair.reason != "by shape" for pair in pairs)
    if is_exposed or not any(map(is_cell, all_nodes(session.model))):
        return session, conventions, pairs
    session = session.with_model(expose_state(session.model))
    conventions = Conventions(session)
    return session, conventions, find_pairs(session, state or {}, conventions)


def find_pairs(
    session: Session, given: Mapping[str, str | None], conventions: Conventions
) -> list[Pair]:
    """The pairs that are given, then those declared, then those that the model suggests.

    An input that is given None is no state.
    """
    matcher = _Matcher(session)
    for name, output in given.items():
        matcher.assign(name, output, "given")
    for name, output in conventions.declared.state.items():
        if name not in given and output not in given.values():
            matcher.assign(name, output, "recognised" if conventions.name else "declared")
    matcher.match("by name", _names_match)
    matcher.match("by structure", matcher.share_a_cell)
    matcher.keep_data()
    matcher.match_shapes()
    matcher.refuse_backward_cells()
    order = [port.name for port in session.inputs]
    return sorted(matcher.pairs, key=lambda pair: order.index(pair.input))


def _names_match(source: Port, target: Port) -> bool:
    """Whether the names are the same but for a word that says before or after."""
    before = [w.lower() for w in _WORD.findall(source.name.replace("past_key_values", "past"))]
    after = [w.lower() for w in _WORD.findall(target.name.replace("_key_values", ""))]
    if any(after in ([word, *before], [*before, word]) for word in _AFTER - {"n"}):
        return True  # even where the stem is such a word itself, as in `n` and `n_next`
    stem = [word for word in before if word not in _BEFORE]
    stems = {"".join(stem), "".join(stem[:-1] if stem[-1:] == ["0"] else stem)}
    rest = "".join(word for word in after if word not in _AFTER)
    if not "".join(stem).strip("0123456789") and "past" not in before:
        return False  # `input_1` and `output_1` are merely numbered.
    return any(rest in (stem, f"{stem}n") for stem in stems)


def _can_feed(source: Port, target: Port) -> bool:
    if source.dtype is None or (target.dtype is not None and target.dtype != source.dtype):
        return False
    if source.shape is None or target.shape is None:
        return True
    return len(source.shape) == len(target.shape) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(source.shape, target.shape, strict=True)
    )


def _same_sizes(source: Port, target: Port) -> bool:
    def fixed(port: Port) -> list[int | None]:
        return [size if isinstance(size, int) else None for size in port.shape or ()]

    return None not in (source.shape, target.shape) and fixed(source) == fixed(target)


class _Matcher:
    def __init__(self, session: Session) -> None:
        self._graph = session.model.graph
        self._all_inputs = {port.name: port for port in session.inputs}
        self._all_outputs = {port.name: port for port in session.outputs}
        self._inputs, self._outputs = dict(self._all_inputs), dict(self._all_outputs)
        self._has_data = False
        self.pairs: list[Pair] = []
        self._values = {value.name: value for value in (*self._graph.inputs, *self._graph.outputs)}
        self._parts = cache(lambda value: set(sources(value, through=MOVING)))
        self._ancestors = cache(lambda value: set(sources(value)))
        self._ends = list(self._state_ends())

    def _state_ends(self) -> Iterator[tuple[ir.Value, ir.Value]]:
        """The first and the last state of each cell and each Scan."""
        for node in self._graph:
            slots = [slot[1:] for slot in STATE_SLOTS[node.op_type]] if is_cell(node) else []
            if node.op_type == "Scan":
                count = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 0)
                slots = [(position, position) for position in range(count)]
            for source, target in slots:
                first = node.inputs[source] if source < len(node.inputs) else None
                if first is not None and target < len(node.outputs):
                    yield first, node.outputs[target]

    def assign(self, name: str, output: str | None, reason: str) -> None:
        if name not in self._all_inputs:
            hint = suggestion(name, self._all_inputs)
            raise InputError(f"The state {name!r} is not an input of the model. {hint}")
        source = self._inputs.pop(name)
        if output is None:
            self._has_data = True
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
        if source.dtype is None or target.dtype not in (None, source.dtype):
            raise InputError(
                f"The output {output!r} ({target.describe()}) cannot feed the input {name!r} "
                f"({source.describe()}). State is a tensor that keeps its type."
            )
        self._outputs.pop(output, None)
        self.pairs.append(Pair(name, output, reason))

    def _candidates(self, suits: Callable[[Port, Port], bool]) -> dict[str, list[str]]:
        return {
            name: [t.name for t in self._outputs.values() if _can_feed(port, t) and suits(port, t)]
            for name, port in self._inputs.items()
        }

    def match(self, reason: str, suits: Callable[[Port, Port], bool]) -> None:
        """Pairs each input that suits just one output, which suits no other."""
        self._assign_unique(self._candidates(suits), reason)

    def _assign_unique(self, candidates: Mapping[str, list[str]], reason: str) -> None:
        wanted = [output for outputs in candidates.values() for output in outputs]
        for name, outputs in candidates.items():
            if len(outputs) == 1 and wanted.count(outputs[0]) == 1:
                self.assign(name, outputs[0], reason)

    def share_a_cell(self, source: Port, target: Port) -> bool:
        taken, given = self._values[source.name], self._values[target.name]
        starts = {last for first, last in self._ends if taken in self._parts(first)}
        return bool(starts) and starts == self._parts(given)

    def refuse_backward_cells(self) -> None:
        """A state that starts from the end of a piece cannot go on into the next, unless asked."""
        guessed = {self._values[pair.input] for pair in self.pairs if pair.reason.startswith("by")}
        for first, last in self._ends:
            cell = last.producer()
            if cell is not None and is_cell(cell) and guessed & self._parts(first):
                check_forward(cell)

    def _lacks_data(self, left: list[str]) -> bool:
        return not self._has_data and not any(self._inputs[name].is_required for name in left)

    def keep_data(self) -> None:
        """Where nothing would be left to feed, `audio_in` and `audio_out` are not state."""
        found = [pair for pair in self.pairs if pair.reason == "by name"]
        first = min(found, key=lambda pair: [*self._all_inputs].index(pair.input), default=None)
        is_result = first is not None and "out" in first.output.lower()
        if first and is_result and self._lacks_data([*self._inputs]) and len(self.pairs) > 1:
            self.pairs.remove(first)
            self._has_data = True

    def match_shapes(self) -> None:
        """The last resort: a float output of the same shape that the input has a part in."""

        def suits(source: Port, target: Port) -> bool:
            is_float = source.dtype is not None and "float" in source.dtype.name
            if not (is_float and source.is_required and _same_sizes(source, target)):
                return False
            return self._values[source.name] in self._ancestors(self._values[target.name])

        floats = [n for n, p in self._inputs.items() if p.dtype and "float" in p.dtype.name]
        candidates = {name: outputs for name, outputs in self._candidates(suits).items() if outputs}
        others = [n for n, p in self._inputs.items() if n not in candidates and p.shape != ()]
        if candidates and self._lacks_data(others):
            # Something must be the data: by convention, the first input.
            candidates.pop(floats[0], None)
        self._assign_unique(candidates, "by shape")
        if unclear := [name for name in candidates if name in self._inputs]:
            outputs = dict.fromkeys(output for name in unclear for output in candidates[name])
            raise InputError(
                f"The state is ambiguous: {listing(unclear)} could be fed by {listing(outputs)}. "
                f"Name each pair with --state {quoted(f'{unclear[0]}=OUTPUT')} (in Python, "
                f"state={{{unclear[0]!r}: 'OUTPUT'}}), or leave OUTPUT empty (None) for an input "
                "that is no state."
            )
