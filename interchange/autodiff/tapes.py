"""Saves a value on each trip of a Loop, and reads it back on each trip of the backward Loop."""

from collections.abc import Sequence
from typing import NamedTuple

from interchange.builder import op
from interchange.builder.types import Type
from interchange.builder.value import Value


class Entry(NamedTuple):
    """What saving one value adds to a loop: values to carry, and values to stack."""

    carried: Sequence[Value]
    stacked: Sequence[Value]


class Tape:
    """For a tensor that keeps its shape: the loop's own stacked output."""

    carried_count, stacked_count = 0, 1

    def __init__(self, of: Type) -> None:
        self.type = of

    def start(self) -> list[Value]:
        return [op.sequence_empty(dtype=self.type.dtype) for _ in range(self.carried_count)]

    def write(self, carried: Sequence[Value], value: Value) -> Entry:
        return Entry([], [value])

    def read(self, saved: Entry, trip: Value) -> Value:
        return op.gather(saved.stacked[0], trip)


class RaggedTape(Tape):
    """For a tensor whose shape may change: a sequence."""

    carried_count, stacked_count = 1, 0

    def write(self, carried: Sequence[Value], value: Value) -> Entry:
        return Entry([op.sequence_insert(carried[0], value)], [])

    def read(self, saved: Entry, trip: Value) -> Value:
        return op.sequence_at(saved.carried[0], trip)


class SequenceTape(Tape):
    """For a sequence. ONNX cannot nest them, so all elements go in one, with their bounds."""

    carried_count, stacked_count = 1, 2

    def write(self, carried: Sequence[Value], value: Value) -> Entry:
        start, count = op.sequence_length(carried[0]), op.sequence_length(value)
        return Entry([_extended(carried[0], value, 0, count)], [start, count])

    def read(self, saved: Entry, trip: Value) -> Value:
        start, count = (op.gather(bounds, trip) for bounds in saved.stacked)
        return _extended(self.start()[0], saved.carried[0], start, count)


def tape_for(of: Type, *, keeps_shape: bool) -> Tape:
    return SequenceTape(of) if of.container else Tape(of) if keeps_shape else RaggedTape(of)


def _extended(sequence: Value, source: Value, start: Value | int, count: Value) -> Value:
    def append(index: Value, going: Value, so_far: Value) -> list[Value]:
        return [going, op.sequence_insert(so_far, op.sequence_at(source, op.add(index, start)))]

    return op.loop(count, True, sequence, body=append)[0]
