"""Operators that carry something along time themselves: cells, Scan and CumSum."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from interchange.builder import op
from interchange.builder.calls import assume
from interchange.builder.expression import Origin, ancestors
from interchange.builder.leaves import constant
from interchange.builder.sizes import as_shape, filled, size_of
from interchange.builder.value import Value
from interchange.operators import traits
from interchange.transforms.streaming.rules.local import beside
from interchange.transforms.streaming.signals import Final, ObstacleError, Signal, unfollowed
from interchange.transforms.streaming.site import Site, is_in_time, streams, value_of
from interchange.transforms.streaming.step import cut, remembering, select

_FORWARD = "Use a layer that only runs forwards"


def _recurrence(
    site: Site,
    signals: Sequence[Signal],
    initial: Sequence[Value],
    run: Callable[[Sequence[Value], Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]],
    axes: Sequence[int],
    *,
    starts_at_zero: bool = False,
) -> tuple[list[Final], list[Signal]]:
    """`run` takes states and sequences, and gives states and sequences with time on `axes`."""
    step, signals = site.step, site.joined(signals)
    x = signals[0]
    if x.fold:
        raise unfollowed("runs along an axis that time shares with another")
    carried = [step.state(first) for first in initial]
    states = [value for value, _ in carried]
    start, count = step.start(x), step.count(x.rate)
    if not starts_at_zero:
        has_begun = op.greater(start, 0)
        states = [select(has_begun, *pair) for pair in zip(states, initial, strict=True)]
    if not x.delay and not step.sees_end:
        finals, results = run(states, [signal.value for signal in signals])
    else:
        # Junk must not reach the state. A step of nothing else still runs one element, since
        # runtimes fail on an empty sequence, and then the old state stays.
        low = op.max(op.neg(start), 0)
        high = op.min(op.sub(step.size(x.length), start), count) if step.sees_end else count
        is_real, low = op.less(low, high), op.min(low, op.sub(count, 1))
        high = op.max(high, op.add(low, 1))
        finals, results = run(states, [cut(s.value, s.axis, low, high) for s in signals])
        finals = [select(is_real, *pair) for pair in zip(finals, states, strict=True)]
        widths = as_shape([low, op.sub(count, high)])
        results = [op.pad(y, widths, None, [a]) for y, a in zip(results, axes, strict=True)]
    finals = [assume(final, first.type) for final, first in zip(finals, initial, strict=True)]
    for (_, state), final in zip(carried, finals, strict=True):
        state.following = final
    site.known.awaited.append(replace(x, span=remembering(x.span)))
    timing = x.length, x.delay, remembering(x.span)
    found = zip(results, axes, strict=True)
    return list(map(Final, finals)), [Signal(y, axis % y.ndim, *timing) for y, axis in found]


def _is_zero(x: Value | None) -> bool:
    while x is not None and (call := x.term.call) and list(traits(call).moves[:2]) == [0]:  # type: ignore[index]
        x = Value(call.inputs[0])  # type: ignore[arg-type]
    if x is None:
        return True
    if call is not None:
        fill = call.attributes.get("value", 0)
        return list(traits(call).sizes) == [0] and not call.bodies and not fill
    return (
        x.term.origin is not Origin.INPUT
        and x.term.stored is not None
        and not x.term.stored.__array__().any()
    )


@streams("GRU LSTM RNN")
def cell(site: Site, x: Any, *_: Any) -> Any:
    layout, slots = site.get("layout", 0), traits(site.call).states
    inputs = [*site.operands, *[None] * 8][: max(len(site.operands), slots[-1].input + 1)]
    if not isinstance(x, Signal):
        raise unfollowed("has a first state or weights that follow time")
    if x.axis != layout:  # Time is its batch, and it runs along something else.
        batch = 0 if layout else 1
        states = {slot.input for slot in slots}

        def place(position: int, axis: int) -> int | None:
            return 2 * batch if axis == batch and position in {0, *states} else None

        return site.local(place, later={slot.output: batch for slot in slots})
    if (direction := site.get("direction", "forward")) != "forward":
        raise ObstacleError(f"is {direction}, so each result depends on later samples", _FORWARD)
    if inputs[4] is not None:
        _check_full(site, x)
    if any(map(is_in_time, inputs[1:])):
        raise unfollowed("computes its first state from the inputs, at every run")
    hidden, rows = site.known.shape(site.operands[2])[2], size_of(x.value, 1 - layout)
    zeros = filled(as_shape([rows, 1, hidden] if layout else [1, rows, hidden]), 0, x.value.dtype)
    given = [inputs[slot.input] for slot in slots]

    def run(states: Sequence[Value], sequences: Sequence[Value]) -> Any:
        changed = {0: sequences[0], 4: None}
        changed |= {slot.input: state for slot, state in zip(slots, states, strict=True)}
        full = replace(site.call, outputs=site.call.outputs[:1] * (1 + len(slots)))
        y, *finals = Site(full, site.step, site.known).run(
            *(changed.get(at, value) for at, value in enumerate(inputs))
        )
        return finals, [y]

    initial = [
        zeros if first is None or _is_zero(first) else assume(first, zeros.type) for first in given
    ]
    are_zero = all(first is zeros for first in initial)
    finals, results = _recurrence(site, [x], initial, run, [layout], starts_at_zero=are_zero)
    return [*results, *finals][: len(site.call.outputs)]


def _check_full(site: Site, x: Signal) -> None:
    """Every row of a stream lasts as long as the series, so its lengths are not needed."""
    lengths = site.operands[4]
    if isinstance(lengths, Value) and 4 not in site.unread and x.length.values == (0, 1):
        terms, calls = ancestors([lengths.term])
        if all(traits(call).moves for call in calls) and terms[0].origin is Origin.INPUT:
            return
    elif 4 in site.unread and set(site.elements(4)) == {x.length}:
        return
    raise unfollowed("takes lengths that are not those of the series")


@streams("Scan")
def scan(site: Site, *operands: Any) -> Any:
    scanned = site.get("num_scan_inputs")
    initial, sequences = operands[:-scanned], operands[-scanned:]
    along = zip(sequences, site.get("scan_input_axes", [0] * scanned), strict=True)
    if any(map(is_in_time, initial)) or not all(
        isinstance(x, Signal) and x.axis == axis % x.value.ndim for x, axis in along
    ):
        raise unfollowed("runs along something other than time")
    if any((*site.get("scan_input_directions", ()), *site.get("scan_output_directions", ()))):
        raise ObstacleError("is reverse, so each result depends on later samples", _FORWARD)

    def run(states: Sequence[Value], values: Sequence[Value]) -> Any:
        results = site.run(*states, *values)
        return results[: len(initial)], results[len(initial) :]

    axes = site.get("scan_output_axes", [0] * (len(site.call.outputs) - len(initial)))
    are_zero = all(map(_is_zero, initial))
    finals, results = _recurrence(site, sequences, initial, run, axes, starts_at_zero=are_zero)
    return [*finals, *results]


@streams("CumSum")
def cumulative_sum(site: Site, x: Any, _: Any) -> Any:
    axis = site.numbers(1)[0] % value_of(x).ndim
    if not isinstance(x, Signal) or axis != x.axis or x.fold:
        return site.local(beside(x, [axis]))
    if site.get("reverse"):
        raise ObstacleError("is reverse, so each result depends on later samples", _FORWARD)
    total, state = site.step.state(x.value, {axis: 1})
    # With the total in front, the terms are added in the order of a whole run.
    terms = op.concat(total, site.step.masked(x, after=False), axis=axis)
    sums = op.cum_sum(terms, constant(axis))
    state.following = cut(sums, axis, -1)
    y = cut(sums, axis, 0, -1) if site.get("exclusive") else cut(sums, axis, 1)
    return Signal(y, axis, x.length, x.delay, remembering(x.span))
