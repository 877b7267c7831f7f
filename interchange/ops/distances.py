"""Distances and similarities between vectors."""

from interchange.builder import op
from interchange.builder.sizes import shape_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import choice
from interchange.ops.elementwise.exponential import root_of_sum
from interchange.ops.normalization import normalize
from interchange.ops.promotion import FLOAT64, to, widened

__all__ = ["cdist", "cosine_similarity", "pairwise_distance"]

_USE_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": None,
    "use_mm_for_euclid_dist": True,
    "donot_use_mm_for_euclid_dist": False,
}
_FEW_ROWS = 25  # Above it, PyTorch too finds Euclidean distances from a product.


def cdist(
    x1: Operand,
    x2: Operand,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Value:
    """The distance of order `p` from each row of [..., P, M] to each row of [..., R, M]."""
    (a, b), dtype = widened(x1, x2)
    if min(a.ndim, b.ndim) < 2 or not may_be_equal(a.shape[-1:], b.shape[-1:]) or p < 0:
        raise BuildError(f"cdist needs rows of one length and p >= 0: {a.type}, {b.type} and {p}.")
    use_product = _USE_PRODUCT[choice(compute_mode, "compute_mode", _USE_PRODUCT)]
    if use_product is None:
        is_small = all(isinstance(n := x.size(-2), int) and n <= _FEW_ROWS for x in (a, b))
        use_product = not is_small and a.dtype != FLOAT64
    if p != 2 or not use_product:
        return to((a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1), dtype)
    # The terms cancel between near rows, which in float32 would leave errors of 1e-3.
    a, b = to(a, FLOAT64), to(b, FLOAT64)
    squares = (a * a).sum(-1).unsqueeze(-1) + (b * b).sum(-1).unsqueeze(-2) - 2 * (a @ b.mT)
    return to(root_of_sum(op.max(squares, 0), 2), dtype)


def cosine_similarity(x1: Operand, x2: Operand, dim: int = 1, eps: float = 1e-8) -> Value:
    """The cosine of the angle between vectors along `dim`. A norm counts as at least `eps`."""
    (a, b), dtype = widened(x1, x2)
    if a.type.shape != b.type.shape:
        a, b = op.expand(a, shape_of(b)), op.expand(b, shape_of(a))
    return to((normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(dim), dtype)


def pairwise_distance(
    x1: Operand, x2: Operand, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    """The norm of `x1 - x2 + eps` along the last dimension."""
    (a, b), dtype = widened(x1, x2)
    return to((a - b + eps).norm(p, -1, keepdim), dtype)
