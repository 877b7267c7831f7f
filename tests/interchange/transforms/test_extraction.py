"""`extract`, and `as_function` with other outputs."""

import numpy as np
import onnx
import pytest

import interchange as ix
from interchange import extract
from tests.support.graphs import branching, parse, perceptron, run_stock

X = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)


def ports(values):
    return [
        (value.name, value.dtype.name, *(d and str(d) for d in value.shape)) for value in values
    ]


def test_the_halves_of_a_model_compute_the_whole():
    model = perceptron()
    before = model.SerializeToString()
    head, tail = extract(model, None, ["c"]), extract(model, ["c"], ["y", "d"])
    assert ports(tail.graph.inputs) == [("c", "FLOAT", "batch", "16")]
    assert (set(head.graph.initializers), set(tail.graph.initializers)) == (
        {"w1", "b1"},
        {"w2", "w3"},
    )
    y = run_stock(tail, run_stock(head, {"x": X}))["y"]
    np.testing.assert_allclose(y, run_stock(model, {"x": X})["y"], rtol=1e-6)
    assert model.SerializeToString() == before


def test_bodies_keep_what_they_capture():
    part = extract(branching(), ["is_wide", "x"], "y")
    x = np.ones((2, 18), np.float32)
    expected = run_stock(branching(), {"x": x, "sr": np.array(8000)})["y"]
    np.testing.assert_array_equal(
        run_stock(part, {"x": x, "is_wide": np.array(False)})["y"], expected
    )


def test_a_weight_or_one_output_of_a_node_can_be_an_input():
    model = parse("""g (float[4] x) => (float[2] y) {
        w = Constant <value_floats = [1.0, 2.0]> ()
        a, b = Split <num_outputs = 2> (x) c = Sub(a, b) y = Mul(c, w) }""")
    feeds = {"a": np.float32([7, 8]), "x": np.float32([1, 2, 3, 5]), "w": np.float32([2, 10])}
    assert run_stock(extract(model, list(feeds), ["y"]), feeds)["y"].tolist() == [8, 30]


def test_types_are_inferred_through_functions_and_not_guessed_through_unknown_nodes():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[n,3] x) => (float[n] y) { a = own.f (x) b = own.Mystery (a) y = Neg(b) }
        <domain: "own", opset_import: ["": 18]> f (p) => (q) { q = ArgMax <axis = 1> (p) }""")
    assert ports(extract(model, None, ["a"]).graph.outputs) == [("a", "INT64", "n", "1")]
    with pytest.raises(ix.ModelError, match="type of 'b' cannot be inferred"):
        extract(model, None, ["b"])


def test_external_weights_come_along(tmp_path):
    ix.save(perceptron(), tmp_path / "whole.onnx", external_data=True)
    (tmp_path / "other").mkdir()
    ix.save(extract(tmp_path / "whole.onnx", None, ["y"]), tmp_path / "other/part.onnx")
    (tmp_path / "whole.onnx.data").unlink()
    found = run_stock(onnx.load(tmp_path / "other/part.onnx"), {"x": X})
    np.testing.assert_array_equal(found["y"], run_stock(perceptron(), {"x": X})["y"])


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (None, ["is_wid"], "no tensor 'is_wid'. Did you mean 'is_wide'"),
        (None, ["m"], "inside a branch or loop body"),
        (None, ["choice"], "is a node, not a tensor. It computes 'y'"),
        (["is_wide"], ["y"], "also depend on 'x'"),
        (None, [], "at least one output"),
    ],
)
def test_a_bad_cut_is_explained(inputs, outputs, message):
    with pytest.raises(ix.InputError, match=message):
        extract(branching(), inputs, outputs)


def test_a_function_returns_intermediates_and_needs_only_their_inputs():
    model = parse("g (float[2] x, float[2] t) => (float[2] y) { a = Neg(x) y = Sub(a, t) }")
    results = ix.as_function(model, outputs=["a"])(ix.input("v", "float32", [2]))
    assert run_stock(ix.build(results), {"v": np.float32([1, 2])})["a"].tolist() == [-1, -2]
