"""Remembers what follows from shapes alone, since most runs repeat the sizes of an earlier one.

Exporters spell the target of one Reshape in a handful of nodes. Each such group becomes one step,
which looks its result up by the shapes that it reads.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from executor.reference.program import RunState, subprogram
from executor.reference.steps import DISCARD, Step
from interchange.operators import traits_of

_MOST_STEPS = 24  # Groups may share steps, and each has its own copy of them.
_MOST_SIZES, _MOST_BYTES = 8, 2**12  # For each group.
_MOST_AXES = 64  # A constant with more elements is no shape.


def remember_sizes(
    steps: Sequence[Step], constants: Mapping[int, Any], outputs: Collection[int], float64: bool
) -> list[Step]:
    groups: dict[int, frozenset[int]] = {}  # For a slot, the positions of the steps behind it.
    readers: defaultdict[int, set[int]] = defaultdict(set)
    # What may be too large to remember, such as a mask, must not be made anew for each reader.
    large = {slot for slot, value in constants.items() if getattr(value, "size", 0) > _MOST_AXES}
    for at, step in enumerate(steps):
        varying = [slot for slot in step.sources if slot not in constants]
        for slot in varying:
            readers[slot].add(at)
        if (facts := traits_of(step.kind)).measures:
            groups[step.targets[0]] = frozenset()
        elif step.kind and len(step.targets) == 1 and varying and groups.keys() >= {*varying}:
            group = frozenset({at}).union(*(groups[slot] for slot in varying))
            if len(group) <= _MOST_STEPS:
                groups[step.targets[0]] = group
            if facts.sizes or not large.isdisjoint(step.sources):
                large.update(step.targets)
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        group = groups.get(step.targets[0] if step.targets else DISCARD, frozenset())
        if group and step.targets[0] not in wanted:
            continue
        parts = [steps[at] for at in sorted(group)]
        inner = large.intersection(part.targets[0] for part in parts[:-1])
        is_worth_it = len(parts) > 1 and all(readers[slot] <= group for slot in inner)
        kept.append(_remembering(parts, constants, float64) if is_worth_it else step)
        wanted.update(kept[-1].sources)
    return kept[::-1]


def _remembering(parts: list[Step], constants: Mapping[int, Any], float64: bool) -> Step:
    own = {slot for part in parts for slot in part.targets}
    read = dict.fromkeys(slot for part in parts for slot in part.sources)
    sources = tuple(slot for slot in read if slot not in own and slot not in constants)
    program = subprogram(parts, constants, sources, float64=float64)
    known: dict[tuple[bytes, ...], Any] = {}

    def compute(*shapes: Any) -> Any:
        key = tuple(map(np.ndarray.tobytes, shapes))
        if (result := known.get(key)) is None:
            (result,) = program.run(RunState(), shapes)
            if isinstance(result, np.ndarray) and result.nbytes <= _MOST_BYTES:
                if len(known) >= _MOST_SIZES:
                    known.clear()
                result = known[key] = result.copy()
                result.flags.writeable = False
        return result

    return Step(parts[-1].node, "shape arithmetic", compute, sources, parts[-1].targets)
