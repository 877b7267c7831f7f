import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_gradients
from tests.support.nodes import assert_same
from tests.support.recurrent import (
    assert_computes,
    flattened,
    normal,
    op_types,
    run_torch,
)

DEEP = {"num_layers": 2, "bidirectional": True}
X = np.linspace(-1, 1, 30, dtype=np.float32).reshape(5, 2, 3)


def lstm_weights(prefix="", **changes):
    rng = np.random.default_rng(0)
    shapes = {"weight_ih": (16, 3), "weight_hh": (16, 4), "bias_ih": (16,), "bias_hh": (16,)}
    weights = {f"{prefix}{name}_l0": normal(rng, *shape) for name, shape in shapes.items()}
    return {name: array for name, array in (weights | changes).items() if array is not None}


def test_the_output_requires_a_gradient_as_the_modules_does():
    output, _ = ix.torch_rnn(X, lstm_weights())
    assert output.requires_grad


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LSTM", {"bias": False}),
        ("LSTM", DEEP | {"batch_first": True}),
        ("LSTM", {"proj_size": 2, "bias": False}),
        ("LSTM", DEEP | {"proj_size": 3}),
        ("GRU", DEEP),
        ("GRU", {"bias": False, "batch_first": True}),
        ("RNN", DEEP | {"nonlinearity": "relu"}),
        ("RNN", {"num_layers": 3}),
    ],
)
def test_values_and_gradients_match_pytorch(kind, settings, ragged):
    import torch

    torch.manual_seed(0)
    module = getattr(torch.nn, kind)(3, 4, **settings)
    first, rows = module.batch_first, module.num_layers * (1 + module.bidirectional)
    tensors = {"x": torch.randn((4, 6, 3) if first else (6, 4, 3))}
    tensors["h"] = torch.randn(rows, 4, settings.get("proj_size", 4))
    tensors |= {"c": torch.randn(rows, 4, 4)} if kind == "LSTM" else {}
    feeds = {name: tensor.requires_grad_().detach().numpy() for name, tensor in tensors.items()}
    feeds |= {"lengths": np.array([2, 5, 1, 5])} if ragged else {}
    x, *state = tensors.values()
    expected = run_torch(module, x, state if kind == "LSTM" else state[0], feeds.get("lengths"))

    x = ix.input("x", "float32", ["batch", "time", 3] if first else ["time", "batch", 3])
    state = [ix.input(n, "float32", [rows, "batch", tensors[n].shape[2]]) for n in [*tensors][1:]]
    result = ix.torch_rnn(
        x,
        module.state_dict(),
        lengths=ix.input("lengths", "int64", ["batch"]) if ragged else None,
        state=tuple(state) if kind == "LSTM" else state[0],
        batch_first=first,
        nonlinearity=settings.get("nonlinearity", "tanh"),
    )
    model = assert_computes(flattened(result), feeds, [y.detach().numpy() for y in expected])
    assert op_types(model).count(kind) == module.num_layers

    tensors |= dict(module.named_parameters())
    seeds = [torch.randn_like(y) for y in expected]
    gradients = torch.autograd.grad(expected, list(tensors.values()), seeds)
    feeds |= {f"out{index}_grad": seed.numpy() for index, seed in enumerate(seeds)}
    backward = ix.grad(model, of=[y.name for y in model.graph.outputs], wrt=list(tensors))
    for backend in ("reference", "cpu", "openvino"):
        results = ex.Session(backward, backend).run(feeds)
        for name, gradient in zip(tensors, gradients, strict=True):
            assert_same(results[f"{name}_grad"], gradient.numpy())


@pytest.mark.peers
@pytest.mark.parametrize("batch_first", [False, True])
def test_one_sequence_without_a_batch_in_float64(batch_first):
    import torch

    torch.manual_seed(0)
    module = torch.nn.LSTM(3, 4, proj_size=2, batch_first=batch_first, **DEEP).double()
    x, *state = (torch.randn(shape).double() for shape in ((5, 3), (4, 2), (4, 4)))
    result = ix.torch_rnn(x, module.state_dict(), state=tuple(state), batch_first=batch_first)
    expected = [y.detach().numpy() for y in run_torch(module, x, state)]
    assert_computes(flattened(result), {}, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.peers
def test_reads_a_safetensors_file_of_bfloat16(tmp_path):
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    module = torch.nn.GRU(3, 4, **DEEP).bfloat16()
    save_file(module.state_dict(), tmp_path / "gru.safetensors")
    result = ix.torch_rnn(X, tmp_path / "gru.safetensors")
    expected = [y.detach().numpy() for y in module.float()(torch.from_numpy(X))]
    assert_computes(result, {}, expected)


def test_finds_its_module_in_the_file_of_a_larger_model(tmp_path):
    np.savez(tmp_path / "net.npz", **lstm_weights("encoder.lstm."), **{"head.weight": np.ones(3)})
    y, _ = ix.torch_rnn(X, str(tmp_path / "net.npz"))
    model = assert_computes([y], {}, ex.evaluate(ix.torch_rnn(X, lstm_weights())[:1]))
    gradients = {value.name for value in ix.grad(model).graph.outputs[1:]}
    assert gradients == {f"{name}_grad" for name in lstm_weights("encoder.lstm.")}


def test_prefix_chooses_among_modules():
    both = lstm_weights("a.") | {name: -array for name, array in lstm_weights("b.").items()}
    with pytest.raises(ix.BuildError, match="prefix must name one of the modules 'a', 'b'"):
        ix.torch_rnn(X, both)
    expected = ex.evaluate(ix.torch_rnn(X, {n: -a for n, a in lstm_weights().items()})[:1])
    assert_computes(ix.torch_rnn(X, both, prefix="b")[:1], {}, expected)


def test_two_modules_with_the_same_keys_keep_their_own_weights():
    _, state = ix.torch_rnn(X, lstm_weights())
    y, _ = ix.torch_rnn(X, lstm_weights(), state=state)
    assert len(ix.grad(ix.build({"y": y})).graph.outputs) == 1 + 2 * len(lstm_weights())


def test_values_are_used_as_they_are_and_a_projection_has_gradients():
    rng = np.random.default_rng(1)
    feeds = lstm_weights(weight_hh_l0=normal(rng, 16, 2), weight_hr_l0=normal(rng, 2, 4))
    weights = {name: ix.input(name, "float32", array.shape) for name, array in feeds.items()}
    h = ix.input("h", "float32", [1, 2, 2])
    y, _ = ix.torch_rnn(X, weights, lengths=[3, 5], state=(h, None))
    assert_gradients(ix.build({"y": y}), feeds | {"h": normal(rng, 1, 2, 2)})


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"weight_ih_l0": None}, {}, "must include 'weight_ih_l0'"),
        ({"bias_hh_l0": None}, {}, "lack 'bias_hh_l0'"),
        ({"weight_hh_l1": np.ones((16, 4))}, {}, "lack 'weight_ih_l1'"),
        ({"weight_hh_l0_raw": np.ones((16, 4))}, {}, "has the weight 'weight_hh_l0_raw'"),
        ({"weight_hh_l0": np.ones((8, 4))}, {}, "8 rows, but must have 16 for LSTM, 12 for GRU"),
        ({"weight_ih_l0": np.ones((16, 7))}, {}, r"must be float32\[16,3\].* is float32\[16,7\]"),
        ({}, {"state": np.ones((1, 2, 4))}, "is a pair"),
        ({}, {"state": (np.ones((2, 1, 4)), None)}, r"h_0 must be float32\[1,2,4\]"),
        ({}, {"nonlinearity": "relu"}, "nonlinearity is for nn.RNN"),
        ({}, {"lengths": [6, 1]}, "between 0 and 5"),
    ],
)
def test_mistakes_say_what_was_expected_and_given(changes, keywords, message):
    with pytest.raises(ix.BuildError, match=message):
        ix.torch_rnn(X, lstm_weights(**changes), **keywords)


def test_token_ids_in_place_of_embeddings_are_quoted_as_given():
    with pytest.raises(ix.BuildError, match=r"but is int64\[batch,time\]"):
        ix.torch_rnn(ix.input("tokens", "int64", ["batch", "time"]), lstm_weights())


@pytest.mark.peers
def test_a_module_in_place_of_its_weights_gets_the_remedy():
    import torch

    with pytest.raises(ix.BuildError, match=r"not GRU\. Pass its state_dict"):
        ix.torch_rnn(X, torch.nn.GRU(3, 4))
