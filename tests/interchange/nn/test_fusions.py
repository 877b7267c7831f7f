"""Layers are written in the patterns that onnxruntime's optimisers look for."""

from collections import Counter

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange import nn
from tests.support.nodes import assert_same

WIDTH, HEADS = 32, 4


def block(bias):
    x, mask = ix.input("x", "float32", ["n", "t", WIDTH]), ix.input("mask", "int64", ["n", "t"])
    x = nn.LayerNorm(WIDTH)(x)
    heads = (nn.Linear(WIDTH, WIDTH)(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for _ in "qkv")
    y = ix.scaled_dot_product_attention(*heads, bias(mask)).transpose(1, 2).flatten(2)
    y = nn.LayerNorm(WIDTH)(nn.Linear(WIDTH, WIDTH)(y) + x)
    return ix.build({"y": ix.gelu(nn.Linear(WIDTH, WIDTH)(y))})


def fused_operators(model, feeds, tmp_path):
    from onnxruntime.transformers import optimizer

    ix.save(model, path := tmp_path / "model.onnx")
    fused = optimizer.optimize_model(str(path), "bert", HEADS, WIDTH).model
    feeds = {value.name: feeds[value.name] for value in model.graph.inputs}
    assert_same(ex.Session(fused).run(feeds)["y"], ex.Session(model).run(feeds)["y"], atol=1e-4)
    return Counter(node.op_type for node in fused.graph.node)


@pytest.fixture
def feeds():
    x = np.random.default_rng(0).normal(size=(2, 3, WIDTH)).astype(np.float32)
    return {"x": x, "mask": np.array([[1, 1, 1], [1, 1, 0]])}


@pytest.mark.peers
@pytest.mark.parametrize("bias", [lambda _: None, lambda m: (1 - m[:, None, None].float()) * -1e4])
def test_attention_gelu_and_norms_are_fused(bias, feeds, tmp_path):
    found = fused_operators(block(bias), feeds, tmp_path)
    assert (found["Attention"], found["BiasGelu"], found["SkipLayerNormalization"]) == (1, 1, 1)
    assert not found["Softmax"]


@pytest.mark.peers
def test_an_encoder_layer_is_fused(feeds, tmp_path):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 64, activation="gelu", batch_first=True).eval()
    x = nn.LayerNorm(WIDTH)(ix.input("x", "float32", ["n", "t", WIDTH]))
    assert fused_operators(ix.build({"y": layer(x)}), feeds, tmp_path)["Attention"] == 1


@pytest.mark.parametrize(
    ("bias", "is_guarded"),
    [
        (lambda m: (1 - m.float()) * -1e4, False),
        (lambda m: (1 - m.bool().float()) * float(np.finfo(np.float32).min), False),
        (lambda m: (1 - m.float()) * float(np.finfo(np.float32).min), True),
        (lambda m: (1 - m.bool().float()) * -3e38 * 2, True),
        (lambda m: m.float().log(), True),
        (lambda m: m.bool(), True),
    ],
)
def test_only_a_mask_that_may_be_infinite_is_guarded(bias, is_guarded, feeds):
    model = block(lambda mask: bias(mask[:, None, None]))
    assert any(node.op_type == "ReduceMax" for node in model.graph) == is_guarded
    assert np.isfinite(ex.Session(model).run(feeds | {"mask": feeds["mask"] * 0})["y"]).all()
