"""NumPy's indexing, and look-ups by index."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from interchange.builder import op
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import as_value
from interchange.builder.marks import detach
from interchange.builder.sizes import Size, as_shape, rank_of, reshape_like, shape_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import as_size, axis_of, integer, integers
from interchange.ops.creation import arange, zeros
from interchange.ops.promotion import BOOL, INT64, promote
from interchange.ops.shape import expand_as, flip, numel, permute, stack

__all__ = ["embedding", "gather", "index_select"]

_END = 2**63 - 1


class _Mask(NamedTuple):
    value: Value


_Item: TypeAlias = Value | _Mask | slice | None


def getitem(x: Value, key: Any) -> Value:
    """`x[key]`: ints, slices, None, `...`, integer arrays and masks, any of which may be values."""
    placed, has_gap = _placed(x, key if isinstance(key, tuple) else (key,))
    for axis, item in placed:
        if item is None or _is_scalar_mask(item):  # One at a time, as runtimes' fusions expect.
            x = op.unsqueeze(x, [axis])
    x = _sliced(x, [(axis, item) for axis, item in placed if isinstance(item, slice)])
    indices: dict[int, Value] = {}
    for axis, item in placed:
        if isinstance(item, _Mask):
            indices |= _mask_indices(x, axis, item.value)
        elif isinstance(item, Value):
            indices[axis] = in_range(x, axis, item)
    return _gathered(x, indices, has_gap)


def _placed(x: Value, key: Sequence[Any]) -> tuple[list[tuple[int, _Item]], bool]:
    """Each item with the axis that it acts on once the new ones are inserted, and whether anything
    stands between the integer items."""
    gaps = [position for position, item in enumerate(key) if item is Ellipsis]
    if len(gaps) > 1:
        raise BuildError("An index can hold only one `...`.")
    items = [_as_item(item) for item in key if item is not Ellipsis]
    widths = [max(item.value.ndim, 1) if isinstance(item, _Mask) else 1 for item in items]
    added = sum(item is None or _is_scalar_mask(item) for item in items)
    rank = rank_of(x)
    if rank is not None and sum(widths) - added > rank:
        raise BuildError(f"{sum(widths) - added} indices are too many for {x.type}.")
    # Items after the `...` count from the end, which works for an unknown rank too.
    front = gaps[0] if gaps else len(items)
    end = 0 if rank is None else rank + added
    axes = [sum(widths[:i]) if i < front else end - sum(widths[i:]) for i in range(len(items))]
    picks = [
        position + (position >= front)
        for position, item in enumerate(items)
        if isinstance(item, Value | _Mask)
    ]
    has_gap = bool(picks) and picks[-1] - picks[0] >= len(picks)
    return list(zip(axes, items, strict=True)), has_gap


def _as_item(item: Any) -> _Item:
    if item is None or isinstance(item, slice):
        return item
    if isinstance(item, str):
        item = as_size(item)
    if not isinstance(item, list | tuple) or item:
        item = as_value(item)
        if item.dtype == BOOL:
            return _Mask(item)
    return integers(item, "An index")


def _is_scalar_mask(item: _Item) -> bool:
    return isinstance(item, _Mask) and item.value.ndim == 0


def _sliced(x: Value, slices: Sequence[tuple[int, slice]]) -> Value:
    columns: list[tuple[Size, Size, int, int]] = []
    backwards = []
    for axis, item in slices:
        start, stop = (None if b is None else as_size(b) for b in (item.start, item.stop))
        step = 1 if item.step is None else integer(item.step, "The step of a slice")
        if step == 0:
            raise BuildError("The step of a slice cannot be 0.")
        if step < 0:  # Going backwards, ONNX clamps bounds differently from Python.
            backwards.append(axis)
            start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
        if start is not None or stop is not None or abs(step) != 1:
            bounds = 0 if start is None else start, _END if stop is None else stop
            columns.append((*bounds, axis, abs(step)))
    x = flip(x, backwards)
    if not columns:
        return x
    starts, stops, axes, steps = zip(*columns, strict=True)
    return op.slice(x, as_shape(starts), as_shape(stops), axes, steps if max(steps) > 1 else None)


def _mask_indices(x: Value, axis: int, mask: Value) -> dict[int, Value]:
    mask = mask if mask.ndim else op.unsqueeze(mask, [0])
    covered = x.type.shape and x.type.shape[axis : axis + mask.ndim]
    if not may_be_equal(covered, mask.type.shape):
        raise BuildError(f"A mask of {mask.type} does not fit {x.type} at dimension {axis}.")
    positions = op.non_zero(mask)
    return {axis + offset: op.gather(positions, offset) for offset in range(mask.ndim)}


def in_range(x: Value, axis: int, index: Value, signed: bool = True) -> Value:
    """The index, after a check of whatever is known of it while building."""
    size = x.type.shape[axis] if x.type.shape else None
    known = exact_value(index.term)
    if known is not None and isinstance(size, int):
        wrong = known[(known >= size) | (known < -size * signed)]
        if wrong.size:
            raise BuildError(f"Index {wrong[0]} is out of range for dimension {axis} of {x.type}.")
    return index


def _gathered(x: Value, indices: dict[int, Value], has_gap: bool) -> Value:
    arrays = [index for index in indices.values() if rank_of(index) != 0]
    if not arrays:
        # Going inwards from both ends, no Gather moves the axis of a later one.
        for axis in sorted(indices, key=abs, reverse=True):
            x = op.gather(x, indices[axis], axis=axis)
        return x
    if len(indices) == 1:
        return op.gather(x, arrays[0], axis=next(iter(indices)))
    whole = reduce(_broadcast, arrays)
    coordinates = stack([_broadcast(index, whole) for index in indices.values()], -1)
    rest = [axis for axis in range(x.ndim) if axis not in indices]
    picked = op.gather_nd(permute(x, *indices, *rest), coordinates)
    # The new dimensions stand where the indexed ones stood if those were neighbours, else first.
    before, new = 0 if has_gap else min(indices), whole.ndim
    order = [*range(new, new + before), *range(new), *range(new + before, new + len(rest))]
    return permute(picked, order)


def _broadcast(index: Value, other: Value) -> Value:
    return index if index.type.shape == other.type.shape else op.expand(index, shape_of(other))


def with_item(x: Value, key: Any, value: Operand) -> Value:
    """`x` as it is after `x[key] = value`."""
    positions = getitem(reshape_like(arange(numel(x)), x), key)
    (updates,) = promote(value, dtype=x.dtype)
    while updates.ndim > positions.ndim and updates.shape[0] == 1:
        updates = op.squeeze(updates, [0])
    flat = (op.reshape(v, [-1]) for v in (x, positions, expand_as(updates, positions)))
    return reshape_like(op.scatter_elements(*flat), x)


def gather(input: Operand, dim: int, index: Operand) -> Value:
    """Picks one element along `dim` for each element of `index`, which has the same rank."""
    x, picks = as_value(input), integers(index, "The index of gather")
    axis = axis_of(x, dim)
    if rank_of(x) == rank_of(picks) == 0:
        return getitem(op.unsqueeze(x, [0]), picks)
    if x.type.shape is not None and picks.type.shape is not None:
        is_larger = (
            other != axis and isinstance(have, int) and isinstance(want, int) and want > have
            for other, (have, want) in enumerate(zip(x.shape, picks.shape, strict=False))
        )
        if x.ndim != picks.ndim or any(is_larger):
            raise BuildError(
                f"gather along dimension {dim} of {x.type} needs an index of the same rank that "
                f"is no larger in the other dimensions, but got {picks.type}."
            )
    return op.gather_elements(x, in_range(x, axis, picks), axis=axis)


def index_select(input: Operand, dim: int, index: Operand) -> Value:
    """The slices along `dim` that the vector `index` names."""
    x, picks = as_value(input), integers(index, "The index of index_select")
    if picks.ndim > 1:
        raise BuildError(f"The index of index_select must be a vector, not {picks.type}.")
    axis = axis_of(x, dim)
    return op.gather(x, in_range(x, axis, picks if picks.ndim else picks[None]), axis=axis)


def embedding(
    input: Operand,
    weight: Operand,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
) -> Value:
    """The rows of `weight` at the indices `input`. The row `padding_idx` gets no gradient.

    A row that is read is shortened to `max_norm`, which its gradient ignores. `scale_grad_by_freq`
    divides a row's gradient by the number of times that it is read.
    """
    table, ids = as_value(weight), integers(input, "The input of embedding")
    if rank_of(table) not in (2, None):
        raise BuildError(f"embedding takes indices, then a matrix, but the second is {table.type}.")
    rows = op.gather(table, in_range(table, 0, ids, signed=False))
    if scale_grad_by_freq:
        blank = zeros(table.size(0), dtype=INT64)
        counts = blank.scatter_add(0, ids.flatten(), 1)[ids][..., None]
        rows = detach(rows) + (rows - detach(rows)) / counts
    if max_norm is not None:
        norms = rows.norm(norm_type, -1, keepdim=True)
        shortened = op.where(norms > max_norm, rows * max_norm / (norms + 1e-7), rows)
        rows = detach(shortened) + (rows - detach(rows))
    if padding_idx is None:
        return rows
    in_range(table, 0, as_value(padding_idx))
    padding = padding_idx + table.size(0) if padding_idx < 0 else padding_idx
    return op.where(op.unsqueeze(ids == padding, [-1]), detach(rows), rows)
