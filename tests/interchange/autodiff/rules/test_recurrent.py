"""The gradient rules of the operators LSTM, GRU and RNN."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support.gradients import assert_close, assert_gradients
from tests.support.nodes import assert_same, run_onnxruntime
from tests.support.recurrent import ACTIVATIONS, normal, op_types

T, N, FEATURES, H = 5, 4, 3, 2
GATES = {"lstm": 4, "gru": 3, "rnn": 1}
ACTIVATION_COUNTS = {"lstm": 3, "gru": 2, "rnn": 1}
CELLS = [("lstm", {}), ("gru", {}), ("gru", {"linear_before_reset": 1}), ("rnn", {})]
each_cell = pytest.mark.parametrize(("cell", "attributes"), CELLS)


def case(cell, *, omit=(), outputs=None, dtype="float32", dynamic=True, steps=T, **attributes):
    """A model of one node with all its inputs but those in `omit`, and feeds."""
    rng, rows = np.random.default_rng(0), GATES[cell] * H
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    order = slice(None, None, -1 if attributes.get("layout") else 1)
    sequence, state = (*("time", "batch")[order], FEATURES), (*(count, "batch")[order], H)
    shapes = {"X": sequence, "W": (count, rows, FEATURES), "R": (count, rows, H)}
    shapes |= {"B": (count, 2 * rows), "sequence_lens": ("batch",), "initial_h": state}
    shapes |= {"initial_c": state, "P": (count, 3 * H)} if cell == "lstm" else {}
    feeds = {
        name: normal(rng, *({"time": steps, "batch": N}.get(n, n) for n in shape)).astype(dtype)
        for name, shape in shapes.items()
    }
    feeds["sequence_lens"] = np.minimum(np.int32([3, steps, 0, 1]), steps)
    feeds = {name: array for name, array in feeds.items() if name not in omit}
    inputs = {n: ix.input(n, a.dtype, shapes[n] if dynamic else a.shape) for n, a in feeds.items()}
    results = getattr(ix.op, cell)(**inputs, hidden_size=H, **attributes)
    named = dict(zip(("Y", "Y_h", "Y_c"), results, strict=False))
    return ix.build({name: named[name] for name in outputs or named}), feeds


def gradient_case(model, feeds):
    """The gradient of all outputs with respect to all float inputs, with random seeds."""
    rng, outputs = np.random.default_rng(1), ex.Session(model, "reference").run(feeds)
    seeds = {f"{name}_grad": normal(rng, *y.shape).astype(y.dtype) for name, y in outputs.items()}
    wrt = [name for name in feeds if name != "sequence_lens"]
    return ix.grad(model, of=list(outputs), wrt=wrt), feeds | seeds


@each_cell
@pytest.mark.parametrize(
    ("direction", "omit"),
    [
        ("forward", ("sequence_lens",)),
        ("reverse", ("B", "initial_h", "initial_c", "P")),
        ("bidirectional", ()),
    ],
)
def test_every_direction_with_and_without_the_optional_inputs(cell, attributes, direction, omit):
    assert_gradients(*case(cell, omit=omit, direction=direction, **attributes))


@pytest.mark.parametrize("output", ["Y", "Y_h", "Y_c"])
def test_from_each_output_alone(output):
    assert_gradients(*case("lstm", outputs=[output], direction="bidirectional"))


@pytest.mark.parametrize("wrt", ["X", "W", "R", "B", "initial_h", "initial_c", "P"])
def test_to_each_input_alone(wrt):
    assert_gradients(*case("lstm", dynamic=False), wrt=wrt)


@each_cell
def test_batch_major_layout_and_clip(cell, attributes):
    assert_gradients(*case(cell, layout=1, clip=0.6, direction="bidirectional", **attributes))


@pytest.mark.parametrize("omit", [(), ("P",)])
def test_coupled_input_and_forget_gates(omit):
    assert_gradients(*case("lstm", omit=omit, input_forget=1))


@pytest.mark.parametrize(("cell", "activation"), ACTIVATIONS)
def test_every_activation_in_every_place(cell, activation):
    count = ACTIVATION_COUNTS[cell]
    parameters = {"activation_alpha": [0.3, 0.1, 0.7][:count], "activation_beta": [0.4] * count}
    assert_gradients(*case(cell, activations=[activation] * count, **parameters))


def test_parameters_are_consumed_in_order_across_directions():
    names = ["HardSigmoid", "Tanh", "Elu", "Sigmoid", "ScaledTanh", "LeakyRelu"]
    parameters = {"activation_alpha": [0.3, 0.8, 1.5, 0.1], "activation_beta": [0.4, 0.6]}
    assert_gradients(*case("lstm", direction="bidirectional", activations=names, **parameters))


@each_cell
def test_gradient_of_the_gradient(cell, attributes):
    assert_gradients(*case(cell, direction="reverse", **attributes), order=2)


@each_cell
def test_jvp_matches_finite_differences(cell, attributes):
    model, feeds = case(cell, direction="reverse", **attributes)
    tangent = normal(np.random.default_rng(2), *feeds["R"].shape)
    forward = ex.Session(model, "reference", precision="float64")
    ahead, behind = (
        forward.run(feeds | {"R": feeds["R"] + step * tangent.astype(float)})["Y"]
        for step in (1e-6, -1e-6)
    )
    derivative = ix.to_proto(ix.jvp(model, of="Y", wrt="R"))
    actual = run_onnxruntime(derivative, feeds | {derivative.graph.input[-1].name: tangent})[-1]
    assert_close(actual, (ahead - behind) / 2e-6)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_types_run_on_onnxruntime(dtype):
    assert_gradients(*case("lstm", dtype=dtype, direction="bidirectional"))


def test_unknown_ranks_and_no_hidden_size():
    model, feeds = case("gru", direction="bidirectional")
    proto = ix.to_proto(model)
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.ClearField("shape")
    (node,) = proto.graph.node
    node.attribute.remove(next(a for a in node.attribute if a.name == "hidden_size"))
    assert_gradients(proto, feeds)


@pytest.mark.parametrize("cell", GATES)
def test_padding_may_hold_nan(cell):
    backward, feeds = gradient_case(*case(cell, direction="bidirectional"))
    session = ex.Session(backward)
    expected = session.run(feeds)
    padding = np.arange(T)[:, None] >= feeds["sequence_lens"]
    feeds["X"][padding] = feeds["Y_grad"].swapaxes(1, 2)[padding] = np.nan
    feeds["initial_h"][:, 2] = feeds["Y_h_grad"][:, 2] = np.nan
    for name, actual in session.run(feeds).items():
        np.testing.assert_array_equal(actual, expected[name])
    assert not expected["X_grad"][padding].any()


@pytest.mark.parametrize("omit", [(), ("sequence_lens",)])
def test_without_steps_everything_is_zero(omit):
    backward, feeds = gradient_case(*case("lstm", omit=omit, steps=0))
    for name, result in ex.Session(backward, "reference").run(feeds).items():
        assert not result.any(), name


def test_without_steps_onnxruntime_asks_for_one():
    backward, feeds = gradient_case(*case("lstm", steps=0))
    with pytest.raises(ix.ExecutionError, match=r"no steps\. Feed at least one"):
        ex.Session(backward, "cpu").run(feeds)


def test_a_batch_of_empty_rows_has_zero_gradients():
    backward, feeds = gradient_case(*case("lstm", direction="bidirectional"))
    feeds["sequence_lens"][:] = 0
    assert not any(result.any() for result in run_onnxruntime(ix.to_proto(backward), feeds))


@pytest.mark.parametrize("length", [-1, T + 1])
@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_impossible_lengths_stay_an_error(length, backend):
    backward, feeds = gradient_case(*case("lstm"))
    feeds["sequence_lens"][0] = length
    with pytest.raises(ix.ExecutionError, match="lengths must lie between 0 and the number"):
        ex.Session(backward, backend).run(feeds)


def test_the_graph_has_one_pass_each_way_whatever_the_steps():
    short, long = (
        op_types(gradient_case(*case("lstm", dynamic=False, steps=steps))[0]) for steps in (5, 500)
    )
    assert short == long
    assert (short.count("Scan"), short.count("LSTM")) == (2, 0)


def test_gradients_reach_rearranged_weights_although_a_file_repeats_that_inside_the_scan():
    rng = np.random.default_rng(0)
    x, w, stored = normal(rng, 2, 4, 3).astype(float), normal(rng, 1, 8, 3), normal(rng, 1, 2, 8)
    r = ix.op.transpose(ix.parameter(stored.astype(float)), perm=[0, 2, 1])
    fed = ix.input("r", "float64", r.shape)
    actual, expected = (
        ix.gradients(ix.lstm_sequence(x, 0, 0, None, w, given, 0, 2, "forward")[0].sum(), given)
        for given in (r, fed)
    )
    assert_same(*ex.evaluate([actual, expected], {"r": stored.swapaxes(1, 2)}))


def test_stored_weights_stay_constants_inside_the_scan():
    backward = ix.grad("example:tagger")
    scans = [node for node in backward.graph if node.op_type == "Scan"]
    states = [len(node.inputs) - node.attributes.get_int("num_scan_inputs") for node in scans]
    assert states == [2] * 4


def test_a_layer_inside_a_branch():
    rng = np.random.default_rng(0)
    x, flag = ix.input("x", "float32", ["time", 2, 3]), ix.input("flag", "bool", [])
    w, r = ix.parameter(normal(rng, 1, 8, 3), "w"), ix.parameter(normal(rng, 1, 8, 2), "r")
    (y,) = ix.op.if_(
        flag,
        then_branch=lambda: ix.op.lstm(x, w, r, hidden_size=2)[0],
        else_branch=lambda: ix.op.lstm(x, w, r, hidden_size=2, direction="reverse")[0],
    )
    feeds = {"x": normal(rng, 4, 2, 3), "flag": np.array(False)}
    assert_gradients(ix.build({"y": y}), feeds, wrt=["x", "w", "r"])


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("activations", ["Sigmoid", "Swish"], "no activation 'Swish'"),
        ("activations", ["Sigmoid"], "needs 2 activations, not 1"),
        ("clip", -1.0, "clip must be positive"),
    ],
)
def test_invalid_attributes_are_named(attribute, value, message):
    proto = ix.to_proto(case("gru")[0])
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute(attribute, value))
    with pytest.raises(ix.GradientError, match=message):
        ix.grad(proto, of="Y", wrt="X")


@pytest.mark.peers
@each_cell
@pytest.mark.parametrize("omit", [(), ("sequence_lens",)])
def test_runs_on_plain_openvino(cell, attributes, omit):
    import openvino

    backward, feeds = gradient_case(*case(cell, omit=omit, direction="bidirectional", **attributes))
    core = openvino.Core()
    model = core.read_model(ix.to_proto(backward).SerializeToString())
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    others = [] if omit else [{"sequence_lens": np.full(N, n, np.int32)} for n in (0, T)]
    for changes in ({}, *others):
        actual = compiled(feeds | changes)
        for name, expected in ex.Session(backward, "reference").run(feeds | changes).items():
            assert_same(actual[name], expected)
