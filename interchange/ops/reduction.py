"""Reductions. `dim` is an int, a list, or None for all dimensions."""

import builtins
import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.calls import assume, prefer
from interchange.builder.leaves import as_value
from interchange.builder.sizes import rank_of
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import Dims, axes_of, axis_of, flag, one_of
from interchange.ops.elementwise.arithmetic import maximum, minimum
from interchange.ops.elementwise.exponential import root_of_sum
from interchange.ops.padding import pad
from interchange.ops.promotion import BOOL, INT64, to, upcast, widened, with_upcast
from interchange.ops.shape import numel, product, size
from interchange.tensors import Array

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "logsumexp",
    "max",
    "mean",
    "min",
    "norm",
    "prod",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "std",
    "sum",
    "var",
]

Operator = Callable[..., Value]


def _axes(x: Value, dim: Dims) -> list[int] | None:
    """The axes to reduce, or None for all. As in PyTorch, an empty list means all."""
    axes = None if dim is None else axes_of(x, dim)
    return axes if axes and rank_of(x) != 0 else None


def _reduce(operator: Operator, x: Value, dim: Dims, keepdim: bool) -> Value:
    return with_upcast(partial(operator, axes=_axes(x, dim), keepdims=flag(keepdim, "keepdim")), x)


def _accumulated(input: Operand, dtype: DTypeLike | None) -> Value:
    x = as_value(input)
    return to(x, dtype if dtype is not None else x.dtype if x.type.is_float else INT64)


def _only_floats(function: str, input: Operand) -> Value:
    x = as_value(input)
    if not x.type.is_float:
        raise BuildError(f"{function} needs floats, not {x.type}. Convert it with `.float()`.")
    return x


def sum(
    input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Value:
    """The sum. That of bools or integers is int64."""
    return _reduce(op.reduce_sum, _accumulated(input, dtype), dim, keepdim)


def prod(
    input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Value:
    """The product. That of bools or integers is int64."""
    return _reduce(op.reduce_prod, _accumulated(input, dtype), dim, keepdim)


def mean(
    input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Value:
    """The arithmetic mean."""
    x = _only_floats("mean", input if dtype is None else to(input, dtype))
    return _reduce(op.reduce_mean, x, dim, keepdim)


def amax(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """The largest element. Ties share the gradient evenly."""
    return _reduce(op.reduce_max, as_value(input), dim, keepdim)


def amin(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """The smallest element. Ties share the gradient evenly."""
    return _reduce(op.reduce_min, as_value(input), dim, keepdim)


def logsumexp(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """`log(sum(exp(input)))`, without overflow."""
    (x,), dtype = widened(input)
    return to(_reduce(op.reduce_log_sum_exp, x, dim, keepdim), dtype)


def norm(
    input: Operand,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Value:
    """The vector norm of order `p` over `dim`; "fro" is 2. Its gradient at 0 is 0."""
    (x,), result = widened(_only_floats("norm", input if dtype is None else to(input, dtype)))
    if not isinstance(p, Real) and p not in ("fro", None):
        raise BuildError(f"The order of a norm must be a number or 'fro', not {p!r}.")
    order = float(p) if isinstance(p, Real) else 2.0
    if math.isinf(order):
        return to((amax if order > 0 else amin)(op.abs(x), dim, keepdim), result)
    if order in (0, 1):
        return to(sum(op.abs(x) if order else to(x != 0, x.dtype), dim, keepdim), result)
    if order == 2:
        powers = x * x
    else:
        is_zero = x == 0
        safe = op.pow(op.where(is_zero, 1, op.abs(x)), order)
        powers = op.where(is_zero, 0 if order > 0 else math.inf, safe)
    return to(root_of_sum(sum(powers, dim, keepdim), order), result)


def var(
    input: Operand,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    """The variance, divided by the count less `correction`, which is 1 by default."""
    (x,), dtype = widened(_only_floats("var", input))
    if isinstance(dim, bool):  # PyTorch's older `var(input, unbiased)`.
        dim, unbiased = None, dim
    lost = one_of("var", unbiased=unbiased, correction=correction)
    if not isinstance(lost, Real | np.bool_ | None):
        raise BuildError(f"correction must be a number, and unbiased a bool, not {lost!r}.")
    lost = 1.0 if lost is None else float(lost)
    axes = _axes(x, dim)
    count = numel(x) if axes is None else product([size(x, axis) for axis in axes])
    deviations = x - mean(x, dim, keepdim=True)
    freedom = (
        builtins.max(count - lost, 0.0)
        if isinstance(count, int)
        else op.max(to(count, x.dtype) - lost, 0)
    )
    return to(sum(deviations * deviations, dim, keepdim) / freedom, dtype)


def std(
    input: Operand,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    """The square root of `var`. Its gradient at 0 is 0."""
    (x,), dtype = widened(_only_floats("std", input))
    return to(root_of_sum(var(x, dim, unbiased, keepdim, correction=correction), 2), dtype)


def count_nonzero(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """The number of elements that are not zero."""
    return sum(to(input, BOOL), dim, keepdim)


def any(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """Whether some element is not zero."""
    if isinstance(dim, Sequence) and not dim:
        return to(input, BOOL)
    return count_nonzero(input, dim, keepdim) > 0


def all(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """Whether no element is zero."""
    return ~any(~to(input, BOOL), dim, keepdim)


def argmax(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """The index of the first largest element. Several dimensions count as flattened."""
    return _position(op.arg_max, upcast(as_value(input)), dim, keepdim)


def argmin(input: Operand, dim: Dims = None, keepdim: bool = False) -> Value:
    """The index of the first smallest element. Several dimensions count as flattened."""
    return _position(op.arg_min, upcast(as_value(input)), dim, keepdim)


def _position(operator: Operator, x: Value, dim: Dims, keepdim: bool) -> Value:
    axes, keepdims = _axes(x, dim), flag(keepdim, "keepdim")
    if axes is None:
        index = operator(op.reshape(x, [-1]), axis=0, keepdims=0)
        return op.reshape(index, [1] * x.ndim) if keepdim and x.ndim else index
    if len(axes) == 1:
        return operator(x, axis=axes[0], keepdims=keepdims)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    merged = x.permute(*kept, *sorted(axes)).flatten(len(kept))
    index = operator(merged, axis=len(kept), keepdims=0)
    return op.unsqueeze(index, sorted(axes)) if keepdim else index


class Extremes(NamedTuple):
    values: Value
    indices: Value


@overload
def max(
    input: Operand, dim: Value | Array | None = None, *, other: Operand | None = None
) -> Value: ...
@overload
def max(input: Operand, dim: int, keepdim: bool = False) -> Extremes: ...
def max(
    input: Operand, dim: Any = None, keepdim: bool = False, *, other: Operand | None = None
) -> Value | Extremes:
    """The largest element; along `dim`, the first largest ones and their indices; or with a
    second tensor, `maximum`."""
    if other is not None or isinstance(dim, Value | np.ndarray):
        return maximum(input, one_of("max", dim=dim, other=other))
    return amax(input, dim, keepdim) if dim is None else _extremes(argmax, input, dim, keepdim)


@overload
def min(
    input: Operand, dim: Value | Array | None = None, *, other: Operand | None = None
) -> Value: ...
@overload
def min(input: Operand, dim: int, keepdim: bool = False) -> Extremes: ...
def min(
    input: Operand, dim: Any = None, keepdim: bool = False, *, other: Operand | None = None
) -> Value | Extremes:
    """The smallest element; along `dim`, the first smallest ones and their indices; or with a
    second tensor, `minimum`."""
    if other is not None or isinstance(dim, Value | np.ndarray):
        return minimum(input, one_of("min", dim=dim, other=other))
    return amin(input, dim, keepdim) if dim is None else _extremes(argmin, input, dim, keepdim)


def _extremes(position: Operator, input: Operand, dim: int, keepdim: bool) -> Extremes:
    x = as_value(input)
    indices = position(x, axis_of(x, dim), keepdim=True)
    return Extremes(*(v if keepdim else v.squeeze(dim) for v in (x.gather(dim, indices), indices)))


def cumsum(input: Operand, dim: int, *, dtype: DTypeLike | None = None) -> Value:
    """The running sum along `dim`. That of bools or integers is int64."""
    x = _accumulated(input, dtype)
    axis = axis_of(x, dim)
    return x if rank_of(x) == 0 else with_upcast(lambda wide: op.cum_sum(wide, axis), x)


def cumprod(input: Operand, dim: int, *, dtype: DTypeLike | None = None) -> Value:
    """The running product along `dim`. That of bools or integers is int64."""
    x = _accumulated(input, dtype)
    axis = axis_of(x, dim)

    def step(total: Value, factor: Value) -> tuple[Value, Value]:
        result = total * factor
        return result, result

    def running(wide: Value) -> Value:
        # A leading 1 gives even an empty dimension the one step that onnxruntime needs.
        factors = pad(wide.movedim(axis, -1), [1, 0], value=1).movedim(-1, 0)
        _, totals = op.scan(factors[0], factors, body=step, num_scan_inputs=1)
        return prefer(op.cum_prod(wide, axis), assume(totals[1:].movedim(0, axis), wide.type))

    return x if rank_of(x) == 0 else with_upcast(running, x)


def _with_axis(function: Operator, name: str) -> Operator:
    def reduce(input: Operand, axis: Dims = None, keepdims: bool = False) -> Value:
        x = as_value(input)
        if isinstance(axis, Sequence) and not axis:  # As in NumPy, this reduces nothing.
            return function(op.unsqueeze(x, [0]), 0)
        return function(x, axis, keepdims)

    reduce.__name__ = reduce.__qualname__ = name
    reduce.__doc__ = f"`{function.__name__}` with `axis` and `keepdims`, as in NumPy."
    return reduce


reduce_all: Operator = _with_axis(all, "reduce_all")
reduce_any: Operator = _with_axis(any, "reduce_any")
reduce_logsumexp: Operator = _with_axis(logsumexp, "reduce_logsumexp")
reduce_max: Operator = _with_axis(amax, "reduce_max")
reduce_mean: Operator = _with_axis(mean, "reduce_mean")
reduce_min: Operator = _with_axis(amin, "reduce_min")
reduce_prod: Operator = _with_axis(prod, "reduce_prod")
reduce_sum: Operator = _with_axis(sum, "reduce_sum")
