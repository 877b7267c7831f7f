"""Sends gradients back to the elements that an operator copied.

All of it uses ScatterElements: on several threads, onnxruntime's ScatterND loses updates where
indices repeat.
"""

from collections.abc import Callable

from interchange.autodiff.axes import (
    along,
    count_up,
    flat,
    product,
    reshaped,
    sizes_after,
    sizes_of,
)
from interchange.autodiff.dtypes import converted, widened
from interchange.builder import op
from interchange.builder.sizes import Size, as_shape, filled, reshape_like, shape_of
from interchange.builder.value import Value


def scatter_add(shape: Value, indices: Value, updates: Value, axis: int = 0) -> Value:
    """Zeros of a shape, with the updates added at their indices."""
    wide = widened(updates)  # onnxruntime cannot add half types here at all.
    zeros = filled(shape, 0, wide.dtype)
    total = op.scatter_elements(zeros, indices, wide, axis=axis, reduction="add")
    return converted(total, updates.dtype)


def scatter_along(g: Value, indices: Value, axis: int, size: Size) -> Value:
    """The gradient of gathering a vector of indices from an axis that had `size` elements."""
    shape = as_shape([*sizes_of(g, 0, axis), size, *sizes_after(g, axis)])
    return scatter_add(shape, op.expand(along(indices, axis, g), shape_of(g)), g, axis)


def positions_in(x: Value) -> Value:
    """The place of each element of `x` in row-major order."""
    return reshaped(count_up(product(sizes_of(x))), *sizes_of(x))


def scatter_flat(g: Value, positions: Value, x: Value) -> Value:
    """The gradient of `x`, given the position in it that each element of `g` came from."""
    total = scatter_add(as_shape([product(sizes_of(x))]), flat(positions), flat(g))
    return reshape_like(total, x)


def scatter_back(g: Value, x: Value, move: Callable[[Value], Value]) -> Value:
    """The gradient of any operator that only moves elements, found by moving their positions."""
    return scatter_flat(g, move(positions_in(x)), x)
