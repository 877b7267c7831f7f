"""Where a frame's samples and features go among the axes of an input."""

from dataclasses import dataclass
from math import prod

import numpy as np

from executor.ports import Port
from interchange.errors import InputError
from interchange.signatures import Meaning
from interchange.signatures.axes import free_axes
from interchange.tensors import Array


@dataclass(frozen=True)
class FrameLayout:
    time_axis: int | None
    """None for an input that takes one sample at a step."""
    others: tuple[int, ...]
    """The sizes of the other axes."""
    width: int | None
    """The samples of one frame, if the input fixes that."""

    def shaped(self, frame: Array) -> Array:
        if self.time_axis is None:
            return frame.reshape(self.others)
        if prod(self.others) == 1:
            return frame.reshape(*self.others[: self.time_axis], -1, *self.others[self.time_axis :])
        moved = np.moveaxis(frame.reshape(len(frame), *self.others), 0, self.time_axis)
        return np.ascontiguousarray(moved)


def fit(
    port: Port, meaning: Meaning, name: str, sample: tuple[int, ...], *, spreads: bool
) -> FrameLayout:
    """The layout for a series whose samples have the shape `sample`.

    With `spreads`, an axis that looks like a batch takes the window if no other can.
    """
    if port.shape is None:
        return FrameLayout(1, (1, *(size for size in sample if size > 1)), None)
    if (time_axis := meaning.known("time_axis")) is None:
        time_axis = _usual_time_axis(port, meaning, prod(sample))
        if time_axis is None and spreads:
            time_axis = next(iter(free_axes(port.shape)), None)
    elif time_axis >= len(port.shape):
        raise InputError(f"The input {port.name!r} ({port.describe()}) has no axis {time_axis}.")
    axes = [axis for axis in range(len(port.shape)) if axis != time_axis]
    declared = [port.shape[axis] for axis in axes]
    others = [size if isinstance(size, int) else 1 for size in declared]
    spare = [a for a in free_axes(port.shape) if a in axes and a != meaning.batch_axis]
    if len(sample) == len(axes) > 1 and all(
        size == given or not isinstance(size, int)
        for size, given in zip(declared, sample, strict=True)
    ):
        others = list(sample)
    elif prod(others) == 1 and spare:
        others[axes.index(spare[-1])] = prod(sample)
    if prod(others) != prod(sample):
        raise InputError(
            f"{name} has {prod(sample)} values for each sample, but the input {port.name!r} "
            f"({port.describe()}) takes {prod(others)}. Give it a row for each sample and a column "
            "for each feature, without an index or a time."
        )
    width = 1 if time_axis is None else port.shape[time_axis]
    return FrameLayout(time_axis, tuple(others), width if isinstance(width, int) else None)


def _usual_time_axis(port: Port, meaning: Meaning, features: int) -> int | None:
    """Where nothing tells, the samples themselves show which axis is left for time."""
    batch, free = meaning.batch_axis, meaning.time_axis
    fixed = {
        a: size for a, size in enumerate(port.shape or ()) if isinstance(size, int) and size > 1
    }
    if not fixed and features > 1 and free_axes(port.shape) in ([free], [batch, free]):
        return None  # The one axis that could be time is needed for the features.
    if prod(fixed.values()) == features or free is not None:
        return free
    # The input has room for several samples: one of its fixed axes is the window.
    windows = [axis for axis, size in fixed.items() if prod(fixed.values()) == size * features]
    return next((axis for axis in windows if axis != batch), None)
