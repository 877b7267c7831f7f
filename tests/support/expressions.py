"""A table of tensor functions, and helpers that run an expression on both executors.

A row's function takes a namespace, `interchange` or `torch`, so one spelling serves both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from scipy import linalg, signal, special

import executor as ex
import interchange as ix
from tests.support.nodes import assert_same, run_onnxruntime

_rng = np.random.default_rng(0)
TOLERANCES = {"float32": {"rtol": 3e-5, "atol": 3e-6}, "float64": {"rtol": 1e-10, "atol": 1e-12}}


class Row(NamedTuple):
    function: Callable
    expected: Callable
    arrays: tuple

    def typed(self, dtype):
        return [x.astype(dtype) if x.dtype.kind == "f" else x for x in self.arrays]


def placeholders(arrays, *, dynamic=True):
    """An input for each array, with every size above 1 unknown if `dynamic`; and their feeds."""
    feeds = {f"x{index}": np.asarray(x) for index, x in enumerate(arrays)}
    inputs = [
        ix.input(name, x.dtype, [None if dynamic and size != 1 else size for size in x.shape])
        for name, x in feeds.items()
    ]
    return inputs, feeds


def on_both(values, feeds=None):
    """The values from the reference, then from plain onnxruntime, after the full check."""
    model = ix.to_proto(ix.build({f"y{index}": value for index, value in enumerate(values)}))
    onnx.checker.check_model(model, full_check=True)
    read = {port.name: feeds[port.name] for port in model.graph.input}
    return [list(ex.Session(model, "reference").run(read).values()), run_onnxruntime(model, read)]


def assert_computes(values, expected, feeds=None, **tolerances):
    if isinstance(values, ix.Value):
        values, expected = [values], [expected]
    for results in on_both(values, feeds):
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted, **tolerances)


def _between(low, high, *shape):
    # Rounding to float32 first gives both precisions the same numbers.
    return _rng.uniform(low, high, shape).astype(np.float32).astype(np.float64)


X, Y, ROW = _between(-3, 3, 2, 3, 4), _between(-3, 3, 2, 3, 4), _between(-3, 3, 4)
UNIT, POSITIVE = _between(-0.95, 0.95, 2, 3, 4), _between(0.1, 6, 2, 3, 4)
MATRIX, IDS = _between(-1, 1, 4, 5), np.array([[3, 0, 3], [1, 1, 2]])
PICKS = _rng.integers(0, 3, (2, 5, 3))
SQUARE = _between(-1, 1, 2, 4, 4)
DEFINITE = (SQUARE @ SQUARE.mT + 2 * np.eye(4)).astype(np.float32).astype(np.float64)
ROWS: dict[str, Row] = {}


def row(name, function, expected, *arrays):
    ROWS[name] = Row(function, expected, arrays or (X,))


def plain(names, expected, *arrays):
    """Rows that call functions by name. NumPy's of that name is `expected` by default."""
    for name in names.split():
        oracle = expected or getattr(np, name)
        row(name, lambda m, *xs, name=name: getattr(m, name)(*xs), oracle, *arrays)


def method(source, expected, *arrays):
    """A row from an expression in `m`, `x`, `y`, `z` and `F`, which is also its name."""
    function = eval(f"lambda m, x, y=None, z=None: (lambda F: {source})(functional(m))")
    row(source, function, expected, *arrays)


def functional(m):
    return m if m is ix else m.nn.functional


def correlated(x, w, bias=0, stride=1, pads=(0, 0), dilation=1, groups=1):
    count = x.ndim - 2
    spread = np.zeros((*w.shape[:2], *((k - 1) * dilation + 1 for k in w.shape[2:])))
    spread[(..., *[slice(None, None, dilation)] * count)] = w
    parts = np.split(np.pad(x, [(0, 0), (0, 0), *[pads] * count]), groups, 1)
    planes = [
        signal.correlate(parts[index * groups // len(w)], kernel[None], "valid", "direct")
        for index, kernel in enumerate(spread)
    ]
    result = np.concatenate(planes, 1)[(..., *[slice(None, None, stride)] * count)]
    return result + np.reshape(bias, (-1, *[1] * count))


def solved(a, b, **keywords):
    return np.stack([linalg.solve_triangular(each, b, **keywords) for each in a])


plain("ceil cos cosh deg2rad exp exp2 expm1 floor positive rad2deg reciprocal round", None)
plain("sign sin sinc sinh square tanh", None)
plain("log log10 log1p log2 sqrt", None, POSITIVE)
plain("copysign floor_divide hypot logaddexp logaddexp2 maximum minimum remainder", None, X, ROW)
plain("abs absolute", np.abs)
plain("acos arccos", np.arccos, UNIT)
plain("acosh arccosh", np.arccosh, POSITIVE + 1)
plain("asin arcsin", np.arcsin, UNIT)
plain("asinh arcsinh", np.arcsinh)
plain("atan arctan", np.arctan)
plain("atanh arctanh", np.arctanh, UNIT)
plain("tan", np.tan, UNIT)
plain("neg negative", np.negative)
plain("trunc fix", np.trunc)
plain("frac", lambda x: np.modf(x)[0])
plain("rsqrt", lambda x: x**-0.5, POSITIVE)
plain("relu", lambda x: np.maximum(x, 0))
plain("sigmoid", special.expit)
plain("lgamma", special.gammaln, X * 4)
plain("digamma", special.digamma, X * 4)
plain("add", np.add, X, ROW)
plain("sub subtract", np.subtract, ROW, X)
plain("mul multiply", np.multiply, X, Y[:, :1])
plain("div divide", np.divide, X, POSITIVE)
plain("pow", np.power, POSITIVE, ROW)
plain("atan2 arctan2", np.arctan2, X, Y)
plain("ldexp", lambda x, y: x * 2.0**y, X, Y)
plain("xlogy", special.xlogy, X, POSITIVE)
plain("eq", np.equal, X.round(), Y.round())
plain("ne not_equal", np.not_equal, X.round(), Y.round())
plain("lt less", np.less, X.round(), Y.round())
plain("le less_equal", np.less_equal, X.round(), Y.round())
plain("gt greater", np.greater, X.round(), Y.round())
plain("ge greater_equal", np.greater_equal, X.round(), Y.round())
plain("logical_and", np.logical_and, X.round(), Y.round())
plain("logical_or", np.logical_or, X.round(), Y.round())
plain("logical_not", np.logical_not, X.round())
plain("where", np.where, X > 0, Y, ROW)
plain("matmul", np.matmul, X, MATRIX)
plain("mm", np.matmul, X[0], MATRIX)
plain("t", np.transpose, MATRIX)
plain("tril", np.tril)
plain("triu", np.triu)
plain("zeros_like", np.zeros_like)
plain("ones_like", np.ones_like)

method("F.silu(x)", lambda x: x * special.expit(x))
method("F.leaky_relu(x, negative_slope=0.3)", lambda x: np.where(x > 0, x, 0.3 * x))
method("x.softmax(dim=1)", lambda x: special.softmax(x, 1))
method("x.log_softmax(-1)", lambda x: special.log_softmax(x, -1))
method("x.clamp(min=-1, max=0.5)", lambda x: x.clip(-1, 0.5))
method("x.clamp(max=0.1)", lambda x: x.clip(None, 0.1))
method("x.clip(y, y + 1)", lambda x, y: x.clip(y, y + 1), X, ROW)
method("x.round(decimals=1)", lambda x: x.round(1))
method("x.add(other=y, alpha=0.1)", lambda x, y: x + 0.1 * y, X, Y)
method("m.sub(input=x, other=y, alpha=2)", lambda x, y: x - 2 * y, X, Y)
method("x.div(y, rounding_mode='trunc')", lambda x, y: np.trunc(x / y), X, Y)
method("x.pow(exponent=3)", lambda x: x**3)
method("2**x - 1 / x + (1 - x) * -x", lambda x: 2**x - 1 / x + (1 - x) * -x)
method("x.masked_fill(y > 0, -2.0)", lambda x, y: np.where(y > 0, -2, x), X, ROW)
method("x.where(y > 0, y)", lambda x, y: np.where(y > 0, x, y), X, ROW)
method(
    "((x > 0) & (y > 0)) | ~(x > 1) ^ (y > 1)",
    lambda x, y: (x > 0) & (y > 0) | ~(x > 1) ^ (y > 1),
    X,
    Y,
)

method("x.sum()", np.sum)
method("x.sum(dim=[0, -1], keepdim=True)", lambda x: x.sum((0, 2), keepdims=True))
method("(x > 0).sum(1)", lambda x: (x > 0).sum(1))
method("x.mean(dim=None, keepdim=True)", lambda x: x.mean(keepdims=True))
method("x.mean(-2)", lambda x: x.mean(1))
method("x.prod(dim=1)", lambda x: x.prod(1))
method("x.amax(dim=[1, 2])", lambda x: x.max((1, 2)))
method("x.amin(0, True)", lambda x: x.min(0, keepdims=True))
method("x.max() - x.min()", np.ptp)
method("m.max(x, y) + x.min(other=y) * 2", lambda x, y: x + y + np.minimum(x, y), X, ROW)
method("x.sum().max(0).values", np.sum)
method("x.max(dim=1).values", lambda x: x.max(1))
method("x.min(-1, keepdim=True)[1]", lambda x: x.argmin(-1, keepdims=True))
method("x.norm()", np.linalg.norm)
row("norm of a NumPy order", lambda m, x: x.norm(np.int64(1)), lambda x: abs(x).sum())
for _p in (0, 1, 2, 3, 0.5, -1, "float('inf')", "float('-inf')"):
    method(f"x.norm(p={_p}, dim=1)", lambda x, p=_p: np.linalg.norm(x, eval(str(p)), 1))
method("x.var()", lambda x: x.var(ddof=1))
method("x.var(dim=[0, 2], correction=0, keepdim=True)", lambda x: x.var((0, 2), keepdims=True))
method("x.std(1)", lambda x: x.std(1, ddof=1))
method("x.std(unbiased=False)", np.std)
method("x.logsumexp(dim=[0, 1])", lambda x: special.logsumexp(x, (0, 1)))
method("(x > -2).all(dim=1)", lambda x: (x > -2).all(1))
method("(x > 2).any(dim=(0, 2), keepdim=True)", lambda x: (x > 2).any((0, 2), keepdims=True))
method("x.round().count_nonzero(dim=2)", lambda x: np.count_nonzero(x.round(), 2))
method("x.argmax()", np.argmax)
method("x.round().argmax(dim=1, keepdim=True)", lambda x: x.round().argmax(1, keepdims=True))
method("x.argmin(-1)", lambda x: x.argmin(-1))
method("x.cumsum(dim=1)", lambda x: x.cumsum(1))

method("x.reshape(-1, 6)", lambda x: x.reshape(-1, 6))
method("m.reshape(x, shape=(x.size(2), x.size(0) * 3))", lambda x: x.reshape(4, 6))
method("x.view([x.numel()])", np.ravel)
method("x.reshape_as(y)", lambda x, y: x.reshape(y.shape), X, Y.reshape(6, 4))
method("x.view_as(y)", lambda x, y: x.reshape(y.shape), X, Y.reshape(12, 2))
method("x.flatten()", np.ravel)
method("x.flatten(start_dim=1)", lambda x: x.reshape(2, 12))
method("x.flatten(0, end_dim=1)", lambda x: x.reshape(6, 4))
method("x.squeeze()", np.squeeze, X[:1, :, :1])
method("x.squeeze(dim=-1)", lambda x: x[..., 0], X[:1, :, :1])
method("x.unsqueeze(dim=-2)", lambda x: x[:, :, None])
method("x.expand(5, -1, 3, 4)", lambda x: np.broadcast_to(x, (5, 2, 3, 4)), X[:, :1])
method("x.expand_as(y)", lambda x, y: np.broadcast_to(x, y.shape), ROW, X)
method("x.tile((2, 3))", lambda x: np.tile(x, (2, 3)))
method("m.tile(x, dims=(2, 1, 2))", lambda x: np.tile(x, (2, 1, 2)), ROW)
method("x.transpose(dim0=0, dim1=-1)", lambda x: x.swapaxes(0, 2))
method("x.permute(1, -1, 0)", lambda x: x.transpose(1, 2, 0))
method("x.mT", lambda x: x.mT)
method("x.flip(0, -1)", lambda x: np.flip(x, (0, 2)))
method("x.flip([0, 2])", lambda x: np.flip(x, (0, 2)))
method("m.cat([x, y], dim=-2)", lambda x, y: np.concatenate([x, y], 1), X, Y[:, :2])
method("m.stack([x, y], dim=-1)", lambda x, y: np.stack([x, y], -1), X, Y)
method("x.split([1, 3], dim=2)[1]", lambda x: x[..., 1:])
method("x.gather(dim=1, index=y)", lambda x, y: np.take_along_axis(x[..., :3], y, 1), X, PICKS)
method("x[1, ::2, None, -3:]", lambda x: x[1, ::2, None, -3:])
method("x[:, y % 3, y]", lambda x, y: x[:, y % 3, y], X, IDS)
method("x[x > 0]", lambda x: x[x > 0])

method("x @ y", np.matmul, X, ROW)
method("m.einsum('bij,jk->kb', x, y)", lambda x, y: np.einsum("bij,jk->kb", x, y), X, MATRIX)
method("m.einsum('...i, ...i', x, y)", lambda x, y: (x * y).sum(-1), X, Y[0])
method("m.einsum('bii->bi', [x])", lambda x: np.einsum("bii->bi", x), SQUARE)
method("F.linear(x, y)", lambda x, y: x @ y.T, X, MATRIX.T)
method("F.linear(x, weight=y, bias=z)", lambda x, y, z: x @ y.T + z, X[0], SQUARE[0], ROW)
method("F.embedding(x, weight=y)", lambda x, y: y[x], IDS, MATRIX)
method("F.one_hot(x, num_classes=6)", lambda x: np.eye(6, dtype=np.int64)[x], IDS)
method("F.one_hot(x)", lambda x: np.eye(4, dtype=np.int64)[x], IDS)
method(
    "F.conv1d(x, y, z, stride=2, padding=1, groups=2)",
    lambda x, y, z: correlated(x, y, z, 2, (1, 1), groups=2),
    *(_between(-1, 1, 3, 4, 9), _between(-1, 1, 4, 2, 3), ROW),
)
method(
    "F.conv1d(x, y, dilation=2)",
    lambda x, y: correlated(x[None], y, dilation=2)[0],
    *(_between(-1, 1, 2, 9), _between(-1, 1, 3, 2, 3)),
)
method(
    "F.conv1d(x, y, padding='same', dilation=3)",
    lambda x, y: correlated(x, y, pads=(1, 2), dilation=3),
    *(X, Y[..., :2]),
)
method(
    "F.conv2d(x, weight=y, bias=z, stride=(2, 2), padding=[1, 1], dilation=2)",
    lambda x, y, z: correlated(x, y, z, 2, (1, 1), 2),
    *(_between(-1, 1, 2, 3, 7, 6), _between(-1, 1, 4, 3, 2, 3), ROW),
)
method(
    "F.conv2d(x, y.reshape(6, 1, 2, 2), padding='same', groups=3)",
    lambda x, y: correlated(x, y.reshape(6, 1, 2, 2), pads=(0, 1), groups=3),
    *(_between(-1, 1, 2, 3, 4, 5), Y),
)


def linalg_of(m):
    return m if m is ix else m.linalg


row(
    "cholesky",
    lambda m, x: linalg_of(m).cholesky(x),
    lambda x: np.linalg.cholesky((x + x.mT) / 2),
    DEFINITE,
)
row(
    "cholesky upper",
    lambda m, x: linalg_of(m).cholesky(x, upper=True),
    lambda x: np.linalg.cholesky((x + x.mT) / 2).mT,
    DEFINITE[0],
)
for _upper in (False, True):
    row(
        f"solve_triangular {_upper=}",
        lambda m, a, b, upper=_upper: linalg_of(m).solve_triangular(a, b, upper=upper),
        lambda a, b, upper=_upper: solved(a, b, lower=not upper),
        *(DEFINITE, MATRIX),
    )
row(
    "solve_triangular from the right, with a unit diagonal",
    lambda m, a, b: linalg_of(m).solve_triangular(a, b, upper=True, left=False, unitriangular=True),
    lambda a, b: solved(a, b.T, trans="T", unit_diagonal=True).mT,
    *(SQUARE, MATRIX.T),
)
row(
    "zeta",
    lambda m, q: (m if m is ix else m.special).zeta(2.5, q),
    lambda q: special.zeta(2.5, q),
    POSITIVE,
)

IN_PYTORCH = [pytest.param(each, id=name) for name, each in ROWS.items()]

plain("squared_difference", lambda x, y: (x - y) ** 2, X, ROW)
plain("betainc", special.betainc, POSITIVE, abs(ROW) * 9, abs(UNIT))
method("m.zeta(x + 1, y)", lambda x, y: special.zeta(x + 1, y), POSITIVE, abs(ROW))
method("m.complex(x, y)", lambda x, y: np.stack(np.broadcast_arrays(x, y), -1), X, ROW)
method("m.real(x) * x.imag", lambda x: x.prod(-1), X[..., :2])
method("x.argmax([0, 2])", lambda x: x.swapaxes(0, 1).reshape(3, 8).argmax(1))
for _name in ["sum", "mean", "prod", "max", "min"]:
    method(
        f"m.reduce_{_name}(x, axis=[0, 2], keepdims=True)",
        lambda x, name=_name: getattr(x, name)((0, 2), keepdims=True),
    )
method("x.reduce_logsumexp(axis=1)", lambda x: special.logsumexp(x, 1))
method("(x > -2).reduce_all(axis=1)", lambda x: (x > -2).all(1))
method("(x > 2).reduce_any()", lambda x: (x > 2).any())
method("x.reduce_sum(axis=[])", lambda x: x)

EVERY_ROW = [pytest.param(each, id=name) for name, each in ROWS.items()]
