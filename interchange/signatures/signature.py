"""One answer to what each input and output means, from the strongest evidence there is."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import onnx_ir as ir

from interchange.errors import InputError, ModelError
from interchange.files import ModelLike, as_model
from interchange.files.copying import copy_model
from interchange.graph.constants import is_fed
from interchange.graph.inlining import inline_functions
from interchange.graph.moves import readers
from interchange.graph.queries import declared_shape
from interchange.operators import traits
from interchange.signatures.axes import BATCH, TIME, AxisClasses, free_axes, named_axes
from interchange.signatures.facts import (
    FIELDS,
    Evidence,
    Fact,
    Overrides,
    Polarity,
    Role,
    checked,
    read_overrides,
)
from interchange.signatures.recognition import Conventions
from interchange.signatures.roles import input_role, mask_polarity, named_role
from interchange.signatures.state import StateMatcher, StatePair, growing_axis

_CARRIED = (Role.STATE, Role.CACHE)
_PER_STEP = (Role.MASK, Role.POSITIONS, Role.SEGMENTS)
_WITHOUT_AXES = (Role.SHAPE, Role.RATE, Role.SETTING)
_REASONS = {
    "given": Evidence.GIVEN,
    "declared": Evidence.DECLARED,
    "recognised": Evidence.DECLARED,
    "by structure": Evidence.GRAPH,
    "by name": Evidence.NAME,
}
_NOTHING = Fact(None, Evidence.DEFAULT)


def signature(model: ModelLike, *, signature: Overrides | None = None) -> "Signature":
    """What each input and output means: `signature(model)["x"].role`, `.batch_axis`, `.time_axis`.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`.
        signature: What you know better, as in `{"x": {"batch_axis": 1, "time_axis": 0}}`.
    """
    return Signature(as_model(model), signature)


class Signature(Mapping[str, "Meaning"]):
    """The meaning of each input and output, by name. Each fact is worked out when first needed."""

    def __init__(self, model: ir.Model, given: Overrides | None = None) -> None:
        if model.functions:
            model = copy_model(model)
            with suppress(ModelError):  # Its calls are then operators of which nothing is known.
                inline_functions(model)
        self._model = model
        values = (*model.graph.inputs, *model.graph.outputs)
        self._ports = {value.name or "": value for value in values}
        self._meanings = {name: Meaning(self, value) for name, value in self._ports.items()}
        self.given = checked({} if given is None else given, self._ports)

    def __getitem__(self, name: str) -> "Meaning":
        return self._meanings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._meanings)

    def __len__(self) -> int:
        return len(self._meanings)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.values()))

    def updated(self, given: Overrides | None) -> "Signature":
        """The signature for which some more is given."""
        if not (more := checked({} if given is None else given)):
            return self
        merged = {name: {**self.given.get(name, {}), **fields} for name, fields in more.items()}
        return Signature(self._model, {**self.given, **merged})

    def match_state(self, given: Mapping[str, str | None]) -> StateMatcher:
        """The pairs of state. Those `given` come before all others, and None there is no state."""
        stated: dict[str, tuple[str | None, str]] = {n: (out, "given") for n, out in given.items()}
        inputs = {value.name for value in self._model.graph.inputs}
        for reason, overrides in self._statements:
            for name, fields in overrides.items():
                is_said = "source" in fields or fields.get("role", Role.STATE) not in _CARRIED
                output = fields.get("source")
                if name in inputs and is_said and (output is None or output not in given.values()):
                    stated.setdefault(name, (output, reason))
        return StateMatcher(self._model.graph, stated)

    @cached_property
    def _statements(self) -> list[tuple[str, Overrides]]:
        statements = [("given", self.given), ("declared", read_overrides(self._model, self._ports))]
        with suppress(ModelError):  # Only a stream needs that metadata, and it says what is wrong.
            known = Conventions(self._model)
            statements.append(("recognised" if known.name else "declared", known.overrides()))
        return statements

    def _stated(self, name: str, field: str) -> Iterator[Fact]:
        for reason, overrides in self._statements:
            if field in overrides.get(name, ()):
                yield Fact(overrides[name][field], _REASONS[reason])

    @cached_property
    def _pairs(self) -> dict[str, StatePair]:
        """By input, and also by output."""
        try:
            matcher = self.match_state({})
        except InputError:
            if any("source" in fields for fields in self.given.values()):
                raise
            return {}  # A declared pair may have lost its output, which only a stream minds.
        pairs = matcher.pairs
        if matcher.lacks_data([*matcher.inputs]) and len(pairs) == 1:
            pairs = [pair for pair in pairs if pair.reason != "by name"]
        return {name: pair for pair in pairs for name in (pair.input, pair.output)}

    @cached_property
    def _classes(self) -> AxisClasses:
        classes = AxisClasses(self._model)
        for name in self:
            for field in (BATCH, TIME):
                if (axis := next(self._stated(name, field), _NOTHING).value) is not None:
                    classes.claim(name, field, axis)
        classes.read_graph()
        return classes


class Meaning:
    """What one input or output means. An axis is None where there is none, or nothing tells."""

    def __init__(self, signature: Signature, value: ir.Value) -> None:
        self._signature, self._value = signature, value
        self.name = value.name or ""
        self.shape = declared_shape(value)

    @property
    def role(self) -> Role:
        return Role(self._role.value)

    @property
    def batch_axis(self) -> int | None:
        return self._axis(BATCH)

    @property
    def time_axis(self) -> int | None:
        return self._axis(TIME)

    @property
    def polarity(self) -> Polarity | None:
        """How a mask tells the real steps from the padding."""
        return self._polarity.value and Polarity(self._polarity.value)

    @property
    def source(self) -> str | None:
        """For a state or a cache, the output that feeds it at the next step."""
        return self._source.value and str(self._source.value)

    @property
    def evidence(self) -> dict[str, Evidence]:
        """Why each field is what it is. One that is None for lack of evidence has no entry."""
        facts = {field: self.fact(field) for field in FIELDS}
        return {field: fact.evidence for field, fact in facts.items() if fact != _NOTHING}

    @property
    def is_marker(self) -> bool:
        """Whether the lengths of the rows say all that it holds, so that it can be filled in."""
        is_flat = self.shape is None or len(self.shape) in (1, 2)
        return self.role is Role.LENGTHS or (self.role in _PER_STEP and is_flat)

    def fact(self, field: str) -> Fact:
        """A field's value, with its evidence."""
        if field in (BATCH, TIME):
            return self._axes.get(field, _NOTHING)
        return {"role": self._role, "polarity": self._polarity, "source": self._source}[field]

    def known(self, field: str) -> Any:
        """A field's value, or None if that is merely the default."""
        value, evidence = self.fact(field)
        return None if evidence is Evidence.DEFAULT else value

    def __str__(self) -> str:
        facts = ((field, self.fact(field)) for field in self.evidence)
        parts = (
            f"{field.replace('_', ' ')} {x} ({why})" for field, (x, why) in facts if x is not None
        )
        return ", ".join(parts).removeprefix("role ")

    def __repr__(self) -> str:
        return f"<{self.name}: {self}>"

    def _stated(self, field: str) -> Fact | None:
        return next(self._signature._stated(self.name, field), None)

    @cached_property
    def _role(self) -> Fact:
        stated, pair = self._stated("role"), self._signature._pairs.get(self.name)
        if stated and (stated.value is not Role.STATE or not pair):
            return stated
        if pair and pair.input != self.name:
            return self._signature[pair.input]._role
        if not self._value.is_graph_input():
            named = named_role(self._value)
            return Fact(named, Evidence.NAME) if named else Fact(Role.SIGNAL, Evidence.DEFAULT)
        if not stated and self._starts_a_cell:
            return Fact(Role.STATE, Evidence.GRAPH)
        if not pair:
            return input_role(self._value)
        # A name that suits an output says less than one that suits a role.
        if pair.reason == "by name" and not stated and named_role(self._value):
            return input_role(self._value)
        evidence = stated.evidence if stated else _REASONS[pair.reason]
        return Fact(Role.CACHE if self._growth else Role.STATE, evidence)

    @cached_property
    def _starts_a_cell(self) -> bool:
        """Whether a cell takes it as its first state. One that a cell also reads is a signal."""
        uses = [(index, traits(node).states) for node, index in readers(self._value)]
        positions = {index for index, states in uses if states}
        return 0 not in positions and any(s.input == i for i, states in uses for s in states)

    @cached_property
    def _growth(self) -> Fact | None:
        if self.source is None or self._starts_a_cell:
            return None
        return growing_axis(self._value, self._signature._ports[self.source])

    @cached_property
    def _polarity(self) -> Fact:
        is_mask = self.role is Role.MASK
        return (self._stated("polarity") or mask_polarity(self._value)) if is_mask else _NOTHING

    @cached_property
    def _source(self) -> Fact:
        pair = self._signature._pairs.get(self.name)
        is_fed_back = pair and pair.input == self.name
        return Fact(pair.output, _REASONS[pair.reason]) if pair and is_fed_back else _NOTHING

    def _axis(self, field: str) -> int | None:
        axis: int | None = self.fact(field).value
        return axis

    @cached_property
    def _axes(self) -> dict[str, Fact]:
        """For each of the two axes, the first proposal that does not take the other's place."""
        found: dict[str, Fact] = {}
        for field, fact in self._proposals(found):
            if fact.value is None or all(fact.value != other.value for other in found.values()):
                found.setdefault(field, fact)
            if len(found) == 2:
                break
        return found

    def _proposals(self, found: Mapping[str, Fact]) -> Iterator[tuple[str, Fact]]:
        """The strongest first. `found` is what has been accepted so far."""
        signature, shape, is_input = self._signature, self.shape, self._value.is_graph_input()
        stated = [(f, fact) for f in (BATCH, TIME) for fact in signature._stated(self.name, f)]
        yield from sorted(stated, key=lambda item: list(Evidence).index(item[1].evidence))
        if is_input and (shape == () or self.role in _WITHOUT_AXES):
            return
        if self.role in (Role.LENGTHS, Role.STATE):
            yield TIME, _NOTHING
        elif self.role is Role.CACHE and self._growth:
            yield TIME, self._growth
        fields = [field for field in (BATCH, TIME) if field not in found]
        for field in fields:
            shown = signature._classes.shown(self.name, field)
            yield from ((field, Fact(axis, Evidence.GRAPH)) for axis in shown)
        if not is_input:
            inputs = (
                m for m in signature.values() if m._value.is_graph_input() and is_fed(m._value)
            )
            facts = [(m.name, f, m.fact(f)) for m in inputs for f in fields]
            for name, field, fact in facts:
                if fact.value is not None:
                    yield from (
                        (field, f) for f in signature._classes.following(self.name, name, fact)
                    )
        for field in fields:
            yield from (
                (field, Fact(axis, Evidence.NAME)) for axis in named_axes(shape or (), field)
            )
        if is_input:
            yield from ((f, Fact(axis, Evidence.DEFAULT)) for f, axis in self._usual_axes())

    def _usual_axes(self) -> Iterator[tuple[str, int]]:
        """The batch comes first, and time is the last axis of a free size."""
        rank, free = len(self.shape or ()), free_axes(self.shape)
        is_per_step = self.role in _PER_STEP
        if self.role in _CARRIED:
            yield from ((BATCH, axis) for axis in free)
            return
        if rank > 1 or (rank and self.role is Role.LENGTHS):
            yield BATCH, 0
        if rank > 2 or (rank > 1 and (is_per_step or self.role is Role.IDS)):
            yield BATCH, 1
        yield from ((TIME, axis) for axis in reversed(range(rank) if is_per_step else free))
