import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.recurrent import ACTIVATIONS, assert_computes, normal, op_types

N, T, FEATURES, H = 4, 5, 3, 6
GATES = {"lstm": 4, "gru": 3, "rnn": 1}


def arguments(cell, direction, linear_before_reset=False):
    rng, count = np.random.default_rng(0), 2 if direction == "bidirectional" else 1
    rows = GATES[cell] * H
    states = ["initial_hidden_state", "initial_cell_state"][: 1 + (cell == "lstm")]
    return {
        "X": normal(rng, N, T, FEATURES),
        **{name: normal(rng, N, count, H) for name in states},
        "sequence_lengths": np.array([5, 2, 0, 1], np.int32),
        "W": normal(rng, count, rows, FEATURES),
        "R": normal(rng, count, rows, H),
        "B": normal(rng, count, rows + H * linear_before_reset),
    }


def lstm(direction="forward", **changes):
    given = arguments("lstm", direction) | {"hidden_size": H, "direction": direction}
    return ix.lstm_sequence(**given | changes)


def by_openvino(cell, arrays, **attributes):
    import openvino
    from openvino import opset5

    nodes = {name: opset5.parameter(array.shape, array.dtype) for name, array in arrays.items()}
    fed = [name for name in nodes if name not in "WRB"]
    nodes |= {name: opset5.constant(arrays[name]) for name in "WRB"}
    node = getattr(opset5, f"{cell}_sequence")(**nodes, **attributes)
    model = openvino.Model(node.outputs(), [nodes[name] for name in fed])
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return compiled([arrays[name] for name in fed]).to_tuple()


@pytest.mark.peers
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("cell", "attributes"),
    [
        ("lstm", {}),
        ("lstm", {"clip": 0.7, "activations": ["sigmoid", "relu", "sigmoid"]}),
        ("gru", {}),
        ("gru", {"linear_before_reset": True}),
        ("gru", {"clip": 0.7, "activations": ["sigmoid", "relu"]}),
        ("rnn", {}),
        ("rnn", {"clip": 0.7, "activations": ["relu"]}),
    ],
)
def test_agrees_with_the_operators_of_openvino(cell, attributes, direction):
    arrays = arguments(cell, direction, attributes.get("linear_before_reset", False))
    attributes = attributes | {"hidden_size": H, "direction": direction}
    feeds = {name: array for name, array in arrays.items() if name not in "WRB"}
    inputs = {
        name: ix.input(name, a.dtype, ["batch", "time", FEATURES] if name == "X" else a.shape)
        for name, a in feeds.items()
    }
    outputs = getattr(ix, f"{cell}_sequence")(**arrays | inputs, **attributes)
    assert_computes(outputs, feeds, by_openvino(cell, arrays, **attributes))


def test_gates_are_forget_input_candidate_output():
    f, i, g, o, c = 0.1, -0.4, 0.7, 1.3, 0.5
    y = ix.lstm_sequence([[[1.0]]], None, c, None, [[[f], [i], [g], [o]]], 0, None, 1, "forward")
    f, i, o = 1 / (1 + np.exp(-np.array([f, i, o])))
    c = f * c + i * np.tanh(g)
    h = o * np.tanh(c)
    assert_computes(y, {}, [np.float32([[[[h]]]]), np.float32([[[h]]]), np.float32([[[c]]])])


def test_numbers_and_single_rows_broadcast_over_a_dynamic_batch():
    arrays = arguments("lstm", "bidirectional")
    row = arrays["initial_cell_state"][:1]
    short = lstm(
        "bidirectional",
        X=ix.input("x", "float32", ["batch", "time", FEATURES]),
        initial_hidden_state=0.5,
        initial_cell_state=row,
        sequence_lengths=3,
        B=0.25,
        W=arrays["W"].astype(np.float64),
    )
    full = lstm(
        "bidirectional",
        initial_hidden_state=np.full((N, 2, H), 0.5),
        initial_cell_state=row.repeat(N, 0),
        sequence_lengths=[3] * N,
        B=np.full((2, 4 * H), 0.25),
    )
    assert [value.shape for value in short[:2]] == [("batch", 2, "time", H), ("batch", 2, H)]
    assert_computes(short, {"x": arrays["X"]}, ex.evaluate(full))


def test_none_means_zeros_and_full_length():
    absent = lstm(initial_hidden_state=None, sequence_lengths=None, B=None)
    spelt = lstm(
        initial_hidden_state=np.zeros((N, 1, H)), sequence_lengths=T, B=np.zeros((1, 4 * H))
    )
    assert_computes(absent, {}, ex.evaluate(spelt))


@pytest.mark.parametrize("alphas", [[0.3, 0.1], [0.3, 9.0, 0.1]])
def test_alphas_go_to_the_activations_that_take_them_in_both_directions(alphas):
    names = ["hard_sigmoid", "TANH", "LeakyRelu"]
    y, *_ = lstm("bidirectional", activations=names, activations_alpha=alphas, name="encoder")
    (node,) = (node for node in ix.build({"y": y}).graph if node.op_type == "LSTM")
    assert node.name == "encoder"
    assert list(node.attributes["activations"].value) == ["HardSigmoid", "Tanh", "LeakyRelu"] * 2
    assert list(node.attributes["activation_alpha"].value) == pytest.approx([0.3, 0.1] * 2)
    assert list(node.attributes["activation_beta"].value) == [0.5] * 2


@pytest.mark.parametrize(("cell", "activation"), ACTIVATIONS)
def test_float64_runs_on_onnxruntime_and_agrees_with_the_fused_operator(cell, activation):
    arrays, count = arguments(cell, "bidirectional"), {"lstm": 3, "gru": 2, "rnn": 1}[cell]
    settings = ["bidirectional", [activation] * count, [0.3] * count, [0.4] * count, 0.9]
    function = getattr(ix, f"{cell}_sequence")
    fused = function(*arrays.values(), H, *settings)
    expected = ex.evaluate(fused)
    assert cell.upper() in op_types(assert_computes(fused, {}, expected))
    wide = function(*(arrays | {"X": arrays["X"].astype(np.float64)}).values(), H, *settings)
    assert_computes(wide, {}, [array.astype(np.float64) for array in expected])


def test_each_direction_can_have_its_own_activation():
    x, h, lengths, *weights = arguments("rnn", "bidirectional").values()
    both = ix.rnn_sequence(x, h, lengths, *weights, H, "bidirectional", ["tanh", "elu"], [0.3])
    halves = [
        ix.rnn_sequence(x, h[:, [d]], lengths, *(w[[d]] for w in weights), H, way, [name], [0.3])
        for d, (way, name) in enumerate([("forward", "tanh"), ("reverse", "elu")])
    ]
    expected = [np.concatenate(pair, 1) for pair in zip(*map(ex.evaluate, halves), strict=True)]
    assert_computes(both, {}, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.zeros((N, T), np.float32)}, r"X must be floats \[batch, time, .*\[4, ?5\]"),
        ({"W": np.zeros((1, 18, 3))}, r"W must be float32\[1, ?24, ?3\].*float32\[1, ?18, ?3\]"),
        ({"R": None}, "R is required"),
        ({"B": np.zeros((1, 48))}, r"B must be float32\[1, ?24\], .*4 \* hidden_size"),
        ({"initial_cell_state": np.zeros((1, N, H))}, r"\[batch, directions, hidden_size\]"),
        (
            {"X": ix.input("x", "float32", [N, T, 3]), "W": ix.parameter(np.zeros((1, 24, 3)))},
            "W must be float32.* but is float64",
        ),
        ({"sequence_lengths": [1, 2, 3, 6]}, "between 0 and 5, the number of steps, but holds 6"),
        ({"sequence_lengths": [1, 2]}, r"must be int32\[4\]"),
        ({"sequence_lengths": ix.input("n", "float32", [N])}, "must be int32.* but is float32"),
        ({"hidden_size": 0}, "hidden_size must be a positive integer"),
        ({"direction": "bidirectionnal"}, "Did you mean 'bidirectional'"),
        ({"activations": ["tanh"]}, "must have 3 names"),
        ({"activations": ["sigmoid", "tanh", "tahn"]}, "Did you mean 'tanh'"),
        ({"activations_alpha": [1.0]}, "for the 0 that take one, but has 1"),
        ({"clip": -1}, "clip must be a positive number"),
    ],
)
def test_mistakes_say_what_was_expected_and_given(changes, message):
    with pytest.raises(ix.BuildError, match=message):
        lstm(**changes)
