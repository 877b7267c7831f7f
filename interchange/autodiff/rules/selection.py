"""Gradients of operators that pick elements by their values, or by a mask."""

from collections.abc import Sequence

from interchange.autodiff.axes import flat
from interchange.autodiff.registry import Gradients, vjp
from interchange.autodiff.scattering import scatter_add, scatter_along, scatter_flat
from interchange.builder import op
from interchange.builder.sizes import shape_of, size_of
from interchange.builder.value import Value


@vjp("TopK")
def top_k(
    gs: Sequence[Value], ys: Sequence[Value], x: Value, k: Value, *, axis: int, **_: int
) -> Gradients:
    return scatter_add(shape_of(x), ys[1], gs[0], axis)


@vjp("Unique")
def unique(
    gs: Sequence[Value], ys: Sequence[Value], x: Value, *, axis: int | None, sorted: int
) -> Gradients:
    """Of equal elements, the first takes the gradient."""
    first = ys[1] if len(ys) > 1 else op.unique(x, axis=axis, sorted=sorted, outputs=2)[1]
    return _return_to(gs[0], first, x, axis)


@vjp("Compress")
def compress(g: Value, y: Value, x: Value, condition: Value, *, axis: int | None) -> Gradients:
    return _return_to(g, flat(op.non_zero(condition)), x, axis)


def _return_to(g: Value, indices: Value, x: Value, axis: int | None) -> Value:
    if axis is None:
        return scatter_flat(g, indices, x)
    return scatter_along(g, indices, axis, size_of(x, axis))
