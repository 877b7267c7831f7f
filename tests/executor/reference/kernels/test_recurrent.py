"""LSTM, GRU and RNN."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import Draw, compute, draws, floats
from tests.support.nodes import assert_same

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
# How many of alpha and beta each activation takes.
PARAMETERS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1}
PARAMETERS |= {"ThresholdedRelu": 1, "Elu": 1, "HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2}
TOLERANCE = {"rtol": 1e-4, "atol": 2e-5}
cells = pytest.mark.parametrize("op_type", GATES)


def draw_layer(draw, op_type, *, steps=None, batch=None, dtype="float32"):
    """All the inputs but the peepholes, and the attributes that they need."""
    steps = draw.integer(1, 5) if steps is None else steps
    batch = draw.integer(1, 3) if batch is None else batch
    direction, hidden = draw.choice("forward", "reverse", "bidirectional"), draw.integer(1, 4)
    count, rows = 1 + (direction == "bidirectional"), GATES[op_type] * hidden
    shapes = [(steps, batch, 3), (count, rows, 3), (count, rows, hidden), (count, 2 * rows)]
    shapes += [(count, batch, hidden)] * (1 + (op_type == "LSTM"))
    inputs = [draw.array(shape, dtype) / 4 for shape in shapes]
    inputs.insert(4, draw.whole(batch, 0, steps, "int32"))
    return inputs, {"direction": direction, "hidden_size": hidden, "outputs": len(inputs) - 4}


def draw_activations(draw, count):
    names = [draw.choice(*PARAMETERS) for _ in range(count)]
    node = {"activations": names}
    for needs, attribute in enumerate(("activation_alpha", "activation_beta"), start=1):
        if values := [draw.rng.uniform(0.2, 0.8) for name in names if PARAMETERS[name] >= needs]:
            node[attribute] = values
    return node


@cells
def test_cell_agrees_with_onnxruntime(op_type):
    for draw in draws(120):
        inputs, node = draw_layer(draw, op_type)
        directions = len(inputs[1])
        if op_type == "LSTM":
            inputs.append(draw.array((directions, 3 * node["hidden_size"])) / 4)
            node["input_forget"] = draw.choice(0, 0, 1)
        if op_type == "GRU":
            node["linear_before_reset"] = draw.flag()
        if draw.flag():
            node |= draw_activations(draw, FUNCTIONS[op_type] * directions)
        if not draw.integer(0, 2):
            node["clip"] = 0.4
        inputs[3:] = [draw.choice(None, value) for value in inputs[3:]]
        draw.check(op_type, *inputs, opset=draw.choice(7, 14, 22), **node, **TOLERANCE)


@cells
def test_batch_major_layout_only_moves_axes(op_type):
    for draw in draws(10):
        (x, w, r, b, lengths, *states), node = draw_layer(draw, op_type)
        y, *finals = compute(op_type, x, w, r, b, lengths, *states, **node)
        x, *states = (value.swapaxes(0, 1) for value in (x, *states))
        moved = compute(op_type, x, w, r, b, lengths, *states, layout=1, **node)
        expected = [y.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)]
        for pair in zip(moved, expected, strict=True):
            assert_same(*pair)


@cells
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty_input(op_type, steps, batch):
    inputs, node = draw_layer(next(draws(1)), op_type, steps=steps, batch=batch)
    for lengths in (inputs[4], None):
        y, *finals = compute(op_type, *inputs[:4], lengths, *inputs[5:], **node)
        assert y.shape == (steps, *inputs[5].shape)
        for final in finals:
            assert_same(final, np.zeros_like(inputs[5]))


@cells
def test_nothing_past_a_length_is_read(op_type):
    inputs, node = draw_layer(next(draws(1)), op_type, steps=4, batch=2)
    inputs[4] = np.array([2, 4], np.int32)
    expected = compute(op_type, *inputs, **node)
    inputs[0][2:, 0] = np.nan
    for pair in zip(compute(op_type, *inputs, **node), expected, strict=True):
        assert_same(*pair, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"clip": 0.0}, "clip must be positive"),
        ({"direction": "both"}, "direction must be one of"),
        ({"activations": ["Tanh"]}, "activations, not 1"),
        ({"hidden_size": 9}, "W must have the shape"),
        ({"layout": 2}, "layout must be 0 or 1"),
        ({"dropout": 0.5}, "no attribute 'dropout'"),
    ],
)
def test_lstm_refuses(changes, message):
    inputs, node = draw_layer(next(draws(1)), "LSTM")
    with pytest.raises(ix.Error, match=message):
        compute("LSTM", *inputs, **node | changes)


def test_a_length_above_the_steps_is_refused():
    inputs, node = draw_layer(next(draws(1)), "GRU", steps=2, batch=1)
    with pytest.raises(ix.Error, match="between 0 and 2"):
        compute("GRU", *inputs[:4], np.array([3], np.int32), **node)


@pytest.mark.peers
@cells
def test_cell_agrees_with_pytorch(op_type):
    import torch
    from torch.nn.utils import rnn

    order = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}[op_type]
    for draw in draws(30):
        (x, w, r, b, lengths, *states), node = draw_layer(draw, op_type, dtype="float64")
        lengths, hidden = np.maximum(lengths, 1), node["hidden_size"]
        node["direction"] = "bidirectional" if len(w) == 2 else "forward"
        node |= {"linear_before_reset": 1} if op_type == "GRU" else {}
        layer = getattr(torch.nn, op_type)(
            3, hidden, bidirectional=len(w) == 2, dtype=torch.float64
        )
        weights = (value for d in range(len(w)) for value in (w[d], r[d], *b[d].reshape(2, -1)))
        for parameter, value in zip(layer.parameters(), weights, strict=True):
            parameter.data = torch.tensor(value.reshape(len(order), -1)[order].reshape(value.shape))
        packed = rnn.pack_padded_sequence(torch.tensor(x), lengths.tolist(), enforce_sorted=False)
        initial = tuple(map(torch.tensor, states))
        y, finals = layer(packed, initial if op_type == "LSTM" else initial[0])
        y = rnn.pad_packed_sequence(y, total_length=len(x))[0].unflatten(2, (-1, hidden))
        expected = [y.swapaxes(1, 2), *(finals if op_type == "LSTM" else [finals])]
        actual = compute(op_type, x, w, r, b, lengths, *states, **node)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs.detach().numpy(), rtol=1e-11, atol=1e-12)


def test_one_direction_may_list_its_activation_twice():
    x, one = floats([[-2]], [[3]]), floats([[1]])
    y = compute("RNN", x, one, one, hidden_size=1, activations=["Relu", "Relu"])
    assert_same(y.ravel(), floats(0, 3))


@pytest.mark.parametrize("steps", [8, 70])
def test_a_long_usual_lstm_agrees_with_onnxruntime(steps):
    for draw in draws(20):
        (x, w, r, b, _, h, c), node = draw_layer(draw, "LSTM", steps=steps)
        lengths = draw.choice(None, np.full(x.shape[1], steps, np.int32))
        optional = (draw.choice(None, value) for value in (h, c))
        draw.check("LSTM", x, w, r, draw.choice(None, b), lengths, *optional, **node, **TOLERANCE)


@pytest.mark.parametrize("batch", [1, 3])
def test_the_directions_of_a_wide_lstm_walk_apart(batch):
    draw, size = Draw(0), 130
    w, r = (draw.array((2, 4 * size, depth)) / 20 for depth in (5, size))
    node = {"direction": "bidirectional", "hidden_size": size, "outputs": 3}
    draw.check("LSTM", draw.array((9, batch, 5)), w, r, **node, **TOLERANCE)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("scale", [1, 3000])
def test_a_long_usual_lstm_agrees_with_its_cell(dtype, scale):
    """Peepholes of zero change nothing but the way that it is computed. Large sums overflow exp."""
    for draw in draws(8):
        (x, w, r, b, _, h, c), node = draw_layer(draw, "LSTM", steps=9, dtype=dtype)
        if layout := draw.flag():
            x, h, c = (value.swapaxes(0, 1).copy() for value in (x, h, c))
        inputs = x * scale, w, r, b, None, h, c
        before = h.copy(), c.copy()
        actual = compute("LSTM", *inputs, layout=layout, **node)
        np.testing.assert_array_equal((h, c), before)
        peepholes = np.zeros((len(r), 3 * r.shape[2]), dtype)
        expected = compute("LSTM", *inputs, peepholes, layout=layout, **node)
        for pair in zip(actual, expected, strict=True):
            assert np.isfinite(pair[0]).all()
            assert_same(*pair, rtol=0, atol=20 * np.finfo(dtype).eps)
