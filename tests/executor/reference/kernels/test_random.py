"""Random operators, and their seeds."""

import numpy as np
import pytest
from onnx import TensorProto

import executor as ex
import interchange as ix
from tests.support.draws import compute, floats
from tests.support.graphs import parse
from tests.support.nodes import assert_same, node_model, run_reference

COUNT = 40_000
HALVES = np.full((4, 16), 0.5, np.float32)
NODES = {
    "RandomNormal": ((), {"shape": [64]}),
    "RandomUniform": ((), {"shape": [64]}),
    "RandomNormalLike": ((HALVES,), {}),
    "RandomUniformLike": ((HALVES,), {}),
    "Bernoulli": ((HALVES,), {}),
    "Multinomial": ((HALVES,), {"sample_size": 16}),
    "Dropout": ((HALVES, np.float32(0.5), np.array(True)), {}),
}


@pytest.mark.parametrize("op_type", NODES)
def test_draws_repeat_only_with_a_seed_even_from_constants(op_type):
    inputs, attributes = NODES[op_type]

    def two_runs(seed=None, **own):
        model, _ = node_model(op_type, *inputs, constants=range(len(inputs)), **attributes, **own)
        session = ex.Session(model, "reference", seed=seed)
        return [session.run({})["y0"].tolist() for _ in range(2)]

    first, second = two_runs()
    assert first != second
    first, second = two_runs(seed=1)
    assert first == second == two_runs(seed=1)[0] != two_runs(seed=2)[0]


@pytest.mark.parametrize("op_type", NODES)
def test_a_node_s_own_seed_wins(op_type):
    inputs, attributes = NODES[op_type]
    model, feeds = node_model(
        op_type, *inputs, seed=7 if op_type == "Dropout" else 7.0, **attributes
    )
    assert_same(run_reference(model, feeds, seed=1)[0], run_reference(model, feeds, seed=2)[0])


def test_each_node_and_each_trip_draws_anew():
    model = parse("""g (int64 n) => (float[8] a, float[8] b, float[n,8] trips) {
        a = RandomNormal<shape = [8]>()
        b = RandomNormal<shape = [8]>()
        trips = Loop(n, "") <body = body (int64 i, bool c) => (bool more, float[8] draw) {
            more = Identity(c)
            draw = RandomNormal<shape = [8]>()
        }>
    }""")
    session, feeds = ex.Session(model, "reference", seed=3), {"n": np.int64(3)}
    results = session.run(feeds)
    assert len(np.unique(np.vstack(list(results.values())))) == 5 * 8
    assert_same(session.run(feeds, ["b"])["b"], results["b"], rtol=0, atol=0)


def test_float64_mode_makes_the_same_draws():
    model, feeds = node_model("RandomNormal", shape=[16])
    wide = run_reference(model, feeds, seed=5, precision="float64")[0]
    assert wide.dtype == np.float64
    assert_same(wide.astype(np.float32), run_reference(model, feeds, seed=5)[0], rtol=0, atol=0)


def test_distributions():
    normal = compute("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0, seed=0.0)
    assert_same(floats(normal.mean(), normal.std()), floats(3, 2), atol=0.05)
    uniform = compute("RandomUniform", shape=[COUNT], low=-1.0, high=3.0, seed=0.0)
    assert_same(np.quantile(uniform, floats(0, 0.25, 1)), floats(-1, 0, 3), atol=0.05)
    coins = compute("Bernoulli", np.tile(floats(0, 0.2, 1), (COUNT, 1)), seed=0.0)
    assert_same(coins.mean(0), floats(0, 0.2, 1), atol=0.01)
    logits = floats([100, -np.inf, 100 + np.log(3)])
    classes = compute("Multinomial", logits, sample_size=COUNT, seed=0.0)
    assert classes.dtype == np.int32
    assert_same(np.bincount(classes[0]) / COUNT, np.array([0.25, 0, 0.75]), atol=0.01)


def test_uniform_never_reaches_its_upper_bound():
    draws = compute("RandomUniform", shape=[COUNT], dtype=TensorProto.FLOAT16, seed=0.0)
    assert draws.dtype == np.float16
    assert draws.max() < 1


def test_dropout_scales_what_it_keeps():
    x = np.ones(COUNT, np.float16)
    y, mask = compute("Dropout", x, np.float32(0.75), np.array(True), seed=0, outputs=2)
    assert_same(y, 4 * x * mask)
    assert mask.mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("opset", "mask_type"), [(7, np.float32), (10, bool), (13, bool)])
def test_dropout_keeps_everything_outside_training(opset, mask_type):
    y, mask = compute("Dropout", HALVES, opset=opset, outputs=2)
    assert_same(y, HALVES)
    assert_same(mask, np.ones(HALVES.shape, mask_type))


@pytest.mark.parametrize(
    "node",
    [
        ("Bernoulli", floats(1.5)),
        ("Multinomial", floats([-np.inf, -np.inf])),
        ("Dropout", HALVES, np.float32(1), np.array(True)),
    ],
)
def test_an_impossible_probability_is_refused(node):
    with pytest.raises(ix.Error, match=r"probabilit|ratio"):
        compute(*node)
