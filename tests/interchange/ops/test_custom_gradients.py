"""`detach` and custom gradients, in expressions and after a trip through a file."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support.nodes import run_onnxruntime

DATA = np.float32([-2, 0.5, 3])


@ix.custom_gradient
def reversed_gradient(x, strength):
    return x, lambda g: (-strength * g, None)


@ix.custom_gradient
def exp_with_doubled_slope(x):
    y = x.exp()
    return y, lambda g: 2 * g * y


@ix.custom_gradient
def rounded(x):
    inside = x.abs() < 1  # Only the gradient reads this.
    return x.round(), lambda g: g * inside


@ix.custom_gradient
def halves(x, y):
    return (x + y, x - y), lambda g, h: ((g + h).clamp(max=2.5), g * h)


def in_a_loop(x):
    return ix.scan(lambda s, e: (s + reversed_gradient(e, 3) + e.detach(), None), 0.0, x)[0]


CASES = {
    "detach": (lambda x: x * x.detach(), DATA**2, DATA),
    "number": (lambda x: reversed_gradient(x, 0.5) ** 2, DATA**2, -DATA),
    "value": (lambda x: reversed_gradient(x, x.sum()), DATA, np.full(3, -1.5)),
    "result": (exp_with_doubled_slope, np.exp(DATA), 2 * np.exp(DATA)),
    "saved": (rounded, DATA.round(), [0, 1, 0]),
    "two outputs": (lambda x: ix.add(*halves(x, x * 2), alpha=2), DATA, np.full(3, 6.5)),
    "second output": (lambda x: halves(x, x * 2)[1], -DATA, np.ones(3)),
    "loop": (in_a_loop, 2 * DATA.sum(), np.full(3, -3)),
    "branch": (lambda x: ix.cond(x.sum() > 0, rounded, ix.neg, x), DATA.round(), [0, 1, 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient_before_and_after_saving(name, tmp_path):
    function, value, slope = CASES[name]
    x = ix.input("x", "float32", ["n"])
    y = function(x)
    np.testing.assert_allclose(ex.evaluate(ix.gradients(y.sum(), x), {"x": DATA}), slope, 1e-6)

    path = tmp_path / "model.onnx"
    ix.save(ix.build({"y": y, "loss": y.sum()}), path)
    onnx.checker.check_model(path, full_check=True)
    assert [entry.domain for entry in onnx.load(path).opset_import] == [""]
    np.testing.assert_allclose(run_onnxruntime(onnx.load(path), {"x": DATA})[0], value, 1e-6)
    backward = ix.to_proto(ix.grad(path, of="loss", wrt="x"))
    np.testing.assert_allclose(run_onnxruntime(backward, {"x": DATA})[2], slope, 1e-6)

    wrapped = ix.build(ix.as_function(path)(ix.input("z", "float32", [3])))
    again = ex.Session(ix.grad(wrapped, of="loss", wrt="z")).run({"z": DATA})
    np.testing.assert_allclose(again["z_grad"], slope, 1e-6)


def test_a_second_derivative_uses_the_custom_gradient_again():
    x = ix.input("x", "float32", [])
    first = ix.grad(ix.build({"y": exp_with_doubled_slope(x)}), wrt="x")
    second = ix.grad(first, of="x_grad", wrt="x")
    *_, curvature = ex.Session(second).run({"x": np.float32(1)}).values()
    assert curvature == pytest.approx(4 * np.e)


def test_backward_sees_the_same_random_draw():
    @ix.custom_gradient
    def noisy(x):
        noise = ix.rand_like(x)
        return x + noise, lambda g: g * noise

    x = ix.input("x", "float32", [3])
    model = ix.grad(ix.build({"y": noisy(x)}), wrt="x")
    results = ex.Session(model).run({"x": DATA * 0, "y_grad": np.ones(3, np.float32)})
    np.testing.assert_array_equal(results["y"], results["x_grad"])


def test_a_weight_that_backward_leaves_out_is_reported():
    w, x = ix.parameter(2.0, "w"), ix.input("x", "float32", [])
    y = ix.custom_gradient(lambda x: (x * w, lambda g: g))(x)
    assert ex.evaluate(ix.gradients(y, x)) == 1
    for differentiate in (y.backward, lambda: ix.grad(ix.build({"y": y}))):
        with pytest.raises(ix.GradientError, match=r"'w'.*gives no gradient"):
            differentiate()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x, r"must return \(result, backward\)"),
        (lambda x: (x, lambda g: (g, g)), "must return 1 gradients"),
        (lambda x: (x, lambda g: g.sum()), r"float32\[\] for an argument of float32\[3\]"),
    ],
)
def test_a_wrong_backward_raises_at_the_call(function, message):
    with pytest.raises(ix.BuildError, match=message):
        ix.custom_gradient(function)(ix.constant(DATA))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("onnxloom:1", "onnxloom:9", "version '9'"),
        ('"outputs"', '"other"', "damaged"),
        ('"rule": "', '"rule": "!', "damaged"),
        ('"saved": 1', '"saved": 0', "does not fit|gives no gradient"),
        ('"less"', '"gone"', "reads 'gone'"),
    ],
)
def test_a_damaged_mark_is_an_error(old, new, message):
    model = ix.build({"y": rounded(ix.input("x", "float32", []))})
    (node,) = (node for node in model.graph if node.doc_string)
    assert old in node.doc_string
    node.doc_string = node.doc_string.replace(old, new)
    with pytest.raises(ix.Error, match=message):
        ix.grad(model, wrt="x")
