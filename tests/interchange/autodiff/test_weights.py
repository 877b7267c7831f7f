"""Files as exporters write them, and the weights that `grad` chooses in them."""

import numpy as np
import onnx
import pytest

import interchange as ix
from tests.support.gradient_cases import normal
from tests.support.gradients import assert_gradients


def parsed(text, opsets='"" : 13', ir_version=7):
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{opsets}]>{text}")


def chosen(model, **settings):
    return {value.name for value in ix.grad(model, **settings).graph.outputs[1:]}


def test_statistics_scales_and_traced_constants_are_not_weights():
    model = parsed(
        """
        g (float[N,2,3] x) => (float[N,2,6] y)
        <float[2] gain = {1, 2}, float[2] shift = {0, 0}, float[2] mean = {1, 2},
         float[2] variance = {1, 2}, float[3] scales = {1, 1, 2}, float root = {8},
         float[1] bias = {1}, float[2] unused = {1, 2}, float[1] like = {1}> {
            "/mask/Constant_3_output_0" = Constant <value = float[1] {-1}> ()
            "/fc/Constant_output_0" = Constant <value = float[3] {1, 2, 3}> ()
            a = BatchNormalization (x, gain, shift, mean, variance)
            b = Sum (a, bias, "/mask/Constant_3_output_0", "/fc/Constant_output_0")
            c = Div (b, root)
            d = CastLike (c, like)
            y = Resize (d, , scales)
        }""",
        '"" : 15',
    )
    assert chosen(model) == {
        f"{n}_grad" for n in ("gain", "shift", "bias", "/fc/Constant_output_0")
    }


def test_quantised_weights_count_only_when_going_straight_through():
    model = parsed("""
        g (float[2] x) => (float[2] y)
        <float[2] w = {1, 2}, float[2] b = {1, 2}, float[1] scale = {0.5}> {
            q = QuantizeLinear (w, scale)
            d = DequantizeLinear (q, scale)
            y = Sum (x, d, b)
        }""")
    with pytest.warns(ix.GradientWarning, match="paths to 'w'"):
        assert chosen(model) == {"b_grad"}
    assert chosen(model, straight_through=True) == {"w_grad", "b_grad"}


def test_the_scales_and_zero_points_of_integer_arithmetic_are_not_weights():
    model = parsed("""
        g (float[1,2] x, uint8[1,2] pixels) => (float[1,2] y)
        <int8[2,2] levels = {1, 2, 3, 4}, float[2] scale = {1, 2}, float[2] bias = {1, 2},
         float[2] gain = {1, 2}, float[2] zero = {1, 2}, float[2] second_scale = {1, 2}> {
            q, step, shift = DynamicQuantizeLinear (x)
            sums = MatMulInteger (q, levels, shift)
            floats = Cast <to = 1> (sums)
            steps = Mul (step, scale)
            product = Mul (floats, steps)
            h = Add (product, bias)
            wide = Cast <to = 1> (levels)
            centered = Sub (wide, zero)
            w = Mul (centered, second_scale)
            z = MatMul (h, w)
            image = Cast <to = 1> (pixels)
            lit = Mul (image, gain)
            y = Add (z, lit)
        }""")
    assert chosen(model) == chosen(model, straight_through=True) == {"bias_grad", "gain_grad"}


@pytest.mark.parametrize("ir_version", [3, 7])
@pytest.mark.parametrize("unknown", [{"dim_value": -1}, {"dim_param": "?"}])
def test_the_oddities_of_exporters_do_no_harm(ir_version, unknown):
    # A wrong output rank, an unused domain, unnamed nodes, and an initializer among the inputs.
    text = """
        g (float[A,3] x, float[A,3] z, float[3] w) => (float[A] y) <float[3] w = {1, 2, 3}> {
            v = Constant <value = float[3] {3, 1, 2}> ()
            a = Mul (x, w)
            b = Mul (z, v)
            c = Add (a, b)
            y = Softmax (c)
        }"""
    model = parsed(text, '"" : 8, "com.acme" : 1', ir_version)
    for port in model.graph.input[:2]:
        port.type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**unknown))
    assert chosen(model) == {"w_grad", "v_grad"}
    assert_gradients(model, {"x": normal(1, 3), "z": normal(4, 3)}, wrt=["x", "z", "w"])


def test_a_setting_that_moves_the_output_is_never_given_a_quiet_zero():
    x, scales = ix.input("x", "float32", [1, 4]), ix.input("scales", "float32", [2])
    model = ix.build({"y": ix.op.resize(x, None, scales, mode="linear")})
    with pytest.raises(ix.GradientError, match="roi and scales are settings"):
        ix.grad(model, wrt="scales")
    assert_gradients(model, {"x": normal(1, 4), "scales": np.float32([1, 2.1])}, wrt="x")


@pytest.mark.parametrize(
    ("derivative", "name"),
    [
        (ix.grad, "fc.weight_grad"),
        (ix.jvp, "fc.weight_tangent"),
        (ix.jacobian, "fc.weight_jacobian"),
        (ix.hessian, "fc.weight_hessian"),
    ],
)
def test_a_derivative_is_named_as_its_weight_was_chosen(derivative, name):
    model = parsed("""
        g (float[2] x) => (float[2] y) <float[2,2] "onnx::MatMul_7" = {1, 2, 3, 4}> {
            ["/fc/MatMul"] y = MatMul (x, "onnx::MatMul_7")
        }""")
    graph = derivative(model, wrt="fc.weight").graph
    assert name in {value.name for value in (*graph.inputs, *graph.outputs)}
