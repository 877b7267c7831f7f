import numpy as np
import pytest

import interchange as ix
from interchange import op
from tests.support.gradient_cases import normal
from tests.support.gradients import assert_gradients, slopes


def fake_quantized(x):
    return op.dequantize_linear(op.quantize_linear(x, 0.5, np.int8(120)), 0.5, np.int8(120))


def test_quantisation_stops_the_gradient():
    np.testing.assert_array_equal(slopes(fake_quantized, [0.3, 1.1]), [0, 0])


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
