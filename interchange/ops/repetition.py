"""Functions that repeat or rotate elements."""

from collections.abc import Sequence

from interchange.builder import op
from interchange.builder.assertions import zero_unless
from interchange.builder.calls import assume
from interchange.builder.leaves import as_value
from interchange.builder.value import NamedSize, Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import Dims, SizeLike, Sizes, as_size, axis_of, integers, spread
from interchange.ops.creation import ones_like, zeros
from interchange.ops.promotion import INT64
from interchange.ops.shape import cat, flatten, reshape_as, tile

__all__ = ["repeat", "repeat_interleave", "roll"]


def repeat(input: Operand, *sizes: Sizes, repeats: Sizes = None) -> Value:
    """`tile`, with a count for every dimension."""
    x, counts = as_value(input), spread("repeat", sizes, repeats=repeats)
    if len(counts) < x.ndim:
        raise BuildError(f"repeat needs a count for each dimension of {x.type}: {list(counts)}.")
    return tile(x, counts)


def repeat_interleave(
    input: Operand,
    repeats: Operand,
    dim: int | None = None,
    *,
    output_size: SizeLike = None,
) -> Value:
    """Repeats each slice along `dim` in place, all equally often or each by its own count. Without
    `dim`, the input is flattened. `output_size` states the length that results."""
    x = flatten(input) if dim is None else as_value(input)
    if not x.ndim:
        raise BuildError(f"A scalar has no dimension {dim} to repeat along. Leave out `dim`.")
    axis = axis_of(x, dim or 0) % x.ndim
    sizes = list(x.size())
    count = (
        as_size(repeats) if isinstance(repeats, NamedSize | int) else integers(repeats, "repeats")
    )
    if isinstance(count, int) or count.shape in ((), (1,)):
        count = count if isinstance(count, int) else count.reshape([])
        if isinstance(count, int) and count < 0:
            raise BuildError(f"Cannot repeat {x.type} {count} times.")
        y = x.unsqueeze(axis + 1).expand(*[-1] * (axis + 1), count, *[-1] * (x.ndim - axis - 1))
        sizes[axis] = sizes[axis] * count
    else:
        counts = count.expand(sizes[axis]) + zero_unless(count < 0, "repeats cannot be negative")
        # A slice's index is the number of runs that have ended.
        blank = zeros(counts.sum() + 1, dtype=INT64)
        ends = op.scatter_elements(blank, counts.cumsum(0), ones_like(counts), reduction="add")
        y = op.gather(x, ends.cumsum(0)[:-1], axis=axis)
        if output_size is None:
            return y
    sizes[axis] = sizes[axis] if output_size is None else as_size(output_size)
    return y.reshape(sizes)


def roll(input: Operand, shifts: Sizes, dims: Dims = None) -> Value:
    """Moves elements `shifts` places on, and those that fall off to the front. Without `dims`, it
    moves them through the flattened tensor."""
    x = as_value(input)
    if dims is None or (isinstance(dims, Sequence) and not dims):
        return reshape_as(roll(flatten(x), shifts, 0), x)
    amounts, axes = spread("roll", [shifts]), spread("roll", [dims])
    if len(amounts) != len(axes):
        raise BuildError(f"roll needs one shift for each dimension, but got {shifts} and {dims}.")
    for amount, dim in zip(amounts, axes, strict=True):
        axis, size = axis_of(x, dim), x.size(dim)
        cut = -as_size(amount) % (max(size, 1) if isinstance(size, int) else op.max(size, 1))
        before = (slice(None),) * axis
        x = assume(cat([x[*before, cut:], x[*before, :cut]], axis), x.type)
    return x
