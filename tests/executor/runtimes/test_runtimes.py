"""What every backend that compiles a model must do alike."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.runtimes.base import Settings
from executor.runtimes.registry import find_backend
from interchange.files import as_model, writing
from interchange.limits import time_limit
from tests.support.graphs import parse, recurrent_model
from tests.support.nodes import assert_same, node_model, run_onnxruntime

backends = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("openvino", marks=pytest.mark.peers)]
)
X = np.array([1, -2, 3], np.float32)


def opened(model, backend, **settings):
    return find_backend(backend)(as_model(model), Settings(**settings))


@backends
def test_intermediates_inputs_and_weights_can_be_outputs(backend):
    model = parse(
        "g (float[3] x) => (float[3] y) <float w = {2}> { a = Mul(x, w) b = Relu(a) y = Neg(b) }"
    )
    results = ex.Session(model, backend).run({"x": X}, ["y", "a", "x", "w"])
    assert [r.tolist() for r in results.values()] == [[-2, 0, -6], [2, -4, 6], [1, -2, 3], 2]


@backends
@pytest.mark.parametrize("ir_version", [3, 8])
def test_a_default_can_be_overridden(backend, ir_version):
    model = parse("g (float[3] x, float[1] w = {2}) => (float[3] y) { y = Mul(x, w) }", opset=8)
    model.ir_version = ir_version
    session = ex.Session(model, backend)
    assert_same(session.run({"x": X, "w": np.float32([5])})["y"], 5 * X)
    assert_same(session.run({"x": X})["y"], 2 * X)


@backends
def test_results_survive_later_runs_in_other_threads(backend):
    session = ex.Session(parse("g (float[3] x) => (float[3] y) { y = Neg(x) }"), backend)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: session.run({"x": k * X})["y"], range(200)))
    assert_same(results, -np.outer(np.arange(200, dtype=np.float32), X))


@backends
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_narrow_types_go_in_and_come_out(backend, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    widening, feeds = node_model("Cast", X.astype(dtype), opset=21, to=onnx.TensorProto.FLOAT)
    assert_same(ex.Session(widening, backend).run(feeds)["y0"], X)
    narrowing, feeds = node_model("Cast", X, opset=21, to=code)
    assert_same(ex.Session(narrowing, backend).run(feeds)["y0"], X.astype(dtype))


@backends
@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_names_the_node(backend, index):
    model, feeds = node_model("Gather", X, [0, index], constants=[0])
    session = ex.Session(model, backend)
    with pytest.raises(ix.ExecutionError, match=rf"^node \(Gather\): .*{index}"):
        session.run(feeds)
    assert session.run({"x1": [-3, 2]})["y0"].tolist() == [1, 3]


@backends
@pytest.mark.parametrize("domain", ["", "com.example"])
def test_an_unknown_operator_names_the_node(backend, domain):
    model, _ = node_model("Frobnicate", X, domain=domain)
    with pytest.raises(ix.ModelError, match=r"^node \(Frobnicate\): unknown operator"):
        opened(model, backend)


@backends
def test_a_seed_repeats_the_draws(backend):
    model = parse("g (float[3] x) => (float[3] y) { y = RandomUniformLike(x) }")
    sessions = [ex.Session(model, backend, seed=seed) for seed in (0, 0, 1)]
    draws = [session.run({"x": X})["y"].tolist() for session in (*sessions, sessions[0])]
    assert draws[0] == draws[1] == draws[3] != draws[2]


@backends
def test_a_deadline_stops_the_runtime_itself(backend):
    steps = " ".join(f"m{i} = MatMul(x{i}, x{i}) x{i + 1} = Tanh(m{i})" for i in range(100))
    runtime = opened(parse(f"g (float[n,n] x0) => (float[n,n] x100) {{ {steps} }}"), backend)
    with pytest.raises(ix.LimitError, match="Timed out"), time_limit(0.1):
        runtime.run({"x0": np.ones((1500, 1500), np.float32)}, ("x100",))
    x = np.ones((20, 20), np.float32)
    assert_same(runtime.run({"x0": x}, ("x100",))[0], x)


@backends
@pytest.mark.parametrize(
    "settings",
    [{"precision": "float64"}, {"device": "nowhere"}, {"options": {"no_such_option": 1}}],
)
def test_a_setting_that_cannot_be_honoured_is_refused(backend, settings):
    with pytest.raises(ix.Error, match=r"(?i)float64|nowhere|no_such_option"):
        opened(node_model("Relu", X)[0], backend, **settings)


@backends
def test_empty_inputs_never_abort_the_process(backend):
    script = f"""
import executor as ex, interchange as ix
from tests.support.graphs import recurrent_model
for op_type in ("LSTM", "GRU", "RNN"):
    for steps, batch in ((0, 2), (2, 0), (0, 0)):
        model, feeds = recurrent_model(op_type, steps, batch)
        try:
            assert not any(y.any() for y in ex.Session(model, {backend!r}).run(feeds).values())
        except ix.ExecutionError as error:
            assert str(error).startswith(f"node ({{op_type}}): its input is an empty"), error
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@backends
def test_weights_in_external_data_reach_the_runtime(backend, tmp_path, monkeypatch):
    weight = np.arange(3000, dtype=np.float32).reshape(3, -1)
    model, feeds = node_model("MatMul", X, weight, constants=[1])
    monkeypatch.setattr(writing, "MOST_EMBEDDED_BYTES", 1000)  # Stands in for 2 GiB.
    assert_same(ex.Session(model, backend).run(feeds)["y0"], X @ weight)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    assert_same(ex.Session(tmp_path / "m.onnx", backend).run(feeds)["y0"], X @ weight)


def test_too_new_a_model_is_explained():
    model, _ = node_model("Relu", X, opset=onnx.defs.onnx_opset_version())
    with pytest.raises(ix.ModelError, match=r"uses opset \d+ of ai.onnx, and onnxruntime"):
        opened(model, "cpu")
    model, _ = node_model("Relu", X)
    model = as_model(model)
    model.ir_version = 99
    with pytest.raises(ix.ModelError, match="IR version 99, and onnxruntime"):
        find_backend("cpu")(model, Settings())


def test_a_missing_kernel_names_the_node():
    with pytest.raises(ix.ExecutionError, match=r"^node \(Erf-13\): .* no kernel"):
        opened(node_model("Erf", X.astype(np.float64))[0], "cpu")


def test_an_unused_import_does_not_get_the_model_refused():
    model, feeds = node_model("Neg", X)
    model.opset_import.add(domain="com.microsoft", version=99)
    assert_same(opened(model, "cpu").run(feeds, ("y0",))[0], -X)


def test_the_optimization_level_reaches_onnxruntime():
    # Its optimiser merges two quantisations, which changes the result.
    model = parse("""g (float[3] x) => (float[3] y) <float s = {1}, float t = {0.01},
        int8 z = {0}> {
        a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z)
        c = QuantizeLinear(b, t, z) y = DequantizeLinear(c, t, z) }""")
    feeds = {"x": np.float32([0.3, 0.6, -0.4])}
    for level, optimize in (("none", False), ("all", True)):
        session = ex.Session(model, "CPUExecutionProvider", options={"optimization": level})
        assert_same(session.run(feeds)["y"], run_onnxruntime(model, feeds, optimize=optimize)[0])


def test_scatter_loses_no_update_on_several_threads():
    count = 200_000
    arrays = np.zeros(1, np.float32), np.zeros((count, 1), np.int64), np.ones(count, np.float32)
    model, feeds = node_model("ScatterND", *arrays, reduction="add")
    assert ex.Session(model, "cpu", threads=4).run(feeds)["y0"] == count


@pytest.mark.peers
@pytest.mark.parametrize("op_type", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_openvino_honours_lengths_with_dynamic_shapes(op_type, direction):
    model, feeds = recurrent_model(op_type, 5, 3, lengths=[4, 2, 5], direction=direction)
    results = ex.Session(model, "openvino").run(feeds).values()
    for actual, expected in zip(results, run_onnxruntime(model, feeds), strict=True):
        assert_same(actual, expected)


@pytest.mark.peers
def test_openvino_computes_in_float32_and_says_so():
    description = opened(node_model("Relu", X)[0], "openvino").describe()
    assert (description.provider, description.precision) == ("CPU", "float32")


@pytest.mark.peers
def test_openvino_refuses_integers_that_it_would_wrap():
    model, feeds = node_model("Neg", np.array([2**40]))
    with pytest.raises(ix.InputError, match="beyond 32 bits"):
        ex.Session(model, "openvino").run(feeds)


@backends
@pytest.mark.parametrize("named", [False, True])
def test_compiling_leaves_the_model_as_it_is(backend, named):
    for proto, _ in (node_model("Relu", X), recurrent_model("LSTM", 5, 3)):
        proto.graph.node[0].name = "node" * named
        model = as_model(proto)
        before = ix.to_proto(model)
        find_backend(backend)(model, Settings())
        assert ix.to_proto(model) == before
