"""The error function, and the gamma function's family, which ONNX lacks.

The latter are computed in float64 whatever the operands' type, because their terms cancel. Each is
a smooth formula, so it can be differentiated by every argument, and more than once.
"""

import math

import numpy as np

from interchange.builder import op
from interchange.builder.marks import detach
from interchange.builder.value import Operand, Value
from interchange.ops.creation import arange, ones_like
from interchange.ops.elementwise.exponential import log1p, polynomial
from interchange.ops.promotion import FLOAT64, INT64, float_type, floats, promote, to, with_upcast
from interchange.tensors import DType

__all__ = ["betainc", "digamma", "erf", "lgamma", "zeta"]

# B2, B4, ...: the Bernoulli numbers of the asymptotic series.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# Those series reach float64's precision from here on. A recurrence gets there.
_SHIFT = 10


def erf(input: Operand) -> Value:
    """The error function."""
    (x,) = floats(input)
    if x.dtype != FLOAT64:
        return with_upcast(op.erf, x)
    # onnxruntime has no Erf for float64. Gauss's quadrature is exact up to 6, where erf reaches 1.
    nodes, weights = np.polynomial.legendre.leggauss(48)
    end = op.clip(x, -6, 6)
    terms = op.exp(end[..., None].square() * -(nodes[24:] ** 2)) * weights[24:]
    return end * terms.sum(-1) * (2 / math.sqrt(math.pi))


def _precise(*operands: Operand) -> tuple[list[Value], DType]:
    return promote(*operands, dtype=FLOAT64), float_type(*operands)


def _steps(x: Value) -> Value:
    """`x`, `x + 1`, ... along a new last dimension."""
    return x[..., None] + np.arange(_SHIFT, dtype=np.float64)


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """Where `x` is negative; `1 - x` there; and `pi * x` without its whole turns."""
    is_negative = x < 0
    angle = math.pi * op.where(is_negative, x - op.round(x), 0.5)
    return is_negative, op.where(is_negative, 1 - x, x), angle


def lgamma(input: Operand) -> Value:
    """The logarithm of the magnitude of the gamma function."""
    (x,), dtype = _precise(input)
    is_negative, positive, angle = _reflected(x)
    direct = _positive_lgamma(positive)
    result = op.where(is_negative, op.log(math.pi / op.abs(op.sin(angle))) - direct, direct)
    result = op.where((x == 1) | (x == 2), result - detach(result), result)  # Exact zeros.
    return to(op.where(op.is_inf(x), math.inf, result), dtype)


def _positive_lgamma(x: Value) -> Value:
    far = x + _SHIFT
    inverse = op.reciprocal(far)
    terms = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
    series = inverse * polynomial(inverse * inverse, terms)
    stirling = (far - 0.5) * op.log(far) - far + (math.log(2 * math.pi) / 2 + series)
    return stirling - op.log(_steps(x)).sum(-1)


def digamma(input: Operand) -> Value:
    """The derivative of `lgamma`."""
    (x,), dtype = _precise(input)
    is_negative, positive, angle = _reflected(x)
    far = positive + _SHIFT
    inverse = op.reciprocal(far)
    terms = [0.0, *(b / (2 * k + 2) for k, b in enumerate(_BERNOULLI))]
    asymptotic = op.log(far) - 0.5 * inverse - polynomial(inverse * inverse, terms)
    # The first term stands apart, since `-0.0 + 0` would lose the side of the pole.
    direct = asymptotic - op.reciprocal(positive) - op.reciprocal(_steps(positive)[..., 1:]).sum(-1)
    mirrored = op.where(angle == 0, math.nan, direct - math.pi * op.cos(angle) / op.sin(angle))
    return to(op.where(is_negative, mirrored, direct), dtype)


def zeta(input: Operand, other: Operand = 1) -> Value:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over all k from 0."""
    (s, q), dtype = _precise(input, other)
    is_negative = q < 0
    rest = op.where(is_negative, q - op.floor(q), q)
    result = _positive_zeta(s, rest)
    if not isinstance(other, int | float) or other < 0:
        # The terms with a negative base are those of another such sum, backwards.
        first, last = (op.where(is_negative, 1 - v, 1) for v in (rest, q))
        mirrored = (1 - 2 * op.mod(op.round(s), 2, fmod=1)) * (
            _positive_zeta(s, first) - _positive_zeta(s, last)
        )
        has_power = (s == op.floor(s)) | (rest == 0)
        result = op.where(is_negative, op.where(has_power, result + mirrored, math.nan), result)
    result = op.where((s == 1) | (rest == 0) | (q == -math.inf), math.inf, result)
    return to(op.where(s < 1, math.nan, result), dtype)


def _positive_zeta(s: Value, q: Value) -> Value:
    """The first terms one by one, and the rest by the formula of Euler and Maclaurin."""
    far = q + _SHIFT
    # Beyond this power the rest is zero, and its factors would only overflow.
    capped = op.min(s, 1e3)
    inverse_square = op.reciprocal(far * far)
    series: Value | float = 0.0
    for k, bernoulli in reversed(list(enumerate(_BERNOULLI))):
        rise = (capped + (2 * k + 1)) * (capped + (2 * k + 2)) * inverse_square
        series = bernoulli / math.factorial(2 * k + 2) + rise * series
    tail = op.pow(far, 1 - capped) * (1 / (capped - 1) + (0.5 + capped / far * series) / far)
    return op.pow(_steps(q), -s[..., None]).sum(-1) + tail


def betainc(a: Operand, b: Operand, x: Operand) -> Value:
    """The regularised incomplete beta function: the distribution function of Beta(a, b) at x."""
    (p, q, t), dtype = _precise(a, b, x)
    is_valid = (p > 0) & (q > 0) & (t >= 0) & (t <= 1)
    # The continued fraction converges quickly below the mode, and symmetry gives the rest.
    flips = t > (p + 1) / (p + q + 2)
    p, q, t = (op.where(flips, *pair) for pair in ((q, p), (p, q), (1 - t, t)))
    log_beta = _positive_lgamma(p) + _positive_lgamma(q) - _positive_lgamma(p + q)
    is_edge = t == 0
    logarithm = p * op.log(op.where(is_edge, 0.5, t)) + q * log1p(-t) - log_beta
    inside = op.exp(logarithm) / (p * _continued_fraction(p, q, t, is_valid))
    edge = op.pow(op.where(is_edge, t, 1), p) * q  # Zero, but with the right slope.
    result = op.where(is_edge, edge, inside)
    return to(op.where(is_valid, op.where(flips, 1 - result, result), math.nan), dtype)


def _continued_fraction(a: Value, b: Value, x: Value, is_valid: Value) -> Value:
    """`1 + d1 / (1 + d2 / ...)` from the inside out, as deep as the largest parameter needs."""
    largest = op.clip(op.where(is_valid, op.max(a, b), 0).amax(), 0, 1e10)
    depth = to(op.sqrt(largest), INT64) + 50

    def level(inner: Value, m: Value) -> Value:
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        return 1 - odd / (1 + even / inner)

    levels = to(arange(depth, -1, -1), FLOAT64)
    return op.scan(ones_like(x), levels, body=level, num_scan_inputs=1)[0]
