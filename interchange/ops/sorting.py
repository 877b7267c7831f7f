"""Sorting. Equal elements keep their order."""

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import as_shape
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import SizeLike, as_size, axis_of, flag
from interchange.ops.promotion import to, upcast
from interchange.ops.reduction import Extremes

__all__ = ["argsort", "sort", "topk"]


def topk(
    input: Operand, k: SizeLike, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Extremes:
    """The `k` largest or smallest elements along `dim`, and their indices, always in order."""
    x, count = as_value(input), as_size(k)
    if x.type.shape == ():
        return Extremes(*(part.reshape([]) for part in topk(x[None], k, dim)))
    size = x.size(dim)
    if isinstance(count, int) and (count < 0 or (isinstance(size, int) and count > size)):
        raise BuildError(f"Cannot take {count} elements along dimension {dim} of {x.type}.")
    values, indices = op.top_k(
        upcast(x), as_shape([count]), axis=axis_of(x, dim), largest=flag(largest, "largest")
    )
    return Extremes(to(values, x.dtype), indices)


def sort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = False) -> Extremes:
    """The elements in order along `dim`, and the indices that they came from."""
    x = as_value(input)
    return topk(x, 1 if x.type.shape == () else x.size(dim), dim, descending)


def argsort(input: Operand, dim: int = -1, descending: bool = False, stable: bool = False) -> Value:
    """The indices that put the elements in order along `dim`."""
    return sort(input, dim, descending).indices
