"""Gradients of gathering and scattering. Indices may repeat, and may be negative."""

from typing import Any

from interchange.autodiff.axes import count_up, flat, product, reshaped, sizes_after, sizes_of
from interchange.autodiff.cotangents import zeros_like
from interchange.autodiff.dtypes import INDEX, converted
from interchange.autodiff.masking import nonzero, only_where
from interchange.autodiff.registry import Gradients, vjp
from interchange.autodiff.rules.reduction import product_of_zeros
from interchange.autodiff.scattering import (
    positions_in,
    scatter_add,
    scatter_along,
    scatter_back,
    scatter_flat,
)
from interchange.builder import op
from interchange.builder.sizes import as_shape, filled, rank_of, reshape_like, shape_of, size_of
from interchange.builder.value import Value

_LARGE_TABLE = 4096


@vjp("Gather")
def gather(g: Value, y: Value, x: Value, indices: Value, *, axis: int) -> Gradients:
    if rank_of(indices) != 1:
        g = reshaped(g, *sizes_of(x, 0, axis), product(sizes_of(indices)), *sizes_after(x, axis))
    size, rows = size_of(x, axis), flat(indices)
    if not isinstance(size, int) or size < _LARGE_TABLE:
        return scatter_along(g, rows, axis, size)
    return _scatter_into_table(g, converted(rows, INDEX), axis, size)


def _scatter_into_table(g: Value, rows: Value, axis: int, size: int) -> Value:
    """`scatter_along` for an embedding, most of whose rows get zeros. It writes them only once.

    Each row that was read has a slot of its own in a small tensor of sums. The rest share slot 0.
    """
    count = size_of(rows, 0)
    unused = filled(as_shape([size]), 0, INDEX)
    slots = op.scatter_elements(unused, rows, count_up(count) + 1, reduction="max")
    sums = scatter_along(g, op.gather(slots, rows), axis, count + 1)
    return op.gather(sums, slots, axis=axis)


@vjp("GatherElements")
def gather_elements(g: Value, y: Value, x: Value, indices: Value, *, axis: int) -> Gradients:
    return scatter_add(shape_of(x), indices, g, axis)


@vjp("GatherND")
def gather_nd(g: Value, y: Value, x: Value, indices: Value, *, batch_dims: int) -> Gradients:
    return scatter_back(g, x, lambda places: op.gather_nd(places, indices, batch_dims=batch_dims))


@vjp("ScatterElements")
def scatter_elements(
    g: Value, y: Value, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Gradients:
    if reduction == "add":
        return g, None, lambda: op.gather_elements(g, indices, axis=axis)
    targets = op.gather_elements(positions_in(x), indices, axis=axis)
    return _scatter(g, y, x, targets, updates, reduction)


@vjp("ScatterND")
def scatter_nd(
    g: Value, y: Value, x: Value, indices: Value, updates: Value, *, reduction: str
) -> Gradients:
    if reduction == "add":
        return g, None, lambda: op.gather_nd(g, indices)
    return _scatter(g, y, x, op.gather_nd(positions_in(x), indices), updates, reduction)


def _scatter(
    g: Value, y: Value, x: Value, targets: Value, updates: Value, reduction: str
) -> Gradients:
    """The gradients of a scatter, given the position in `x` that each update goes to."""
    flat_rule = _FLAT_RULES[reduction]
    of_x, of_updates = flat_rule(flat(g), flat(y), flat(x), flat(targets), flat(updates))
    return reshape_like(of_x, x), None, reshape_like(of_updates, updates)


def _overwritten(g: Value, y: Value, x: Value, at: Value, updates: Value) -> tuple[Value, Value]:
    # Of several updates to one place, only that which was written last has any effect.
    numbers = count_up(size_of(at, 0))
    last = op.scatter_elements(filled(shape_of(x), -1, INDEX), at, numbers)
    is_last = op.equal(op.gather(last, at), numbers)
    return only_where(last < 0, g), only_where(is_last, op.gather(g, at))


def _extreme(g: Value, y: Value, x: Value, at: Value, updates: Value) -> tuple[Value, Value]:
    # Ties share the gradient evenly, as in ReduceMax.
    kept = converted(op.equal(x, y), x.dtype)
    chosen = converted(op.equal(updates, op.gather(y, at)), x.dtype)
    share = g / nonzero(kept + scatter_flat(chosen, at, x))
    return share * kept, op.gather(share, at) * chosen


def _multiplied(g: Value, y: Value, x: Value, at: Value, updates: Value) -> tuple[Value, Value]:
    def sum_of_others(terms: Value) -> Value:
        """For each update, the sum over the others that go to the same place."""
        return op.gather(scatter_flat(terms, at, x), at) - terms

    # As in ReduceProd, zeros are kept apart, so that each update can be divided out.
    is_zero, factors = op.equal(updates, 0), nonzero(updates)
    flags, zeros = converted(is_zero, x.dtype), only_where(is_zero, updates)
    other_zeros = product_of_zeros(sum_of_others(flags), sum_of_others(zeros))
    others = op.gather(g * op.scatter_elements(x, at, factors, reduction="mul"), at) / factors
    ones = filled(shape_of(x), 1, x.dtype)
    return g * op.scatter_elements(ones, at, updates, reduction="mul"), others * other_zeros


def _averaged(g: Value, y: Value, x: Value, at: Value, updates: Value) -> tuple[Value, Value]:
    share = g / (scatter_flat(filled(shape_of(at), 1, g.dtype), at, x) + 1)
    return share, op.gather(share, at)


_FLAT_RULES = {
    "none": _overwritten,
    "max": _extreme,
    "mean": _averaged,
    "min": _extreme,
    "mul": _multiplied,
}


@vjp("TensorScatter")
def tensor_scatter(
    g: Value, y: Value, cache: Value, update: Value, starts: Value | None = None, **attributes: Any
) -> Gradients:
    def of_update() -> Value:
        # Position 0 collects the gradients of all that the update did not overwrite.
        blank = filled(shape_of(cache), 0, INDEX)
        sources = op.tensor_scatter(blank, positions_in(update) + 1, starts, **attributes)
        count = op.reshape(op.size(update), [1]) + 1
        total = scatter_add(count, flat(sources), flat(g))
        return reshape_like(op.slice(total, [1], count), update)

    return lambda: op.tensor_scatter(g, zeros_like(update), starts, **attributes), of_update
