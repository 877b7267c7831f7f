"""A stream's state before its first step, and the return of single rows to it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.ports import Port
from executor.sequences.roles import free_axes, input_value, known_axes, likely_axes, role
from executor.session import Session
from executor.shell import quoted
from interchange.errors import InputError, suggestion
from interchange.limits import check_tensor_size
from interchange.tensors import Array, to_array

_GROWING = re.compile(r"past|prev|cache|seq|total|time|len", re.IGNORECASE)


class FirstState:
    """The first value of each state: as `given`, or the model's default, or zeros."""

    def __init__(
        self, session: Session, pairs: Mapping[str, str], given: Mapping[str, Any]
    ) -> None:
        self._graph, self._convert = session.model.graph, session.check_feeds.convert
        inputs = {port.name: port for port in session.inputs}
        outputs = {port.name: port for port in session.outputs}
        self.data = [port for port in session.inputs if port.name not in pairs]
        """The inputs that are no state."""
        self._layouts = {
            name: _Layout(self._graph, inputs[name], outputs[output])
            for name, output in pairs.items()
        }
        self._given = self.converted(given)

    def converted(self, state: Mapping[str, Any]) -> dict[str, Array]:
        """A checked copy of some states."""
        for name in state:
            if name not in self._layouts:
                hint = suggestion(name, self._layouts)
                raise InputError(f"The stream has no state {name!r}. {hint}")
        return {n: np.array(self._convert(self._layouts[n].port, x)) for n, x in state.items()}

    def count_rows(self, data: Mapping[str, Array]) -> int:
        """The number of rows in one step's feeds."""
        graph = self._graph
        fed = [p for p in self.data if p.shape and isinstance(data.get(p.name), np.ndarray)]
        for port in sorted(fed, key=lambda port: role(graph, port) is not None)[:1]:
            batch, time = likely_axes(graph, port)
            if batch is not None:
                return int(data[port.name].shape[batch])
            if len(port.shape or ()) == 1 and time == 0 and known_axes(graph, port).time is None:
                return len(data[port.name]) if port.dtype and port.dtype.kind in "iu" else 1
        return 1

    def values(self, data: Mapping[str, Array], fed: Mapping[str, Array]) -> dict[str, Array]:
        """The state that suits the first step's data. What that step feeds of it comes first."""
        sizes = {
            name: size
            for port in self.data
            if port.shape and port.dtype and port.name in data
            for name, size in zip(port.shape, data[port.name].shape, strict=True)
            if isinstance(name, str)
        }
        given, rows = {**self._given, **fed}, self.count_rows(data)
        return {
            name: given[name] if name in given else layout.first_value(sizes, rows)
            for name, layout in self._layouts.items()
        }

    def restore_rows(self, state: Mapping[str, Array], chosen: Array, rows: int) -> None:
        """Writes the first values over the `chosen` rows of a state that has `rows` of them."""
        for name, value in state.items():
            layout = self._layouts[name]
            axis = layout.row_axis(value.shape, rows)
            default = layout.first_value({}, 1) if layout.port.has_default else 0
            first = np.broadcast_to(self._given.get(name, default), value.shape)
            value.swapaxes(0, axis)[chosen] = first.swapaxes(0, axis)[chosen]


class _Layout:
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
