"""A stream's state before its first step, and the return of single rows to it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.ports import Port
from executor.session import Session
from executor.shell import quoted
from interchange.errors import InputError, suggestion
from interchange.limits import check_tensor_size
from interchange.signatures import Meaning, Role
from interchange.signatures.axes import free_axes
from interchange.signatures.facts import remedy
from interchange.tensors import Array, to_array


class FirstState:
    """The first value of each state: as `given`, or the model's default, or zeros.

    If the model `spreads` its states to their sizes itself, a size that nothing tells starts as 1.
    """

    def __init__(
        self,
        session: Session,
        pairs: Mapping[str, str],
        given: Mapping[str, Any],
        *,
        spreads: bool = False,
    ) -> None:
        self._convert, known = session.check_feeds.convert, session.signature
        self._signature = known.updated(
            {name: {"source": out} for name, out in pairs.items() if known[name].source != out}
        )
        inputs = {value.name: value for value in session.model.graph.inputs}
        outputs = {port.name: port for port in session.outputs}
        self.data = [port for port in session.inputs if port.name not in pairs]
        """The inputs that are no state."""
        self._layouts = {
            name: _StateLayout(inputs[name], self._signature[name], outputs[output], spreads)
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
        fed = [p for p in self.data if p.shape and isinstance(data.get(p.name), np.ndarray)]
        for port in sorted(fed, key=lambda port: self._signature[port.name].is_marker)[:1]:
            meaning, array = self._signature[port.name], data[port.name]
            if meaning.batch_axis is not None:
                return int(array.shape[meaning.batch_axis])
            if array.ndim == 1 and free_axes(port.shape) and meaning.known("time_axis") is None:
                return len(array) if array.dtype.kind in "iu" else 1  # A token for each row.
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


class _StateLayout:
    """The axes and sizes of one state input."""

    def __init__(self, value: ir.Value, meaning: Meaning, output: Port, spreads: bool) -> None:
        self._spreads = spreads
        self.port = port = Port.of(value)
        self._value = value
        self._returned = output.shape if len(output.shape or ()) == len(port.shape or ()) else None
        self._batch_axis = meaning.known("batch_axis")
        self.growing_axis = meaning.time_axis if meaning.role is Role.CACHE else None
        """The axis along which a cache gets longer. It starts empty."""

    def first_value(self, sizes: Mapping[str, int], rows: int) -> Array:
        """The model's own default, or zeros. `sizes` has the named dimensions of the feeds."""
        if self.port.has_default and self._value.const_value is not None:
            return to_array(self._value.const_value)
        shape = [self._size(axis, sizes) for axis in range(len(self.port.shape or ()))]
        shape = [1 if size is None and self._spreads else size for size in shape]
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
        for axes in ([self._batch_axis], free_axes(self.port.shape), fitting):
            if len(found := [axis for axis in fitting if axis in axes]) == 1:
                return found[0]
        raise InputError(
            f"Cannot tell which axis of the state {name!r} {list(shape)} holds its {rows} rows. "
            f"Say which, as with {remedy(name, 'batch_axis', 0)}."
        )
