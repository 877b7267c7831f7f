"""The non-linearities of neural networks."""

from collections.abc import Callable
from functools import partial

from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import rank_of
from interchange.builder.value import Operand, Value
from interchange.ops.arguments import axis_of
from interchange.ops.promotion import FLOAT64, carried, floats, to

__all__ = ["leaky_relu", "log_softmax", "relu", "sigmoid", "silu", "softmax"]


def relu(input: Operand) -> Value:
    """`max(input, 0)`. Its gradient at 0 is 0."""
    x = as_value(input)
    return carried(op.relu if x.type.is_float else lambda wide: op.max(wide, 0), x)


def leaky_relu(input: Operand, negative_slope: float = 0.01) -> Value:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    (x,) = floats(input)
    if x.dtype == FLOAT64:  # LeakyRelu would round the slope to float32.
        return op.where(x > 0, x, x * negative_slope)
    return carried(partial(op.leaky_relu, alpha=negative_slope), x)


def sigmoid(input: Operand) -> Value:
    """`1 / (1 + exp(-input))`."""
    return carried(op.sigmoid, *floats(input))


def silu(input: Operand) -> Value:
    """`input * sigmoid(input)`."""
    return carried(lambda x: x * op.sigmoid(x), *floats(input))


def softmax(input: Operand, dim: int = -1, dtype: DTypeLike | None = None) -> Value:
    """Exponentials that sum to 1 along `dim`."""
    return _along(op.softmax, input, dim, dtype)


def log_softmax(input: Operand, dim: int = -1, dtype: DTypeLike | None = None) -> Value:
    """The logarithm of `softmax`, without its underflow."""
    return _along(op.log_softmax, input, dim, dtype)


def _along(
    operator: Callable[..., Value], input: Operand, dim: int, dtype: DTypeLike | None
) -> Value:
    (x,) = floats(input if dtype is None else to(input, dtype))
    normalize = partial(operator, axis=axis_of(x, dim))
    if rank_of(x) == 0:
        return op.squeeze(carried(normalize, op.unsqueeze(x, [0])), [0])
    return carried(normalize, x)
