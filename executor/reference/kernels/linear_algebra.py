"""Matrix products and determinants."""

from math import prod

import numpy as np

from executor.reference.kernels.arguments import allocate
from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.tensors import Array


def _product(a: Array, b: Array) -> Array:
    if a.ndim == b.ndim == 2 and len(a) == 1 and 0 < len(b) == a.size and b.flags.forc:
        row: Array = a.dot(b)  # For a stream's step, this starts sooner.
        return row
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("cannot multiply a scalar as a matrix")
    inner = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != inner:
        raise ValueError(f"the inner sizes {a.shape[-1]} and {inner} differ")
    if a.ndim == b.ndim == 2:
        result = allocate((len(a), b.shape[1]), a.dtype)
        np.matmul(a, b, result)
        return result
    if b.ndim == 2:
        # One large product is far quicker than one for each leading index.
        rows = a.reshape(prod(a.shape[:-1]), inner)
        return _product(rows, b).reshape(*a.shape[:-1], b.shape[1])
    batch = a.shape[:-2]
    if batch != b.shape[:-2]:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    result = allocate((*batch, *a.shape[-2:-1], *columns), a.dtype)
    np.matmul(a, b, out=result)
    return result


matmul = kernel("MatMul")(computes_wide(_product))


@kernel("Gemm", since=7)
@computes_wide
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    if b.ndim != 2:
        raise ValueError(f"B must have rank 2, not {b.ndim}")
    y = _product(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if y.dtype.kind in "iu" and (alpha % 1 or beta % 1):
        exact = np.multiply(y, alpha, out=np.empty(y.shape))
        return np.add(exact, 0 if c is None else beta * c, out=exact).astype(y.dtype)
    if alpha != 1:
        y *= _factor(alpha, y)
    if c is not None and beta != 0:
        y += c if beta == 1 else c * _factor(beta, y)
    return y


def _factor(value: float, like: Array) -> Array:
    """A whole factor stays an integer, so that integer products keep all their digits."""
    return np.asarray(int(value) if like.dtype.kind in "iu" else value).astype(like.dtype)


@kernel("GroupedMatMul", since=29)
@computes_wide
def grouped_matmul(
    x: Array, weights: Array, group_indices: Array, bias: Array | None = None, *, transB: int
) -> Array:
    if (x.ndim, weights.ndim, group_indices.ndim) != (2, 3, 2) or len(x) != len(group_indices):
        raise ValueError("the shapes must be input [M,K], weights [G,K,N] and indices [M,S]")
    weights = weights.mT if transB else weights
    result = allocate((*group_indices.shape, weights.shape[2]), x.dtype)
    for group in np.unique(group_indices):
        if not 0 <= group < len(weights):
            raise ValueError(f"group {group} is out of range for {len(weights)} groups")
        rows, choices = np.nonzero(group_indices == group)
        result[rows, choices] = gemm(x[rows], weights[group], None if bias is None else bias[group])
    return result


@kernel("Det", since=11)
@computes_wide
def det(x: Array) -> Array:
    return np.asarray(np.linalg.det(x))
