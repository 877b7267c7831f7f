"""What a session on the reference promises: float64, hooks, functions, and nothing overwritten."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from scipy import special

import executor as ex
import interchange as ix
from tests.support.draws import floats, ints
from tests.support.graphs import parse
from tests.support.nodes import assert_same, node_model, run_onnxruntime, run_reference

TINY = 2.0**-40
WITH_FUNCTIONS = """
<ir_version: 10, opset_import: ["": 18, "own": 1]>
g (float[2,2] x) => (float[2,2] y, float[2,2] z) {
    y = own.Twice<slope = 0.5>(x)
    z = own.Leaky(y)
}
<domain: "own", opset_import: ["": 18, "own": 1]>
Twice <slope> (a) => (c) {
    b = own.Leaky<alpha: float = @slope>(a)
    c = own.Leaky<alpha: float = @slope>(b)
}
<domain: "own", opset_import: ["": 18]>
Leaky <alpha: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
"""
SCANNING = """g (float[t,n] x, float[n] start) => (float[n] end, float[t,n] y) {
    scaled = Tanh(x)
    end, y = Scan(start, scaled) <num_scan_inputs = 1,
        body = body (float[n] state, float[n] item) => (float[n] next, float[n] out) {
            next = Add(state, item)
            out = Neg(next)
        }>
}"""


def test_float64_mode_widens_casts_constants_weights_and_bodies():
    model = parse("""g (float x, bool go) => (float y, int64 count) <float weight = {1}> {
        half = Cast<to = 10>(x)
        single = Cast<to = 1>(half)
        one = Constant<value_float = 1.0>()
        shape = Shape(x)
        zero = ConstantOfShape(shape)
        sum = Sum(single, one, weight, zero)
        y = If(go) <
            then_branch = a () => (float p) {
                three = Constant<value = float {3}>()
                p = Sub(sum, three)
            },
            else_branch = b () => (float q) { q = Identity(sum) }>
        count = Size(x)
    }""")
    feeds = {"x": np.float64(1 + TINY), "go": np.array(True)}
    y, count = run_reference(model, feeds, precision="float64")
    assert_same(y, np.float64(TINY), rtol=0, atol=0)
    assert_same(count, np.int64(1))


@pytest.mark.parametrize(
    ("op_type", "exact"),
    [
        ("Erf", special.erf),
        ("Sigmoid", special.expit),
        ("Softmax", special.softmax),
        ("LogSoftmax", special.log_softmax),
        ("Gelu", lambda x: x * special.erfc(-x / 2**0.5) / 2),
        ("Softplus", lambda x: np.logaddexp(0, x)),
    ],
)
def test_float64_mode_uses_no_float32_approximation(op_type, exact):
    x = np.linspace(-6, 6, 25)
    model, _ = node_model(op_type, x.astype(np.float32), opset=20)
    assert_same(
        run_reference(model, {"x0": x}, precision="float64")[0], exact(x), rtol=1e-13, atol=0
    )


def test_float64_mode_still_quantises():
    model = parse("""g (float[2] x, float scale) => (float[2] y, uint8[2] codes) {
        codes = QuantizeLinear(x, scale)
        y = DequantizeLinear(codes, scale)
    }""")
    y, codes = run_reference(model, {"x": floats(1.3, 999), "scale": 0.5}, precision="float64")
    assert_same(codes, np.uint8([3, 255]))
    assert_same(y, np.array([1.5, 127.5]))


def test_any_intermediate_can_be_asked_for():
    feeds = {"x": floats([1, 2], [3, 4]), "start": floats(0, 0)}
    results = ex.Session(parse(SCANNING), "reference").run(feeds, ["scaled", "end"])
    assert_same(results["scaled"], np.tanh(feeds["x"]))
    assert_same(results["end"], np.tanh(feeds["x"]).sum(0))


def test_a_hook_sees_each_node_s_values_inside_bodies_too():
    calls, feeds = [], {"x": floats([1, 2], [3, 4]), "start": floats(0, 0)}
    results = ex.Session(parse(SCANNING), "reference").run(feeds, hook=lambda *c: calls.append(c))
    assert [node.op_type for node, _, _ in calls] == ["Tanh", "Add", "Neg", "Add", "Neg", "Scan"]
    _, (state, item), (after,) = calls[3]
    assert_same(np.stack([state, item]), np.tanh(feeds["x"]))
    assert_same(after, results["end"])


@pytest.mark.parametrize("op_type", ["Tanh", "Neg"])
def test_a_hook_s_own_error_reaches_the_caller_from_any_depth(op_type):
    def stop(node, inputs, outputs):
        if node.op_type == op_type:
            raise KeyError("found")

    session = ex.Session(parse(SCANNING), "reference")
    with pytest.raises(KeyError, match="found"):
        session.run({"x": floats([1]), "start": floats(0)}, hook=stop)


def test_local_functions_pass_attributes_on_and_use_their_defaults():
    model, feeds = onnx.parser.parse_model(WITH_FUNCTIONS), {"x": floats([-16, 1], [2, -32])}
    seen = []
    results = ex.Session(model, "reference").run(feeds, hook=lambda n, *_: seen.append(n.op_type))
    assert seen.count("LeakyRelu") == 3
    for y, z in (results.values(), run_reference(model, feeds), run_onnxruntime(model, feeds)):
        assert_same(y, floats([-4, 1], [2, -8]))
        assert_same(z, floats([-1, 1], [2, -2]))


def test_a_failure_inside_a_body_names_the_inner_node():
    model = parse(
        SCANNING.replace("out = Neg(next)", "i = Constant<value_int = 9>() out = Gather(next, i)")
    )
    with pytest.raises(ix.Error, match=r"out \(Gather-13\): index 9 is out of range"):
        run_reference(model, {"x": floats([1, 2]), "start": floats(0, 0)})


@pytest.mark.parametrize(
    "passing",
    [
        "Identity({})",
        "Cast<to = 1>({})",
        "Reshape({}, shape)",
        "Expand({}, shape)",
        "Transpose({})",
        "Sum({})",
        "Max({})",
        "Clip({})",
        "Dropout({})",
        "Pad({}, pads)",
        "ScatterElements({}, indices, x)",
        "ReduceSum<noop_with_empty_axes = 1>({})",
    ],
)
def test_feeds_and_weights_survive_kernels_that_pass_them_on_and_callers_that_write(passing):
    size = 2**16
    model = parse(f"""g (float[n] x, int64[n] indices, int64[1] shape, int64[2] pads)
        => (float[n] a, float[n] b, float[n] c, float[n] d) {{
        p = {passing.format("x")}  a = Neg(p)
        q = {passing.format("w")}  b = Add(q, x)
        c = {passing.format("x")}
        d = {passing.format("w")}
    }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(size, np.float32), "w"))
    x = np.ones(size, np.float32)
    feeds = {"x": x, "indices": np.arange(size), "shape": ints(size), "pads": ints(0, 0)}
    session = ex.Session(model, "reference")
    for _ in range(3):
        results = session.run(feeds)
        for result, expected in zip(results.values(), (-1, 2, 1, 1), strict=True):
            assert (result == expected).all()
            result[...] = 99
        assert (x == 1).all()


def test_one_session_runs_in_several_threads():
    session, rng = ex.Session(parse(SCANNING), "reference"), np.random.default_rng(0)
    shapes = [(rng.integers(1, 30), rng.integers(1, 3000)) for _ in range(48)]
    inputs = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    with ThreadPoolExecutor(6) as pool:
        outputs = pool.map(lambda x: session.run({"x": x, "start": 0 * x[0]})["y"], inputs)
    for x, y in zip(inputs, outputs, strict=True):
        assert_same(y, -np.tanh(x).cumsum(0))
