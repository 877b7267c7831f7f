"""Loops and scans as each other, or unrolled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interchange.autodiff.axes import count_up, known_integers, scalar
from interchange.builder import op
from interchange.builder.closed_scan import closed
from interchange.builder.expression import Call
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import constant
from interchange.builder.replay import replay
from interchange.builder.sizes import rank_of, size_of, static_shape
from interchange.builder.value import Value
from interchange.ops.shape import stack
from interchange.transforms.forms.general import Results
from interchange.transforms.forms.indexing import flipped
from interchange.transforms.rewriting import equivalent

_MOST_UNROLLED = 64


def _never_breaks(call: Call, going: Value | None) -> bool:
    """Whether only the trip count ends a Loop."""
    if going is None:
        return True
    start, after = exact_value(going.term), replay(call.bodies[0], *_placeholders(call))[0]
    return bool(start is not None and start.all() and np.all(exact_value(after.term)))


def _placeholders(call: Call) -> list[Value]:
    return [
        constant(0, np.int64),
        constant(True),
        *(Value(term) for term in call.inputs[2:] if term),
    ]


@equivalent("Loop")
def unrolled_loop(
    count: Value | None, going: Value | None, *state: Value, call: Call, body: Any
) -> Results:
    """unrolled"""
    trips = known_integers(count)
    if not trips or not 0 <= trips[0] <= _MOST_UNROLLED or not _never_breaks(call, going):
        return None
    carried, rows = list(state), list[Sequence[Value]]()
    for trip in range(max(trips[0], 1)):  # With no trips, one still gives the shapes of the rows.
        _, *results = replay(body, constant(trip, np.int64), constant(True), *carried)
        carried, rows = results[: len(state)], [*rows, results[len(state) :]]
    stacks = [stack(own) for own in zip(*rows, strict=True)]
    if not trips[0]:
        return [*map(op.identity, state), *(op.slice(y, [0], [0], [0]) for y in stacks)]
    return [*carried, *stacks]


@equivalent("Loop")
def as_scan(
    count: Value | None, going: Value | None, *state: Value, call: Call, body: Any
) -> Results:
    """as a Scan over its trips"""
    keeps_shapes = all(static_shape(x) is not None for x in map(Value, call.outputs[: len(state)]))
    if count is None or not keeps_shapes or not _never_breaks(call, going):
        return None
    trips = op.reshape(count, [])

    def step(*arguments: Value) -> list[Value]:
        """A Scan needs one trip, which is undone if it was not asked for."""
        *old, trip = arguments
        _, *results = replay(body, trip, constant(True), *old)
        kept = [op.where(trip < trips, a, b) for a, b in zip(results, old, strict=False)]
        return [*kept, *results[len(old) :]]

    results = op.scan(*state, count_up(op.max(trips, 1)), num_scan_inputs=1, body=step)
    ends = op.unsqueeze(op.max(trips, 0), [0])
    return [*results[: len(state)], *(op.slice(y, [0], ends, [0]) for y in results[len(state) :])]


@equivalent("Scan")
def without_outer_values(*inputs: Value, call: Call, **_: Any) -> Results:
    """with the outer values that its body reads passed in"""
    return closed(list(map(Value, call.outputs))) if call.captures else None


@equivalent("Scan")
def with_results_of_its_own(*inputs: Value, body: Any, **settings: Any) -> Results:
    """with results that nothing else in its body reads"""
    return op.scan(*inputs, body=lambda *x: list(map(op.identity, replay(body, *x))), **settings)


def _plain_scan(inputs: Sequence[Value], call: Call, run: Any) -> Results:
    """`run` takes the state and the series, and works forwards along the first axes."""
    count = len(inputs) - call.attributes["num_scan_inputs"]

    def settings(side: str, at: int) -> list[int]:
        given = (call.attributes.get(f"scan_{side}_{name}") for name in ("axes", "directions"))
        return [each[at] if each else 0 for each in given]

    if not all(map(rank_of, inputs[count:])):
        return None
    series = []
    for at, x in enumerate(inputs[count:]):
        axis, is_reversed = settings("input", at)
        series.append((flipped(x, axis) if is_reversed else x).movedim(axis, 0))
    results = run(list(inputs[:count]), series)
    if results is None or not all(map(rank_of, results[count:])):
        return None
    results = list(results)
    for at, y in enumerate(results[count:]):
        axis, is_reversed = settings("output", at)
        results[count + at] = (flipped(y, 0) if is_reversed else y).movedim(0, axis)
    return results


@equivalent("Scan")
def forwards_on_the_first_axis(
    *inputs: Value, call: Call, body: Any, num_scan_inputs: int, **axes: Any
) -> Results:
    """forwards along the first axis, between flips and transposes"""

    def run(state: list[Value], series: list[Value]) -> Sequence[Value]:
        return op.scan(
            *state, *series, num_scan_inputs=len(series), body=lambda *x: replay(body, *x)
        )

    return _plain_scan(inputs, call, run) if any(map(any, axes.values())) else None


@equivalent("Scan")
def as_loop(*inputs: Value, call: Call, body: Any, **_: Any) -> Results:
    """as a Loop"""

    def run(state: list[Value], series: list[Value]) -> Sequence[Value]:
        def step(trip: Value, going: Value, *carried: Value) -> list[Value]:
            return [going, *replay(body, *carried, *(op.gather(x, trip) for x in series))]

        return op.loop(scalar(size_of(series[0], 0)), True, *state, body=step)

    return _plain_scan(inputs, call, run)


@equivalent("Scan")
def unrolled_scan(*inputs: Value, call: Call, body: Any, **_: Any) -> Results:
    """unrolled"""

    def run(state: list[Value], series: list[Value]) -> Results:
        steps, rows = size_of(series[0], 0), list[Sequence[Value]]()
        if not isinstance(steps, int) or not 0 < steps <= _MOST_UNROLLED:
            return None
        for step in range(steps):
            results = replay(body, *state, *(op.gather(x, step) for x in series))
            state, rows = list(results[: len(state)]), [*rows, results[len(state) :]]
        return [*state, *(stack(own) for own in zip(*rows, strict=True))]

    return _plain_scan(inputs, call, run)
