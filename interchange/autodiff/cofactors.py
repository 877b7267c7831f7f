"""The cofactors of a matrix, which are the gradient of Det. ONNX has no inverse to use."""

import numpy as np

from interchange.autodiff.axes import count_up, identity_matrix, product, reshaped, scalar, sizes_of
from interchange.autodiff.dtypes import converted, widened
from interchange.autodiff.masking import nonzero
from interchange.builder import op
from interchange.builder.sizes import as_shape, filled, reshape_like, shape_of, size_of
from interchange.builder.value import Value

# Minors are exact, in all their derivatives too, but their memory grows with the fourth power.
_MOST_ROWS_FOR_MINORS = 8


def cofactors(x: Value) -> Value:
    """The cofactors of each matrix in the last two axes."""
    size = size_of(x, -1)
    matrices = reshaped(widened(x), product(sizes_of(x, 0, -2)), size, size)
    if not isinstance(size, int):
        (result,) = op.if_(
            scalar(size) <= _MOST_ROWS_FOR_MINORS,
            then_branch=lambda: _by_minors(matrices),
            else_branch=lambda: _by_elimination(matrices),
        )
    elif size <= _MOST_ROWS_FOR_MINORS:
        result = _by_minors(matrices)
    else:
        result = _by_elimination(matrices)
    return converted(reshape_like(result, x), x.dtype)


def _by_minors(x: Value) -> Value:
    # The cofactor (i, j) is the determinant with the unit vector j for row i.
    identity = identity_matrix(size_of(x, 2), x.dtype)
    rows, units = op.unsqueeze(identity, [1, 3]), op.unsqueeze(identity, [1])
    return op.det(op.unsqueeze(x, [1, 2]) * (1 - rows) + rows * units)


def _by_elimination(x: Value) -> Value:
    """The determinant times the transposed inverse, by Gauss-Jordan elimination with pivoting.

    Both use the same pivots, so a tiny one cancels and a singular matrix does no harm.
    """
    size = size_of(x, 2)
    identity, rows = identity_matrix(size, x.dtype), op.unsqueeze(count_up(size), [1])
    tiny = nonzero(op.reduce_max(op.abs(x), [1, 2])) * float(np.finfo(x.dtype).eps)

    def eliminate(table: Value, used: Value, total: Value, index: Value) -> list[Value]:
        column = op.gather(table, op.unsqueeze(index, [0]), axis=2)
        is_pivot = op.equal(rows, op.arg_max(op.where(used > 0, -1, op.abs(column)), axis=1))
        chosen = converted(is_pivot, x.dtype)
        pivot = op.reduce_sum(column * chosen, [1])
        pivot = op.where(op.equal(pivot, 0), pivot + tiny, pivot)
        row = op.reduce_sum(table * chosen, [1]) / pivot
        return [op.where(is_pivot, row, table - column * row), used + chosen, total * pivot, chosen]

    table, _, total, choices = op.scan(
        op.concat(x, op.expand(identity, shape_of(x)), axis=2),
        filled(as_shape([size_of(x, 0), size, 1]), 0, x.dtype),
        filled(shape_of(tiny), 1, x.dtype),
        count_up(size),
        body=eliminate,
        num_scan_inputs=1,
    )
    order = op.transpose(op.squeeze(choices, [3]), perm=[1, 0, 2])
    inverse = op.matmul(order, op.slice(table, as_shape([size]), as_shape([2 * size]), [2]))
    return op.transpose(inverse, perm=[0, 2, 1]) * (total * op.unsqueeze(op.det(order), [1, 2]))
