"""Elementwise operators and activations."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import interchange as ix
from tests.support.draws import compute, draws, floats, ints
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
    ("op_type", "names"),
    [
        ("Elu", "alpha"),
        ("Celu", "alpha"),
        ("Selu", "alpha gamma"),
        ("LeakyRelu", "alpha"),
        ("ThresholdedRelu", "alpha"),
        ("HardSigmoid", "alpha beta"),
        ("Shrink", "bias lambd"),
        ("Swish", "alpha"),
    ],
)
def test_activation_attributes_agree_with_onnxruntime(op_type, names):
    for draw in draws(10):
        attributes = {name: draw.choice(-0.5, 0.25, 1.0, 3.0) for name in names.split()}
        draw.check(op_type, draw.array(draw.shape()), opset=24, **attributes)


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


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_family_agrees_with_onnxruntime(op_type):
    for draw in draws(25):
        x = draw.whole(draw.shape(1), dtype="float32") * draw.choice(1, 50)
        draw.check(op_type, x, axis=draw.axis(x.ndim), opset=draw.choice(7, 11, 13))


def _ulps(actual, exact):
    return np.max(np.abs(actual - exact) / np.spacing(np.abs(exact).astype(np.float32)))


def test_fast_functions_are_within_a_few_ulp():
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 20_000), np.linspace(0, 8, 80_001)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    wide = x.astype(np.float64)
    assert _ulps(compute("Erf", x), special.erf(wide)) < 5
    assert _ulps(compute("Sigmoid", x[x > -87]), special.expit(wide[x > -87])) < 5
    assert _ulps(compute("Softplus", x[x > -87]), np.logaddexp(0, wide[x > -87])) < 6
    assert _ulps(compute("Elu", x[x < 0]), np.expm1(wide[x < 0])) < 5
    # Left of -1 Gelu vanishes, and its error is measured against the input instead.
    gelu, exact = compute("Gelu", x, opset=20), wide * special.ndtr(wide)
    assert _ulps(gelu[x > -1], exact[x > -1]) < 6
    assert np.max((np.abs(gelu - exact) / np.spacing(-x))[x <= -1]) < 2


def test_softmax_in_many_blocks_is_within_a_few_ulp():
    x = np.random.default_rng(0).integers(-40, 40, (9, 130, 131)).astype(np.float32) / 8
    exact = special.softmax(x.astype(np.float64), -1)
    assert _ulps(compute("Softmax", x), exact) < 8


@pytest.mark.parametrize(
    ("op_type", "expected"),
    [
        ("Erf", (-1, 1)),
        ("Sigmoid", (0, 1)),
        ("Softplus", (0, np.inf)),
        ("Relu", (0, np.inf)),
        ("Elu", (-1, np.inf)),
        ("Celu", (-1, np.inf)),
        ("LeakyRelu", (-np.inf, np.inf)),
    ],
)
def test_activations_at_infinity_and_nan(op_type, expected):
    actual = compute(op_type, floats(-np.inf, np.inf, np.nan))
    assert_same(actual, floats(*expected, np.nan), rtol=0, atol=0)


def test_float16_softmax_over_more_classes_than_float16_can_count():
    assert_same(compute("Softmax", np.zeros(2**17, np.float16))[:1], np.float16([2**-17]), atol=0)


def test_log_softmax_keeps_a_tiny_loss_and_counts_tied_peaks():
    actual = compute("LogSoftmax", floats([0, -30], [7, 7]))
    assert_same(actual, floats([-np.exp(-30), -30], [-np.log(2)] * 2), rtol=1e-6, atol=0)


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
