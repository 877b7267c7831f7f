"""Copies of a tensor with some elements replaced or accumulated."""

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import as_shape, reshape_like, shape_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import axis_of, choice, integers, one_of
from interchange.ops.creation import full_like, zeros_like
from interchange.ops.indexing import in_range
from interchange.ops.promotion import BOOL, FLOAT32, extreme, promote, to, upcast
from interchange.tensors import HALF_TYPES

__all__ = [
    "index_add",
    "index_copy",
    "index_fill",
    "masked_scatter",
    "scatter",
    "scatter_add",
    "scatter_reduce",
]

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}


def scatter(
    input: Operand,
    dim: int,
    index: Operand,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Value:
    """Writes `src`, or one `value`, to the places along `dim` that `index` gives: the reverse of
    `gather`. `reduce` may be `add` or `multiply`."""
    reductions = {None: "none", "add": "add", "multiply": "mul"}
    if (source := one_of("scatter", src=src, value=value)) is None:
        raise BuildError("scatter needs src or value.")
    return _scatter(input, dim, index, source, reductions[choice(reduce, "reduce", reductions)])


def scatter_add(input: Operand, dim: int, index: Operand, src: Operand) -> Value:
    """Adds `src` at the places along `dim` that `index` gives."""
    return _scatter(input, dim, index, src, "add")


def scatter_reduce(
    input: Operand,
    dim: int,
    index: Operand,
    src: Operand,
    reduce: str,
    *,
    include_self: bool = True,
) -> Value:
    """Combines all that lands in one place by `sum`, `prod`, `mean`, `amax` or `amin`."""
    x, reduction = as_value(input), _REDUCTIONS[choice(reduce, "reduce", _REDUCTIONS)]
    if not include_self:
        neutral = {"add": 0, "mul": 1, "max": extreme(x.dtype, -1), "min": extreme(x.dtype, 1)}
        x = scatter(x, dim, index, neutral[reduction])
    y = _scatter(x, dim, index, src, reduction)
    if reduce != "mean":
        return y
    counts = scatter_add(full_like(x, int(include_self)), dim, index, 1).clamp(min=1)
    return y / counts if x.type.is_float else y // counts


def _scatter(input: Operand, dim: int, index: Operand, src: Operand, reduction: str) -> Value:
    x, places = as_value(input), integers(index, "The index of scatter")
    axis, (updates,) = axis_of(x, dim), promote(src, dtype=x.dtype)
    if updates.ndim == 0:
        updates = op.expand(updates, shape_of(places))
    others = [other for other in range(x.ndim) if other != axis]
    if not x.ndim == places.ndim == updates.ndim > 0 or not (
        _within(places, x, others) and _within(places, updates, list(range(x.ndim)))
    ):
        raise BuildError(
            f"scatter along dimension {dim} of {x.type} needs an index of the same rank that is no "
            f"larger than the source, {updates.type}, nor in the other dimensions than the input, "
            f"but got {places.type}."
        )
    if updates.type.shape != places.type.shape:
        updates = op.slice(updates, [0] * x.ndim, shape_of(places))
    # onnxruntime cannot accumulate in 16 bits.
    wide, updates = (to(v, FLOAT32) if v.dtype in HALF_TYPES else upcast(v) for v in (x, updates))
    y = op.scatter_elements(
        wide, in_range(x, axis, places), updates, axis=axis, reduction=reduction
    )
    return to(y, x.dtype)


def _within(small: Value, large: Value, axes: list[int]) -> bool:
    pairs = ((small.shape[axis], large.shape[axis]) for axis in axes)
    return all(a <= b for a, b in pairs if isinstance(a, int) and isinstance(b, int))


def index_add(
    input: Operand, dim: int, index: Operand, source: Operand, *, alpha: float = 1
) -> Value:
    """Adds `alpha` times each slice of `source` along `dim` to the slice that `index` names."""
    x = as_value(input)
    (slices,) = promote(source, dtype=x.dtype)
    places = _of_slices(x, dim, index, slices)
    return scatter_add(x, dim, places, slices if alpha == 1 else slices * alpha)


def index_copy(input: Operand, dim: int, index: Operand, source: Operand) -> Value:
    """Writes each slice of `source` along `dim` to the slice that `index` names."""
    x = as_value(input)
    return scatter(x, dim, _of_slices(x, dim, index, as_value(source)), source)


def index_fill(input: Operand, dim: int, index: Operand, value: Operand) -> Value:
    """Sets the slices along `dim` that `index` names to `value`."""
    x = as_value(input)
    chosen = scatter(zeros_like(x, dtype=BOOL), dim, _of_slices(x, dim, index), True)
    return x.masked_fill(chosen, value)


def _of_slices(x: Value, dim: int, index: Operand, source: Value | None = None) -> Value:
    """An index of slices, as one of all their elements."""
    ids, axis = integers(index, "The index"), axis_of(x, dim)
    if ids.ndim > 1:
        raise BuildError(f"An index of slices must be a vector, not {ids.type}.")
    sizes = [*x.size()[:axis], 1, *x.size()[axis + 1 :]]
    places = op.expand(ids.reshape(-1, *[1] * (x.ndim - axis - 1)), as_shape(sizes))
    if source is not None and not may_be_equal(source.type.shape, places.type.shape):
        raise BuildError(
            f"For {ids.type} along dimension {dim} of {x.type}, the source cannot be {source.type}."
        )
    return places


def masked_scatter(input: Operand, mask: Operand, source: Operand) -> Value:
    """Writes the elements of `source`, in order, to the places where `mask` is true."""
    x, chosen = as_value(input), as_value(mask)
    if chosen.dtype != BOOL:
        raise BuildError(f"The mask of masked_scatter must hold bools, not {chosen.type}.")
    x, chosen = op.expand(x, shape_of(chosen)), op.expand(chosen, shape_of(x))
    places = op.non_zero(chosen.flatten())[0]
    (updates,) = promote(source, dtype=x.dtype)
    return reshape_like(scatter(x.flatten(), 0, places, updates.flatten()), x)
