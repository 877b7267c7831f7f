"""Ways around the time that NumPy loses on large arrays with short rows."""

import numpy as np

from interchange.tensors import Array

# Below these counts of elements, the plain way is as quick.
_WORTH_COPYING_BY_ROWS = 4096
_WORTH_A_SMALL_BUFFER = 65536
_LONG_ROW_BYTES = 1024
_SMALL_BUFFER = 1024
_WORTH_LONGER_ROWS, _LONG_RUN = 65536, 4096


def copy_into(target: Array, source: Array) -> Array:
    """Fills `target` from an array of the same shape and type, and returns it.

    NumPy pays as much to start a row as to copy a hundred numbers. Seen as one opaque element,
    a row costs next to nothing to start.
    """
    if (
        source.size >= _WORTH_COPYING_BY_ROWS
        and source.strides[-1] == target.strides[-1] == source.itemsize
        and (width := source.shape[-1] * source.itemsize) <= _LONG_ROW_BYTES
        and not source.dtype.hasobject
    ):
        row = np.dtype((np.void, width))
        target.view(row)[...] = source.view(row)
    else:
        target[...] = source
    return target


def broadcast_into(out: Array, combine: np.ufunc, a: Array, b: Array) -> Array:
    """`combine(a, b, out)`, for operands such as an image and its bias.

    If two rows fit in NumPy's buffer, it first spreads the smaller operand over that. For all but
    tiny rows this doubles the time.
    """
    if out.size < _WORTH_A_SMALL_BUFFER:
        combine(a, b, out)
    else:
        with np.errstate():  # Restores the size of the buffer.
            np.setbufsize(_SMALL_BUFFER)
            combine(a, b, out)
    return out


def add_to_rows(matrix: Array, row: Array) -> None:
    """Adds a vector to each row of a contiguous matrix, as a longer one to fewer rows."""
    if matrix.size >= _WORTH_LONGER_ROWS and len(row) < _SMALL_BUFFER:
        count = _LONG_RUN // len(row)
        whole = len(matrix) // count * count
        long = matrix[:whole].reshape(-1, count * len(row))
        broadcast_into(long, np.add, long, row[None].repeat(count, 0).reshape(-1))
        matrix = matrix[whole:]
    matrix += row
