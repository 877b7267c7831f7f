"""Elementwise operators, with the activations that take no attribute."""

import ml_dtypes
import numpy as np
import pytest

import interchange as ix
from tests.support.draws import assert_as_pytorch, compute, draws, floats, ints
from tests.support.nodes import assert_same

UNARY = {
    7: "Abs Acos Asin Atan Ceil Cos Exp Floor Log Neg Reciprocal Relu Sigmoid Sin Softplus "
    "Softsign Sqrt Tan Tanh Elu Selu LeakyRelu HardSigmoid",
    9: "Acosh Asinh Atanh Cosh Sinh Erf IsNaN Sign Shrink",
    14: "Round Celu ThresholdedRelu HardSwish IsInf",
    20: "Mish Gelu",
}
SINCE = {op_type: opset for opset, names in UNARY.items() for op_type in names.split()}


@pytest.mark.parametrize("op_type", SINCE)
def test_unary_agrees_with_onnxruntime(op_type):
    for draw in draws(6):
        opset = draw.choice(SINCE[op_type], 22)
        draw.check(op_type, draw.array(draw.shape()), opset=opset)


@pytest.mark.parametrize(
    "op_type",
    [*sorted(SINCE.keys() - {"Shrink"}), "Softmax", "LogSoftmax", "Swish", "Expm1", "Log1p"],
)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_unary_keeps_its_type(op_type, dtype):
    x = np.linspace(-3, 3, 5000 if op_type == "Relu" else 13).astype(dtype)
    expected = compute(op_type, x.astype(np.float32), opset=29)
    expected = expected if expected.dtype == bool else expected.astype(dtype)
    step = max(float(ml_dtypes.finfo(dtype).eps), 1e-4)
    assert_same(compute(op_type, x, opset=29), expected, rtol=2 * step, atol=1e-6)


@pytest.mark.parametrize(
    "op_type", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less", "GreaterOrEqual", "Mod"]
)
def test_binary_agrees_with_onnxruntime(op_type):
    for draw in draws(20):
        shape, dtype = draw.shape(), draw.choice("float32", "float64", "int32", "int64", "uint8")
        a, b = (draw.array(draw.broadcastable(shape), dtype) for _ in "ab")
        attributes = {"fmod": int("float" in dtype) or draw.flag()} if op_type == "Mod" else {}
        draw.check(op_type, a, np.where(b == 0, 1, b), opset=draw.choice(14, 21), **attributes)


def test_operators_of_several_inputs_agree_with_onnxruntime():
    for draw in draws(20):
        shape = draw.shape()
        x, y, z = (draw.array(draw.broadcastable(shape)) for _ in "xyz")
        draw.check(draw.choice("Sum", "Mean", "Max"), *[x, y, z][draw.integer(0, 2) :], opset=8)
        draw.check("Where", np.asarray(x > 0), y, z, opset=draw.choice(9, 16))
        draw.check("PRelu", draw.array(shape), y, opset=draw.choice(7, 16))
        draw.check("Pow", x, draw.choice(y, np.float32(2), floats(3), np.int64(-3)), opset=15)
        draw.check("Clip", x, *(draw.choice(None, draw.array(())) for _ in "lh"), opset=13)
        draw.check("Clip", x, opset=7, **draw.choice({}, {"min": -1.0}, {"min": 0.0, "max": 0.5}))


def test_integers_stay_exact():
    big = 2**62 + 1
    assert_same(compute("Div", ints(big, -big, -7), ints(1, 3, -2)), ints(big, -(big // 3), 3))
    assert_same(compute("Pow", ints(3, -3), ints(39, 39)), ints(3**39, -(3**39)))
    assert_same(compute("Pow", ints(3, 10), floats(39, 0.5)), ints(3**39, 3))
    assert_same(compute("Shrink", ints(big, -big, 0), bias=2.0), ints(big - 2, 2 - big, 0))


def test_a_negative_integer_exponent_truncates():
    assert_same(
        compute("Pow", ints(2, -2, 1, -1, -1), ints(-1, -1, -5, -5, -4)), ints(0, 0, 1, -1, 1)
    )


@pytest.mark.parametrize(("op_type", "b"), [("Div", 0), ("Mod", 0), ("Pow", -1)])
def test_integer_division_by_zero_is_an_error(op_type, b):
    with pytest.raises(ix.Error, match="division by zero"):
        compute(op_type, ints(0, 1), ints(b))


def test_a_surplus_input_is_refused():
    with pytest.raises(ix.Error):
        compute("Add", floats(1), floats(2), floats(3))


@pytest.mark.peers
def test_integer_division_against_pytorch():
    import torch

    for draw in draws(30):
        shape = draw.shape()
        a, b = draw.whole(shape, -(2**62), 2**62), draw.whole(draw.broadcastable(shape), 1, 2**20)
        b = np.asarray(b * draw.choice(-1, 1))
        s, t = torch.tensor(a), torch.tensor(b)
        assert_as_pytorch(compute("Div", a, b, opset=7), torch.div(s, t, rounding_mode="trunc"))
        assert_as_pytorch(compute("Mod", a, b), torch.remainder(s, t))
        assert_as_pytorch(compute("Mod", a, b, fmod=1), torch.fmod(s, t))
