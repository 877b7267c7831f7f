"""grad, jvp, jacobian and hessian of whole models."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_close, assert_standard
from tests.support.nodes import run_onnxruntime

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3)).astype(np.float32)
W = RNG.normal(size=(3, 4)).astype(np.float32)


def dense():
    x = ix.input("x", "float32", ["batch", 3])
    y = ix.tanh(x @ ix.parameter(W, "W") * ix.constant(np.ones(4, np.float32)))
    return ix.build({"y": y, "loss": y.square().sum()}, metadata={"author": "someone"})


def names(values):
    return [value.name for value in values]


def run(model, **feeds):
    proto = ix.to_proto(model)
    assert_standard(proto)
    return dict(zip(names(proto.graph.output), run_onnxruntime(proto, feeds), strict=True))


def test_grad_keeps_the_model_and_adds_the_gradients_of_its_weights():
    model = dense()
    before = ix.to_proto(model).SerializeToString()
    backward = ix.grad(model, of="loss")
    assert ix.to_proto(model).SerializeToString() == before
    assert names(backward.graph.inputs) == ["x"]
    assert names(backward.graph.outputs) == ["y", "loss", "W_grad"]
    assert backward.metadata_props["author"] == "someone"
    y = np.tanh(X @ W)
    np.testing.assert_allclose(
        run(backward, x=X)["W_grad"], X.T @ (2 * y * (1 - y * y)), 1e-4, 1e-6
    )


def test_only_an_of_that_is_not_a_scalar_needs_a_seed():
    backward = ix.grad(dense(), of=["y", "loss"], wrt="x")
    assert names(backward.graph.inputs) == ["x", "y_grad"]
    y, seed = np.tanh(X @ W), np.full((2, 4), 3, np.float32)
    expected = ((seed + 2 * y) * (1 - y * y)) @ W.T
    np.testing.assert_allclose(run(backward, x=X, y_grad=seed)["x_grad"], expected, 1e-4, 1e-6)


def test_an_intermediate_can_be_wrt_and_a_taken_name_gets_a_number():
    once = ix.grad(dense(), of="loss", wrt=["y", "x"])
    twice = ix.grad(once, of="loss", wrt="x")
    assert names(twice.graph.outputs) == ["y", "loss", "y_grad", "x_grad", "x_grad_1"]
    results = run(twice, x=X)
    np.testing.assert_allclose(results["y_grad"], 2 * results["y"])
    np.testing.assert_allclose(results["x_grad_1"], results["x_grad"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "2 float outputs .*'y', 'loss'"),
        ({"of": "los"}, "Did you mean 'loss'"),
        ({"of": "prediction"}, "The choices are: 'y', 'loss', "),
        ({"of": "loss", "wrt": []}, "empty list"),
        ({"of": "y", "wrt": "loss"}, "'y' does not depend on 'loss'"),
        ({"of": "x"}, "depends on no weights"),
    ],
)
def test_a_wrong_choice_of_tensors_is_explained(arguments, message):
    with pytest.raises(ix.GradientError, match=message):
        ix.grad(dense(), **arguments)


def test_reading_only_a_shape_is_no_dependence_but_rounding_is_a_true_zero():
    x = ix.input("x", "float32", [None])
    model = ix.build({"count": ix.op.cast(ix.op.size(x), to="float32"), "whole": x.floor().sum()})
    with pytest.raises(ix.GradientError, match="does not depend"):
        ix.grad(model, "count", "x")
    assert run(ix.grad(model, "whole", "x"), x=X[0])["x_grad"].tolist() == [0, 0, 0]
    passed = ix.grad(model, "whole", "x", straight_through=True)
    assert run(passed, x=X[0])["x_grad"].tolist() == [1, 1, 1]


def test_jvp_gives_the_derivative_along_a_direction():
    dx, dw = np.ones_like(X), np.full_like(W, 0.5)
    results = run(ix.jvp(dense(), ["y", "loss"], ["x", "W"]), x=X, x_tangent=dx, W_tangent=dw)
    y = np.tanh(X @ W)
    expected = (1 - y * y) * (dx @ W + X @ dw)
    np.testing.assert_allclose(results["y_tangent"], expected, 1e-4, 1e-6)
    np.testing.assert_allclose(results["loss_tangent"], (2 * y * expected).sum(), 1e-4)


def test_jacobian_has_the_shape_of_the_output_then_the_input():
    y = np.tanh(X @ W)
    expected = np.einsum("ab,aj,ij->ajbi", np.eye(2), 1 - y * y, W)
    actual = run(ix.jacobian(dense(), "y", "x"), x=X)["x_jacobian"]
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-6)


def test_hessian_blocks_of_a_polynomial():
    a, b = ix.input("a", "float32", [None]), ix.input("b", "float32", [])
    model = ix.build({"energy": (a * a * a).sum() * b})
    results = run(ix.hessian(model, wrt=["a", "b"]), a=X[0], b=np.array(2, np.float32))
    np.testing.assert_allclose(results["a_a_hessian"], np.diag(12 * X[0]), 1e-5)
    np.testing.assert_allclose(results["a_b_hessian"], 3 * X[0] ** 2, 1e-5)
    np.testing.assert_allclose(results["b_a_hessian"], 3 * X[0] ** 2, 1e-5)
    assert results["b_b_hessian"] == 0


def test_hessian_through_a_recurrent_layer_matches_differences_of_the_gradient():
    rng = np.random.default_rng(1)
    x = ix.input("x", "float32", [1, "time", 2])
    w, r, b = (rng.normal(size=shape) for shape in ((2, 8, 2), (2, 8, 2), (2, 8)))
    y, _, _ = ix.lstm_sequence(x, 0, 0, [2], w, r, b, 2, "bidirectional")
    model = ix.build({"loss": y.square().sum()})
    point, direction = rng.normal(size=(2, 1, 3, 2)).astype(np.float32)
    gradient = ex.Session(ix.grad(model, wrt="x"), "reference", precision="float64")
    ahead, behind = (
        gradient.run({"x": point + step * direction.astype(float)})["x_grad"]
        for step in (1e-6, -1e-6)
    )
    product = np.tensordot(run(ix.hessian(model, wrt="x"), x=point)["x_hessian"], direction, 3)
    np.testing.assert_allclose(product, (ahead - behind) / 2e-6, 1e-3, 1e-5)


GRADIENT_OPERATORS = """
    <ir_version: 8, opset_import: ["": 13, "ai.onnx.preview.training": 1]>
    g (float w, float x, float elsewhere) => (float dw, float dx, float dww, float at, float dh) {
        dw, dx = ai.onnx.preview.training.Gradient<xs = ["w", "x"], y = "y">(w, x)
        h = Mul(w, x)
        y = Mul(h, h)
        dww = ai.onnx.preview.training.Gradient<xs = ["w"], zs = ["x"], y = "dw">(w, x)
        at = ai.onnx.preview.training.Gradient<xs = ["w"], zs = ["x"], y = "y">(elsewhere, x)
        dh = ai.onnx.preview.training.Gradient<xs = ["h"], y = "y">(h)
    }"""


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_files_with_the_gradient_operator_run(backend):
    session = ex.Session(onnx.parser.parse_model(GRADIENT_OPERATORS), backend)
    results = session.run({"w": 2, "x": 3, "elsewhere": 5})
    assert results == {"dw": 36, "dx": 24, "dww": 18, "at": 90, "dh": 12}


def test_a_gradient_operator_that_names_nothing_is_explained():
    model = onnx.parser.parse_model(GRADIENT_OPERATORS.replace('["h"]', '["nope"]'))
    with pytest.raises(ix.ModelError, match="'nope'"):
        ex.Session(model)


@pytest.mark.peers
def test_jvp_through_a_recurrent_layer_runs_on_openvino():
    x, direction = np.random.default_rng(2).normal(size=(2, 2, 5, 8)).astype(np.float32)
    model = ix.jvp("example:tagger", wrt="x")
    feeds = {"x": x, "lengths": [5, 5], "x_tangent": direction}
    exact = ex.Session(model, "reference", precision="float64").run(feeds)["logits_tangent"]
    assert_close(ex.Session(model, "openvino").run(feeds)["logits_tangent"], exact)


def test_a_shape_that_an_output_wrongly_declares_does_not_reach_the_gradient():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18]>
        g (float[6] x, int64[1] end) => (float[4] y) <int64[1] start = {1}> {
            y = Slice(x, start, end)
        }""")
    feeds = {"x": np.zeros(6, np.float32), "end": [3], "y_grad": np.float32([1, 2])}
    results = ex.Session(ix.grad(model, wrt="x"), "cpu").run(feeds)
    np.testing.assert_array_equal(results["x_grad"], [0, 1, 2, 0, 0, 0])
