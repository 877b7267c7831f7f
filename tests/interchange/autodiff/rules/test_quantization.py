import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange import op
from tests.support.gradient_cases import normal
from tests.support.gradients import assert_gradients, slopes


def fake_quantized(x):
    return op.dequantize_linear(op.quantize_linear(x, 0.5, np.int8(120)), 0.5, np.int8(120))


def test_quantisation_stops_the_gradient():
    with pytest.warns(ix.GradientWarning, match="QuantizeLinear.*'x0'.*straight_through"):
        np.testing.assert_array_equal(slopes(fake_quantized, [0.3, 1.1]), [0, 0])


def _rounded_in_a_loop(x):
    return op.loop(2, True, x, body=lambda _, going, state: (going, state - op.floor(state)))[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + op.floor(x),
        lambda x: x + fake_quantized(x),
        lambda x: x + op.cast(op.cast(x, to="int32"), to="float32"),
        _rounded_in_a_loop,
    ],
)
def test_a_path_that_rounding_cuts_is_reported_although_others_remain(function):
    with pytest.warns(ix.GradientWarning, match=r"paths to 'x0', and.*--straight-through"):
        found = slopes(lambda x, bias: function(x) + bias, [0.3, 1.1], [0, 0])
    np.testing.assert_array_equal(found, np.ones((2, 2)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * op.floor(op.cast(op.size(x), to="float32") / 2),
        lambda x: op.gather(x, op.cast(op.floor(x), to="int64")),
        lambda x: x + op.cast(op.arg_max(op.round(x)), to="float32"),
        lambda x: x + ix.detach(op.round(x) - x),
    ],
)
def test_nothing_is_said_where_going_straight_through_would_change_nothing(function):
    np.testing.assert_array_equal(slopes(function, [0.3, 1.1]), [1, 1])


@pytest.mark.filterwarnings("ignore::interchange.GradientWarning")
@pytest.mark.parametrize("point", [[-1, 3, 2], [1, 3, 2], [-1, -3, -2]])
def test_the_scale_of_dynamic_quantisation_follows_the_range(point):
    expected = np.isin(point, [3]) * 1.0 - np.equal(point, min(*point, 0))
    found = slopes(lambda x: op.dynamic_quantize_linear(x)[1] * 255, point)
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("derivative", [ix.jvp, ix.jacobian, ix.hessian])
def test_other_derivatives_go_straight_through_too(derivative):
    x = ix.input("x", "float32", [])
    model = derivative(ix.build({"y": op.round(x) * x}), wrt="x", straight_through=True)
    feeds = {"x": 2.25} | ({"x_tangent": 1} if derivative is ix.jvp else {})
    _, found = ex.Session(model).run(feeds).values()
    assert found == (2 if derivative is ix.hessian else 4.25)


def test_rounding_goes_straight_through_on_request():
    point = [0.3, 2.6, 4.5]
    gradient = slopes(lambda x: op.round(x) * op.floor(x), point, straight_through=True)
    np.testing.assert_array_equal(gradient, np.round(point) + np.floor(point))
    # The last value saturates.
    np.testing.assert_array_equal(slopes(fake_quantized, point, straight_through=True), [1, 1, 0])


def test_the_scale_of_dequantize_linear_has_a_gradient():
    codes = np.arange(-6, 6, dtype=np.int8).reshape(2, 6)
    for shape, attributes in [((), {}), ((2,), {"axis": 0}), ((2, 2), {"block_size": 3})]:
        scale = ix.input("scale", "float32", shape)
        y = op.dequantize_linear(codes, scale, np.ones(shape, np.int8), **attributes)
        assert_gradients(ix.build({"y": y}, opset=21), {"scale": normal(*shape)})


def _dynamic_product(x, w):
    codes, scale, zero = op.dynamic_quantize_linear(x)
    moved = op.transpose(op.reshape(op.transpose(codes), [3, -1]))
    return op.cast(op.matmul_integer(moved, w, zero, np.uint8(2)), to="float32") * (scale * 0.5)


def _static_product(x, w):
    zero = np.uint8(128)
    y = op.qlinear_matmul(
        op.quantize_linear(x, 0.1, zero), 0.1, zero, w, 0.5, np.uint8(2), 1.0, zero
    )
    return op.dequantize_linear(y, 1.0, zero)


def _static_convolution(x, w):
    zero, filters = np.uint8(128), w.T[..., None]
    codes = op.quantize_linear(op.unsqueeze(x, [2]), 0.1, zero)
    y = op.qlinear_conv(codes, 0.1, zero, filters, 0.5, np.uint8(2), 1.0, zero, np.int32([3, -3]))
    return op.dequantize_linear(y, 1.0, zero)


@pytest.mark.parametrize("layer", [_dynamic_product, _static_product, _static_convolution])
def test_a_quantised_layer_goes_straight_through_as_its_float_form(layer):
    w = np.uint8([[1, 7], [4, 0], [2, 9]])
    gradient = slopes(lambda x: layer(x, w), normal(2, 3), straight_through=True)
    np.testing.assert_allclose(gradient, np.tile(((w - 2.0) * 0.5).sum(1), (2, 1)), rtol=1e-5)
