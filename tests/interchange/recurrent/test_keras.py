import os

import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_gradients
from tests.support.recurrent import assert_computes, normal, op_types

N, T, FEATURES, H = 4, 5, 3, 6
LENGTHS = np.array([5, 2, 0, 1], np.int32)
X = normal(np.random.default_rng(0), N, T, FEATURES)


def gru_weights():
    rng = np.random.default_rng(1)
    return [normal(rng, rows, 3 * H) for rows in (FEATURES, H, 2) * 2]


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LSTM", {}),
        ("LSTM", {"merge_mode": "concat", "use_bias": False}),
        ("LSTM", {"activation": "softsign", "recurrent_activation": "hard_sigmoid"}),
        ("LSTM", {"go_backwards": True, "activation": "leaky_relu"}),
        ("GRU", {"merge_mode": "sum"}),
        ("GRU", {"reset_after": False, "zero_output_for_mask": True}),
        ("GRU", {"reset_after": False, "use_bias": False, "merge_mode": "mul"}),
        ("GRU", {"use_bias": False, "activation": "elu"}),
        ("SimpleRNN", {"activation": None}),
        ("SimpleRNN", {"activation": "relu", "merge_mode": "ave"}),
    ],
)
def test_matches_keras(kind, settings, ragged):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    rng, own = np.random.default_rng(1), {k: v for k, v in settings.items() if k != "merge_mode"}
    layer = getattr(keras.layers, kind)(H, return_sequences=True, return_state=True, **own)
    if "merge_mode" in settings:
        layer = keras.layers.Bidirectional(layer, merge_mode=settings["merge_mode"])
    state = [normal(rng, N, H) for _ in layer(X)[1:]]
    layer.set_weights([normal(rng, *weight.shape) for weight in layer.get_weights()])
    mask = keras.ops.convert_to_tensor(np.arange(T) < LENGTHS[:, None]) if ragged else None
    expected = [y.detach().numpy() for y in layer(X, initial_state=state, mask=mask)]

    outputs = ix.keras_rnn(
        ix.input("x", "float32", ["batch", "time", FEATURES]),
        layer.get_weights(),
        lengths=ix.input("lengths", "int32", ["batch"]) if ragged else None,
        initial_state=state,
        **{key: value for key, value in settings.items() if key != "use_bias"},
    )
    model = assert_computes(outputs, {"x": X} | ({"lengths": LENGTHS} if ragged else {}), expected)
    assert kind.removeprefix("Simple") in op_types(model)


def test_files_and_mappings_need_not_keep_the_order(tmp_path):
    weights = gru_weights()
    expected = ex.evaluate(ix.keras_rnn(X, weights))
    np.savez(tmp_path / "gru.npz", *weights)
    assert_computes(ix.keras_rnn(X, tmp_path / "gru.npz"), {}, expected)
    sides, fields = ("forward", "backward"), ("kernel", "recurrent_kernel", "bias")
    names = [f"bidirectional/{side}_gru/gru_cell/{field}:0" for side in sides for field in fields]
    assert_computes(ix.keras_rnn(X, dict(sorted(zip(names, weights, strict=True)))), {}, expected)


def test_its_weights_are_parameters_with_gradients():
    x = ix.input("x", "float32", ["batch", "time", FEATURES])
    model = ix.build({"y": ix.keras_rnn(x, gru_weights()[:3], lengths=LENGTHS)[0]})
    assert_gradients(model, {"x": X}, wrt=["x", "kernel", "recurrent_kernel", "bias"])


@pytest.mark.parametrize(
    ("weights", "keywords", "message"),
    [
        (gru_weights()[:5], {}, "for one direction or for two, but there are 5"),
        ([np.ones((3, 12)), np.ones((6, 12))], {}, "1, 3 or 4 times 6 columns, not 12"),
        ([np.ones((2, 18)), np.ones((6, 18))], {}, r"kernel must be float32\[3,18\]"),
        ({"gamma": np.ones(3)}, {}, "'gamma' must end in one of"),
        (gru_weights(), {"reset_after": False}, r"bias must be float32\[18\]"),
        (gru_weights(), {"initial_state": [0]}, "must list 2 tensors, but lists 1"),
        (gru_weights(), {"activation": "gelu"}, "activation cannot be 'gelu'"),
        (gru_weights(), {"go_backwards": True}, "go_backwards is for one direction"),
    ],
)
def test_mistakes_say_what_was_expected_and_given(weights, keywords, message):
    with pytest.raises(ix.BuildError, match=message):
        ix.keras_rnn(X, weights, **keywords)
