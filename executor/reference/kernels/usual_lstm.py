"""An LSTM with the default activations, over rows of one length, in few calls to NumPy.

With few rows, the time goes to those calls. So a step makes no array, serves both directions, and
divides by `1 + exp(-gate)` where a cell would multiply by the sigmoid. All the sums are negated for
that, the candidate's too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import aligned_copy, allocate
from executor.reference.kernels.linear_algebra import matmul
from interchange.limits import check_deadline
from interchange.tensors import Array

_CACHE_BYTES = 2**19  # Directions walk together if all of R stays in the cache.
_COPYING_STEPS = 48  # From here on, even a single row repays a copy of R in the order of BLAS.


def walk_usual_lstm(
    r: Array,
    x: Array,
    projections: Sequence[tuple[Array, Array | None]],
    reversals: Sequence[bool],
    y: Array,
    h: Array,
    c: Array,
) -> None:
    """Fills `y`, and turns the initial states into the final ones."""
    (steps, _, batch, size), count = y.shape, len(r) if r.nbytes <= _CACHE_BYTES else 1
    for first in range(0, len(r), count):
        both = slice(first, first + count)
        negated = allocate((steps, 4, count, batch, size), x.dtype)
        for own, (weights, bias) in enumerate(projections[both]):
            projected = matmul(x, weights).reshape(steps, batch, 4, size).swapaxes(1, 2)
            offset: Any = 0 if bias is None else -bias.reshape(4, 1, size)
            order = -1 if reversals[first + own] else 1
            np.subtract(offset, projected[::order], negated[:, :, own])
        _walk(r[both], negated, y[:, both], h[both], c[both])
    for direction in np.flatnonzero(reversals):
        y[:, direction] = y[::-1, direction]


def _walk(r: Array, negated: Array, y: Array, h: Array, c: Array) -> None:
    """Gates come first in every array, so that each is one run for all directions and rows."""
    count, batch, size = h.shape
    cells = np.empty((5, *h.shape), h.dtype)  # Input, output and forget gate, candidate, cell.
    cells[4] = c
    sums, gates, (i, o, forget, candidate, cell) = cells[:4], cells[:3], cells
    weights = r.reshape(count, 4, size, size).transpose(1, 0, 3, 2)
    product: Callable[..., Array] = np.matmul
    out, one, last = sums, np.ones((), h.dtype), h
    if count == batch == 1:  # One plain product starts sooner than a stack of them.
        weights, product, out, last = r[0].T, np.dot, sums.reshape(1, -1), h[0]
        y = y[:, 0]
        i, o, forget, candidate, cell = cells[:, 0]
    if batch > 1 or (len(y) >= _COPYING_STEPS and r.nbytes <= _CACHE_BYTES):
        weights = aligned_copy(weights)
    for projected, target in zip(negated, y, strict=True):
        check_deadline()
        product(last, weights, out)
        np.subtract(projected, sums, sums)
        np.add(np.exp(gates, gates), one, gates)
        np.divide(np.tanh(candidate, candidate), i, candidate)
        np.subtract(np.divide(cell, forget, cell), candidate, cell)
        last = np.divide(np.tanh(cell, candidate), o, target)
    h[...], c[...] = last, cell
