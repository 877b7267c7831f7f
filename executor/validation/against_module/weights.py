"""Whether the file holds the weights that the module's operations read."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from executor.conversion import as_array
from interchange.files.arrays import widened
from interchange.tensors import Array

_PROPORTIONAL = 1e-4  # Folding rounds each weight once or twice, which is far less than this.


def numbers_of(tensor: Any) -> Array:
    return as_array(tensor, None, "A weight")


def is_held(weight: Array, stored: Sequence[Array]) -> bool:
    """Whether a weight's numbers are all there, be they transposed, split or joined to others."""
    missing = weight.ravel()
    for array in stored:
        if missing.size:
            ordered = np.sort(widened(array), axis=None)
            wanted = np.sort(missing)
            rounded = widened(wanted.astype(array.dtype))
            places = np.searchsorted(ordered, rounded).clip(max=ordered.size - 1)
            missing = wanted[ordered[places] != rounded]
    return not missing.size


def is_folded(weight: Array, stored: Sequence[Array]) -> bool:
    """Whether the file has a weight with a factor for each channel, as from a normalisation."""
    for array in (widened(x).astype(np.float64) for x in stored if x.size == weight.size):
        layouts = [array, array.T] if array.ndim == 2 else [array]
        for theirs in (layout.reshape(weight.shape) for layout in layouts):
            for axis in range(min(weight.ndim, 2)):  # A transposed convolution has them second.
                a, b = (
                    np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1) for x in (weight, theirs)
                )
                factors = (a * b).sum(1, keepdims=True) / np.maximum(
                    (a * a).sum(1, keepdims=True), 1e-30
                )
                if np.linalg.norm(factors * a - b) <= _PROPORTIONAL * np.linalg.norm(b):
                    return True
    return False


def transposes(tensor: Any) -> Iterator[Any]:
    """What a weight becomes when two of its axes are mixed up."""
    shape = tuple(tensor.shape)
    for a, b in dict.fromkeys([(0, 1), (len(shape) - 2, len(shape) - 1)] if len(shape) > 1 else []):
        yield (swapped := tensor.transpose(a, b)).reshape(shape)
        if shape[a] != shape[b]:
            yield tensor.reshape(swapped.shape).transpose(a, b)


def channel_map(x: Array, y: Array, counted: Array, bound: float) -> tuple[Array, Array] | None:
    """The factor and the offset of each channel that make `y` of `x`, if there are such."""
    x, y, counted = (np.moveaxis(t, 1, 0).reshape(t.shape[1], -1) for t in (x, y, counted))
    x, y = x.astype(np.float64) * counted, y.astype(np.float64) * counted
    count = np.maximum(counted.sum(1, keepdims=True), 1)
    x_mean, y_mean = (t.sum(1, keepdims=True) / count for t in (x, y))
    dx, dy = (x - x_mean) * counted, (y - y_mean) * counted
    factor = (dx * dy).sum(1, keepdims=True) / np.maximum((dx * dx).sum(1, keepdims=True), 1e-30)
    if np.linalg.norm(dy - factor * dx) > bound * np.linalg.norm(y):
        return None
    known = count > 2
    return factor[known], (y_mean - factor * x_mean)[known]
