"""Which node gets the blame, where the one that differs is not the first to show it."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.validation.inputs import search
from tests.support.graphs import blamed, parse

ROWS = "g (float[n,4] x) => (float[n,4] y) "
SCAN = """g (float[t,4] x) => (float[4] y) <float[4] h0 = {1, 2, 3, %s}> {
    y = Scan(h0, x) <num_scan_inputs = 1, scan_input_directions = [%s],
        body = b (float[4] h, float[4] row) => (float[4] next) { u = Sub(%s) next = Tanh(u) }> }"""


def compare_forms(template, first, second):
    return ex.compare(parse(template % first), parse(template % second))


@pytest.mark.parametrize("order", [1, -1])
def test_a_node_more_or_less_is_found_at_the_next_tensor(order):
    forms = ["b = Sin(a)", "e = Neg(a) b = Sin(e)"][::order]
    report = compare_forms(ROWS + "{ a = Tanh(x) %s y = Exp(b) }", *forms)
    assert blamed(report) == [("b", "model")]
    assert report.faults[0].nodes == (("e (Neg)", "b (Sin)") if order == 1 else ())


@pytest.mark.parametrize(
    "forms",
    [
        ("Clip(x, low, high)", "Relu(x)"),
        ("ThresholdedRelu <alpha = 3.0> (x)", "ThresholdedRelu <alpha = 4.0> (x)"),
    ],
)
def test_a_change_that_only_large_values_show(forms):
    report = compare_forms(ROWS + "<float low = {0}, float high = {6}> { y = %s }", *forms)
    assert blamed(report) == [("y", "model")]


def test_a_change_that_no_value_shows_is_no_fault():
    assert compare_forms(ROWS + "{ a = Abs(x) y = %s(a) }", "Relu", "Abs").ok


@pytest.mark.parametrize(
    ("changed", "node"),
    [((4, 1, "h, row"), "y"), ((0, 0, "h, row"), "y"), ((4, 0, "row, h"), "u")],
)
def test_a_body_is_not_blamed_for_what_its_scan_feeds_it(changed, node):
    assert blamed(compare_forms(SCAN, (4, 0, "h, row"), changed)) == [(node, "model")]


def test_a_constant_that_is_a_result():
    branches = """g (bool c) => (float y) { y = If(c) <
        then_branch = t () => (float p) { p = Constant <value = float {1}> () },
        else_branch = e () => (float q) { q = Constant <value = float {%s}> () }> }"""
    assert blamed(compare_forms(branches, 2, 3)) == [("q", "model")]
    plain = "g (float x) => (float y, float k) { y = Neg(x) k = Constant <value = float {%s}> () }"
    assert blamed(compare_forms(plain, 2, 3)) == [("k", "model")]


def test_renamed_random_nodes_draw_alike():
    template = ROWS + "{ %s = RandomNormalLike(x) y = Add(x, %s) }"
    assert compare_forms(template, ("r", "r"), ("q", "q")).ok


def test_a_changed_random_node_is_blamed_under_its_own_name():
    template = ROWS + "{ [noise] r = RandomNormalLike <scale = %s> (x) y = Add(x, r) }"
    (fault,) = compare_forms(template, 1.0, 2.0).faults
    assert (fault.node, fault.output, fault.op_type) == ("noise", "r", "RandomNormalLike")


def test_a_refused_node_in_a_branch_that_never_runs():
    model = parse("""g (double[4] x, bool c) => (double[4] y) { y = If(c) <
        then_branch = t () => (double[4] p) { [arc] p = Atan(x) },
        else_branch = e () => (double[4] q) { q = Neg(x) }> }""")
    report = ex.compare(model, feeds={"x": np.ones(4), "c": np.array(False)})
    assert blamed(report) == [("arc", "refusal")]


def test_an_overflow_has_a_repro(tmp_path):
    model = parse("g (float[1] x) => (float[1] y) { a = Exp(x) y = Log(a) }")
    ex.compare(model, feeds={"x": np.float32([100])}).write_repro(tmp_path / "repro")
    assert blamed(ex.compare(tmp_path / "repro")) == [("a", "precision")]


def test_a_heavy_model_gets_one_sample_of_small_distinct_sizes(monkeypatch):
    monkeypatch.setattr(search, "HEAVY_BYTES", 100)
    model = parse("g (float[batch,time,4] x) => (float[batch,time,4] y) { y = Neg(x) }")
    (sample,) = (tame for tame in ex.compare(model).samples if "(" not in tame.name)
    assert sample.inputs["x"].startswith("float32[2,4,4]")


def test_a_scan_of_no_steps_is_explained():
    session = ex.Session(parse(SCAN % (4, 0, "h, row")), "cpu")
    with pytest.raises(ix.Error, match="cannot run a Scan of no steps"):
        session.run({"x": np.zeros((0, 4), np.float32)})


def test_another_operator_may_take_other_weights():
    template = ROWS + "<float c = {%s}> { y = %s(x, c) }"
    assert compare_forms(template, (3, "Div"), (1 / 3, "Mul")).ok


def test_a_mask_does_not_hide_a_change_beside_it():
    template = ROWS + "<float[4] mask = {0, 0, 0, -1e9}> { b = %s(mask, x) y = Softmax(b) }"
    assert blamed(compare_forms(template, "Add", "Sub")) == [("b", "model")]


def test_a_branch_behind_a_high_threshold_is_reached():
    template = """g (float[n,4] x) => (float[n,4] y) <float limit = {10000}> {
        peak = ReduceMax <keepdims = 0> (x) loud = Greater(peak, limit)
        y = If(loud) <then_branch = t () => (float[n,4] p) { p = %s(x) },
            else_branch = e () => (float[n,4] q) { q = Sin(x) }> }"""
    assert blamed(compare_forms(template, "Abs", "Neg")) == [("p", "model")]


def test_the_repro_of_a_body_takes_the_trip_that_differs(tmp_path):
    template = """g (float[4] x) => (float[4] y) <bool go = {1}, int64 most = {9}, int64 k = {3}> {
        y = Loop(most, go, x) <body = b (int64 i, bool c, float[4] h) => (bool d, float[4] s)
            { d = %s(i, k) s = Add(h, x) }> }"""
    compare_forms(template, "Less", "LessOrEqual").write_repro(tmp_path / "repro")
    assert blamed(ex.compare(tmp_path / "repro")) == [("d", "model")]


def test_a_kernel_that_is_wrong_on_one_odd_trip(compare_faulty):
    model = parse("""g (float x) => (float y) <bool go = {1}, int64 most = {6}, float one = {1}> {
        y = Loop(most, go, x) <body = b (int64 i, bool c, float h) => (bool d, float s)
            { d = Identity(c) [count] s = Add(h, one) }> }""")
    report = compare_faulty(model, "Add", "three", feeds={"x": np.float32(0)})
    assert blamed(report) == [("count", "kernel")]


@pytest.mark.parametrize("order", [1, -1])
def test_changes_that_cancel_are_no_fault_where_a_sample_shows_only_one(order):
    template = (
        "g (float x) => (float y) <float k = {%s}> { a = Mul(x, k) b = Relu(a) y = Div(b, k) }"
    )
    feeds = [{"x": np.float32(x)} for x in (-1, 1)[::order]]
    assert ex.compare(parse(template % 2), parse(template % 3), feeds=feeds).ok
