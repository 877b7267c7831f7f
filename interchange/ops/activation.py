"""The non-linearities of neural networks.

`inplace=True` repoints the input's handle, as the methods that end in an underscore do.
"""

import math
from collections.abc import Callable
from functools import partial

from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.calls import prefer
from interchange.builder.leaves import as_value
from interchange.builder.marks import detach
from interchange.builder.sizes import rank_of
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import axis_of, choice, returned
from interchange.ops.creation import arange
from interchange.ops.dropouts import is_training
from interchange.ops.elementwise.arithmetic import clamp
from interchange.ops.elementwise.exponential import expm1, logaddexp
from interchange.ops.elementwise.special import erf
from interchange.ops.promotion import FLOAT64, floats, operator_or_formula, to, widened, with_upcast
from interchange.ops.random import rand_like
from interchange.ops.shape import chunk

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "rrelu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanhshrink",
    "threshold",
]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(input: Operand, inplace: bool = False) -> Value:
    """`max(input, 0)`. Its gradient at 0 is 0."""
    x = as_value(input)
    y = with_upcast(op.relu if x.type.is_float else lambda wide: op.max(wide, 0), x)
    return returned(y, input, inplace)


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    operator = partial(op.leaky_relu, alpha=negative_slope)
    y = operator_or_formula(operator, lambda x: op.where(x > 0, x, x * negative_slope), input)
    return returned(y, input, inplace)


def prelu(input: Operand, weight: Operand) -> Value:
    """`leaky_relu` with a learnt slope: one for all, or one for each channel on dimension 1."""
    x, w = floats(input, weight)
    channels = x.shape[1] if x.ndim > 1 else 1
    if w.ndim > 1 or (w.shape not in ((), (1,)) and not may_be_equal(w.shape, (channels,))):
        raise BuildError(f"prelu needs one slope, or one for each channel of {x.type}: {w.type}.")
    slopes = w.reshape([-1, *[1] * (x.ndim - 2)] if x.ndim else [])
    return (
        op.where(x > 0, x, x * slopes) if x.dtype == FLOAT64 else with_upcast(op.p_relu, x, slopes)
    )


def rrelu(
    input: Operand,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Value:
    """`leaky_relu` with uniform random slopes in training, and with their mean otherwise."""
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    (x,) = floats(input)
    slopes = lower + (upper - lower) * op.where(is_training(), rand_like(x), 0.5)
    return returned(op.where(x > 0, x, x * slopes), input, inplace)


def hardtanh(
    input: Operand, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Value:
    """`input` clamped to a range."""
    if min_val > max_val:
        raise BuildError(f"hardtanh needs min_val <= max_val, but got {min_val} and {max_val}.")
    return returned(clamp(input, min_val, max_val), input, inplace)


def relu6(input: Operand, inplace: bool = False) -> Value:
    """`input` clamped from 0 to 6."""
    return hardtanh(input, 0, 6, inplace)


def threshold(input: Operand, threshold: float, value: float, inplace: bool = False) -> Value:
    """`input` where it exceeds `threshold`, and `value` elsewhere."""
    x = as_value(input)
    return returned(x.masked_fill(x <= threshold, value), input, inplace)


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Value:
    """`input` where it is positive, and `alpha * expm1(input)` elsewhere."""
    y = operator_or_formula(partial(op.elu, alpha=alpha), partial(_elu, alpha=alpha), input)
    return returned(y, input, inplace)


def celu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Value:
    """`input` where it is positive, and `alpha * expm1(input / alpha)` elsewhere."""
    if alpha == 0:
        raise BuildError("The alpha of celu cannot be 0.")
    (x,), dtype = widened(input)
    is_plain = x.dtype != FLOAT64 and alpha > 0
    y = op.celu(x, alpha=alpha) if is_plain else _elu(x, alpha, 1 / alpha)
    return returned(to(y, dtype), input, inplace)


def selu(input: Operand, inplace: bool = False) -> Value:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    y = operator_or_formula(op.selu, lambda x: _elu(x, _SELU_ALPHA) * _SELU_SCALE, input)
    return returned(y, input, inplace)


def _elu(x: Value, alpha: float, rate: float = 1.0) -> Value:
    return op.where(x > 0, x, alpha * expm1(op.min(x, 0) * rate))


def gelu(input: Operand, approximate: str = "none") -> Value:
    """`input` times the normal distribution function, or with `"tanh"` its usual approximation."""
    choice(approximate, "approximate", ("none", "tanh"))

    def formula(x: Value) -> Value:
        # onnxruntime and OpenVINO fuse just these orders of operations.
        if approximate == "none":
            return x * (erf(x / math.sqrt(2)) + 1) * 0.5
        return x * 0.5 * (op.tanh((x + op.pow(x, 3.0) * 0.044715) * math.sqrt(2 / math.pi)) + 1)

    return operator_or_formula(
        lambda x: prefer(op.gelu(x, approximate=approximate), formula(x)), formula, input
    )


def sigmoid(input: Operand) -> Value:
    """`1 / (1 + exp(-input))`."""
    return with_upcast(op.sigmoid, *floats(input))


def silu(input: Operand, inplace: bool = False) -> Value:
    """`input * sigmoid(input)`."""
    # Not Swish in any opset: onnxruntime fuses this form, and has no kernel for that one.
    return returned(with_upcast(lambda x: x * op.sigmoid(x), *floats(input)), input, inplace)


def hardsigmoid(input: Operand, inplace: bool = False) -> Value:
    """`relu6(input + 3) / 6`."""
    operator = partial(op.hard_sigmoid, alpha=1 / 6, beta=0.5)
    y = operator_or_formula(operator, lambda x: relu6(x + 3) / 6, input)
    return returned(y, input, inplace)


def hardswish(input: Operand, inplace: bool = False) -> Value:
    """`input * hardsigmoid(input)`."""
    y = operator_or_formula(op.hard_swish, lambda x: x * hardsigmoid(x), input)
    return returned(y, input, inplace)


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """`log1p(exp(beta * input)) / beta`, or `input` where `beta * input` exceeds `threshold`."""
    (x,) = floats(input)
    scaled = x if beta == 1 else x * beta
    y = _softplus(scaled) if beta == 1 else _softplus(scaled) / beta
    is_same = threshold >= 20 and x.dtype != FLOAT64  # The two differ by less than a rounding.
    return y if is_same else op.where(scaled > threshold, x, y)


def _softplus(x: Value) -> Value:
    return operator_or_formula(op.softplus, partial(logaddexp, 0), x)


def logsigmoid(input: Operand) -> Value:
    """The logarithm of `sigmoid`, without its underflow."""
    return -_softplus(-floats(input)[0])


def mish(input: Operand, inplace: bool = False) -> Value:
    """`input * tanh(softplus(input))`."""
    y = operator_or_formula(op.mish, lambda x: x * op.tanh(_softplus(x)), input)
    return returned(y, input, inplace)


def softsign(input: Operand) -> Value:
    """`input / (1 + abs(input))`."""
    return operator_or_formula(op.softsign, lambda x: x / (1 + op.abs(x)), input)


def tanhshrink(input: Operand) -> Value:
    """`input - tanh(input)`."""
    (x,) = floats(input)
    return x - x.tanh()


def hardshrink(input: Operand, lambd: float = 0.5) -> Value:
    """`input`, with 0 where its magnitude is at most `lambd`."""
    (x,) = floats(input)
    return x.masked_fill(x.abs() <= lambd, 0)


def softshrink(input: Operand, lambd: float = 0.5) -> Value:
    """`input` moved towards 0 by `lambd`, but not past it."""
    (x,) = floats(input)
    return x - hardtanh(x, -lambd, lambd)


def glu(input: Operand, dim: int = -1) -> Value:
    """The first half along `dim`, times the `sigmoid` of the second."""
    (x,) = floats(input)
    if isinstance(size := x.size(dim), int) and size % 2:
        raise BuildError(f"glu needs an even size in dimension {dim}, but got {x.type}.")
    values, gates = chunk(x, 2, dim)
    return values * sigmoid(gates.reshape_as(values) if isinstance(size, Value) else gates)


def softmax(input: Operand, dim: int = -1, dtype: DTypeLike | None = None) -> Value:
    """Exponentials that sum to 1 along `dim`."""
    return _along(op.softmax, input, dim, dtype)


def softmin(input: Operand, dim: int = -1, dtype: DTypeLike | None = None) -> Value:
    """The `softmax` of `-input`."""
    return softmax(-floats(input)[0], dim, dtype)


def log_softmax(input: Operand, dim: int = -1, dtype: DTypeLike | None = None) -> Value:
    """The logarithm of `softmax`, without its underflow."""
    return _along(op.log_softmax, input, dim, dtype)


def gumbel_softmax(
    logits: Operand, tau: float = 1, hard: bool = False, *, dim: int = -1, seed: int | None = None
) -> Value:
    """A relaxed draw of a class. A `hard` one is one-hot, and has the relaxed one's gradient."""
    (x,), dtype = widened(logits)
    waits = op.max(-op.log(1 - rand_like(x, seed=seed)), 1e-30)
    y = softmax((x - op.log(waits)) / tau, dim)
    if hard:
        classes = arange(x.size(dim)).reshape(-1, *[1] * (x.ndim - 1 - axis_of(x, dim)))
        y = to(classes == y.argmax(dim, keepdim=True), y.dtype) + (y - detach(y))
    return to(y, dtype)


def _along(
    operator: Callable[..., Value], input: Operand, dim: int, dtype: DTypeLike | None
) -> Value:
    (x,) = floats(input if dtype is None else to(input, dtype))
    normalize = partial(operator, axis=axis_of(x, dim))
    if rank_of(x) == 0:
        return op.squeeze(with_upcast(normalize, op.unsqueeze(x, [0])), [0])
    return with_upcast(normalize, x)
