"""Gradients through If, Scan and Loop, against finite differences."""

from functools import partial

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from interchange import op
from interchange.builder.expression import next_serial
from tests.support.gradients import all_nodes, assert_gradients
from tests.support.nodes import run_onnxruntime

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3)).astype(np.float32)
H = RNG.normal(size=3).astype(np.float32)
W = RNG.normal(size=(3, 3)).astype(np.float32) / 2


def leaves():
    x = ix.input("x", "float32", ["time", 3])
    return x, ix.input("h", "float32", [3]), ix.parameter(W, "W")


def check(outputs, order=2, **feeds):
    model = ix.build({f"y{index}": value for index, value in enumerate(outputs)})
    given = {"x": X, "h": H, **feeds}
    fed = {value.name: given[value.name] for value in model.graph.inputs}
    wrt = [name for name in ("x", "h") if name in fed] + list(model.graph.initializers)
    return assert_gradients(model, fed, wrt=wrt, order=order)


def total(x):
    return op.reduce_sum(x, keepdims=0)


@pytest.mark.parametrize("flag", [True, False])
def test_if_with_captures_and_a_weight_in_one_branch(flag):
    x, h, w = leaves()
    scaled = x * h
    outputs = op.if_(
        ix.input("flag", "bool", []),
        then_branch=lambda: (op.tanh(scaled @ w), h),
        else_branch=lambda: (scaled * x, op.sin(h)),
    )
    check(outputs, flag=np.array(flag))


def test_a_branch_that_is_not_taken_is_not_run_backwards():
    x, h, _ = leaves()
    (y,) = op.if_(total(x * x) > 0, then_branch=lambda: x * h, else_branch=lambda: op.sqrt(-x * x))
    check([y])


def test_weights_in_constant_nodes_of_both_branches_are_found():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        g (float[2] x, bool flag) => (float y) {
            y = If(flag) <
                then_branch = t () => (float a) {
                    w = Constant<value = float[2] {2, 3}>()
                    p = Mul(x, w)
                    a = ReduceSum<keepdims = 0>(p)
                },
                else_branch = e () => (float b) {
                    w = Constant<value = float[2] {5, 7}>()
                    p = Div(x, w)
                    b = ReduceSum<keepdims = 0>(p)
                }>
        }""")
    backward = ix.to_proto(ix.grad(model))
    x = np.array([10, 14], np.float32)
    for flag, expected in ((True, [[0, 0], [10, 14]]), (False, [[-0.4, -2 / 7], [0, 0]])):
        _, *gradients = run_onnxruntime(backward, {"x": x, "flag": np.array(flag)})
        np.testing.assert_allclose(sorted(map(list, gradients)), expected, rtol=1e-6)


@pytest.mark.parametrize("axes", [(0, 0), (0, -1), (1, 1)])
@pytest.mark.parametrize("directions", [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_scan_along_any_axis_in_any_direction(axes, directions):
    x, h, w = leaves()

    def step(state, row):
        after = op.tanh(state @ w + row)
        return after, after * row

    outputs = op.scan(
        h,
        op.transpose(x) if axes[0] else x,
        body=step,
        num_scan_inputs=1,
        scan_input_axes=[axes[0]],
        scan_output_axes=[axes[1]],
        scan_input_directions=[directions[0]],
        scan_output_directions=[directions[1]],
    )
    check(outputs, order=1 + (axes == (1, 1)))


@pytest.mark.parametrize("chosen", range(3))
def test_scan_from_one_output_with_an_integer_state(chosen):
    x, h, w = leaves()

    def step(count, first, second, row):
        weight = op.cast(count, to="float32")
        return count + 1, op.sin(second @ w), first * weight + row * second, op.cos(first)

    check([op.scan(ix.constant(1), h, h * h, x, body=step, num_scan_inputs=1)[1 + chosen]])


def test_a_linear_scan_saves_nothing():
    x, h, _ = leaves()
    backward = check(op.scan(h, x, body=lambda state, row: state + row, num_scan_inputs=1), order=1)
    assert [len(node.output) for node in backward.graph.node if node.op_type == "Scan"] == [1, 2]


@pytest.mark.parametrize("trips", [0, 1, 4])
def test_loop_with_a_trip_count(trips):
    x, h, w = leaves()

    def step(index, going, state):
        after = op.tanh(state @ w + op.gather(x, index))
        return going, after, after * state

    check(op.loop(ix.input("n", "int64", []), None, h, body=step), n=np.array(trips))


def test_loop_whose_trips_depend_on_the_data():
    _, h, w = leaves()

    def step(index, going, state):
        after = state * 1.5 + op.tanh(state @ w) * 0.1
        return total(after * after) < 50, after

    backward = check(op.loop(None, True, h, body=step))
    # The forward loop that saves the states replaces the plain one.
    assert sum(node.op_type == "Loop" for node in backward.graph.node) == 2


def test_loop_whose_state_grows():
    x, _, w = leaves()
    check(op.loop(3, True, x, body=lambda _, go, s: (go, op.concat(s, op.sin(s @ w), axis=0))))


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {graph}')


@pytest.mark.parametrize("sizes", ["N,C,1,T", "1,C,1,8", "1,1,1,8"])
def test_what_follows_an_if_may_suit_only_one_branch(sizes):
    model = parsed(f"""g (float[{sizes}] x) => (float[N,1,U] y)
        <int64[1] one = {{1}}, float[1,1,3] w = {{1, 2, 4}}> {{
            size = Shape<start = 1, end = 2>(x)
            is_single = Equal(size, one)
            signal = If(is_single) <
                then_branch = squeeze () => (a) {{ a = Squeeze(x, one) }},
                else_branch = keep () => (b) {{ b = Identity(x) }}>
            y = Conv(signal, w)
        }}""")
    assert_gradients(model, {"x": X[:, :2].reshape(1, 1, 1, 8)}, wrt=["x", "w"], order=2)


@pytest.mark.parametrize("trip", ["int64", "int64[1]"])
@pytest.mark.parametrize(("start", "keep"), [("bool[1]", 1), ("bool[1]", 0), ("bool", 1)])
def test_a_loop_whose_counter_or_condition_has_the_shape_one(trip, start, keep):
    model = parsed(f"""g (float[4] x) => (float[4] y, rows)
        <int64[1] most = {{4}}, {start} start = {{1}}, float limit = {{20}}> {{
            y, rows = Loop(most, start, x) <body = step ({trip} i, {start} go, float[4] v)
                => (more, float[4] w, row) {{
                    on = Cast<to = 1>(go)
                    twice = Add(v, v)
                    w = Mul(twice, on)
                    row = Gather(w, i)
                    total = ReduceSum<keepdims = {keep}>(w)
                    more = Less(total, limit)
                }}>
        }}""")
    feeds = {"x": np.float32([1, 0.5, 1, 0.5])}
    backward = assert_gradients(model, feeds)
    y, rows = run_onnxruntime(model, feeds)
    seeded = feeds | {"y_grad": y, "rows_grad": rows}
    np.testing.assert_array_equal(run_onnxruntime(backward, seeded)[1], rows, strict=True)
    np.testing.assert_array_equal(ex.Session(model, "reference").run(feeds)["rows"], rows)


NESTINGS = {
    "loop": lambda inner, x: op.loop(2, True, x, body=lambda _, go, s: (go, inner(s)))[0],
    "growing loop": lambda inner, x: op.loop(
        2, True, op.reduce_sum(x), body=lambda _, go, s: (go, op.tile(inner(s), [2]))
    )[0],
    "scan": lambda inner, x: op.scan(x, H, body=lambda s, r: inner(s) * r, num_scan_inputs=1)[0],
    "if": lambda inner, x: op.if_(
        total(x) < 9, then_branch=lambda: inner(x), else_branch=lambda: x
    )[0],
}


@pytest.mark.parametrize("kind", NESTINGS)
def test_the_work_grows_polynomially_with_the_depth_of_nesting(kind):
    def nested(depth, x):
        return op.sin(NESTINGS[kind](partial(nested, depth - 1), x) if depth else x)

    def terms_made(depth):
        start = next_serial()
        ix.grad(ix.build({"y": nested(depth, ix.input("x", "float32", ["n"]))}), wrt="x")
        return next_serial() - start

    assert terms_made(12) < 2**3 * terms_made(6)  # Doubling at each level would make it 2**6.
    assert_gradients(ix.build({"y": nested(3, ix.input("x", "float32", ["n"]))}), {"x": H})


def test_if_and_scan_nested_in_a_loop():
    x, h, w = leaves()

    def scanned(state):
        return op.scan(state, x, body=lambda s, row: op.sin(s @ w + row), num_scan_inputs=1)

    def step(index, going, state):
        is_even = op.equal(op.mod(index, 2), 0)
        return going, *op.if_(
            is_even, then_branch=lambda: scanned(state), else_branch=lambda: state * h
        )

    check(op.loop(3, True, h, body=step))


def test_loop_that_reads_and_appends_to_a_sequence():
    _, h, w = leaves()

    def step(index, going, history):
        mixed = op.sequence_at(history, -1) * op.sequence_at(history, index)
        return going, op.sequence_insert(history, op.tanh(op.reshape(mixed, [3]) @ w))

    (history,) = op.loop(3, True, op.sequence_construct(h, h + 1), body=step)
    check([op.concat_from_sequence(history, axis=0)])


def dropped(x):
    return op.dropout(x, np.float32(0.5), True)


RANDOM_BODIES = {
    "if": lambda x: op.if_(total(x) > 0, then_branch=lambda: dropped(x), else_branch=lambda: x),
    "scan": lambda x: op.scan(
        x, body=lambda row: row * op.random_normal_like(row), num_scan_inputs=1
    ),
    "loop": lambda x: op.loop(3, True, x, body=lambda _, go, state: (go, dropped(state))),
}


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("kind", RANDOM_BODIES)
def test_the_backward_pass_sees_the_draws_of_the_forward_pass(kind, backend):
    ones = np.ones((8, 32), np.float32)
    (y,) = RANDOM_BODIES[kind](ix.input("x", "float32", ones.shape))
    backward = ix.grad(ix.build({"y": y}), wrt="x")
    results = ex.Session(backward, backend).run({"x": ones, "y_grad": ones})
    # At x = 1, a model that multiplies x by noise equals its own derivative.
    assert len(np.unique(results["y"])) > 1
    np.testing.assert_array_equal(results["x_grad"], results["y"])


def test_draws_in_nested_bodies_are_refused():
    x, _, _ = leaves()
    (y,) = op.loop(2, True, x, body=lambda _, go, state: (go, *RANDOM_BODIES["if"](state)))
    with pytest.raises(ix.GradientError, match="random numbers two bodies deep"):
        ix.grad(ix.build({"y": y}), wrt="x")


def test_missing_rules_inside_and_outside_bodies_are_listed_together():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18, "mine": 1]>
        g (float[2] x, bool flag) => (float[2] y) {
            first = mine.Outer(x)
            y = If(flag) <
                then_branch = t () => (float[2] a) { a = mine.Left(first) },
                else_branch = e () => (float[2] b) { b = mine.Right(first) }>
        }""")
    with pytest.raises(ix.GradientError, match=r"(?s)3 nodes.*Outer.*Left.*Right"):
        ix.grad(model, wrt="x")


def test_nothing_dead_is_left_in_a_backward_body():
    x, h, w = leaves()
    outputs = op.scan(h, x, body=lambda s, row: (op.tanh(s @ w) + row, s), num_scan_inputs=1)
    backward = check(outputs, order=1)
    nodes = list(all_nodes(backward.graph))
    graphs = [backward.graph, *(a.g for n in nodes for a in n.attribute if a.HasField("g"))]
    read = {name for n in nodes for name in n.input} | {o.name for g in graphs for o in g.output}
    assert [node.name for node in nodes if read.isdisjoint(node.output)] == []
    assert [port.name for g in graphs for port in g.input if port.name not in read] == []
