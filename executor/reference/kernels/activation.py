"""Activation functions, gated units and the Softmax family."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from executor.reference.kernels.arguments import allocate, check_choice, checked_axis
from executor.reference.kernels.numerics import computes_wide
from executor.reference.kernels.reduction import reduce_sum
from executor.reference.registry import kernel
from interchange.tensors import Array

# A function of many passes is applied to this many elements at a time, so they stay in the cache.
_BLOCK = 32768
_ONE = np.ones((), np.float32)  # NumPy takes longer to convert a number than to add a few hundred.

# erf(x) = tanh(x P(x²)) within 1e-7, relatively. These are P's coefficients, from a weighted
# minimax fit, highest degree first. P grows without bound, so large inputs need no clamp.
_ERF = (
    1.418519243626237e-07,
    -5.66847014270602e-06,
    8.763729215314254e-05,
    -0.0006197845598214405,
    -0.00019183092467501766,
    0.1027690558504698,
    1.1283792742993264,
)
# Both forms of Gelu are x / (1 + exp(x P(x²))), since (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)).
_GELU = tuple(-math.sqrt(2) * c / 2 ** (len(_ERF) - 1 - i) for i, c in enumerate(_ERF))
_TANH_GELU = (-math.sqrt(8 / math.pi) * 0.044715, -math.sqrt(8 / math.pi))


def _in_blocks(compute: Callable[[Array, Array], object], x: Array) -> Array:
    """Applies `compute(x, out)`, an elementwise function, to one flat block after another."""
    order = sorted(range(x.ndim), key=x.strides.__getitem__, reverse=True)  # As in memory.
    result = allocate(x.transpose(order).shape, x.dtype)
    source, target = x.transpose(order).reshape(-1), result.reshape(-1)
    for start in range(0, x.size, _BLOCK):
        compute(source[start : start + _BLOCK], target[start : start + _BLOCK])
    return result.transpose(sorted(range(x.ndim), key=order.__getitem__))


def _odd_polynomial(x: Array, coefficients: Sequence[float], out: Array) -> Array:
    """x P(x²), by Horner's rule."""
    square = np.square(x)
    np.multiply(square, coefficients[0], out)
    for coefficient in coefficients[1:-1]:
        out += coefficient
        out *= square
    out += coefficients[-1]
    out *= x
    return out


def _over_one_plus_exp(numerator: Array | float, exponent: Array) -> Array:
    """numerator / (1 + exp(exponent)), written over the exponent."""
    np.exp(exponent, exponent)
    np.add(exponent, _ONE, exponent)
    np.divide(numerator, exponent, exponent)
    return exponent


@kernel("Erf")
@computes_wide
def erf(x: Array) -> Array:
    if x.dtype == np.float32:
        return _in_blocks(lambda x, out: np.tanh(_odd_polynomial(x, _ERF, out), out), x)
    from scipy import special

    return np.asarray(special.erf(x.astype(np.float64, copy=False)), x.dtype)


@kernel("Gelu")
@computes_wide
def gelu(x: Array, *, approximate: str = "none") -> Array:
    check_choice("approximate", approximate, ("none", "tanh"))
    if approximate == "none" and x.dtype != np.float32:
        from scipy import special

        return np.asarray(x * special.ndtr(x))
    factors = _GELU if approximate == "none" else _TANH_GELU
    return _in_blocks(lambda x, out: _over_one_plus_exp(x, _odd_polynomial(x, factors, out)), x)


@kernel("Sigmoid")
@computes_wide
def sigmoid(x: Array) -> Array:
    if x.ndim and x.size <= _BLOCK:
        return _over_one_plus_exp(_ONE, -x)
    return _in_blocks(lambda x, out: _over_one_plus_exp(1.0, np.negative(x, out)), x)


@kernel("Swish")
@computes_wide
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return _in_blocks(lambda x, out: _over_one_plus_exp(x, np.multiply(x, -alpha, out)), x)


@kernel("GeGLU")
@computes_wide
def geglu(gate: Array, value: Array, *, approximate: str) -> Array:
    return _gated(gelu(gate, approximate=approximate), value)


@kernel("SwiGLU")
@computes_wide
def swiglu(gate: Array, value: Array, *, alpha: float) -> Array:
    return _gated(swish(gate, alpha=alpha), value)


def _gated(activated: Array, value: Array) -> Array:
    if activated.shape != value.shape:
        raise ValueError("the gate and the value must have the same shape")
    activated *= value
    return activated


@kernel("Relu")
def relu(x: Array) -> Array:
    # NumPy's clip takes longer to start than its maximum, but then runs at twice the speed.
    if x.size > 4096 and x.dtype.kind == "f":
        return x.clip(0, np.inf)
    return np.asarray(np.maximum(x, 0), x.dtype)


@kernel("LeakyRelu")
@computes_wide
def leaky_relu(x: Array, *, alpha: float) -> Array:
    if 0 < alpha <= 1:
        return _in_blocks(lambda x, out: np.maximum(x, np.multiply(x, alpha, out), out=out), x)
    return np.where(x < 0, x * alpha, x)


@kernel("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Array:
    spread = np.broadcast_to(slope, x.shape)
    if not np.isfinite(slope).all():
        return np.where(x < 0, x * spread, x)
    # Arithmetic is several times faster than a choice that the processor cannot predict.
    return np.asarray(relu(x) + np.minimum(x, 0) * spread, x.dtype)


@kernel("ThresholdedRelu")
@computes_wide
def thresholded_relu(x: Array, *, alpha: float) -> Array:
    return np.where(x > alpha, x, 0)


@kernel("Elu")
@computes_wide
def elu(x: Array, *, alpha: float) -> Array:
    return _in_blocks(lambda x, out: np.add(alpha * _negative_expm1(x), relu(x), out), x)


def _negative_expm1(x: Array) -> Array:
    """exp(min(x, 0)) - 1, by way of tanh: NumPy vectorises that on more processors than expm1."""
    half = np.tanh(0.5 * x.clip(None, 0))
    return np.asarray(2 * half / (1 - half))


@kernel("Selu")
@computes_wide
def selu(x: Array, *, alpha: float, gamma: float) -> Array:
    return gamma * elu(x, alpha=alpha)


@kernel("Celu")
@computes_wide
def celu(x: Array, *, alpha: float) -> Array:
    return np.asarray(relu(x) + np.minimum(alpha * np.expm1(x / alpha), 0))


@kernel("HardSigmoid")
@computes_wide
def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    line = np.asarray(x * alpha)
    line += beta
    return line.clip(0, 1, line)


@kernel("HardSwish")
@computes_wide
def hard_swish(x: Array) -> Array:
    return _gated(hard_sigmoid(x, alpha=1 / 6, beta=0.5), x)


@kernel("Softplus")
@computes_wide
def softplus(x: Array) -> Array:
    return _in_blocks(lambda x, out: np.add(_log1p(np.exp(-np.abs(x))), relu(x), out), x)


def _log1p(x: Array) -> Array:
    """log(1 + x) by the vectorised logarithm, with what the sum rounded away added back."""
    total = 1 + x
    return np.asarray(np.log(total) + (x - (total - 1)) / total)


@kernel("Softsign")
@computes_wide
def softsign(x: Array) -> Array:
    return np.asarray(x / (1 + np.abs(x)))


@kernel("Mish")
@computes_wide
def mish(x: Array) -> Array:
    return np.asarray(x * np.tanh(softplus(x)))


@kernel("Shrink")
@computes_wide
def shrink(x: Array, *, bias: float, lambd: float) -> Array:
    # A whole bias keeps 64-bit integers out of floating point.
    shift = np.array(int(bias)).astype(x.dtype) if x.dtype.kind != "f" and bias % 1 == 0 else bias
    return np.where(x < -lambd, x + shift, np.where(x > lambd, x - shift, 0)).astype(x.dtype)


@kernel("Softmax", since=13)
def softmax(x: Array, *, axis: int = -1) -> Array:
    axis = checked_axis(axis, x.ndim)
    return _half_softmax(x, axis) if x.dtype == np.float16 else _blocked_softmax(x, axis=axis)


def _half_softmax(x: Array, axis: int) -> Array:
    """Rounds the exponentials and their total to float16, as the operator's function body does."""
    wide = x.astype(np.float32)
    terms = np.exp(wide - wide.max(axis, keepdims=True, initial=-np.inf)).astype(x.dtype)
    total = terms.sum(axis, np.float32, keepdims=True)
    rounded = total.astype(x.dtype)
    return np.asarray(terms / np.where(np.isinf(rounded), total, rounded), x.dtype)


@computes_wide
def _blocked_softmax(x: Array, *, axis: int) -> Array:
    result = np.empty(x.shape, x.dtype)
    if not x.size:
        return result
    shape = (-1, *x.shape[axis:])
    source, target = x.reshape(shape), result.reshape(shape)
    count = max(1, 2 * _BLOCK // source[0].size)
    for start in range(0, len(source), count):
        block, out = source[start : start + count], target[start : start + count]
        # Subtracting each peak costs as much as the exponentials, and is needed only if they
        # overflow or come close to underflow.
        totals = reduce_sum(np.exp(block, out), (1,), True)
        if not 1e-3 < totals.min() <= totals.max() < np.inf:
            np.subtract(block, block.max(1, keepdims=True), out)
            totals = reduce_sum(np.exp(out, out), (1,), True)
        out /= totals
    return result


@kernel("LogSoftmax", since=13)
@computes_wide
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    axis = checked_axis(axis, x.ndim)
    shifted: Array = x - x.max(axis, keepdims=True, initial=-np.inf)
    # The peak's own term, 1, is left to log1p: in the sum it would swallow a tiny remainder.
    peaks, terms = shifted == 0, np.exp(shifted)
    terms -= peaks
    further_peaks = peaks.sum(axis, x.dtype, keepdims=True) - 1
    shifted -= np.log1p(reduce_sum(terms, (axis,), True) + further_peaks)
    return shifted


@kernel("Hardmax", since=13)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    axis = checked_axis(axis, x.ndim)
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, x.argmax(axis, keepdims=True), 1, axis)
    return result


def _register_flattening(op_type: str, normalize: Callable[..., Array]) -> None:
    """Before opset 13, these operators treat all the axes from `axis` on as one."""

    @kernel(op_type)
    def flattening(x: Array, *, axis: int) -> Array:
        axis = checked_axis(axis, x.ndim)
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        return normalize(rows, axis=1).reshape(x.shape)


_register_flattening("Softmax", softmax)
_register_flattening("LogSoftmax", log_softmax)
_register_flattening("Hardmax", hardmax)
