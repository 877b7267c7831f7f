"""Composed functions where the naive formula fails, in value and in gradient."""

import numpy as np
import pytest
from scipy import special, stats

import interchange as ix
from tests.support.expressions import assert_computes, placeholders

inf, nan = np.inf, np.nan
TINY = [1e-9, -1e-9, 1e-20, 1e-4, 0.0, 0.49, 0.51]
FAR = [1e-12, 1e-5, 0.3, 1.5, 30.0, 1e7, 1e9, 1e15]
AXES = np.array([(y, x) for y in (-2.0, -0.0, 0.0, 3.0) for x in (-1.0, -0.0, 0.0, 4.0)]).T
INFINITE = np.array([(y, x) for y in (-inf, -1.0, 1.0, inf) for x in (-inf, -1.0, 1.0, inf)]).T
each_precision = pytest.mark.parametrize("dtype", ["float32", "float64"])


def check(function, arguments, dtype, value, *slopes, factor=1):
    """Compares the result and its gradient for each argument, to a relative error alone."""
    arrays = [np.array(x, dtype) for x in arguments]
    inputs, feeds = placeholders(arrays)
    y = function(*inputs)
    found = [y, *ix.gradients(y.sum(), inputs[: len(slopes)])] if slopes else [y]
    wide = [x.astype(np.float64) for x in arrays]
    with np.errstate(all="ignore"):
        expected = [np.asarray(f(*wide) if callable(f) else f, dtype) for f in (value, *slopes)]
    limits = np.finfo(dtype)
    assert_computes(found, expected, feeds, rtol=16 * factor * limits.eps, atol=limits.tiny)


def sinc_slope(x):
    return -(np.pi**2) * x / 3 * special.hyp0f1(2.5, -((np.pi * x) ** 2) / 4)


def shares(a, b):
    return special.expit(a - b)


CASES = {
    "expm1": (ix.expm1, [[*TINY, -30, 30, -inf, inf, nan]], np.expm1, np.exp),
    "log1p": (ix.log1p, [[*TINY, -0.999, 1e15, -1, inf]], np.log1p, lambda x: 1 / (1 + x)),
    "logaddexp": (
        ix.logaddexp,
        [[500, -500, 500, 0, -inf, 3], [500, -501, 480, -40, 2, -inf]],
        *(np.logaddexp, shares, lambda a, b: shares(b, a)),
    ),
    "logaddexp of infinities": (ix.logaddexp, [*INFINITE], np.logaddexp),
    "logaddexp2": (
        ix.logaddexp2,
        [[5000, -5000, 0], [5000, -5001, -40]],
        *(np.logaddexp2, lambda a, b: 1 / (1 + 2 ** (b - a))),
    ),
    "hypot": (
        ix.hypot,
        [[1e30, -3e-30, 0, 3], [1e30, 4e-30, -2, 0]],
        *(np.hypot, lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b)),
    ),
    "hypot at the origin": (ix.hypot, [[0], [0]], [0], [0], [0]),
    "hypot of infinities": (ix.hypot, [[inf, 1, nan, nan], [1, -inf, inf, 1]], np.hypot),
    "atan2": (
        ix.atan2,
        [[1, 1, -1, -1, 0, 0, 2, -2, 1e30, 1e-9], [1, -2, 3, -1, 2, -2, 0, 0, -2e30, 1]],
        *(np.arctan2, lambda y, x: x / (x * x + y * y), lambda y, x: -y / (x * x + y * y)),
    ),
    "atan2 with signed zeros": (ix.atan2, [*AXES], np.arctan2),
    "atan2 of infinities": (ix.atan2, [*INFINITE], np.arctan2),
    "atan2 of NaN": (ix.atan2, [[nan, 1, 0], [1, nan, nan]], np.arctan2),
    "atan2 at the origin": (ix.atan2, [[0], [0]], [0], [0], [0]),
    "copysign": (ix.copysign, [*AXES], np.copysign),
    "sinc": (ix.sinc, [[*TINY, 0.01, 0.3, 0.33]], np.sinc, sinc_slope),
    "xlogy": (ix.xlogy, [[0, 0, 2], [0, 3, 3]], special.xlogy, [0, *np.log([3, 3])], [0, 0, 2 / 3]),
    "xlogy at its edges": (ix.xlogy, [[0, 0, 0, 1], [-1, inf, nan, 0]], [0, 0, nan, -inf]),
    "ldexp": (ix.ldexp, [[1e-30, 1e30, 3], [150, -160, 2]], lambda x, n: x * 2**n),
    "prod with one zero": (ix.prod, [[2, 0, 3]], 0, [0, 6, 0]),
    "prod with two zeros": (ix.prod, [[2, 0, 0]], 0, [0, 0, 0]),
    "negative base": (lambda x: x**3, [[-2, 0, 2]], [-8, 0, 8], [12, 0, 12]),
    "negative base, tensor exponent": (ix.pow, [[-2, -2], [3, -2]], [-8, 0.25], [12, 0.25]),
    "power 0": (lambda x: x**0, [[-2, 0]], [1, 1], [0, 0]),
    "abs at 0": (ix.abs, [[-1, 0, 1]], [1, 0, 1], [-1, 0, 1]),
    "relu at 0": (ix.relu, [[-1, 0, 1]], [0, 0, 1], [0, 0, 1]),
    "leaky_relu at 0": (lambda x: x.leaky_relu(0.25), [[0]], [0], [0.25]),
    "frac": (ix.frac, [[-1.5, 0, 2, 2.25]], [-0.5, 0, 0, 0.25], [1, 1, 1, 1]),
    "round": (ix.round, [[-1.5, -0.5, 0.5, 2.5]], [-2, 0, 0, 2], [0, 0, 0, 0]),
    "maximum in a tie": (ix.maximum, [[1, 0], [1, 2]], [1, 2], [1, 0], [0, 1]),
    "minimum in a tie": (ix.minimum, [[1, 3], [1, 2]], [1, 2], [1, 0], [0, 1]),
    "amax in a tie": (ix.amax, [[1, 3, 3]], 3, [0, 0.5, 0.5]),
    "clamp on its bounds": (lambda x: x.clamp(0, 1), [[0, 1, 2]], [0, 1, 1], [1, 1, 0]),
    "clamp from one side": (lambda x: x.clamp(min=0), [[0, inf, -1]], [0, inf, 0], [1, 1, 0]),
    "norm at 0": (ix.norm, [[0, 0]], 0, [0, 0]),
    "norm of order 3 at 0": (lambda x: x.norm(3), [[0, 0]], 0, [0, 0]),
    "std of equals": (ix.std, [[2, 2]], 0, [0, 0]),
    "var far from 0": (ix.var, [[1e6, 1e6 + 1, 1e6 + 2]], 1, [-1, 0, 1]),
    "var of one": (ix.var, [[2]], nan),
    "logsumexp": (ix.logsumexp, [[-inf, 2]], 2, [0, 1]),
    "logsumexp at 1000": (ix.logsumexp, [[1000, 1000]], 1000 + np.log(2)),
    "logsumexp of nothing": (ix.logsumexp, [[-inf, -inf]], -inf),
    "logsumexp of infinity": (ix.logsumexp, [[inf, 1]], inf),
    "floor_divide": (ix.floor_divide, [[1, -7, 6], [0.1, 2, -3]], [9, -4, -2]),
    "floor_divide by 0": (
        ix.floor_divide,
        [[1, -1, 1, 0], [0, 0, -0.0, 0]],
        [inf, -inf, -inf, nan],
    ),
    "lp_pool at inf": (lambda x: ix.lp_pool1d(x[None], inf, 2)[0], [[1, -3, 2, 0.5]], [3, 2]),
    "lp_pool at -inf": (lambda x: ix.lp_pool1d(x[None], -inf, 2)[0], [[1, -3, 2, 0.5]], [1, 0.5]),
}


@each_precision
@pytest.mark.parametrize("name", CASES)
def test_hard_points(name, dtype):
    function, arguments, *expected = CASES[name]
    check(function, arguments, dtype, *expected)


@pytest.mark.parametrize(
    ("function", "points", "value", "slope"),
    [
        (ix.atan, [0, *FAR], np.arctan, lambda x: 1 / (1 + x * x)),
        (ix.asin, [*TINY, -0.999999, 1], np.arcsin, None),
        (ix.acos, [*TINY, -1, 0.999999, 1, 2], np.arccos, None),
        (ix.asinh, [0, *FAR, -1e150], np.arcsinh, lambda x: 1 / np.hypot(1, x)),
        (ix.acosh, np.add(FAR, 1), np.arccosh, lambda x: ((x - 1) * (x + 1)) ** -0.5),
        (ix.atanh, [*TINY, 0.999999], np.arctanh, lambda x: 1 / ((1 - x) * (1 + x))),
        (ix.sinh, [*TINY, -30, 700], np.sinh, np.cosh),
        (ix.cosh, [*TINY, -30, 700], np.cosh, np.sinh),
        (ix.asinh, [-inf, inf, nan], np.arcsinh, None),
        (ix.acosh, [1, inf, 0.5, -3], np.arccosh, None),
        (ix.sinh, [-inf, inf, 710], np.sinh, None),
    ],
)
def test_float64_formulas_for_what_onnxruntime_lacks(function, points, value, slope):
    check(function, [points], "float64", value, *[slope] * (slope is not None))


@each_precision
def test_gamma_functions(dtype):
    points = [[1e-8, 0.1, 0.5, 3.3, 9.5, 1e3, 1e15, -0.7, -3.3, -100.25]]
    check(ix.lgamma, points, dtype, special.gammaln, special.digamma, factor=8)
    check(ix.digamma, [FAR], dtype, special.digamma, lambda x: special.polygamma(1, x), factor=8)
    check(ix.lgamma, [[1, 2, 0, -1, inf, nan]], dtype, [0, 0, inf, inf, inf, nan])
    check(ix.lgamma, [[1, 2]], dtype, [0, 0], special.digamma)
    check(ix.digamma, [[0, -0.0, -1, inf]], dtype, [-inf, inf, nan, inf])


@each_precision
def test_zeta(dtype):
    s, q = np.meshgrid([1.001, 1.5, 2, 7, 15], [0.1, 1, 12, 200])
    check(ix.zeta, [s, q], dtype, special.zeta, factor=8)
    check(ix.zeta, [[3, 4, 2000, 100], [-2.3, -0.5, 1, 2]], dtype, special.zeta, factor=8)
    check(ix.zeta, [[1, 0.5, 2, 2, 2.5], [1, 1, 0, -3, -0.5]], dtype, [inf, nan, inf, inf, nan])
    check(ix.zeta, [[2, 2, inf], [inf, -inf, 2]], dtype, [0, inf, 0])  # The limits of the sum.
    check(ix.zeta, [[2]], dtype, [np.pi**2 / 6])


def test_betainc_from_small_to_large_parameters():
    sizes = [0.01, 0.5, 1, 3, 80, 5000]
    a, b, quantile = np.meshgrid(sizes, sizes, [1e-6, 0.1, 0.5, 0.7, 0.999])
    x = special.betaincinv(a, b, quantile).clip(1e-100, 1 - 1e-9)
    inputs, feeds = placeholders([a, b, x])
    y = ix.betainc(*inputs)
    expected = [special.betainc(a, b, x), stats.beta.pdf(x, a, b)]
    assert_computes([y, ix.gradients(y.sum(), inputs[2])], expected, feeds, rtol=1e-9, atol=0)


def test_betainc_at_and_past_its_edges():
    edges = [[1, 2, 3, 3], [3, 3, 1, 2], [0, 0, 1, 1]]
    check(
        lambda x, a, b: ix.betainc(a, b, x), np.roll(edges, 1, 0), "float64", edges[2], [3, 0, 3, 0]
    )
    check(ix.betainc, [[-1, 1, 1, nan], [1, 0, 1, 1], [0.5, 0.5, 2, 0.5]], "float64", [nan] * 4)


@pytest.mark.parametrize(
    ("function", "second"),
    [
        (ix.expm1, np.exp),
        (ix.log1p, lambda x: -((1 + x) ** -2)),
        (ix.atan, lambda x: -2 * x / (1 + x * x) ** 2),
        (lambda x: x.hypot(2), lambda x: 4 / np.hypot(x, 2) ** 3),
        (lambda x: x.logaddexp(0), lambda x: shares(x, 0) * shares(0, x)),
        (lambda x: (x + 1).lgamma(), lambda x: special.polygamma(1, x + 1)),
    ],
)
def test_second_derivatives(function, second):
    points = np.array([-0.6, 0, 1e-9, 0.2, 3])
    (x,), feeds = placeholders([points])
    curvature = ix.gradients(ix.gradients(function(x).sum(), x).sum(), x)
    assert_computes(curvature, second(points), feeds, rtol=1e-11, atol=1e-14)
