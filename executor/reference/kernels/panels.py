"""Products with a matrix that is packed once.

BLAS packs both operands for each product, which takes a fifth of its time and more with few rows.
On processors with AVX-512, OpenBLAS has kernels for small products that pack nothing. So a constant
matrix is stored in the order in which they read it, and a large product is cut into small ones.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from executor.reference.kernels.arguments import aligned_rows, allocate
from executor.reference.kernels.short_rows import copy_into
from interchange.tensors import Array

SMALL_PRODUCT = 10**6  # Multiplications.
# Those kernels hold 6 rows of 64 results in registers.
_ROWS, _WIDTH = 6, 64
# A deeper panel would leave a small product too few rows.
_DEPTH = 300


class Panels:
    """A float32 matrix [depth, width], as the right operand of many products."""

    def __init__(self, matrix: Array) -> None:
        depth, width = matrix.shape
        whole = 0 if width < 2 * _WIDTH else width // _WIDTH * _WIDTH
        self._stacks = [
            (columns, [(part, _packed(matrix[part, columns], size)) for part in _even(depth)])
            for columns, size in ((slice(whole), _WIDTH), (slice(whole, None), width - whole))
            if matrix[:, columns].size
        ]

    def multiply(self, rows: Array, out: Array) -> None:
        """Writes `rows @ matrix`."""
        for columns, ((part, panels), *deeper) in self._stacks:
            total = out[:, columns]
            _multiply_tiles(rows[:, part], panels, total)
            term = allocate(total.shape, total.dtype) if deeper else total
            for part, panels in deeper:
                _multiply_tiles(rows[:, part], panels, term)
                total += term


def _even(depth: int) -> Iterator[slice]:
    count = -(-depth // _DEPTH)
    return (slice(*ends) for ends in pairwise(depth * i // count for i in range(count + 1)))


def _packed(matrix: Array, width: int) -> Array:
    """[panels, 1, depth, width]"""
    panels = matrix.reshape(len(matrix), -1, 1, width).transpose(1, 2, 0, 3)
    return copy_into(aligned_rows(panels.shape, matrix.dtype), panels)


def _multiply_tiles(rows: Array, panels: Array, out: Array) -> None:
    count, _, depth, width = panels.shape
    for part, height in _tiles(len(rows), SMALL_PRODUCT // (depth * width)):
        tiles = out[part].reshape(-1, height, count, width, copy=False).transpose(2, 0, 1, 3)
        np.matmul(rows[part].reshape(-1, height, depth), panels, tiles)


@lru_cache(maxsize=256)
def _tiles(count: int, most: int) -> list[tuple[slice, int]]:
    """Runs of rows, each with the height of its tiles. A second run reads the panels again."""
    for height in range(min(most, count), min(most, count) // 2, -1):
        if count % height == 0:
            return [(slice(None), height)]
    height = most // _ROWS * _ROWS
    return [
        (slice(count - count % height), height),
        (slice(count - count % height, None), count % height),
    ]
