"""I/O binding, and CUDA with and without a device."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest

import executor as ex
import interchange as ix
from executor.runtimes import cuda
from executor.runtimes.base import Settings
from executor.runtimes.registry import find_backend
from interchange.files import as_model
from tests.support.graphs import parse, recurrent_model
from tests.support.nodes import assert_same, node_model, run_onnxruntime

ACCUMULATOR = """g (float[2] x, float[2] state) => (float[2] y, float[2] next)
    { next = Add(state, x) y = Neg(next) }"""


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_state_stays_on_the_device(backend):
    runtime = find_backend(backend)(as_model(parse(ACCUMULATOR)), Settings())
    x = np.float32([1, 10])
    states = [np.zeros(2, np.float32)]
    for step in (1, 2, 3):
        y, state = runtime.run_bound({"x": x, "state": states[-1]}, ("y", "next"), {"next"})
        assert_same(y, -step * x)
        assert state.device_name() == backend
        states.append(state)
    with pytest.raises(ix.ExecutionError):
        runtime.run_bound({"x": x[:1], "state": state}, ("y", "next"), {"next"})
    assert [runtime.to_host(state)[1] for state in states[1:]] == [10, 20, 30]


@pytest.mark.parametrize(
    ("platform", "has_gpu_package", "cause"),
    [
        ("linux", False, "CPU build of"),
        ("win32", True, "installed over each other"),
        ("darwin", False, "macOS has none. Use the 'coreml'"),
    ],
)
def test_a_build_without_cuda_is_named(monkeypatch, platform, has_gpu_package, cause):
    monkeypatch.setattr(cuda, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    monkeypatch.setattr(cuda, "_is_installed", lambda name: has_gpu_package)
    with pytest.raises(ix.BackendError, match=cause):
        ex.Session(parse(ACCUMULATOR), "cuda:1")


def test_a_session_that_fell_back_to_the_cpu_is_refused(monkeypatch):
    real, asked = onnxruntime.InferenceSession, []

    def falling_back(source, options, providers, **keywords):
        asked.extend(providers)
        return real(source, options, ["CPUExecutionProvider"], **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", falling_back)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(cuda, "prepare_cuda", lambda device: None)
    for precision in (None, "tf32"):
        with pytest.raises(ix.BackendError, match="would have run on the CPU"):
            ex.Session(parse(ACCUMULATOR), "cuda:1", precision=precision)
    assert [options for _, options in asked] == [
        {"device_id": "1", "use_tf32": "0"},
        {"device_id": "1", "use_tf32": "1"},
    ]


def with_driver(monkeypatch, version, status=0, missing=()):
    """A build for CUDA 13, on a machine with one device."""

    def setting(value):
        return lambda pointer: setattr(pointer.contents, "value", value) or 0

    driver = SimpleNamespace(
        cuInit=lambda flags: status,
        cuDriverGetVersion=setting(version),
        cuDeviceGetCount=setting(1),
    )
    monkeypatch.setattr(cuda, "_library", lambda name: None if name in missing else driver)
    monkeypatch.setattr(cuda, "missing_libraries", cuda.missing_libraries.__wrapped__)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])


@pytest.mark.parametrize(
    ("version", "status", "cause"),
    [
        (12040, 0, r"too old\. It supports CUDA 12\.4, .* needs CUDA 13"),
        (13000, 803, "does not match its libraries"),
        (13010, 100, "no device was found"),
    ],
)
def test_an_unfit_driver_is_named(monkeypatch, version, status, cause):
    with_driver(monkeypatch, version, status)
    with pytest.raises(ix.BackendError, match=cause):
        ex.Session(parse(ACCUMULATOR), "cuda")


@pytest.mark.parametrize("has_cudnn", [False, True])
def test_a_missing_cudnn_is_named_when_a_node_needs_it(monkeypatch, has_cudnn):
    def fail(*arguments, **keywords):
        raise RuntimeError("running Conv node. Name:'c' Status Message: cuDNN failure")

    with_driver(monkeypatch, 13000, missing=() if has_cudnn else [cuda._CUDNN])
    monkeypatch.setattr(onnxruntime, "InferenceSession", fail)
    with pytest.raises(ix.Error, match=r"c \(Conv\)" if has_cudnn else "Missing library: .*cudnn"):
        ex.Session(parse(ACCUMULATOR), "cuda")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_type_that_numpy_lacks_comes_back_from_the_device(backend, monkeypatch):
    model = parse("g (float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }")
    runtime = find_backend(backend)(as_model(model), Settings())
    (handle,) = runtime.run_bound({"x": np.float32([1.5, -2])}, ("y",), {"y"})
    monkeypatch.setattr(handle, "device_name", lambda: "cuda")
    result = runtime.to_host(handle)
    assert (result.dtype.name, result.tolist()) == ("bfloat16", [1.5, -2])


@pytest.fixture(params=["mocked", pytest.param("cuda", marks=pytest.mark.gpu)])
def lenient_backend(request, monkeypatch):
    """CUDA, or a stand-in whose kernels take any index or length for 0."""
    real = onnxruntime.InferenceSession

    def lenient(source, options, providers, **keywords):
        proto = onnx.ModelProto.FromString(source)
        for node in proto.graph.node:
            if node.op_type in ("Gather", "GRU"):
                node.input[-1] = "zeros"
        proto.graph.node.insert(0, onnx.helper.make_node("Sub", ["n", "n"], ["zeros"]))
        session = real(proto.SerializeToString(), options, ["CPUExecutionProvider"], **keywords)
        session.get_providers = lambda: ["CUDAExecutionProvider"]
        return session

    if request.param == "mocked":
        with_driver(monkeypatch, 13000)
        monkeypatch.setattr(onnxruntime, "InferenceSession", lenient)
    return "cuda"


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize(
    ("node", "good", "bad", "message"),
    [
        ("Gather(x, n)", [-3, 2], [0, 3], "index 3 is out of range for a size of 3"),
        ("Gather <axis = 1> (x, n)", [-2, 1], [-3, 0], "index -3 is out of range"),
        ('GRU <hidden_size = 1> (x, w, w, "", n)', [0, 3], [4, 1], "between 0 and 3.* one is 4"),
        ('GRU <hidden_size = 1> (x, w, w, "", n)', [0, 3], [2, -1], "one is -1"),
    ],
)
def test_cuda_refuses_what_is_out_of_range(lenient_backend, is_bound, node, good, bad, message):
    model = parse(f"""g (float[3, 2, 1] x, int32[2] n) => (y) <float[1, 3, 1] w = {{1, 1, 1}}>
        {{ y = {node} }}""")
    runtime = ex.Session(model, lenient_backend).runtime
    run = partial(runtime.run_bound, keep=()) if is_bound else runtime.run
    x = np.ones((3, 2, 1), np.float32)
    assert len(run({"x": x, "n": np.int32(good)}, ("y",))) == 1
    with pytest.raises(ix.ExecutionError, match=message):
        run({"x": x, "n": np.int32(bad)}, ("y",))


def test_nodes_left_to_the_cpu_are_reported():
    # The CPU build includes this provider, which takes no standard operator.
    runtime = find_backend("azure")(as_model(node_model("Relu", np.float32([1]))[0]), Settings())
    assert runtime.describe().cpu_nodes == ("node (Relu)",)


@pytest.mark.gpu
def test_cuda_keeps_tf32_off():
    a, b = np.random.default_rng(0).normal(size=(2, 256, 256)).astype(np.float32)
    model, feeds = node_model("MatMul", a, b)
    exact = (a.astype(np.float64) @ b).astype(np.float32)
    assert_same(ex.Session(model, "cuda:0").run(feeds)["y0"], exact, atol=2e-4)


@pytest.mark.gpu
def test_cuda_reports_a_node_that_it_leaves_to_the_cpu():
    model, feeds = recurrent_model("LSTM", 5, 3, clip=0.5)
    session = ex.Session(model, "cuda")
    assert "node (LSTM)" in session.describe().cpu_nodes
    assert_same(session.run(feeds)["y0"], run_onnxruntime(model, feeds)[0])


@pytest.mark.gpu
def test_a_device_that_is_not_there_is_named():
    with pytest.raises(ix.BackendError, match="no device cuda:99"):
        ex.Session(parse(ACCUMULATOR), "cuda:99")
