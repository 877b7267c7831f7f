"""The shape of each state before the first step, and which of its axes holds the rows."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from executor.sequences.roles import free_axes, input_value, known_axes, likely_axes, role
from executor.shell import quoted
from executor.signature import Port
from interchange.errors import InputError
from interchange.limits import check_tensor_size
from interchange.tensors import Array, to_array

_GROWING = re.compile(r"past|prev|cache|seq|total|time|len", re.IGNORECASE)


def batch_size(graph: ir.Graph, data: Sequence[Port], feeds: Mapping[str, Array]) -> int:
    """The number of rows in one step's feeds."""
    fed = [port for port in data if port.shape and isinstance(feeds.get(port.name), np.ndarray)]
    for port in sorted(fed, key=lambda port: role(graph, port) is not None)[:1]:
        batch, time = likely_axes(graph, port)
        if batch is not None:
            return int(feeds[port.name].shape[batch])
        if len(port.shape or ()) == 1 and time == 0 and known_axes(graph, port).time is None:
            return len(feeds[port.name]) if port.dtype and port.dtype.kind in "iu" else 1
    return 1


class StateLayout:
    """What the graph tells about one state input."""

    def __init__(self, graph: ir.Graph, port: Port, output: Port) -> None:
        self.port = port
        self._value = input_value(graph, port)
        self._returned = output.shape if len(output.shape or ()) == len(port.shape or ()) else None
        self._output = output.name
        self._batch_axis = known_axes(graph, port).batch
        self.growing_axis = self._find_growing_axis()

    def _find_growing_axis(self) -> int | None:
        """The axis along which a cache gets longer. It starts empty."""
        shape = self.port.shape or ()
        free = [axis for axis in free_axes(self.port) if axis != self._batch_axis]
        # A file may give both lengths one name, but what is returned joined is sure to grow.
        is_joined = any(
            node.op_type == "Concat" and node.outputs[0].name == self._output
            for node, _ in self._value.uses()
        )
        if self._returned and not is_joined:
            free = [a for a in free if shape[a] is None or shape[a] != self._returned[a]]
        for node, _ in self._value.uses():
            axis = node.attributes.get_int("axis") if node.op_type == "Concat" else None
            if axis is not None and shape and axis % len(shape) in free:
                return axis % len(shape)
        named = [axis for axis in free if _GROWING.search(str(shape[axis] or ""))]
        if named:
            return named[0]
        is_cache = "past" in self.port.name.lower() and len(shape) >= 3
        return len(shape) - 2 if is_cache and len(shape) - 2 in free else None

    def first_value(self, sizes: Mapping[str, int], rows: int) -> Array:
        """The model's own default, or zeros. `sizes` has the named dimensions of the feeds."""
        if self.port.has_default and self._value.const_value is not None:
            return to_array(self._value.const_value)
        shape = [self._size(axis, sizes) for axis in range(len(self.port.shape or ()))]
        unknown = [axis for axis, size in enumerate(shape) if size is None]
        if self._batch_axis in unknown:
            unknown.remove(self._batch_axis)
        elif self._batch_axis is None:
            unknown = unknown[1:]
        if unknown or self.port.shape is None:
            raise InputError(
                f"The model does not say how large its state {self.port.name!r} "
                f"({self.port.describe()}) is at the start. Give the first value with "
                f"-i {quoted(f'{self.port.name}=FILE')} (in Python, "
                f"initial={{{self.port.name!r}: array}})."
            )
        full = [rows if size is None else size for size in shape]
        check_tensor_size(full, np.dtype(self.port.dtype))
        return np.zeros(full, self.port.dtype)

    def _size(self, axis: int, sizes: Mapping[str, int]) -> int | None:
        if axis == self.growing_axis:
            return 0
        for shape in (self.port.shape, self._returned):
            size = shape[axis] if shape else None
            if isinstance(size, int) or size in sizes:
                return sizes[size] if isinstance(size, str) else size
        return None

    def row_axis(self, shape: tuple[int, ...], rows: int) -> int:
        """The axis on which single rows of the state can be reset."""
        name = self.port.name
        if self.growing_axis is not None:
            raise InputError(
                f"The state {name!r} is a cache whose rows all have one length, so no single row "
                "can be reset. Reset the whole stream, or hide that row's past with the mask."
            )
        fitting = [axis for axis, size in enumerate(shape) if size == rows]
        for axes in ([self._batch_axis], free_axes(self.port), fitting):
            if len(found := [axis for axis in fitting if axis in axes]) == 1:
                return found[0]
        raise InputError(
            f"Cannot tell which axis of the state {name!r} {list(shape)} holds its {rows} rows. "
            "Give that dimension the name 'batch' in the model."
        )
