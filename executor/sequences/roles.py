"""What a model's inputs and their axes are for, by their names and by what reads them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from executor.ports import Port
from interchange.builder.lifting import Lifter, lift_input
from interchange.errors import ModelError
from interchange.tensors import Array
from interchange.transforms.state import is_cell

Role: TypeAlias = Literal["lengths", "mask", "padding", "positions", "segments"]

_BATCH = re.compile(r"batch|^(b|n|bs|rows)$", re.IGNORECASE)
_TIME = re.compile(r"time|seq|len|frames|samples|steps|tokens|^[tsl]$", re.IGNORECASE)
_ROLES: dict[Role, str] = {
    "padding": r"pad\w*_mask",
    "mask": r"mask",
    "positions": r"position",
    "segments": r"token_type|segment",
    "lengths": r"(^|_|seq)len(s|gths?)?(_|$)",
}
# These leave the leading axes of any input, or of their first, where they are.
_COMBINING = frozenset({"Add", "Concat", "Div", "Mul", "Sub"})
_KEEPING_AXES = frozenset(
    {"Abs", "Cast", "Clip", "Dropout", "Elu", "Gelu", "Identity", "LayerNormalization", "LeakyRelu"}
    | {"Log", "MatMul", "PRelu", "Relu", "Sigmoid", "Slice", "Softplus", "Split", "Tanh"}
)
_NEW = -1


class Arrival(NamedTuple):
    """An input's way into a recurrent cell."""

    cell: ir.Node
    position: int
    axes: tuple[int, ...]
    """The axis of the input that becomes each axis there, or `_NEW`."""


def arrivals(value: ir.Value, rank: int) -> Iterator[Arrival]:
    """The cells that a tensor reaches on a way along which its axes can be followed."""
    pending, seen = [(value, tuple(range(rank)))], {value}
    while pending:
        value, axes = pending.pop()
        for node, position in value.uses():
            if is_cell(node):
                yield Arrival(node, position, axes)
            elif (after := _axes_after(node, position, axes)) is not None:
                pending += [(output, after) for output in node.outputs if output not in seen]
                seen.update(node.outputs)


def _axes_after(node: ir.Node, position: int, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    if node.op_type == "Transpose":
        order = node.attributes.get_ints("perm") or range(len(axes))[::-1]
        return tuple(axes[axis] for axis in order) if len(order) == len(axes) else None
    if node.op_type == "Gather" and position == 1 and not node.attributes.get_int("axis"):
        return (*axes, _NEW)  # an embedding
    if node.op_type == "Unsqueeze" and position == 0 and (added := _added_axes(node)):
        rank, rest = len(axes) + len(added), iter(axes)
        places = {axis % rank for axis in added}
        return tuple(_NEW if axis in places else next(rest, _NEW) for axis in range(rank))
    is_kept = node.op_type in _COMBINING or (position == 0 and node.op_type in _KEEPING_AXES)
    return axes if is_kept else None


def _added_axes(node: ir.Node) -> list[int]:
    given = node.inputs[1] if len(node.inputs) > 1 else None
    tensor = None if given is None else ir.convenience.get_const_tensor(given)
    axes = node.attributes.get_ints("axes", ()) if tensor is None else tensor.numpy().ravel()
    return [int(axis) for axis in axes]


class Axes(NamedTuple):
    """An input's batch and time axes, each None where nothing tells."""

    batch: int | None
    time: int | None


def known_axes(graph: ir.Graph, port: Port) -> Axes:
    """The axes as a recurrent cell reads them, or else as their names say."""
    shape = port.shape or ()
    for cell, position, axes in arrivals(input_value(graph, port), len(shape)):
        batch_first = cell.attributes.get_int("layout", 0)
        if len(axes) == 3 and position in (0, 5, 6) and axes[:2] != (_NEW, _NEW):
            batch, other = (None if axis == _NEW else axis for axis in axes[:2])
            batch, other = (batch, other) if batch_first else (other, batch)
            return Axes(batch, other if position == 0 else None)
    batch_axis = _named(port, _BATCH, None)
    if batch_axis and batch_axis == len(shape) - 1 and str(shape[-1]).lower() == "n":
        batch_axis = None  # At the end, N counts samples.
    named = Axes(batch_axis, _named(port, _TIME, batch_axis))
    return _axes_by_size(graph, port) if named == (None, None) else named


def _axes_by_size(graph: ir.Graph, port: Port) -> Axes:
    """The axes whose sizes a cell gets as its batch and time, on any way, such as a Reshape."""
    cell = next(filter(is_cell, graph), None)
    if cell is None or cell.inputs[0] is None or len(free_axes(port)) < 2:
        return Axes(None, None)
    values = {value: lift_input(value, ir_version=4) for value in graph.inputs}
    with suppress(ModelError):  # What was lifted before a node that cannot be may be enough.
        Lifter(graph.opset_imports).lift(graph, values)
    sizes = values[input_value(graph, port)].type.shape or ()
    read = values[cell.inputs[0]].type.shape if cell.inputs[0] in values else None
    time, batch = (
        sizes.index(size) if isinstance(size, str) and size in sizes else None
        for size in (read or (None, None))[:2]
    )
    return Axes(time, batch) if cell.attributes.get_int("layout", 0) else Axes(batch, time)


def likely_axes(graph: ir.Graph, port: Port) -> Axes:
    """The known axes, and otherwise the first for the batch and the last free one for time."""
    batch, time = known_axes(graph, port)
    rank = len(port.shape or ())
    if batch is None and rank > 1:
        batch = 0 if time != 0 else 1 if rank > 2 else None
    if time is None:
        time = max((axis for axis in free_axes(port) if axis != batch), default=None)
    return Axes(batch, time)


def _named(port: Port, pattern: re.Pattern[str], taken: int | None) -> int | None:
    names = [(axis, size) for axis, size in enumerate(port.shape or ()) if isinstance(size, str)]
    return next((axis for axis, name in names if axis != taken and pattern.search(name)), None)


def free_axes(port: Port) -> list[int]:
    return [axis for axis, size in enumerate(port.shape or ()) if not isinstance(size, int)]


def input_value(graph: ir.Graph, port: Port) -> ir.Value:
    return next(value for value in graph.inputs if value.name == port.name)


def role(graph: ir.Graph, port: Port) -> Role | None:
    """What an input says about the sequences beside it, if it is of that kind."""
    if port.dtype is None:
        return None
    rank = len(port.shape or ())
    is_integer = port.dtype.kind in "iu"
    if is_integer and any(way.position == 4 for way in arrivals(input_value(graph, port), rank)):
        return "lengths"
    found = next(
        (r for r, pattern in _ROLES.items() if re.search(pattern, port.name.lower())), None
    )
    if found == "lengths":
        return found if rank <= 1 or (port.shape or ())[1:] == (1,) else None
    return found if rank in (1, 2) and (is_integer or found in ("mask", "padding")) else None


def filled(port: Port, kind: Role, lengths: Array, width: int, *, start: int = 0) -> Array:
    """The value of such an input, for rows of these lengths that are padded to `width`.

    `start` tokens have gone before: positions go on from there, and a mask covers them too.
    """
    rank = len(port.shape) if port.shape is not None else 2 - (kind == "lengths")
    if kind == "lengths":
        return lengths.reshape([-1, 1][:rank]).astype(port.dtype)
    if kind in ("mask", "padding"):
        values = (np.arange(-start, width) < lengths[:, None]) == (kind == "mask")
    else:
        steps = np.arange(start, start + width) if kind == "positions" else np.zeros(width)
        values = np.tile(steps, (len(lengths), 1))
    values = values[0] if rank == 1 else values.T if _named(port, _BATCH, None) == 1 else values
    return np.ascontiguousarray(values, port.dtype)
