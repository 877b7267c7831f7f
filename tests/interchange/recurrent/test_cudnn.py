import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_gradients
from tests.support.nodes import assert_same
from tests.support.recurrent import assert_computes, normal, op_types, run_torch

T, N, H, LAYERS = 5, 3, 4, 2
MODES = ("lstm", "gru", "rnn_tanh", "rnn_relu")
LENGTHS = np.array([2, 5, 1], np.int32)


def case(features=3, layers=LAYERS, **modes):
    """The four arguments and the three incoming gradients: as inputs, and as feeds."""
    rng, count = np.random.default_rng(0), 1 + (modes.get("direction") == "bidirectional")
    state = (layers * count, "batch", H)
    shapes = {"x": ("time", "batch", features), "h": state, "c": state}
    shapes["params"] = (ix.cudnn_params_size(layers, features, H, **modes),)
    shapes |= {"dy": ("time", "batch", count * H), "dh": state, "dc": state}
    sizes = {"time": T, "batch": N}
    feeds = {name: normal(rng, *(sizes.get(n, n) for n in s)) for name, s in shapes.items()}
    return [ix.input(name, "float32", shape) for name, shape in shapes.items()], feeds


def both_passes(values, **keywords):
    *outputs, reserve = ix.cudnn_rnn(*values[:4], **keywords)
    return outputs, ix.cudnn_rnn_backprop(*values[:4], *outputs, *values[4:], reserve, **keywords)


@pytest.mark.peers
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("direction", "input_mode", "features", "lengths"),
    [
        ("unidirectional", "linear_input", H, None),
        ("bidirectional", "auto_select", 3, LENGTHS),
        ("bidirectional", "skip_input", H, None),
        ("unidirectional", "auto_select", H, LENGTHS),
    ],
)
def test_both_passes_match_pytorch(mode, direction, input_mode, features, lengths):
    import torch

    modes = {"rnn_mode": mode, "input_mode": input_mode, "direction": direction}
    values, feeds = case(features, **modes)
    kind, _, nonlinearity = mode.partition("_")
    settings = {"nonlinearity": nonlinearity} if nonlinearity else {}
    module = getattr(torch.nn, kind.upper())(
        features, H, LAYERS, bidirectional=direction == "bidirectional", **settings
    )
    weights = dict(module.named_parameters())
    if input_mode != "linear_input" and features == H:
        for name in [name for name in weights if name.startswith("weight_ih_l0")]:
            skipped = weights.pop(name)
            skipped.data = torch.eye(H).repeat(len(skipped) // H, 1)
    ordered = sorted(weights.values(), key=lambda weight: -weight.ndim)
    torch.nn.utils.vector_to_parameters(torch.tensor(feeds["params"]), ordered)

    x, h, c, _, *seeds = (torch.tensor(array, requires_grad=True) for array in feeds.values())
    outputs = run_torch(module, x, (h, c) if mode == "lstm" else h, lengths)
    gradients = torch.autograd.grad(
        outputs, [x, h, c, *ordered], seeds[: len(outputs)], materialize_grads=True
    )
    flat = torch.cat([gradient.flatten() for gradient in gradients[3:]])
    expected = [*[*outputs, torch.zeros_like(c)][:3], *gradients[:3], flat]
    if mode != "lstm":
        del feeds["dc"]
    forward, backward = both_passes(values, **modes, sequence_lengths=lengths)
    assert_computes([*forward, *backward], feeds, [y.detach().numpy() for y in expected], atol=1e-4)


@pytest.mark.parametrize(
    ("mode", "backend"), list(zip(MODES, ["reference", "cpu"] * 2, strict=True))
)
def test_separate_passes_share_the_masks_of_dropout_through_reserve_space(mode, backend):
    modes = {"rnn_mode": mode, "direction": "bidirectional"}
    values, feeds = case(layers=3, **modes)
    keywords = modes | {"dropout": 0.4, "sequence_lengths": LENGTHS}
    *outputs, reserve = ix.cudnn_rnn(*values[:4], **keywords)
    loss = sum((y * seed).sum() for y, seed in zip(outputs, values[4:], strict=True))
    x, h, _, params = values[:4]
    *results, dx, dh, dparams = ex.evaluate(
        [*outputs, reserve, *ix.gradients(loss, [x, h, params])], feeds, backend
    )

    arrays = list(feeds.values())
    backward = ix.cudnn_rnn_backprop(*arrays[:4], *results[:3], *arrays[4:], results[3], **keywords)
    model = assert_computes([*backward[:2], backward[3]], {}, [dx, dh, dparams], atol=1e-3)
    assert not {"RandomUniformLike", "Sigmoid", "Tanh", "Relu"} & set(op_types(model))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_dropout_is_seeded_scaled_and_between_layers(backend):
    # Each layer passes its input on, so the output is the product of the masks.
    def output(layers=2, **keywords):
        shapes = ix.cudnn_unpack_params(np.zeros(40 * layers), layers, 4, 4, rnn_mode="rnn_relu")
        params = ix.cudnn_pack_params(
            shapes | {f"weight_ih_l{n}": np.eye(4) for n in range(layers)}
        )
        x, h = np.ones((50, 20, 4), np.float32), np.zeros((layers, 20, 4))
        y = ix.cudnn_rnn(x, h, None, params, rnn_mode="rnn_relu", **{"dropout": 0.2} | keywords)
        return ex.evaluate(y[:1], backend=backend)[0]

    first = output(seed=1)
    assert set(first.flat) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.03)
    assert (output(layers=3, seed=1) == 0).mean() == pytest.approx(0.36, abs=0.03)
    np.testing.assert_array_equal(output(seed=1), first)
    for other in (output(seed=2), output(seed=1, seed2=1)):
        assert (other != first).mean() == pytest.approx(0.32, abs=0.04)
    assert (output(layers=1) == 1).all()
    assert (output(is_training=False) == 1).all()
    assert not output(dropout=1.0).any()


def test_the_forward_pass_is_fused_unless_reserve_space_is_used():
    values, feeds = case()
    forward, backward = both_passes(values)
    inference = op_types(ix.build({"y": forward[0]}))
    assert (inference.count("LSTM"), inference.count("Scan")) == (LAYERS, 0)
    training = op_types(ix.build({"y": forward[0], "dx": backward[0]}))
    assert (training.count("LSTM"), training.count("Scan")) == (0, 2 * LAYERS)
    reserve = ix.cudnn_rnn(*list(feeds.values())[:4], is_training=False)[3]
    assert reserve.shape == (0,)


def test_the_backward_pass_is_a_model_of_all_its_arguments_and_checks_reserve_space():
    values, feeds = case()
    names = ("y", "y_h", "y_c", "reserve")
    forward = ix.cudnn_rnn(*values[:4])
    results = ex.evaluate(forward, {name: feeds[name] for name in ("x", "h", "c", "params")})
    *outputs, reserve = (
        ix.input(n, "float32", y.shape) for n, y in zip(names, forward, strict=True)
    )
    backward = ix.cudnn_rnn_backprop(*values[:4], *outputs, *values[4:], reserve)
    expected = ex.evaluate(both_passes(values)[1], feeds)
    feeds |= dict(zip(names, results, strict=True))
    model = assert_computes(backward, feeds, expected)
    with pytest.raises(ix.ExecutionError, match="reserve_space"):
        ex.Session(model).run(feeds | {"reserve": feeds["reserve"][:-H]})


def test_the_backward_pass_has_gradients_too():
    values, feeds = case(rnn_mode="gru")
    _, (dx, _, _, dparams) = both_passes(values, rnn_mode="gru")
    del feeds["c"], feeds["dc"]
    assert_gradients(ix.build({"dx": dx, "dparams": dparams}), feeds)


def test_the_buffer_holds_all_matrices_before_all_biases():
    modes = {"rnn_mode": "rnn_tanh", "direction": "bidirectional"}
    params = np.arange(ix.cudnn_params_size(2, 3, 1, **modes), dtype=np.float32)
    weights = ix.cudnn_unpack_params(params, 2, 3, 1, **modes)
    assert len(params) == 22
    assert weights["weight_ih_l0_reverse"].tolist() == [[4, 5, 6]]
    assert weights["weight_hh_l1"].tolist() == [[10]]
    assert weights["bias_ih_l0"].tolist() == [14]
    assert weights["bias_hh_l1_reverse"].tolist() == [21]
    assert_same(ix.cudnn_pack_params(dict(sorted(weights.items()))), params)
    lazy = ix.cudnn_pack_params(ix.cudnn_unpack_params(ix.parameter(params), 2, 3, 1, **modes))
    assert_computes([lazy], {}, [params])
    matrices = {name: array for name, array in weights.items() if array.ndim == 2}
    assert_same(ix.cudnn_pack_params(matrices), params * (params < 14))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight_hr_l0": np.ones((4, 4))}, "no place for 'weight_hr_l0'"),
        ({"weight_hh_l0": np.ones((16, 2))}, "no projection"),
        ({"weight_ih_l1": np.ones((16, 3))}, r"weight_ih_l1 must be float64\[16,4\]"),
        ({"weight_hh_l2": np.ones((16, 4))}, "lack 'weight_ih_l2'"),
    ],
)
def test_packing_refuses_weights_that_do_not_fit(changes, message):
    weights = ix.cudnn_unpack_params(np.ones(304), 2, 3, 4)
    with pytest.raises(ix.BuildError, match=message):
        ix.cudnn_pack_params(weights | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"params": np.ones(300)}, r"params must be a vector of 304 .* is float32\[300\]"),
        ({"input_h": np.ones((N, H))}, r"input_h must be \[1 \* layers, batch, hidden_size\]"),
        ({"input_c": np.ones((1, N, H))}, r"input_c must be float32\[2,3,4\]"),
        ({"rnn_mode": "lsmt"}, "Did you mean 'lstm'"),
        ({"input_mode": "skip_input"}, "as many input features as hidden units, 4, not 3"),
        ({"dropout": 1.5}, "dropout must lie between 0 and 1"),
        ({"reserve_space": np.ones(7)}, r"reserve_space must be the float32\[900\].*\[7\]"),
        ({"output_backprop": np.ones((T, N, 2))}, r"output_backprop must be float32\[5,3,4\]"),
        ({"is_training": False}, "is_training must be True"),
    ],
)
def test_mistakes_say_what_was_expected_and_given(changes, message):
    x, h, c, params, dy, dh, dc = case()[1].values()
    given = {"input": x, "input_h": h, "input_c": c, "params": params}
    given |= {"output": dy, "output_h": dh, "output_c": dc, "reserve_space": np.ones(900)}
    given |= {"output_backprop": dy, "output_h_backprop": dh, "output_c_backprop": dc}
    with pytest.raises(ix.BuildError, match=message):
        ix.cudnn_rnn_backprop(**given | changes)


def test_leaky_relu_grad():
    g, x = (ix.input(name, "float32", ["n"]) for name in "gx")
    feeds = {"g": np.float32([1, 2, 3, 4]), "x": np.float32([-1, 0, 2, np.nan])}
    outputs = [ix.leaky_relu_grad(g, x), ix.leaky_relu_grad(np.ones(4), x, alpha=0.5)]
    assert_computes(outputs, feeds, np.float32([[0.2, 0.4, 3, 0.8], [0.5, 0.5, 1, 0.5]]))
    assert_gradients(ix.build({"y": outputs[0]}), feeds, wrt="g")
    with pytest.raises(ix.BuildError, match=r"float32\[2\] and float32\[3\]"):
        ix.leaky_relu_grad([1.0, 2.0], [1.0, 2.0, 3.0])


def test_packing_needs_weights_by_name():
    with pytest.raises(ix.BuildError, match="must be arrays by name"):
        ix.cudnn_pack_params([np.ones((4, 1))])
