"""Copies that are quicker than NumPy's own where the rows are short."""

import numpy as np

from interchange.tensors import Array

# Below this many elements, or above this many bytes in a row, the plain copy is as quick.
_WORTHWHILE = 4096
_LONG_ROW = 1024


def copy_into(target: Array, source: Array) -> Array:
    """Fills `target` from an array of the same shape and type, and returns it.

    NumPy pays as much to start a row as to copy a hundred numbers. Seen as one opaque element,
    a row costs nothing to start.
    """
    if (
        source.size >= _WORTHWHILE
        and source.strides[-1] == target.strides[-1] == source.itemsize
        and (width := source.shape[-1] * source.itemsize) <= _LONG_ROW
        and not source.dtype.hasobject
    ):
        row = np.dtype((np.void, width))
        target.view(row)[...] = source.view(row)
    else:
        target[...] = source
    return target
