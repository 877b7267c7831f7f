"""Which axes hold the batch and which hold time, followed through a graph by their sizes.

Each axis of each input gets a symbol of its own, and lifting carries the symbols through every
node, computed shapes included. Symbols that meet are joined into one class, and an operator that
knows its own layout joins a class to `BATCH` or `TIME`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.builder.expression import Call, Origin, Term, ancestors
from interchange.builder.lifting import Lifter, lift_input
from interchange.builder.types import Type
from interchange.builder.value import Value
from interchange.errors import ModelError
from interchange.graph.constants import is_fed
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.operators.traits import EVERY
from interchange.signatures.facts import Evidence, Fact
from interchange.tensors import Dim

BATCH, TIME = "batch_axis", "time_axis"
Claim: TypeAlias = tuple[str, Dim]
"""`BATCH` or `TIME`, and the size of an axis that is that."""

_NAMES = {
    BATCH: re.compile(r"batch|^(b|n|bs|rows)$", re.IGNORECASE),
    TIME: re.compile(r"time|seq|len|frames|samples|steps|tokens|^[tsl]$", re.IGNORECASE),
}


def free_axes(shape: Sequence[Dim] | None) -> list[int]:
    return [axis for axis, size in enumerate(shape or ()) if not isinstance(size, int)]


def named_axes(shape: Sequence[Dim], field: str) -> list[int]:
    """The axes whose names suggest that they are the `BATCH`, or `TIME`."""
    names = [size if isinstance(size, str) else "" for size in shape]
    if field == BATCH and len(names) > 1 and names[-1].lower() == "n":
        names.pop()  # At the end, N counts samples.
    return [axis for axis, name in enumerate(names) if _NAMES[field].search(name)]


class AxisClasses:
    """The axes of a model's tensors, sorted into those that run along the same thing."""

    def __init__(self, model: ir.Model) -> None:
        graph = model.graph
        lifted = {v: _leaf(v) if is_fed(v) else lift_input(v, 3) for v in graph.inputs}
        with suppress(ModelError):  # What was lifted before a node that cannot be may be enough.
            Lifter(graph.opset_imports).lift(graph, lifted)
        self._shapes = {value.name: x.type.shape or () for value, x in lifted.items()}
        self._declared = {v.name or "": declared_shape(v) or () for v in graph.inputs if is_fed(v)}
        self._parents: dict[str, str] = {}
        self._sizes: dict[str, Dim] = {}
        # The inputs that have an axis in each class. No class takes two axes of one input.
        self._owners = defaultdict(set, {BATCH: {""}, TIME: {""}})
        for name in self._declared:
            self._owners.update((s, {name}) for s in self._shapes[name] if isinstance(s, str))
        self._calls = list(_with_bodies(ancestors(x.term for x in lifted.values())[1]))
        seen = set(self._owners)
        for call in self._calls:
            for a, b in _matching_sizes(call, seen):
                self._join(a, b)
            seen.update(s for term in call.outputs for s in _shape(term) if isinstance(s, str))

    def claim(self, name: str, field: str, axis: int) -> None:
        """Takes it as a fact that an axis of a tensor is the `BATCH`, or `TIME`."""
        for size in self._shapes.get(name, ())[axis:][:1]:
            self._join(field, size)

    def read_graph(self) -> None:
        """Adds what the operators show, and then that dimensions of one name are one."""
        claims = [claim for call in self._calls for claim in _cell_claims(call)]
        claims += _attention_claims(self._calls)
        self._sizes = dict(reversed(claims))
        # A convolution may slide along features, so it tells only where the batch is.
        claims += [
            (BATCH, s) for c in self._calls if traits(c).convolves for s in _sizes_at(c, 0, 0)
        ]
        for field, size in claims:
            self._join(field, size)
        first: dict[str, Dim] = {}
        for name, shape in self._declared.items():
            for label, size in zip(shape, self._shapes[name], strict=False):
                if isinstance(label, str):
                    self._join(first.setdefault(label, size), size)

    def shown(self, name: str, field: str) -> list[int]:
        """The axes of a tensor that are the `BATCH`, or `TIME`."""
        if found := self._axes_in(self._root(field), name):
            return found
        # A graph of fixed sizes reshapes to constants, and then only the number tells.
        size, shape = self._sizes.get(field), self._declared.get(name) or self._shapes.get(name, ())
        is_telling = isinstance(size, int) and len(set(self._sizes.values())) == len(self._sizes)
        found = [axis for axis, own in enumerate(shape) if is_telling and own == size]
        return found if len(found) == 1 and len(shape) > 1 else []

    def following(self, name: str, source: str, fact: Fact) -> list[Fact]:
        """The axes of a tensor that run along the axis `fact.value` of an input."""
        sizes = [s for s in self._shapes[source][fact.value :][:1] if isinstance(s, str)]
        evidence = fact.evidence if fact.evidence.is_guess else Evidence.GRAPH
        return [Fact(axis, evidence) for s in sizes for axis in self._axes_in(self._root(s), name)]

    def _axes_in(self, root: str, name: str) -> list[int]:
        sizes = enumerate(self._shapes.get(name, ()))
        return [axis for axis, s in sizes if isinstance(s, str) and self._root(s) == root]

    def _root(self, symbol: str) -> str:
        while symbol in self._parents:
            symbol = self._parents[symbol]
        return symbol

    def _join(self, a: Dim, b: Dim) -> None:
        if not (isinstance(a, str) and isinstance(b, str)):
            return
        a, b = sorted((self._root(a), self._root(b)), key=lambda root: -len(self._owners[root]))
        if a != b and self._owners[a].isdisjoint(self._owners[b]):
            self._parents[b] = a
            self._owners[a] |= self._owners.pop(b)


def _leaf(value: ir.Value) -> Value:
    """An input with a symbol for every size but 1, which broadcasts and is squeezed away."""
    declared = Type.declared(value, np.dtype(np.float32))
    sizes = declared.shape and [1 if size == 1 else None for size in declared.shape]
    return Value(Term(declared.with_shape(sizes).with_symbols(), Origin.INPUT, value.name))


def _with_bodies(calls: Iterable[Call]) -> Iterator[Call]:
    for call in calls:
        for body in call.bodies:
            yield from _with_bodies(body.calls)
        yield call


def _shape(term: Term | None) -> tuple[Dim, ...]:
    return () if term is None else term.type.shape or ()


def _matching_sizes(call: Call, seen: set[str]) -> Iterator[tuple[Dim, Dim]]:
    """The sizes, before and after a call, of axes that run along the same thing."""
    facts, shapes = traits(call), [_shape(term) for term in call.inputs]
    result = _shape(call.outputs[0])
    if facts.broadcasts or facts.moves == EVERY or (facts.sizes and not facts.is_view):
        for shape in shapes[: 1 if facts.sizes else None]:
            yield from zip(shape[::-1], result[::-1], strict=False)
    elif facts.is_view and facts.sizes:  # A Reshape that only adds or drops axes of size 1.
        before, after = ([size for size in shape if size != 1] for shape in (shapes[0], result))
        if len(before) == len(after):
            is_alike = before[-1:] == after[-1:] or [*map(type, before)] == [*map(type, after)]
            yield from ((a, b) for a, b in zip(before, after, strict=True) if is_alike or b in seen)
    elif shapes and len(shapes[0]) == len(result) and not facts.indices:
        # An axis that was cut, padded or strided has a new size, and is still that axis.
        yield from ((a, b) for a, b in zip(shapes[0], result, strict=True) if b not in seen)


def _sizes_at(call: Call, position: int, axis: int) -> tuple[Dim, ...]:
    """The size of an axis of one input, or nothing if there is no such input or axis."""
    return _shape(call.inputs[position] if position < len(call.inputs) else None)[axis:][:1]


def _cell_claims(call: Call) -> Iterator[Claim]:
    facts = traits(call)
    if facts.states:
        time = int(call.attributes.get("layout", 0))
        yield from ((TIME, size) for size in _sizes_at(call, 0, time))
        for position in (0, *(state.input for state in facts.states)):
            yield from ((BATCH, size) for size in _sizes_at(call, position, 1 - time))
        yield from ((BATCH, size) for at in facts.lengths for size in _sizes_at(call, at, 0))
    elif scanned := call.attributes.get("num_scan_inputs"):
        axis = call.attributes.get("scan_input_axes", [0])[0]
        yield from ((TIME, size) for size in _sizes_at(call, len(call.inputs) - scanned, axis))


def _attention_claims(calls: Iterable[Call]) -> Iterator[Claim]:
    """An operator for attention, or a Softmax after the product of two sequences."""
    has_scores = False
    for call in calls:
        facts, ranks = traits(call), [len(_shape(term)) for term in call.inputs]
        if facts.contracts and not facts.convolves and not facts.states:
            has_scores |= min(ranks[:2]) > 2
        elif facts.attends:
            yield from ((BATCH, size) for size in _sizes_at(call, 0, 0))
            yield from ((TIME, size) for size in _sizes_at(call, 0, 2 if ranks[0] == 4 else 1))
            yield from ((TIME, size) for at in facts.masks for size in _sizes_at(call, at, -1))
        elif has_scores and call.op_type == "Softmax" and ranks[0] > 2:
            shape = _shape(call.inputs[0])
            if call.attributes.get("axis", -1) in (-1, len(shape) - 1):
                yield from ((TIME, shape[-1]), (TIME, shape[-2]), (BATCH, shape[0]))
