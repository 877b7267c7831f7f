"""Gradients of matrix products and determinants."""

from interchange.autodiff.axes import (
    count_up,
    reshaped,
    run_time_rank,
    swap_last_axes,
)
from interchange.autodiff.cofactors import cofactors
from interchange.autodiff.cotangents import unbroadcast
from interchange.autodiff.registry import Gradients, vjp
from interchange.builder import op
from interchange.builder.sizes import as_shape, rank_of, reshape_like, size_of
from interchange.builder.value import Value


@vjp("MatMul")
def matmul(g: Value, y: Value, a: Value, b: Value) -> tuple[Value, Value]:
    if rank_of(b) == 2:
        # One product over all the rows, instead of one for each batch and a sum.
        return op.matmul(g, _transposed(b)), _outer_sum(_rows(a), _rows(g))
    if (rank_of(a) or 0) > 1 and (rank_of(b) or 0) > 1:
        return _of_matrices(g, a, b)
    of_a, of_b = _of_matrices(*_vectors_as_matrices(g, a, b))
    return reshape_like(of_a, a), reshape_like(of_b, b)


def _is_square_weight(x: Value) -> bool:
    """OpenVINO gives wrong products if it reads such a matrix both plain and transposed."""
    return x.term.stored is not None and rank_of(x) == 2 and x.shape[0] == x.shape[1]


def _transposed(matrix: Value) -> Value:
    if not _is_square_weight(matrix):
        return op.transpose(matrix)
    # Runtimes fold this into a new constant, where a plain Transpose becomes a flag.
    return op.transpose(op.gather(matrix, count_up(size_of(matrix, 0))))


def _outer_sum(a: Value, b: Value) -> Value:
    """The transpose of `a` times `b`."""
    # The Flatten keeps onnxruntime from folding the Transpose into the product, which is slower.
    return op.matmul(op.flatten(op.transpose(a)), b)


def _rows(x: Value) -> Value:
    return x if rank_of(x) == 2 else op.flatten(x, axis=-1)


def _of_matrices(g: Value, a: Value, b: Value) -> tuple[Value, Value]:
    of_a, of_b = op.matmul(g, swap_last_axes(b)), op.matmul(swap_last_axes(a), g)
    return _sum_batches(of_a, a, g), _sum_batches(of_b, b, g)


def _sum_batches(gradient: Value, x: Value, g: Value) -> Value:
    """Sums over the batch axes of `g` along which `x` was broadcast."""
    if x.type.shape is None or g.type.shape is None:
        return unbroadcast(gradient, x)
    return unbroadcast(gradient, x, g.type.shape[:-2] + x.type.shape[-2:])


def _vectors_as_matrices(g: Value, a: Value, b: Value) -> tuple[Value, Value, Value]:
    """The operands with the axes of size 1 that MatMul gives to a vector."""
    if rank_of(a) is not None and rank_of(b) is not None:
        if b.ndim == 1:
            g, b = op.unsqueeze(g, [-1]), op.unsqueeze(b, [-1])
        if a.ndim == 1:
            g, a = op.unsqueeze(g, [-2]), op.unsqueeze(a, [0])
        return g, a, b
    batch_rank = op.max(run_time_rank(a), run_time_rank(b), 2) - 2
    batch = op.slice(op.shape(g), [0], batch_rank)
    a, b = op.expand(a, [1, 1]), _column_if_vector(b)
    return reshaped(g, batch, size_of(a, -2), size_of(b, -1)), a, b


def _column_if_vector(x: Value) -> Value:
    if rank_of(x) is not None:
        return op.unsqueeze(x, [1]) if x.ndim == 1 else x
    rank = run_time_rank(x)
    return reshaped(x, op.slice(as_shape([op.shape(x), 1]), [0], op.max(rank, 2)))


@vjp("Gemm")
def gemm(
    g: Value,
    y: Value,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Gradients:
    def of_c() -> Value | None:
        return None if c is None else unbroadcast(g if beta == 1 else g * beta, c, y.type.shape)

    if rank_of(y) != 2:
        return *_of_batched_gemm(g, a, b, alpha, transA, transB), of_c

    def of_a() -> Value:
        if transA:
            return op.gemm(b, g, alpha=alpha, transA=transB, transB=1)
        if _is_square_weight(b):
            return op.gemm(g, _transposed(b), alpha=alpha, transB=transB)
        return op.gemm(g, b, alpha=alpha, transB=int(not transB))

    def of_b() -> Value:
        if transB:
            return op.gemm(g, a, alpha=alpha, transA=1, transB=transA)
        return op.gemm(a, g, alpha=alpha, transA=int(not transA))

    return of_a, of_b, of_c


def _of_batched_gemm(
    g: Value, a: Value, b: Value, alpha: float, transA: int, transB: int
) -> tuple[Value, Value]:
    """From opset 29, A may be a vector or have batch axes."""
    left = swap_last_axes(_column_if_vector(a)) if transA else a
    rows, scaled = _rows(left), _rows(g) * alpha
    of_left = reshape_like(op.gemm(scaled, b, transB=int(not transB)), left)
    of_a = reshape_like(swap_last_axes(of_left), a) if transA else of_left
    of_b = op.gemm(scaled, rows, transA=1) if transB else op.gemm(rows, scaled, transA=1)
    return of_a, of_b


@vjp("Det")
def det(g: Value, y: Value, x: Value) -> Gradients:
    return op.unsqueeze(g, [-2, -1]) * cofactors(x)
