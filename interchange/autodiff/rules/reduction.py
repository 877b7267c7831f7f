"""Gradients of reductions and running totals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from interchange.autodiff.axes import known_integers, product, quotient, scalar, sizes_of
from interchange.autodiff.dtypes import converted, widened
from interchange.autodiff.masking import guarded, nonzero, only_where
from interchange.autodiff.registry import Gradients, vjp
from interchange.builder import op
from interchange.builder.sizes import Size, shape_of, size_of
from interchange.builder.value import Value


@dataclass(frozen=True)
class Reduction:
    """The axes over which one node reduces."""

    axes: Value | None
    noop_with_empty_axes: int = 0

    def sum(self, x: Value) -> Value:
        return op.reduce_sum(x, self.axes, noop_with_empty_axes=self.noop_with_empty_axes)

    def prod(self, x: Value) -> Value:
        return op.reduce_prod(x, self.axes, noop_with_empty_axes=self.noop_with_empty_axes)

    def count(self, x: Value, y: Value) -> Size:
        """How many elements of `x` went into each of `y`."""
        if axes := known_integers(self.axes):
            return product([size_of(x, axis) for axis in axes])
        return quotient(product(sizes_of(x)), op.max(op.size(y), 1))


Formula = Callable[[Value, Value, Value, Reduction], Value]


def reduction_vjp(*op_types: str) -> Callable[[Formula], Formula]:
    """Registers a formula in `g`, `y` and `x`, of which the first two have kept their axes."""

    def register(formula: Formula) -> Formula:
        @vjp(*op_types)
        def rule(
            g: Value,
            y: Value,
            x: Value,
            axes: Value | None = None,
            *,
            keepdims: int,
            noop_with_empty_axes: int,
        ) -> Gradients:
            axes = None if axes is None or axes.type.shape == (0,) else axes
            if axes is not None and not keepdims:
                g, y = op.unsqueeze(g, axes), op.unsqueeze(y, axes)
            return formula(g, y, x, Reduction(axes, noop_with_empty_axes))

        return formula

    return register


def divided_by_count(x: Value, count: Size) -> Value:
    wide = widened(x)
    return converted(wide / scalar(count, wide.dtype), x.dtype)


@reduction_vjp("ReduceSum")
def reduce_sum(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    return op.expand(g, shape_of(x))


@reduction_vjp("ReduceMean")
def reduce_mean(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    return op.expand(divided_by_count(g, over.count(x, y)), shape_of(x))


@reduction_vjp("ReduceMax", "ReduceMin")
def reduce_extreme(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    """Elements that tie share the gradient evenly."""
    is_chosen = op.equal(x, y)
    return only_where(is_chosen, g / over.sum(converted(is_chosen, x.dtype)))


@reduction_vjp("ReduceSumSquare")
def reduce_sum_square(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    return (g + g) * x


@reduction_vjp("ReduceL1")
def reduce_l1(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    return g * op.sign(x)


@reduction_vjp("ReduceL2")
def reduce_l2(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    return g / nonzero(y) * x


@reduction_vjp("ReduceLogSum")
def reduce_log_sum(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    return op.expand(guarded(g / over.sum(x), g), shape_of(x))


@reduction_vjp("ReduceLogSumExp")
def reduce_log_sum_exp(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    # Dividing by the total, which is about 1, undoes the rounding of a large y.
    shares = op.exp(x - y)
    return guarded(g / over.sum(shares) * shares, g)


@reduction_vjp("ReduceProd")
def reduce_prod(g: Value, y: Value, x: Value, over: Reduction) -> Value:
    is_zero = op.equal(x, 0)
    flags, zeros, factors = converted(is_zero, x.dtype), only_where(is_zero, x), nonzero(x)
    other_zeros = product_of_zeros(over.sum(flags) - flags, over.sum(zeros) - zeros)
    return g * (over.prod(factors) / factors * other_zeros)


def product_of_zeros(count: Value, total: Value) -> Value:
    """The product of `count` zeros whose sum is `total`.

    A single zero stays in it as a factor, since it has a derivative of its own.
    """
    return op.where(op.equal(count, 0), 1, only_where(op.equal(count, 1), total))


@vjp("CumSum")
def cum_sum(
    g: Value, y: Value, x: Value, axis: Value, *, exclusive: int, reverse: int
) -> Gradients:
    return op.cum_sum(g, axis, exclusive=exclusive, reverse=int(not reverse))


@vjp("CumProd")
def cum_prod(
    g: Value, y: Value, x: Value, axis: Value, *, exclusive: int, reverse: int
) -> Gradients:
    onward = partial(op.cum_sum, axis=axis, exclusive=exclusive, reverse=reverse)
    back = partial(op.cum_sum, axis=axis, exclusive=exclusive, reverse=int(not reverse))
    is_zero, factors = op.equal(x, 0), nonzero(x)
    count = onward(converted(is_zero, x.dtype))
    scaled = g * op.cum_prod(factors, axis, exclusive=exclusive, reverse=reverse)
    alone, paired = (only_where(op.equal(count, n), scaled) for n in (1, 2))
    # The terms in `paired` are zero, but their derivatives are not.
    at_zeros = back(alone + paired * onward(only_where(is_zero, x))) - x * back(paired)
    return op.where(is_zero, at_zeros, back(g * y) / factors)
