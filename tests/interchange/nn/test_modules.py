"""Checkpoints, names, modes and saved models as children."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from interchange import nn
from tests.support.nodes import assert_same

X = np.random.default_rng(0).normal(3, 2, (64, 4)).astype(np.float32)


def built(module):
    return ix.build({"y": module(ix.input("x", "float32", ["batch", 4]))})


def run(model):
    return ex.Session(model).run({"x": X})["y"]


def test_nodes_and_weights_carry_the_path_of_their_module():
    graph = built(nn.Sequential(nn.Linear(4, 3), nn.Sequential(nn.Linear(3, 2)))).graph
    assert set(graph.initializers) == {"0.weight", "0.bias", "1.0.weight", "1.0.bias"}
    assert {node.name.split("/")[0] for node in graph} >= {"0"}


def test_a_mismatch_lists_every_key_and_loads_nothing():
    module = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2))
    before = module.state_dict()
    wrong = {
        "0.weight": np.zeros((3, 4), "f"),
        "0.bias": np.zeros(9, "f"),
        "1.weight": before["1.weight"],
    }
    with pytest.raises(ix.Error) as raised:
        module.load_state_dict(wrong | {"2.bias": np.zeros(2, "f")})
    assert all(key in str(raised.value) for key in ("0.bias", "1.bias", "2.bias"))
    assert_same(module.state_dict()["0.weight"], before["0.weight"])


@pytest.mark.peers
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_pytorch_checkpoint_loads_from_safetensors(tmp_path, dtype):
    import torch
    from safetensors.torch import save_file

    def network(nn):
        return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 2)).eval()

    theirs, ours = network(torch.nn).to(getattr(torch, dtype)), network(nn)
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    ours.load_state_dict(tmp_path / "model.safetensors")
    assert_same(run(built(ours)), theirs.float()(torch.tensor(X)).detach().numpy())


def test_a_saved_model_is_a_child_whose_weights_train(tmp_path):
    inner = nn.Linear(4, 3)
    ix.save(built(inner), tmp_path / "inner.onnx")
    module = nn.Sequential(nn.OnnxModule(tmp_path / "inner.onnx"), nn.Tanh())
    weights = inner.state_dict()
    assert_same(run(built(module)), np.tanh(X @ weights["weight"].T + weights["bias"]))
    outputs = [value.name for value in ix.grad(built(module)).graph.outputs]
    assert sorted(outputs) == ["0.bias_grad", "0.weight_grad", "y"]


def test_dropout_and_batch_statistics_act_in_training_only():
    module = nn.Sequential(nn.BatchNorm1d(4, momentum=1.0), nn.Dropout(0.5))
    x = np.tile(X, (16, 1))  # Enough draws for chance to stay far inside the bounds.
    data = {"x": x, "target": np.zeros_like(x)}
    result = ex.train(built(module), data, "mse", optimizer="sgd", lr=1e-9, batch_size=len(x))
    # Standardised values have a mean square of 1, which dropout doubles.
    assert 1.4 < result.losses[0] < 2.6
    assert_same(run(result.model), (X - X.mean(0)) / np.sqrt(x.var(0, ddof=1) + 1e-5), atol=1e-4)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(AttributeError, match="LayerNorm"):
        nn.LayerNrom  # noqa: B018
    with pytest.raises(AttributeError, match="layer_norm"):
        ix.layernorm  # noqa: B018


def test_sizes_may_be_numpy_integers():
    one = np.int64(1)
    assert nn.Sequential(nn.ConstantPad1d(one, 0.0), nn.MaxPool1d(2, one))(X).shape == (64, 5)


def test_a_pretrained_embedding_takes_the_type_that_is_asked_for():
    assert nn.Embedding.from_pretrained(X, dtype="float64").weight.dtype == np.float64
    assert nn.Embedding.from_pretrained(X.astype(np.float16)).weight.dtype == np.float16


@pytest.mark.parametrize("key", ["absent", "training"])
def test_only_a_member_can_be_deleted_from_a_dict(key):
    with pytest.raises(KeyError, match=key):
        del nn.ModuleDict({"a": nn.ReLU()}).eval()[key]
