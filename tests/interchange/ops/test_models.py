"""Calling a loaded model as a function."""

import numpy as np
import pytest
from onnx import helper
from scipy import special

import executor as ex
import interchange as ix
from tests.support.expressions import assert_computes
from tests.support.nodes import assert_same, node_model
from tests.support.published import model_feeds, model_path


@pytest.fixture
def scaler():
    x, shift = ix.input("x", "float32", ["n", 2]), ix.input("shift", "float32", [])
    return ix.as_function(ix.build({"y": x * ix.parameter([2.0, 3.0], "w") + shift}))


def test_processing_before_and_after_the_packaged_tagger():
    raw = ix.input("x", "uint8", ["batch", "time", 8])
    lengths = ix.full([raw.size(0)], raw.size(1), dtype="int32")
    logits = ix.as_function(ix.example_path("tagger"))(raw / 255, lengths=lengths)["logits"]
    data = np.random.default_rng(0).integers(0, 256, (2, 5, 8), np.uint8)
    feeds = {"x": data / np.float32(255), "lengths": np.int32([5, 5])}
    expected = special.softmax(ex.Session(ix.example_path("tagger")).run(feeds)["logits"], -1)
    assert_computes(logits.softmax(-1), expected, {"x": data})


def test_calls_share_the_weights(scaler):
    x = ix.input("x", "float32", [1, 2])
    model = ix.build(scaler(scaler(x, 1)["y"], shift=0.5))
    assert list(model.graph.initializers) == ["w"]
    feeds = {"x": np.ones((1, 2), np.float32), "y_grad": np.ones((1, 2), np.float32)}
    results = ex.Session(ix.grad(model)).run(feeds)
    assert (results["y"].tolist(), results["w_grad"].tolist()) == ([[6.5, 12.5]], [5, 7])


def test_its_parameters_can_be_trained(scaler):
    (w,) = scaler.parameters.values()
    scaler([[1, 10]], 0)["y"].sum().backward()
    w -= w.grad
    assert_computes(scaler([[1, 1]], 0)["y"], np.float32([[1, -7]]))


def test_an_output_keeps_the_rank_that_only_the_file_knows():
    data = np.ones((2, 1, 3), np.float32)
    model, feeds = node_model("Squeeze", data)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y0", 1, ["a", "b"]))
    y = ix.as_function(model)(ix.input("x0", "float32", [None] * 3))["y0"]
    assert_computes(y.T, data[:, 0].T, feeds)


def test_stored_text_survives_a_name_scope():
    words = ix.parameter(["né", "b"], "words")
    function = ix.as_function(ix.build({"y": ix.op.gather(words, [1, 0])}))
    with ix.name_scope("inner"):
        model = ix.build(function())
    (stored,) = ix.to_proto(model).graph.initializer
    assert (stored.name, list(stored.string_data)) == ("inner/words", ["né".encode(), b"b"])


def test_an_old_opset_keeps_its_meaning():
    data = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    model, _ = node_model("Softmax", data, opset=11, axis=1)
    assert_computes(ix.as_function(model)(data)["y0"], special.softmax(data, (1, 2)))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([np.ones((1, 3)), 0], {}, r"'x' is float32\[n,2\], but got float32\[1,3\]"),
        ([ix.constant([[1, 2]]), 0], {}, r"but got int64\[1,2\]"),
        ([[[1, 2]]], {}, "also needs the input 'shift'"),
        ([[[1, 2]]], {"shif": 0}, "Did you mean 'shift'"),
        ([[[1, 2]], 0], {"shift": 0}, "twice"),
        ([0, 0, 0], {}, "but got 3"),
    ],
)
def test_wrong_arguments(scaler, arguments, keywords, message):
    with pytest.raises(ix.BuildError, match=message):
        scaler(*arguments, **keywords)


@pytest.mark.peers
def test_pooling_after_minilm():
    feeds = model_feeds("minilm")
    inputs = {name: ix.input(name, "int64", ["batch", "tokens"]) for name in feeds}
    (hidden,) = ix.as_function(model_path("minilm"))(**inputs).values()
    pooled = (hidden * inputs["attention_mask"][..., None]).sum(1)
    found = ex.evaluate(pooled / pooled.norm(dim=-1, keepdim=True), feeds, "cpu")
    (states,) = ex.Session(model_path("minilm")).run(feeds).values()
    sums = np.einsum("btd,bt->bd", states, feeds["attention_mask"].astype(np.float32))
    assert_same(found, sums / np.linalg.norm(sums, axis=1, keepdims=True))
