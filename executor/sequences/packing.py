"""Pads and stacks samples into the feeds of one batch."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from executor.conversion import as_array
from executor.data.markers import filled
from executor.feeds import unknown_input
from executor.ports import Port
from executor.session import Session
from interchange.errors import InputError, listing
from interchange.signatures import Role
from interchange.tensors import Array, describe_tensor

Sample: TypeAlias = dict[str, Array]


class Packer:
    """Knows the axes of the inputs that `example`, like every sample, has values for."""

    def __init__(
        self, session: Session, example: Any, feeds: Mapping[str, Any], pad_value: float
    ) -> None:
        ports = {port.name: port for port in session.inputs}
        self._signature = signature = session.signature
        markers = [name for name in ports if name not in feeds and signature[name].is_marker]
        plain = [n for n, p in ports.items() if p.is_required and n not in (*feeds, *markers)]
        names = list(example) if isinstance(example, Mapping) else plain[:1]
        for name in names:
            if name not in ports:
                raise unknown_input(name, ports)
        if not names or feeds.keys() & set(names):
            raise InputError("Each input is given either by every sample or in `feeds`.")
        self.feeds, self._pad_value = feeds, pad_value
        self._ports = {name: port for name, port in ports.items() if name in names}
        self.lead = next((name for name in plain if name in names), names[0])
        self._filled = [ports[name] for name in markers if name not in names]
        self.marks_padding = any(signature[n].role in (Role.LENGTHS, Role.MASK) for n in markers)
        self._lengths = [name for name in markers if signature[name].role is Role.LENGTHS]

        self._batch_axes = {name: signature[name].batch_axis or 0 for name in self._ports}
        # Within a sample, for the inputs that are sequences.
        self._time_axes: dict[str, int] = {}
        for name, batch in self._batch_axes.items():
            time = signature[name].time_axis
            if (
                time is None
                and name in (self.lead, *markers)
                and len(ports[name].shape or "??") > 1
            ):
                time = int(batch == 0)
            if time is not None and time != batch and name not in self._lengths:
                self._time_axes[name] = time - (batch < time)
        sizes = list(ports[self.lead].shape or (None, None))
        rows = sizes.pop(self._batch_axes[self.lead])
        width = sizes[self._time_axes[self.lead]] if self.lead in self._time_axes else None
        self.fixed_rows = rows if isinstance(rows, int) else None
        self.fixed_width = width if isinstance(width, int) else None

    def sample(self, given: Any, number: int) -> Sample:
        """One sample, converted and checked."""
        given = given if isinstance(given, Mapping) else {self.lead: given}
        if given.keys() != self._ports.keys():
            raise InputError(
                f"Sample {number} has {listing(given)}, but the first has {listing(self._ports)}."
            )
        sample = {n: self._array(port, given[n], number) for n, port in self._ports.items()}
        if self.length(sample) > (self.fixed_width or self.length(sample)):
            raise InputError(
                f"Sample {number} has {self.length(sample)} steps, but the model takes at most "
                f"{self.fixed_width}."
            )
        return sample

    def _array(self, port: Port, value: Any, number: int) -> Array:
        array = as_array(value, port.dtype, f"Input {port.name!r} of sample {number}")
        batch = self._batch_axes[port.name]
        if port.shape is None:
            return array
        if array.ndim == len(port.shape) > 0 and array.shape[batch] == 1:
            array = array.squeeze(batch)
        sizes = [size for axis, size in enumerate(port.shape) if axis != batch]
        if array.ndim != len(port.shape) - 1 or any(
            isinstance(size, int) and size != array.shape[axis]
            for axis, size in enumerate(sizes)
            if axis != self._time_axes.get(port.name)
        ):
            raise InputError(
                f"Input {port.name!r} of sample {number} must be {port.describe()} without its "
                f"batch axis, but is {describe_tensor(array.dtype, array.shape)}."
            )
        return array

    def length(self, sample: Sample) -> int:
        axis = self._time_axes.get(self.lead)
        return 1 if axis is None else int(sample[self.lead].shape[axis])

    def _sequences(self, sample: Sample) -> dict[str, int]:
        """The time axes of the inputs that are as long as the main one."""
        length = self.length(sample)
        return {name: a for name, a in self._time_axes.items() if sample[name].shape[a] == length}

    def kind(self, sample: Sample) -> tuple[Any, ...]:
        """Samples of one kind differ in nothing but their length."""
        axes = self._sequences(sample)
        return tuple(
            tuple(-1 if axis == axes.get(name) else size for axis, size in enumerate(x.shape))
            for name, x in sample.items()
        )

    def cropped(self, sample: Sample, length: int) -> Sample:
        crops = {n: sample[n].take(range(length), a) for n, a in self._sequences(sample).items()}
        bounds = {n: x.clip(max=length) for n, x in sample.items() if n in self._lengths}
        return sample | crops | bounds

    def pack(self, samples: Sequence[Sample], width: int) -> dict[str, Any]:
        feeds, axes = dict(self.feeds), self._sequences(samples[0])
        for name, batch_axis in self._batch_axes.items():
            rows = [self._padded(name, sample[name], axes.get(name), width) for sample in samples]
            feeds[name] = np.stack(rows, batch_axis)
        lengths = np.array([self.length(sample) for sample in samples])
        markers = ((port, self._signature[port.name]) for port in self._filled)
        return feeds | {port.name: filled(port, m, lengths, width) for port, m in markers}

    def _padded(self, name: str, array: Array, axis: int | None, width: int) -> Array:
        if axis is None or array.shape[axis] == width:
            return array
        meaning = self._signature[name]
        fill: Any = 0 if meaning.is_marker else self._pad_value
        fill = meaning.polarity.mask(np.zeros((), bool)) if meaning.polarity else fill
        shape = (*array.shape[:axis], width - array.shape[axis], *array.shape[axis + 1 :])
        padding = np.full(shape, "" if array.dtype == object else fill, array.dtype)
        return np.concatenate([array, padding], axis)
