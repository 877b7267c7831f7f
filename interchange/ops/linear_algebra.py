"""Products of matrices, and triangular factors and systems."""

from collections.abc import Sequence
from functools import partial

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import rank_of, shape_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import flag, spread
from interchange.ops.creation import arange, eye, zeros
from interchange.ops.einsum_equations import checked_equation
from interchange.ops.promotion import promote, to, widened, with_upcast
from interchange.ops.shape import tril, triu

__all__ = [
    "bilinear",
    "bmm",
    "cholesky",
    "einsum",
    "linear",
    "matmul",
    "mm",
    "outer",
    "solve_triangular",
]


def alike(function: str, *operands: Operand, bias: Operand | None = None) -> list[Value]:
    """The operands of a product, and any bias. As in PyTorch, values must already share a type."""
    operands += () if bias is None else (bias,)
    values = [x for x in operands if isinstance(x, Value)]
    if len({x.dtype for x in values}) > 1:
        given = ", ".join(str(x.type) for x in values)
        raise BuildError(f"{function} needs one element type, but got {given}. Convert with `to`.")
    return promote(*operands, dtype=values[0].dtype if values else None)


def matmul(input: Operand, other: Operand) -> Value:
    """The matrix product, with NumPy's rules for vectors and batches."""
    return with_upcast(op.mat_mul, *alike("matmul", input, other))


def mm(input: Operand, mat2: Operand) -> Value:
    """The product of two matrices."""
    a, b = alike("mm", input, mat2)
    if {rank_of(a), rank_of(b)} - {2, None}:
        raise BuildError(f"mm needs two matrices, but got {a.type} and {b.type}. Use matmul.")
    return matmul(a, b)


def bmm(input: Operand, mat2: Operand) -> Value:
    """The products of two batches of matrices."""
    a, b = alike("bmm", input, mat2)
    if (a.ndim, b.ndim) != (3, 3) or not may_be_equal(a.shape[:1], b.shape[:1]):
        raise BuildError(f"bmm needs two equal batches, but got {a.type} and {b.type}. Use matmul.")
    return matmul(a, b)


def outer(input: Operand, vec2: Operand) -> Value:
    """The product of each element of one vector with each of another."""
    a, b = promote(input, vec2)
    if (a.ndim, b.ndim) != (1, 1):
        raise BuildError(f"outer needs two vectors, but got {a.type} and {b.type}.")
    return a[:, None] * b


def bilinear(
    input1: Operand, input2: Operand, weight: Operand, bias: Operand | None = None
) -> Value:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature k."""
    a, b, w, *rest = alike("bilinear", input1, input2, weight, bias=bias)
    if w.ndim != 3 or not may_be_equal(w.shape[1:], a.shape[-1:] + b.shape[-1:]):
        raise BuildError(f"For {a.type} and {b.type}, bilinear cannot take a weight {w.type}.")
    return linear((a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(-2), w.flatten(1), *rest)


def linear(input: Operand, weight: Operand, bias: Operand | None = None) -> Value:
    """`input @ weight.T + bias`, where `weight` is [out_features, in_features]."""
    x, w, *b = alike("linear", input, weight, bias=bias)
    is_ranked = x.type.shape is not None and w.type.shape is not None
    if is_ranked and (
        w.ndim not in (1, 2)
        or not may_be_equal(x.shape[-1:], w.shape[-1:])
        or any(_is_wide(v) and not may_be_equal(v.shape[-1:], w.shape[:-1]) for v in b)
    ):
        given = ", ".join(str(v.type) for v in (x, w, *b))
        raise BuildError(f"linear needs [..., in], [out, in] and a bias [out], but got {given}.")
    if is_ranked and x.ndim == w.ndim == 2 and x.type.is_float:
        return with_upcast(partial(op.gemm, transB=1), x, w, *b)
    y = matmul(x, w if rank_of(w) == 1 else op.transpose(w, perm=[1, 0]))
    return y + b[0] if b else y


def _is_wide(bias: Value) -> bool:
    return bool(bias.type.shape) and bias.shape[-1] != 1


def einsum(equation: str, *operands: Operand | Sequence[Operand]) -> Value:
    """Sums of products in Einstein's notation, such as `"bij,bjk->bik"`."""
    if not (listed := spread("einsum", operands)):
        raise BuildError(f"einsum({equation!r}) needs at least one operand.")
    values = alike("einsum", *listed)
    explicit = checked_equation(equation, [x.type for x in values])
    return with_upcast(partial(op.einsum, equation=explicit), *values)


def _square(function: str, x: Value) -> Value:
    if x.ndim < 2 or not may_be_equal(x.shape[-1:], x.shape[-2:-1]):
        raise BuildError(f"{function} needs square matrices, but got {x.type}.")
    return x


def cholesky(input: Operand, upper: bool = False) -> Value:
    """The triangular factor L of each symmetric positive-definite matrix `L @ L.T`.

    The input is averaged with its transpose, which makes the gradient symmetric as in PyTorch.
    A matrix that is not positive definite gives NaN.
    """
    (a,), dtype = widened(_square("cholesky", as_value(input)))
    indices = arange(a.size(-1))

    def eliminate(rest: Value, index: Value) -> tuple[Value, Value]:
        column = rest[..., index]
        column = op.where(indices >= index, column / op.sqrt(column[..., index, None]), 0)
        return rest - column[..., :, None] * column[..., None, :], column

    axis = a.ndim - 2 if upper else a.ndim - 1
    symmetric = (a + a.mT) * 0.5
    _, factor = op.scan(
        symmetric, indices, body=eliminate, num_scan_inputs=1, scan_output_axes=[axis]
    )
    return to(factor, dtype)


def solve_triangular(
    input: Operand, B: Operand, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    """The X for which `input @ X == B`, or `X @ input == B` if not `left`. Batches broadcast.

    Only the `upper` or lower triangle is read, and with `unitriangular` not even its diagonal.
    """
    (a, b), dtype = widened(*alike("solve_triangular", input, B))
    _square("solve_triangular", a)
    backwards, unit = flag(upper, "upper"), flag(unitriangular, "unitriangular")
    if b.ndim < 2 or not may_be_equal(a.shape[-1:], (b.shape[-2 if left else -1],)):
        side = "rows" if left else "columns"
        raise BuildError(f"For {a.type}, B must be a matrix with as many {side}, not {b.type}.")
    if not left:
        solved = solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular)
        return to(solved.mT, dtype)
    size = a.size(-1)
    a = triu(a, unit) if upper else tril(a, -unit)
    a = a + eye(size, dtype=a.dtype) if unitriangular else a

    def substitute(rest: Value, index: Value, column: Value) -> tuple[Value, Value]:
        row = rest[..., index, :] / column[..., index, None]
        return rest - column[..., :, None] * row[..., None, :], row

    if a.shape[:-2] != b.shape[:-2] or None in a.shape[:-2]:
        b = b + zeros(shape_of(a[..., :1, :1]), dtype=b.dtype)
    _, solution = op.scan(
        b,
        arange(size),
        a,
        body=substitute,
        num_scan_inputs=2,
        scan_input_axes=[0, a.ndim - 1],
        scan_input_directions=[backwards] * 2,
        scan_output_axes=[b.ndim - 2],
        scan_output_directions=[backwards],
    )
    return to(solution, dtype)
