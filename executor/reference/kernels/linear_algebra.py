"""Matrix products, Einsum and determinants."""

from math import prod

import numpy as np

from executor.reference.numerics import allocate, computes_wide
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.tensors import Array


def _product(a: Array, b: Array) -> Array:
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


@kernel("Einsum", since=12)
@computes_wide
def einsum(*operands: Array, equation: str) -> Array:
    equation = equation.replace(" ", "")
    check_tensor_size(_einsum_shape(equation, operands), operands[0].dtype)
    # NumPy's search for an order of contraction pays off only on large operands.
    large = len(operands) > 2 or sum(operand.size for operand in operands) > 4096
    result = np.einsum(equation, *operands, optimize="greedy" if large else False)
    return np.asarray(result, operands[0].dtype)


def _einsum_shape(equation: str, operands: tuple[Array, ...]) -> tuple[int, ...]:
    """The sizes of the result's axes, in any order."""
    inputs, arrow, output = equation.partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise ValueError(f"the equation {equation!r} needs {len(terms)} inputs")
    sizes: dict[str, int] = {}
    batch: tuple[int, ...] = ()
    for term, operand in zip(terms, operands, strict=True):
        head, dots, tail = term.partition("...")
        end = operand.ndim - len(tail)
        if end < len(head) or (end > len(head) and not dots):
            raise ValueError(f"the term {term!r} does not suit an input of rank {operand.ndim}")
        batch = np.broadcast_shapes(batch, operand.shape[len(head) : end])
        named = operand.shape[: len(head)] + operand.shape[end:]
        for label, size in zip(head + tail, named, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
    kept = output if arrow else [label for label in sizes if inputs.count(label) == 1]
    return (*batch, *(size for label, size in sizes.items() if label in kept))


@kernel("Det", since=11)
@computes_wide
def det(x: Array) -> Array:
    return np.asarray(np.linalg.det(x))
