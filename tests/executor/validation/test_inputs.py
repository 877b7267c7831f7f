"""Feeds derived from a graph."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.recipes import FeedMaker
from executor.validation.inputs.search import FeedSearch
from tests.support.graphs import branching, parse, perceptron, recurrent_model, with_weights
from tests.support.nodes import run_onnxruntime


def several(model):
    return FeedSearch(FeedMaker(PreparedModel(model), {}, {}, {}, 0)).several()


def encoder():
    graph = """g (int64[batch,time] a, int64[batch,time] b) => (float[batch,time,4] y)
        <int64[1] last = {2}> { i = Cast <to = 6> (a) e = Gather(table, i)
        f = Cast <to = 1> (b) u = Unsqueeze(f, last) y = Mul(e, u) }"""
    return with_weights(parse(graph), table=(11, 4))


def test_ids_and_masks_are_told_from_the_graph_alone():
    samples = several(encoder())
    sizes = [size for feeds in samples for size in feeds["a"].shape]
    assert len(set(sizes)) == 4
    assert min(sizes) > 1
    for feeds in samples:
        assert 0 <= feeds["a"].min() < feeds["a"].max() <= 10
        lengths = feeds["b"].sum(1)
        assert len(set(lengths)) == len(lengths)
        assert (feeds["b"] == (np.arange(feeds["b"].shape[1]) < lengths[:, None])).all()


def test_lengths_are_ragged_and_fit_the_time_axis():
    feeds = ex.generate_feeds(recurrent_model("LSTM", 5, 3, lengths=[1, 1, 1])[0])
    steps, batch, _ = feeds["x0"].shape
    assert feeds["x4"].max() == steps
    assert len(set(feeds["x4"])) == batch


def test_each_branch_gets_its_value_and_its_shape():
    found = {(int(feeds["sr"]), feeds["x"].shape[1]) for feeds in several(branching())}
    assert found == {(16000, 36), (8000, 18)}


@pytest.mark.parametrize(
    "condition",
    [
        "s = ReduceMin <keepdims = 0> (x) c = Greater(s, zero)",
        "s = Shape <end = 1> (x) c = Equal(s, nine)",
        "c = Not(flag)",
    ],
)
def test_both_sides_of_other_conditions_are_reached(condition):
    model = parse(f"""g (float[n,4] x, bool flag) => (float y)
        <float zero = {{0}}, int64 nine = {{9}}> {{
        {condition} y = If(c) <
            then_branch = t () => (float p) {{ p = Constant <value_float = 1.0> () }},
            else_branch = e () => (float q) {{ q = Constant <value_float = 2.0> () }}> }}""")
    assert {run_onnxruntime(model, feeds)[0].item() for feeds in several(model)} == {1, 2}


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[a,b] x, float[c,d] z) => (float[?,?] y) { y = MatMul(x, z) }",
        "g (float[a] x, float[b] z, float[c] w) => (float[?] y)"
        "{ j = Concat <axis = 0> (x, z) y = Add(j, w) }",
        "g (float[n,1,t] x) => (float[?,?,?] y) { y = MaxPool <kernel_shape = [400]> (x) }",
        "g (float[n] x) => (float[?,?] y) <int64[2] s = {-1, 13}> { y = Reshape(x, s) }",
        "g (float[n] x) => (float[n] y) { a = Neg(x) b = Neg(a) y = Log(b) }",
        "g (float[n] x, int64[1] k) => (float[?] y, int64[?] i) { y, i = TopK(x, k) }",
        "g (string[n] x) => (string[n] y) { y = Identity(x) }",
        "g (seq(float[n]) x) => (float[?] y) { y = ConcatFromSequence <axis = 0> (x) }",
    ],
)
def test_feeds_are_found_that_onnxruntime_accepts(graph):
    model = parse(graph)
    for feeds in several(model):
        y = run_onnxruntime(model, feeds)[0]
        assert y.size > 1
        assert (y == y).all()


def test_feeds_are_seeded():
    first, again, other = (ex.generate_feeds(perceptron(), seed=s)["x"].tolist() for s in (1, 1, 2))
    assert first == again != other


def test_overrides_by_name_size_and_range():
    feeds = ex.generate_feeds(encoder(), given={"b": np.ones((4, 9))}, ranges={"a": (5, 6)})
    assert (feeds["a"].shape, set(feeds["a"].flat)) == ((4, 9), {5, 6})
    assert ex.generate_feeds(encoder(), sizes={"time": 20})["b"].shape[1] == 20
    assert ex.generate_feeds(branching(), sizes={"x": (5, 36)})["x"].shape == (5, 36)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sizes": {"tme": 3}}, "Did you mean 'time'"),
        ({"sizes": {"time": 2.5}}, "each an integer"),
        ({"sizes": {"time": -1}}, "whole numbers"),
        ({"sizes": {"a": (1, 2, 3)}}, "so not"),
        ({"ranges": {"a": (2, 1)}}, r"must be \(low, high\)"),
        ({"ranges": {"a": (50, 60)}}, "No input was found.*Gather.*--size NAME=N for 'batch'"),
    ],
)
def test_what_cannot_work_says_what_to_give(keywords, message):
    with pytest.raises(ix.InputError, match=message):
        ex.generate_feeds(encoder(), **keywords)


def identity(type_name):
    return parse(f"g ({type_name}[n] x) => ({type_name}[n] y) {{ y = Identity(x) }}")


@pytest.mark.parametrize(
    ("type_name", "bounds", "message"),
    [
        ("int8", (0.2, 0.8), "no whole number"),
        ("int8", (0, 300), "outside -128 to 127"),
        ("bool", (2, 3), "outside 0 to 1"),
        ("float16", (0, 1e6), "overflows"),
        ("double", (-1e308, 1e308), "must be"),
        ("string", (0, 1), "no range"),
    ],
)
def test_a_range_must_suit_its_type(type_name, bounds, message):
    with pytest.raises(ix.InputError, match=message):
        ex.generate_feeds(identity(type_name), ranges={"x": bounds})


@pytest.mark.parametrize(("type_name", "value"), [("int64", 2**63 - 1), ("uint64", 2**64 - 1)])
def test_a_range_can_reach_the_end_of_its_type(type_name, value):
    feeds = ex.generate_feeds(identity(type_name), ranges={"x": (value, value)})
    assert set(feeds["x"].tolist()) == {value}
