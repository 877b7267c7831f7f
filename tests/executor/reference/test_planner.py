"""Planning and the interpreter: checks, messages, limits, memory and threads."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import onnx
import pytest
from onnx import helper
from threadpoolctl import threadpool_info, threadpool_limits

import executor as ex
import interchange as ix
from executor.profiling import profile
from executor.runtimes.base import Settings
from executor.runtimes.reference import ReferenceRuntime
from interchange.files import as_model
from interchange.limits import set_limits, time_limit
from tests.support.draws import compute, floats, ints
from tests.support.graphs import parse
from tests.support.nodes import assert_same, node_model, run_reference

BRANCHES = """g (bool c, float[n] x, int64[n] i) => (float[n] y) {
    [choose] y = If(c) <
        then_branch = yes () => (a) { [double] a = Add(x, x) },
        else_branch = no () => (b) { [mix] b = Add(x, i) }
    >
}"""


def chain(length, op_type="Neg"):
    nodes = [helper.make_node(op_type, [f"t{i}"], [f"t{i + 1}"]) for i in range(length)]
    ports = [[helper.make_tensor_value_info(f"t{i}", 1, ["n"])] for i in (0, length)]
    graph = helper.make_graph(nodes, "chain", *ports)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def test_all_unknown_operators_are_reported_at_once():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "my": 1]>
    g (bool c, float[2] x) => (y) {
        [first] a = my.Alpha(x)
        b = Gelu(a)
        y = If(c) <then_branch = t () => (u) { u = my.Beta(b) },
                   else_branch = e () => (v) { v = my.Alpha(b) }>
    }""")
    with pytest.raises(ix.Error, match="register_kernel") as caught:
        ex.Session(model, "reference")
    message = str(caught.value)
    assert "Alpha in opset 1 of 'my', at node 'first'" in message
    assert [message.count(name) for name in ("Alpha", "Beta", "Gelu in opset 18")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("op_type", "opset", "node"),
    [("PRelu", 6, {}), ("Add", 6, {"broadcast": 1}), ("Concat", 3, {})],
)
def test_a_meaning_from_before_opset_7_is_refused(op_type, opset, node):
    with pytest.raises(ix.Error, match=rf"{op_type} in opset {opset}.*onnx\.version_converter"):
        compute(op_type, np.ones((1, 2, 2)), np.ones(2), opset=opset, **node)


@pytest.mark.parametrize("constants", [(), (0, 1)])
@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Add", (floats(1), ints(1)), r"\(Add-14\).* one element type, not float32 and int64"),
        ("MatMul", (floats(1), np.ones(1)), "not float32 and float64"),
        ("Max", (floats(1), floats(1), np.ones(1, np.float16)), "not float32 and float16"),
        ("Gather", (floats(1), floats(0)), "'indices' cannot be float32"),
        ("Mul", (np.ones(1, bool), np.ones(1, bool)), "'A' cannot be bool"),
        ("Where", (floats(1), floats(1), floats(1)), "'condition' cannot be float32"),
    ],
)
def test_types_that_the_schema_forbids_are_refused(op_type, inputs, message, constants):
    model, feeds = node_model(op_type, *inputs, constants=constants)
    session = ex.Session(model, "reference")
    for _ in range(2):
        with pytest.raises(ix.Error, match=message):
            session.run(feeds)


def test_a_branch_is_checked_when_it_first_runs():
    session, feeds = ex.Session(parse(BRANCHES), "reference"), {"x": floats(1), "i": ints(1)}
    assert_same(session.run(feeds | {"c": True})["y"], floats(2))
    with pytest.raises(ix.Error, match=r"^mix \(Add-14\).*float32 and int64"):
        session.run(feeds | {"c": False})


def test_an_input_without_a_declared_type_is_checked_in_every_run():
    model, _ = node_model("Add", floats(1), floats(1))
    model.graph.input[1].ClearField("type")
    runtime = ReferenceRuntime(as_model(model), Settings())
    runtime.run({"x0": floats(1), "x1": floats(1)}, ("y0",))
    with pytest.raises(ix.Error, match="float32 and int64"):
        runtime.run({"x0": floats(1), "x1": ints(1)}, ("y0",))


def test_a_sequence_is_not_taken_for_a_tensor():
    model = parse("g (float[2] x) => (y) { s = SequenceConstruct(x, x) y = Neg(s) }")
    with pytest.raises(ix.Error, match=r"must be a tensor\. Inputs: sequence of 2"):
        run_reference(model, {"x": floats(1, 2)})


def test_a_failed_broadcast_names_both_operands():
    with pytest.raises(ix.Error) as caught:
        compute("Add", np.ones((2, 3), np.float32), np.ones(4, np.float32))
    assert str(caught.value) == "node (Add-14): cannot broadcast float32[2,3] with float32[4]."


WIDE, TALL, PIXEL = np.ones((1, 400_000)), np.ones((400_000, 1)), np.ones((1, 1, 1, 1))
HUGE = 10**6


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Add", (WIDE, TALL), {}),
        ("Less", (WIDE, TALL), {}),
        ("Where", (WIDE > 0, TALL, 0.0), {}),
        ("Sum", (1.0, WIDE, TALL), {}),
        ("MatMul", (TALL, WIDE), {}),
        ("MatMul", (TALL[:, None, None], WIDE[..., None, None]), {}),
        ("Gemm", (TALL, WIDE), {}),
        ("Einsum", (TALL, WIDE), {"equation": "ij,jk"}),
        ("Conv", (PIXEL, PIXEL), {"pads": [HUGE] * 4}),
        ("ConvTranspose", (PIXEL, PIXEL), {"output_shape": [HUGE] * 2}),
        ("MaxPool", (PIXEL,), {"kernel_shape": [1, 1], "pads": [HUGE] * 4}),
        ("MaxUnpool", (PIXEL, ints([[[0]]])), {"kernel_shape": [HUGE] * 2}),
        ("Resize", (PIXEL, None, floats(1, 1, HUGE, HUGE)), {}),
        ("AffineGrid", (np.ones((1, 2, 3)), ints(1, 1, HUGE, HUGE)), {"opset": 20}),
        ("RoiAlign", (PIXEL, np.array([[0.0, 0, HUGE, HUGE]]), ints(0)), {}),
        ("Attention", (TALL[None, None],) * 3, {"opset": 23}),
        ("DFT", (PIXEL, HUGE**2), {}),
        ("HannWindow", (HUGE**2,), {}),
    ],
)
def test_an_oversized_result_is_refused_before_it_is_allocated(op_type, inputs, attributes):
    with pytest.raises(ix.errors.LimitError, match=rf"^node \({op_type}-\d+\): A tensor of"):
        compute(op_type, *inputs, **attributes)


def test_a_limit_inside_a_branch_names_the_inner_node_alone():
    model = parse(BRANCHES.replace("Add(x, x)", "Mul(x, w)").replace("int64[n] i", "float[m,1] w"))
    model.graph.node[0].attribute[1].g.node[0].input[1] = "w"
    feeds = {"c": True, "x": np.ones(100, np.float32), "w": np.ones((100, 1), np.float32)}
    with set_limits(tensor_bytes=39_999), pytest.raises(ix.Error, match=r"^double \(Mul-14\): A"):
        run_reference(model, feeds)


def test_a_timeout_stops_the_work_between_nodes():
    runtime = ReferenceRuntime(as_model(chain(3)), Settings())
    runtime.run({"t0": floats(1)}, ("t3",))
    with time_limit(1e-9), pytest.raises(ix.errors.LimitError, match=r"^t1 \(Neg-13\): Timed out"):
        runtime.run({"t0": floats(1)}, ("t3",))


def test_nested_calls_are_planned_once_for_each_function():
    header = '<domain: "my", opset_import: ["": 18, "my": 1]>'
    functions = [
        f"{header} f{i} (x) => (y) {{ t = my.f{i + 1}(x) y = my.f{i + 1}(t) }}" for i in range(21)
    ]
    text = """<ir_version: 10, opset_import: ["": 18, "my": 1]>
    g (bool c, float[1] x) => (y) {
        y = If(c) <then_branch = t () => (u) { u = my.f0(x) },
                   else_branch = e () => (v) { v = my.f19(x) }>
    }"""
    last = f"{header} f21 (x) => (y) {{ y = Add(x, x) }}"
    model = onnx.parser.parse_model("\n".join([text, *functions, last]))
    with time_limit(60):  # Planning two million calls one by one would take minutes.
        assert_same(run_reference(model, {"c": False, "x": floats(1)})[0], floats(16))


def test_a_chain_far_deeper_than_the_stack_runs():
    assert_same(run_reference(chain(5001), {"t0": floats(1)})[0], floats(-1))


@pytest.mark.parametrize(("op_type", "arrays"), [("Sin", 2), ("Neg", 1)])
def test_tensors_are_freed_or_reused_after_their_last_use(op_type, arrays):
    session, x = ex.Session(chain(20, op_type), "reference"), np.ones(250_000, np.float32)
    tracemalloc.start()
    try:
        session.run({"t0": x})
        assert tracemalloc.get_traced_memory()[1] < (arrays + 0.5) * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_hook_can_replace_an_output():
    def replace(node, inputs, outputs):
        if node.outputs[0].name == "t1":
            outputs[0] = floats(7)

    assert_same(
        ex.Session(chain(2), "reference").run({"t0": floats(1)}, hook=replace)["t2"], floats(-7)
    )


def test_no_result_shares_memory_with_a_feed_or_another_result():
    model = parse("""g (float[2,2] x, seq(float[2]) s, int64 i) => (a, b, c, d, e) {
        a = Flatten(x) b = SequenceAt(s, i) c = Neg(x) d = Flatten(c) e = Identity(c)
    }""")
    x, item = np.ones(4, np.float32).reshape(2, 2), floats(1, 2)
    arrays = [x, item, *run_reference(model, {"x": x, "s": [item], "i": 0})]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(*pair) for pair in combinations(arrays, 2))


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_concurrent_runs_agree_and_restore_the_threads_of_blas():
    session = ex.Session(chain(51), "reference", threads=1)
    feeds = [{"t0": np.full(20_000, value, np.float32)} for value in range(40)]
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before, during = blas_threads(), []
        for feed, result in zip(feeds, pool.map(session.run, feeds), strict=True):
            assert_same(result["t51"], -feed["t0"])
        session.run(feeds[0], ["t1"], hook=lambda *_: during.extend(blas_threads()))
        assert 1 in during
        assert blas_threads() == before


def test_profile_counts_the_nodes_of_a_branch_that_ran():
    feeds = {"c": True, "x": floats(1), "i": ints(1)}
    result = profile(ex.Session(parse(BRANCHES), "reference"), feeds)
    rows = {(timing.name, timing.operator, timing.calls) for timing in result.by_node}
    assert rows == {("choose", "If", 1), ("double", "Add", 1)}
    assert result.seconds == pytest.approx(sum(timing.seconds for timing in result.by_operator))
