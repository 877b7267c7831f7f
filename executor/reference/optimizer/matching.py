"""Finding patterns among the steps of a plan.

A pattern is a tuple of an operator and the patterns of its inputs, a name that stands for any one
slot, or a number that stands for a float constant of that value.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from executor.reference.steps import Step

Pattern: TypeAlias = "tuple[Any, ...] | str | float"

# The types in which a rewrite changes nothing but the last digit.
FULL_FLOATS = frozenset(map(np.dtype, (np.float32, np.float64)))


@dataclass(frozen=True)
class Match:
    """The positions of the steps that a pattern covers, and the slots that its names stand for."""

    positions: frozenset[int] = frozenset()
    names: Mapping[str, int] = field(default_factory=dict)


class Flow:
    """Which step writes each slot, and which steps read it."""

    def __init__(
        self, steps: Sequence[Step], constants: Mapping[int, Any], outputs: Collection[int]
    ) -> None:
        self.steps = steps
        self.constants = constants
        self.outputs = frozenset(outputs)
        self.writer = {slot: at for at, step in enumerate(steps) for slot in step.targets}
        self.readers: defaultdict[int, list[int]] = defaultdict(list)
        for at, step in enumerate(steps):
            for slot in step.sources:
                self.readers[slot].append(at)

    def is_closed(self, positions: Collection[int]) -> bool:
        """Whether nothing else needs what these steps compute, but for the last one's result."""
        inner = (slot for at in sorted(positions)[:-1] for slot in self.steps[at].targets)
        return all(
            slot not in self.outputs and all(at in positions for at in self.readers[slot])
            for slot in inner
        )

    def matches(self, pattern: Pattern, slot: int, match: Match) -> Iterator[Match]:
        """Each way to extend a match so that the pattern describes what is in the slot."""
        if isinstance(pattern, str):
            if match.names.get(pattern, slot) == slot:
                yield Match(match.positions, {**match.names, pattern: slot})
        elif isinstance(pattern, float):
            if _is_number(self.constants.get(slot), pattern):
                yield match
        elif (at := self.writer.get(slot)) is not None:
            step, (kind, *inputs) = self.steps[at], pattern
            if step.kind == kind and len(step.targets) == 1 and len(step.sources) == len(inputs):
                extended = Match(match.positions | {at}, match.names)
                yield from self._all_match(inputs, step.sources, extended)
                if kind in ("Add", "Mul"):
                    yield from self._all_match(inputs, step.sources[::-1], extended)

    def _all_match(
        self, patterns: Sequence[Pattern], slots: Sequence[int], match: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield match
            return
        for partial in self.matches(patterns[0], slots[0], match):
            yield from self._all_match(patterns[1:], slots[1:], partial)


def _is_number(value: Any, number: float) -> bool:
    is_scalar = isinstance(value, np.ndarray) and value.size == 1 and value.dtype in FULL_FLOATS
    return is_scalar and bool(value == value.dtype.type(number))
