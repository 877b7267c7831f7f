"""Matrix products and determinants."""

import ml_dtypes
import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def test_matmul_agrees_with_onnxruntime():
    for draw in draws(80):
        batch, (m, k, n) = draw.shape(0, 2, empty=False), draw.shape(3, 3, empty=False)
        dtype = draw.choice("float32", "float64", "int32", "int64")
        a = draw.choice((k,), (m, k), (*draw.broadcastable(batch), m, k))
        b = draw.choice((k,), (k, n), (*draw.broadcastable(batch), k, n))
        draw.check("MatMul", draw.array(a, dtype), draw.array(b, dtype), **TOLERANCE)


@pytest.mark.parametrize(
    ("a", "b", "shape"),
    [((2, 0), (0, 3), (2, 3)), ((0, 2, 3), (3, 4), (0, 2, 4)), ((2, 3, 0), (2, 0, 1), (2, 3, 1))],
)
def test_matmul_of_empty_tensors(a, b, shape):
    assert_same(compute("MatMul", np.ones(a), np.ones(b)), np.zeros(shape))


def test_gemm_agrees_with_onnxruntime():
    for draw in draws(80):
        m, k, n = draw.shape(3, 3, empty=False)
        node = {"transA": draw.flag(), "transB": draw.flag(), "opset": draw.choice(7, 9, 11, 13)}
        node |= {"alpha": draw.choice(1.0, -0.5), "beta": draw.choice(1.0, 0.0, 2.5)}
        a, b = draw.array((k, m) if node["transA"] else (m, k)), draw.array((k, n))
        c = None if node["opset"] >= 11 and draw.flag() else draw.array(draw.broadcastable((m, n)))
        draw.check("Gemm", a, b.T if node["transB"] else b, c, **node, **TOLERANCE)


def test_integer_products_are_exact():
    big = 2**60 + 1
    assert_same(compute("MatMul", ints([big, 1]), ints([1], [2])), ints([big + 2]))
    assert_same(compute("Gemm", ints([big]), ints([1]), ints(3), alpha=2.0), ints([2 * big + 3]))
    assert_same(compute("Einsum", ints(big, 1), ints(1, 2), equation="i,i"), np.int64(big + 2))
    assert_same(compute("Gemm", ints([3]), ints([1]), ints(3), alpha=0.5, beta=0.5), ints([3]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_products_accumulate_wider(dtype):
    ones = np.ones(4096, dtype)
    assert_same(compute("MatMul", ones, ones), np.asarray(4096, dtype))
    assert_same(compute("Einsum", ones, equation="i->", opset=28), np.asarray(4096, dtype))


def test_gemm_ignores_c_if_beta_is_zero():
    assert_same(compute("Gemm", floats([2]), floats([3]), floats(np.nan), beta=0.0), floats([6]))


def test_det_agrees_with_onnxruntime():
    for draw in draws(10):
        size = draw.integer(1, 4)
        draw.check("Det", draw.array((*draw.shape(0, 2, empty=False), size, size)), **TOLERANCE)


@pytest.mark.parametrize(
    ("op_type", "inputs", "node", "message"),
    [
        ("MatMul", (np.ones((2, 3)), np.ones((4, 2))), {}, "inner sizes 3 and 4 differ"),
        ("MatMul", (1.0, np.ones(1)), {}, "scalar"),
        ("Gemm", (np.ones((1, 2)), np.ones((2, 2)), np.ones((3, 2))), {}, "broadcast"),
        ("Einsum", (np.ones(2),), {"equation": "ij"}, "does not suit an input of rank 1"),
        ("GroupedMatMul", (floats([1]), floats([[1]]), ints([-1])), {"opset": 29}, "out of range"),
    ],
)
def test_refusals(op_type, inputs, node, message):
    with pytest.raises(ix.Error, match=message):
        compute(op_type, *inputs, **node)
