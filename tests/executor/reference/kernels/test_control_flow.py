"""If, Loop and Scan."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from interchange.errors import LimitError
from interchange.limits import set_limits, time_limit
from tests.support.draws import assert_as_onnxruntime, draws, floats, ints
from tests.support.graphs import parse
from tests.support.nodes import assert_same, run_reference


def _loop(trips="trips", going="going", opset=18):
    """Adds `step`, from the outer scope, to a total until that reaches 10."""
    return parse(
        f"""g (int64 trips, bool going, float[n] x, float step)
            => (float[n] total, float[t,n] seen) {{
            total, seen = Loop({trips}, {going}, x) <body = body (int64 i, bool c, float[n] before)
                => (bool more, float[n] after, float[n] emitted) {{
                after = Add(before, step)
                ten = Constant<value = float {{10}}>()
                peak = ReduceMax<keepdims = 0>(after)
                more = Less(peak, ten)
                index = Cast<to = 1>(i)
                emitted = Mul(after, index)
            }}>
        }}""",
        opset,
    )


def _loop_feeds(trips, step, going=True):
    feeds = {"trips": np.int64(trips), "going": going, "x": floats(0, 1), "step": np.float32(step)}
    return {name: np.asarray(value) for name, value in feeds.items()}


@pytest.mark.parametrize("inputs", [("trips", "going"), ('""', "going"), ("trips", '""')])
@pytest.mark.parametrize("opset", [9, 13, 21])
def test_loop_agrees_with_onnxruntime(inputs, opset):
    for trips in (1, 2, 9):
        assert_as_onnxruntime(_loop(*inputs, opset), _loop_feeds(trips, 3))


@pytest.mark.parametrize(("trips", "going"), [(0, True), (-1, True), (5, False)])
def test_a_loop_of_no_trips_knows_its_shapes_and_shows_the_hook_nothing(trips, going):
    seen = []
    session = ex.Session(_loop(), "reference")
    results = session.run(_loop_feeds(trips, 3, going), hook=lambda n, *_: seen.append(n.op_type))
    assert_same(results["total"], floats(0, 1))
    assert_same(results["seen"], np.zeros((0, 2), np.float32))
    assert seen == ["Loop"]


def test_a_loop_of_no_trips_may_have_a_body_that_could_not_run():
    model = parse("""g (float[n,3] x) => (float[n,3] y) {
        n = Shape<end = 1>(x)
        trips = Squeeze(n)
        y = Loop(trips, "") <body = body (int64 i, bool c) => (bool more, float[k] row) {
            more = Identity(c)
            row = Gather(x, i)
        }>
    }""")
    (y,) = run_reference(model, {"x": np.zeros((0, 3), np.float32)})
    assert (y.dtype, y.ndim, len(y)) == (np.float32, 2, 0)


def test_an_endless_loop_meets_each_limit():
    model, feeds = _loop(trips='""'), _loop_feeds(0, 0)
    with set_limits(loop_trips=100), pytest.raises(LimitError, match="loop_trips"):
        run_reference(model, feeds)
    with set_limits(tensor_bytes=800), pytest.raises(LimitError, match="tensor_bytes"):
        run_reference(model, feeds)
    with time_limit(0.05), pytest.raises(LimitError, match="Timed out"):
        run_reference(model, feeds)
    with set_limits(loop_trips=100):
        assert len(run_reference(_loop(), _loop_feeds(100, 0))[1]) == 100


def _scan(attributes="", opset=18):
    return parse(
        f"""g (float[a,b] start, float[?,?,?] x, float[?,?,?] y)
            => (float[a,b] end, float[?,?,?] sums, float[?] peaks) {{
            end, sums, peaks = Scan(start, x, y) <num_scan_inputs = 2, {attributes}
                body = body (float[a,b] state, float[a,b] p, float[a,b] q)
                    => (float[a,b] next, float[a,b] sum, float peak) {{
                    product = Mul(state, p)
                    next = Add(product, q)
                    sum = Add(next, start)
                    peak = ReduceMax<keepdims = 0>(next)
                }}>
        }}""",
        opset,
    )


def test_scan_agrees_with_onnxruntime():
    for draw in draws(25):
        opset, (steps, *shape) = draw.choice(9, 11, 21), draw.shape(3, 3, empty=False)
        axes = [draw.axis(3, negative=opset > 9) for _ in range(3)]
        attributes = (
            f"scan_input_axes = {axes[:2]}, scan_output_axes = {[axes[2], 0]}, "
            f"scan_input_directions = {[draw.flag(), draw.flag()]}, "
            f"scan_output_directions = {[draw.flag(), draw.flag()]},"
        )
        x, y = (np.moveaxis(draw.array((steps, *shape)), 0, axis).copy() for axis in axes[:2])
        assert_as_onnxruntime(
            _scan(attributes, opset), {"start": draw.array(shape), "x": x, "y": y}
        )


def test_a_scan_of_no_steps_keeps_its_state_and_knows_its_shapes():
    start, x = np.ones((2, 3), np.float32), np.zeros((0, 2, 3), np.float32)
    model = _scan("scan_output_axes = [1, 0],")
    end, sums, peaks = run_reference(model, {"start": start, "x": x, "y": x})
    assert_same(end, start)
    assert (sums.shape, peaks.shape) == ((2, 0, 3), (0,))


def test_scanned_inputs_of_different_lengths_are_refused():
    x = np.zeros((4, 1, 1), np.float32)
    with pytest.raises(ix.Error, match=r"differ in length: \[4, 3\]"):
        run_reference(_scan(), {"start": x[0], "x": x, "y": x[1:]})


def _scan_8(direction):
    return parse(
        f"""g (int64[b] lengths, float[b,2] start, float[b,t,2] x)
            => (float[b,2] end, float[b,t,2] y) {{
            end, y = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [{direction}],
                body = body (float[2] state, float[2] item) => (float[2] next, float[2] out) {{
                    next = Sub(item, state)
                    out = Identity(next)
                }}>
        }}""",
        opset=8,
    )


def test_scan_8_agrees_with_onnxruntime():
    for draw in draws(10):
        batch, steps = draw.shape(2, 2, empty=False)
        feeds = {"start": draw.array((batch, 2)), "x": draw.array((batch, steps, 2))}
        assert_as_onnxruntime(
            _scan_8(draw.flag()), feeds | {"lengths": draw.whole(batch, 1, steps)}
        )


@pytest.mark.parametrize("batch", [0, 2])
def test_scan_8_with_nothing_to_scan(batch):
    x = np.ones((batch, 3, 2), np.float32)
    end, y = run_reference(_scan_8(0), {"lengths": ints(*[0] * batch), "start": x[:, 0], "x": x})
    assert_same(end, x[:, 0])
    assert_same(y, 0 * x)


@pytest.mark.parametrize(("outer", "inner"), [(True, True), (True, False), (False, True)])
def test_nested_branches_read_every_enclosing_scope(outer, inner):
    model = parse("""g (bool outer, bool[1] inner, float[2] x) => (float[2] y) {
        y = If(outer) <
            then_branch = a () => (float[2] chosen) {
                twice = Add(x, x)
                chosen = If(inner) <
                    then_branch = b () => (float[2] p) { p = Mul(twice, x) },
                    else_branch = c () => (float[2] q) { q = Identity(twice) }>
            },
            else_branch = d () => (float[2] r) { r = Neg(x) }>
    }""")
    assert_as_onnxruntime(
        model, {"outer": np.array(outer), "inner": np.array([inner]), "x": floats(3, 4)}
    )


def test_a_body_of_ir_3_lists_its_initializers_among_its_inputs():
    model = onnx.parser.parse_model("""<ir_version: 3, opset_import: ["": 9]>
    g (int64 n, bool c, float[1] x) => (float[1] y, float[1] z) {
        y = If(c) <then_branch = t (float[1] w = {2}) => (float[1] a) { a = Add(x, w) },
                   else_branch = e () => (float[1] b) { b = Neg(x) }>
        z = Loop(n, c, x) <body = b (int64 i, bool k, float[1] s, float[1] u = {2},
            float[1] v = {5}) => (bool m, float[1] r)
            { m = Identity(k) p = Mul(s, u) r = Add(p, v) }>
    }""")
    assert_same(run_reference(model, {"n": 2, "c": True, "x": floats(1)}), floats([3], [19]))


def test_a_loop_of_no_trips_meets_no_limit_in_its_body():
    model = parse("""g (int64 n, int64[1] size) => (y) {
        y = Loop(n, "") <body = body (int64 i, bool c) => (bool more, float[k] row)
            { more = Identity(c) row = ConstantOfShape(size) }>
    }""")
    assert run_reference(model, {"n": 0, "size": [10**15]})[0].size == 0
