"""Reductions and running totals."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from tests.support.draws import assert_as_pytorch, compute, draws, floats, ints
from tests.support.graphs import parse
from tests.support.nodes import assert_same, run_reference

NAMES = ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize("op_type", [f"Reduce{name}" for name in NAMES])
def test_reduction_agrees_with_onnxruntime(op_type):
    for draw in draws(30):
        dtype = "float32" if "Log" in op_type else draw.choice("float32", "float64", "int32")
        x = draw.array(draw.shape(empty=False), dtype)
        x = np.sign(x) if op_type == "ReduceProd" and dtype == "int32" else x
        x = np.abs(x) if op_type == "ReduceLogSum" else x
        axes, node = draw.axes(x.ndim, fewest=0), {"keepdims": draw.flag(), "atol": 1e-4}
        draw.check(op_type, x, ints(*axes), noop_with_empty_axes=draw.flag(), **node)
        old = {"axes": axes} if axes else {}
        draw.check(op_type, x, opset=draw.choice(7, 11, 12), **old, **node)


@pytest.mark.parametrize(
    ("name", "identity"),
    [*zip(NAMES, [0, np.nan, 1, -np.inf, np.inf, 0, 0, 0, -np.inf, -np.inf], strict=True)],
)
def test_reduction_of_an_empty_tensor(name, identity):
    x = np.zeros((2, 0, 3), np.float32)
    assert_same(compute(f"Reduce{name}", x, ints(-2)), np.full((2, 1, 3), identity, np.float32))
    assert_same(compute(f"Reduce{name}", x, ints(0), keepdims=0), np.zeros((0, 3), np.float32))


def test_positions_and_running_sums_agree_with_onnxruntime():
    for draw in draws(40):
        x = draw.whole(draw.shape(1, empty=False), dtype=draw.choice("float32", "int32"))
        op_type, axis = draw.choice("ArgMax", "ArgMin"), draw.axis(x.ndim)
        draw.check(op_type, x, axis=axis, keepdims=draw.flag(), select_last_index=draw.flag())
        draw.check(op_type, x, axis=axis, keepdims=draw.flag(), opset=draw.choice(7, 11))
        x = draw.array(draw.shape(x.ndim, x.ndim), x.dtype.name)
        flags = {"exclusive": draw.flag(), "reverse": draw.flag()}
        draw.check("CumSum", x, np.int64(axis), atol=1e-5, **flags)


@pytest.mark.parametrize("op_type", ["ReduceMax", "ReduceMin"])
def test_nan_propagates_from_any_position(op_type):
    x = np.where(np.eye(40), np.nan, 1).astype(np.float32)
    assert np.isnan(compute(op_type, x, ints(1))).all()


def test_integer_mean_truncates_and_does_not_overflow():
    assert_same(compute("ReduceMean", ints([-3, -4], [3, 4]), ints(1), keepdims=0), ints(-3, 3))
    for sign in (1, -1):
        x = sign * ints(2**63 - 1, 2**63 - 2)
        assert_same(compute("ReduceMean", x), x[1:])
        assert_same(compute("ReduceMean", x, keepdims=0), x[1])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_accumulates_wider(dtype):
    x = np.ones((2**17, 2), dtype)
    assert_same(compute("ReduceMean", x, ints(0)), x[:1])
    assert_same(compute("ReduceSum", x[:4096], ints(0)), np.full((1, 2), 4096, dtype))
    assert_same(compute("CumSum", x[:4096], np.int64(0))[-1], np.full(2, 4096, dtype))


def test_a_long_float32_sum_down_columns_does_not_drift():
    x = np.full((500_000, 2), 0.1, np.float32)
    assert_same(compute("ReduceMean", x, ints(0)), x[:1], rtol=1e-6, atol=0)


def test_a_norm_survives_squares_that_float32_cannot_hold():
    x = floats([3e30, 4e30], [3e-30, 4e-30])
    assert_same(compute("ReduceL2", x, ints(1)), floats([5e30], [5e-30]), atol=0)


def _standardized(x):
    return (x - x.mean(2, keepdims=True)) / x.std(2, keepdims=True)


@pytest.mark.parametrize(
    ("node", "exact"),
    [
        ("GlobalAveragePool(t)", lambda x: x.mean(2, keepdims=True)),
        ("GlobalLpPool(t)", lambda x: np.linalg.norm(x, axis=2, keepdims=True)),
        ("LpNormalization<p = 1>(t)", lambda x: x / x.sum(2, keepdims=True)),
        ("LogSoftmax(t)", lambda x: special.log_softmax(x, 2)),
        ("InstanceNormalization<epsilon = 0.0>(t, ones, zeros)", _standardized),
        ("LayerNormalization<epsilon = 0.0>(t, one)", _standardized),
        ("MeanVarianceNormalization<axes = [2]>(t)", _standardized),
        ("RMSNormalization(t, one)", lambda x: x / np.sqrt((x * x).mean(2, keepdims=True))),
    ],
)
def test_sums_over_a_large_image_with_its_channels_last_do_not_drift(node, exact):
    graph = f"""g (float[1,n,2] x) => (y)
        <float[2] ones = {{1, 1}}, float[2] zeros = {{0, 0}}, float[1] one = {{1}}>
        {{ t = Transpose<perm = [0, 2, 1]>(x) y = {node} }}"""
    x = np.tile(floats(10.1, 12.3).repeat(2).reshape(1, 2, 2), (1, 100_000, 1))
    (y,) = run_reference(parse(graph, 23), {"x": x})
    assert_same(y, exact(x.astype(np.float64).mT).astype(np.float32), rtol=5e-6, atol=0)


@pytest.mark.peers
def test_reductions_against_pytorch():
    import torch

    peers = {
        "ReduceSum": torch.sum,
        "ReduceMean": torch.mean,
        "ReduceLogSumExp": torch.logsumexp,
        "ReduceL1": lambda x, *rest: torch.linalg.vector_norm(x, 1, *rest),
        "ReduceL2": lambda x, *rest: torch.linalg.vector_norm(x, 2, *rest),
        "ReduceMax": torch.amax,
        "ReduceMin": torch.amin,
    }
    for draw in draws(40):
        x = draw.array(draw.shape(1), "float64")
        axes, keep = draw.axes(x.ndim), draw.flag()
        if x.size and draw.flag():
            x.flat[draw.integer(0, x.size - 1)] = draw.choice(np.nan, np.inf, -np.inf)
        for op_type, peer in peers.items():
            if x.size or peer not in (torch.amax, torch.amin):
                expected = peer(torch.tensor(x), axes, bool(keep))
                assert_as_pytorch(compute(op_type, x, ints(*axes), keepdims=keep), expected)
                assert_as_pytorch(compute(op_type, x, axes=axes, keepdims=keep, opset=11), expected)


@pytest.mark.peers
def test_running_totals_and_sorting_against_pytorch():
    import torch

    for draw in draws(40):
        x = draw.array(draw.shape(1), "float64")
        axis, t = draw.axis(x.ndim), torch.tensor(x)
        assert_as_pytorch(compute("CumSum", x, np.int64(axis), opset=11), t.cumsum(axis))
        assert_as_pytorch(compute("CumProd", x, np.int64(axis), opset=26), t.cumprod(axis))
        assert_as_pytorch(compute("LogCumSumExp", x, axis=axis, opset=29), t.logcumsumexp(axis))
        x[x > 2] = np.nan
        k, largest = draw.integer(0, x.shape[axis]), draw.flag()
        results = compute("TopK", x, ints(k), axis=axis, largest=largest, outputs=2)
        expected = torch.tensor(x).sort(dim=axis, descending=bool(largest), stable=True)
        for ours, theirs in zip(results, expected, strict=True):
            assert_as_pytorch(ours, theirs.narrow(axis, 0, k))
