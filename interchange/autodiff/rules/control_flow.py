"""Gradients of If, Scan and Loop. Each is the same kind of node, run backwards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from interchange.autodiff.backward import MissingRulesError
from interchange.autodiff.backward_step import (
    BackwardStep,
    Given,
    in_trial,
    placeholder,
    split_at,
    spread,
    take,
    trial_gradients,
)
from interchange.autodiff.cotangents import or_zeros
from interchange.autodiff.pullback import noise_types, pull_back, run_forward, supersede
from interchange.autodiff.registry import Gradients, vjp
from interchange.autodiff.tapes import Entry, Tape, tape_for
from interchange.builder import op
from interchange.builder.closed_scan import closed
from interchange.builder.expression import Body, Call
from interchange.builder.leaves import constant
from interchange.builder.sizes import reshape_like
from interchange.builder.types import Type
from interchange.builder.value import Value


@vjp("If")
def if_(
    g: Given,
    y: Given,
    condition: Value,
    *,
    then_branch: Body,
    else_branch: Body,
    call: Call,
    needed: Sequence[bool],
    masked: bool,
) -> Gradients:
    wanted = [term for term in compress(call.operands, needed) if term]
    noise = _branch_noise(call, condition, then_branch, else_branch)

    missing: list[str] = []

    def backward(branch: Body) -> list[Value]:
        try:
            found = pull_back(branch, [], noise[branch], g, set(wanted), masked)
        except MissingRulesError as error:
            missing.extend(error.nodes)  # The other branch may have more.
            found = {}
        return [or_zeros(found.get(term), Value(term)) for term in wanted]

    results = op.if_(
        condition,
        then_branch=lambda: backward(then_branch),
        else_branch=lambda: backward(else_branch),
    )
    if missing:
        raise MissingRulesError(missing)
    return spread(results, needed)


def _branch_noise(call: Call, condition: Value, *branches: Body) -> Mapping[Body, Sequence[Value]]:
    types = {branch: noise_types(branch) for branch in branches}
    if not any(types.values()):
        return dict.fromkeys(branches, ())

    def forward(taken: Body) -> list[Value]:
        results, drawn = run_forward(taken, [])
        for branch in branches:
            results += drawn if branch is taken else map(placeholder, types[branch])
        return results

    outputs = op.if_(
        condition,
        then_branch=lambda: forward(branches[0]),
        else_branch=lambda: forward(branches[1]),
    )
    supersede(call, outputs)
    rest = iter(outputs[len(call.outputs) :])
    return {branch: take(rest, len(types[branch])) for branch in branches}


@vjp("Scan")
def scan(
    g: Given,
    y: Sequence[Value],
    *inputs: Value,
    call: Call,
    needed: Sequence[bool],
    masked: bool,
    body: Body,
    num_scan_inputs: int,
    **layout: Sequence[int],
) -> Gradients:
    if in_trial.get():
        return trial_gradients(call, g, needed)
    count = len(inputs) - num_scan_inputs
    carried = list(zip(body.arguments[:count], body.results, strict=False))
    wanted = compress((*body.arguments, *call.captures), needed)
    step = BackwardStep(body, carried, body.results[count:], wanted, masked)
    used = step.used_residuals(g[count:])
    scanned = _orders(layout, "input", num_scan_inputs)
    emitted = _orders(layout, "output", len(y) - count)

    # The scanned inputs are residuals that exist already. The forward pass saves the others.
    is_scanned = [count <= index < len(inputs) for index in range(len(used))]
    is_saved = [a and not b for a, b in zip(used, is_scanned, strict=True)]
    sources: list[Any] = spread(zip(inputs[count:], scanned, strict=True), is_scanned)
    if any(is_saved):

        def forward(*arguments: Value) -> list[Value]:
            results, noise = run_forward(body, arguments)
            return [*results, *compress([*arguments, *noise], is_saved)]

        orders = emitted + [(0, 0)] * sum(is_saved)
        outputs = _scan(inputs[:count], inputs[count:], scanned, forward, orders)
        supersede(call, outputs)
        for index, stack in zip(np.flatnonzero(is_saved), outputs[len(y) :], strict=True):
            sources[index] = stack, (0, 0)

    is_given = [gradient is not None for gradient in g[count:]]
    # With nothing else to step through, an input still sets the number of steps.
    used[count] = used[count] or not (any(used) or any(is_given))
    sequences = [
        *compress(sources, used),
        *compress(zip(g[count:], emitted, strict=True), is_given),
    ]
    state = step.initial_state(g[:count], y[:count])
    is_wanted = needed[count : len(inputs)]

    def backward(*arguments: Value) -> list[Value]:
        current, rest = split_at(arguments, len(state))
        saved, given = split_at(rest, sum(used))
        after, found = step.run(current, step.restored(saved, used), spread(given, is_given))
        return [*after, *(found[term] for term in compress(body.arguments[count:], is_wanted))]

    values, orders = zip(*sequences, strict=True)
    g_orders = _reversed(compress(scanned, is_wanted))
    results = _scan(state, values, _reversed(orders), backward, g_orders)
    g_initial, g_captures = step.operand_gradients(results[: len(state)], call)
    return [*g_initial, *spread(results[len(state) :], is_wanted), *g_captures]


def _orders(layout: Mapping[str, Sequence[int]], side: str, count: int) -> list[tuple[int, int]]:
    """The axis and the direction of each scanned input or output."""
    axes, directions = (
        layout.get(f"scan_{side}_{key}", [0] * count) for key in ("axes", "directions")
    )
    return list(zip(axes, directions, strict=True))


def _reversed(orders: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(axis, 1 - direction) for axis, direction in orders]


def _scan(
    state: Sequence[Value],
    sequences: Sequence[Value],
    input_orders: Sequence[tuple[int, int]],
    body: Any,
    output_orders: Sequence[tuple[int, int]],
) -> Sequence[Value]:
    layout = {
        f"scan_{side}_{key}": column
        for side, orders in (("input", input_orders), ("output", output_orders))
        for key, column in zip(("axes", "directions"), zip(*orders, strict=True), strict=False)
        if any(column)
    }
    return closed(op.scan(*state, *sequences, body=body, num_scan_inputs=len(sequences), **layout))


@vjp("Loop")
def loop(
    g: Given,
    y: Sequence[Value],
    *inputs: Any,
    call: Call,
    needed: Sequence[bool],
    masked: bool,
    body: Body,
) -> Gradients:
    if in_trial.get():
        return trial_gradients(call, g, needed)
    limit, condition, *initial = (*inputs, None) if len(inputs) == 1 else inputs
    count = len(initial)
    carried = list(zip(body.arguments[2:], body.results[1:], strict=False))
    formals = (*body.arguments[: len(inputs)], *call.captures)
    step = BackwardStep(body, carried, body.results[1 + count :], compress(formals, needed), masked)
    # The trip number and the condition need no saving.
    is_saved = [False, False, *step.used_residuals(g[count:])[2:]]
    first_types = [None, None, *(value.type for value in initial), *[None] * len(is_saved)]
    tapes = [
        tape_for(of, keeps_shape=_keeps_shape(of, first))
        for of, first in compress(zip(step.residual_types, first_types, strict=False), is_saved)
    ]

    def forward(trip: Value, going: Value, *state: Value) -> list[Value]:
        arguments = [trip, going, *state[:count]]
        results, noise = run_forward(body, arguments)
        rest = iter(state[count + 1 :])
        entries = [
            tape.write(take(rest, tape.carried_count), value)
            for tape, value in zip(tapes, compress([*arguments, *noise], is_saved), strict=True)
        ]
        kept, emitted = split_at(results, 1 + count)
        kept += [op.add(trip, 1), *(value for entry in entries for value in entry.carried)]
        return [*kept, *emitted, *(value for entry in entries for value in entry.stacked)]

    starts = [constant(0), *(value for tape in tapes for value in tape.start())]
    outputs = op.loop(limit, condition, *initial, *starts, body=forward)
    finals, (trips, *rest) = split_at(outputs, count)
    tape_ends, stacks = split_at(rest, len(starts) - 1)
    supersede(call, [*finals, *stacks[: len(y) - count]] or outputs)
    saved = _entries(tapes, iter(tape_ends), iter(stacks[len(y) - count :]))

    def backward(done: Value, going: Value, *state: Value) -> list[Value]:
        trip = op.sub(op.sub(trips, 1), done)
        read = [tape.read(entry, trip) for tape, entry in zip(tapes, saved, strict=True)]
        is_on = reshape_like(going, Value(body.arguments[1]))
        residuals = step.restored([trip, is_on, *read], [True, True, *is_saved[2:]])
        given = [None if stack is None else op.gather(stack, trip) for stack in g[count:]]
        return [going, *step.run(state, residuals, given)[0]]

    results = op.loop(trips, True, *step.initial_state(g[:count], y[:count]), body=backward)
    g_initial, g_captures = step.operand_gradients(results, call)
    return [*[None] * (len(inputs) - count), *g_initial, *g_captures]


def _keeps_shape(inside: Type, first: Type | None) -> bool:
    if inside.shape is None:
        return False
    return inside == first or all(isinstance(size, int) for size in inside.shape)


def _entries(tapes: Sequence[Tape], ends: Iterator[Value], stacks: Iterator[Value]) -> list[Entry]:
    return [Entry(take(ends, t.carried_count), take(stacks, t.stacked_count)) for t in tapes]
