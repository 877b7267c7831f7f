"""Linear quantisation and quantised products."""

import itertools

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws, floats
from tests.support.nodes import assert_same


def _quantization(draw, x, dtype):
    """A scale, a zero point and attributes: for the tensor, for an axis or for blocks."""
    axis, block = draw.axis(x.ndim), draw.integer(2, 3)
    blocked = list(x.shape)
    blocked[axis] = -(-blocked[axis] // block)
    shape, node = draw.choice(
        ((), {"opset": 10}),
        (x.shape[axis], {"opset": 13, "axis": axis}),
        (blocked, {"opset": 21, "axis": axis, "block_size": block}),
    )
    scale = np.asarray(2.0 ** draw.whole(shape, -6, 0), np.float32)
    return scale, draw.choice(None, draw.array(shape, dtype)), node


def test_linear_quantization_agrees_with_onnxruntime():
    for draw in draws(50):
        dtype = draw.choice("int8", "uint8")
        x = draw.whole(draw.shape(2, empty=False), -99, 99, "float32") / 8
        scale, zero_point, node = _quantization(draw, x, dtype)
        draw.check("QuantizeLinear", x, scale, zero_point, **node)
        draw.check("DequantizeLinear", draw.array(x.shape, dtype), scale, zero_point, **node)
        draw.check(
            "DynamicQuantizeLinear", draw.choice(0, 1, 1, 1) * draw.array(x.shape), outputs=3
        )


def test_quantized_product_agrees_with_onnxruntime():
    for draw in draws(25):
        rows, inner, columns = draw.shape(3, 3, empty=False)
        a = draw.whole((*draw.shape(0, 2, empty=False), rows, inner), 0, 255, "uint8")
        b = draw.whole((inner, columns), 0, 255, "uint8")
        each = draw.choice((), columns)
        a_zero, b_zero = draw.whole((), 0, 255, "uint8"), draw.whole(each, 0, 255, "uint8")
        draw.check("MatMulInteger", a, b, a_zero, b_zero)
        a_scale, b_scale = np.float32(0.01), np.abs(draw.array(each))
        inputs = a, a_scale, a_zero, b, b_scale, b_zero, np.float32(3), np.uint8(120)
        draw.check("QLinearMatMul", *inputs)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["uint8", "int8"], repeat=2)))
def test_integer_product_is_exact_far_beyond_float32(left, right):
    rng = np.random.default_rng(0)
    a = (np.iinfo(left).max - rng.integers(0, 3, (3, 5001))).astype(left)
    b = (np.iinfo(right).max - rng.integers(0, 3, (5001, 2))).astype(right)
    a_zero, b_zero = np.iinfo(left).min + np.arange(3), np.iinfo(right).min + np.arange(2)
    exact = (a - a_zero[:, None]) @ (b - b_zero)
    actual = compute("MatMulInteger", a, b, a_zero.astype(left), b_zero.astype(right))
    assert_same(actual, exact.astype(np.int32))
    assert_same(compute("MatMulInteger", a[0], b[:, 0]), a[0].astype(np.int32) @ b[:, 0])


def test_a_scale_of_the_wrong_shape_is_refused():
    with pytest.raises(ix.Error, match=r"have shape \[3\]"):
        compute("QuantizeLinear", np.zeros((2, 3), np.float32), floats(1, 1))
