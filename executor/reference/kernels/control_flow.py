"""If, Loop and Scan."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.kernels.arguments import checked_axis
from executor.reference.program import Subgraph
from executor.reference.registry import kernel
from interchange.errors import ExecutionError, LimitError
from interchange.graph.queries import declared_shape
from interchange.limits import check_deadline, check_tensor_size, check_trips
from interchange.tensors import Array


@kernel("If")
def if_(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return then_branch() if condition.item() else else_branch()


@kernel("Loop")
def loop(
    trip_count: Array | None = None, condition: Array | None = None, *state: Any, body: Subgraph
) -> tuple[Any, ...]:
    """A body that returns false stops the loop even when the node has no condition input."""
    most = np.inf if trip_count is None else trip_count.item()
    going = np.array(True) if condition is None else condition
    carried, trips = len(state), 0
    counter_rank = int(declared_shape(body.graph.inputs[0]) == (1,))  # As runtimes have it.
    columns: list[list[Array]] = [[] for _ in body.graph.outputs[1 + carried :]]
    while trips < most and going.item():
        check_trips(trips + 1)
        check_deadline()
        results = body(np.array(trips, np.int64, ndmin=counter_rank), going, *state)
        going, state = results[0], results[1 : 1 + carried]
        trips += 1
        for column, value in zip(columns, results[1 + carried :], strict=True):
            check_tensor_size((trips, *value.shape), value.dtype)
            column.append(value)
    if not trips:
        first = np.array(0, np.int64, ndmin=counter_rank)
        return *state, *_unscanned(body, 1 + carried, (first, going, *state))
    return *state, *map(np.stack, columns)


@kernel("Scan", since=9)
def scan(
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None,
    scan_input_directions: Sequence[int] | None,
    scan_output_axes: Sequence[int] | None,
    scan_output_directions: Sequence[int] | None,
) -> tuple[Array, ...]:
    state, scanned = _state_and_scanned(inputs, num_scan_inputs)
    reading = _layouts(len(scanned), scan_input_axes, scan_input_directions)
    writing = _layouts(
        len(body.graph.outputs) - len(state), scan_output_axes, scan_output_directions
    )
    sources = [
        np.moveaxis(x, checked_axis(axis, x.ndim), 0)[::step]
        for x, (axis, step) in zip(scanned, reading, strict=True)
    ]
    state, stacks = _scan_forward(body, state, sources)
    return *state, *(
        np.moveaxis(stack[::step], 0, checked_axis(axis, stack.ndim))
        for stack, (axis, step) in zip(stacks, writing, strict=True)
    )


@kernel("Scan", since=8)
def scan_8(
    lengths: Array | None,
    *inputs: Array,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None,
) -> tuple[Array, ...]:
    """Scans each row of a batch on its own. Past a row's length, its outputs are zeros."""
    state, scanned = _state_and_scanned(inputs, num_scan_inputs)
    batch, steps = scanned[0].shape[:2]
    if any(len(x) != batch for x in inputs) or any(x.shape[1] != steps for x in scanned):
        raise ValueError("the inputs must agree on the batch size and on the number of steps")
    counts = [steps] * batch if lengths is None else lengths.tolist()
    if len(counts) != batch or not all(0 <= count <= steps for count in counts):
        raise ValueError(f"there must be {batch} sequence lengths, each from 0 to {steps}")
    layouts = list(zip(scanned, _layouts(len(scanned), None, directions), strict=True))
    rows = [
        _scan_forward(
            body,
            [x[row, ...] for x in state],
            [x[row, :count][::step] for x, (_, step) in layouts],
        )
        for row, count in enumerate(counts)
    ]
    if not rows:
        probe = [np.zeros(x.shape[1:], x.dtype) for x in state]
        probe += [np.zeros(x.shape[2:], x.dtype) for x in scanned]
        empty = _unscanned(body, len(state), probe)
        return *state, *(x.reshape(0, steps, *x.shape[1:]) for x in empty)
    finals, stacks = (zip(*parts, strict=True) for parts in zip(*rows, strict=True))
    return *map(np.stack, finals), *(_padded_rows(column, steps) for column in stacks)


def _padded_rows(rows: Sequence[Array], steps: int) -> Array:
    longest = max(rows, key=len)
    result = np.zeros((len(rows), steps, *longest.shape[1:]), longest.dtype)
    if result.dtype == object:
        result.fill("")
    for target, row in zip(result, rows, strict=True):
        if len(row):
            target[: len(row)] = row
    return result


def _state_and_scanned(
    inputs: Sequence[Array], count: int
) -> tuple[Sequence[Array], Sequence[Array]]:
    if not 1 <= count <= len(inputs):
        raise ValueError(f"num_scan_inputs must be from 1 to {len(inputs)}, not {count}")
    return inputs[:-count], inputs[-count:]


def _layouts(
    count: int, axes: Sequence[int] | None, directions: Sequence[int] | None
) -> list[tuple[int, int]]:
    """For each scanned tensor, its axis and the step along it."""
    axes, directions = axes or (0,) * count, directions or (0,) * count
    if not len(axes) == len(directions) == count or not set(directions) <= {0, 1}:
        raise ValueError(f"each of {count} scanned tensors takes an axis and a direction, 0 or 1")
    return [(axis, 1 - 2 * reverse) for axis, reverse in zip(axes, directions, strict=True)]


def _scan_forward(
    body: Subgraph, state: Sequence[Array], sources: Sequence[Array]
) -> tuple[Sequence[Array], list[Array]]:
    """The final state and the stacked outputs of a scan along the first axis."""
    carried, steps = len(state), len(sources[0])
    if any(len(source) != steps for source in sources):
        raise ValueError(f"the scanned inputs differ in length: {list(map(len, sources))}")
    if not steps:
        blanks = (np.zeros(source.shape[1:], source.dtype) for source in sources)
        return state, _unscanned(body, carried, (*state, *blanks))
    check_trips(steps)
    stacks: list[Array] = []
    for step in range(steps):
        check_deadline()
        results = body(*state, *[source[step, ...] for source in sources])
        state = results[:carried]
        if not step:
            stacks = [_allocate_stack(steps, value) for value in results[carried:]]
        for stack, value in zip(stacks, results[carried:], strict=True):
            if value.shape != stack.shape[1:]:
                raise ValueError(f"a scan output changes its shape at step {step}")
            stack[step, ...] = value
    return state, stacks


def _allocate_stack(steps: int, first: Array) -> Array:
    check_tensor_size((steps, *first.shape), first.dtype)
    return np.empty((steps, *first.shape), first.dtype)


def _unscanned(body: Subgraph, first: int, probe: Sequence[Any]) -> list[Array]:
    """The scan outputs, from output `first` on, of a body that made no trip.

    They are empty, but have a type and further axes. What the body does not declare is learnt
    by trying it on `probe`. If even that fails, unknown sizes are 0.
    """
    outputs = body.graph.outputs[first:]
    if not all(map(_is_fully_declared, outputs)):
        with suppress(ExecutionError, LimitError):
            return [np.empty((0, *x.shape), x.dtype) for x in body.probe(*probe)[first:]]
        check_deadline()
    return list(map(_declared_empty, outputs))


def _is_fully_declared(value: ir.Value) -> bool:
    shape = declared_shape(value)
    return bool(value.dtype) and shape is not None and all(isinstance(s, int) for s in shape)


def _declared_empty(value: ir.Value) -> Array:
    if not value.dtype:
        raise ValueError(f"with no trips, the body must declare the type of {value.name!r}")
    sizes = (size if isinstance(size, int) else 0 for size in declared_shape(value) or ())
    return np.empty((0, *sizes), value.dtype.numpy())
