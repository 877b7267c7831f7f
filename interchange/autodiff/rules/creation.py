"""Gradients of operators that make a tensor from a few numbers."""

from interchange.autodiff.axes import count_up
from interchange.autodiff.dtypes import converted
from interchange.autodiff.masking import only_where
from interchange.autodiff.registry import Gradients, discrete, vjp
from interchange.builder import op
from interchange.builder.sizes import reshape_like, size_of
from interchange.builder.value import Value

discrete("EyeLike")


@vjp("Range")
def range_(g: Value, y: Value, start: Value, limit: Value, delta: Value, **_: int) -> Gradients:
    steps = converted(count_up(size_of(y, 0)), g.dtype)
    of_start, of_delta = (op.reduce_sum(terms, keepdims=0) for terms in (g, g * steps))
    return reshape_like(of_start, start), None, reshape_like(of_delta, delta)


@vjp("OneHot")
def one_hot(
    g: Value, y: Value, indices: Value, depth: Value, values: Value, *, axis: int
) -> Gradients:
    is_on = op.one_hot(indices, depth, [0.0, 1.0], axis=axis) > 0
    totals = (
        op.reduce_sum(part, keepdims=0) for part in (op.where(is_on, 0, g), only_where(is_on, g))
    )
    return None, None, op.concat(*(op.unsqueeze(total, [0]) for total in totals), axis=0)
