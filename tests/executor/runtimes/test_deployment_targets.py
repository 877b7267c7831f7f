"""onnxruntime-web, WebGPU, OpenCV and tract, each really run, against onnxruntime on the CPU."""

import json

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.graphs import parse
from tests.support.nodes import assert_same

pytestmark = pytest.mark.peers
TARGETS = ["wasm", "webgpu", "opencv", "tract"]


@pytest.fixture(scope="module")
def network():
    draw = np.random.default_rng(0).normal
    x = ix.conv2d(ix.input("x", "float32", ["n", 3, 8, 8]), draw(size=(4, 3, 3, 3)).astype("f"))
    return ix.build(
        {"y": ix.linear(x.relu().mean((2, 3)), draw(size=(5, 4)).astype("f")).softmax(1)}
    )


@pytest.mark.parametrize("backend", TARGETS)
def test_a_network_runs_at_several_sizes(network, backend):
    session, peer = ex.Session(network, backend), ex.Session(network)
    for rows in 1, 3:
        feeds = ex.generate_feeds(network, sizes={"n": rows})
        assert_same(session.run(feeds)["y"], peer.run(feeds)["y"])


@pytest.mark.parametrize("backend", TARGETS)
def test_an_option_that_cannot_be_honoured_is_refused(network, backend):
    with pytest.raises(ix.BackendError, match="float64"):
        ex.Session(network, backend, precision="float64")


def test_webgpu_reports_the_nodes_that_it_leaves_to_the_cpu():
    model = parse("g (float[3,3] x) => (float y) { [near] a = Relu(x) [far] y = Det(a) }")
    assert ex.Session(model, "webgpu").describe().cpu_nodes == ("far (Det)",)
    assert [note.kind for note in ex.compare(model, backends=["webgpu"]).notes] == ["placement"]


def test_a_streams_state_stays_on_the_gpu():
    model = parse("""g (float[1,4] x, float[1,4] h) => (float[1,4] y, float[1,4] h_next) {
        h_next = Add(x, h)  y = Neg(h_next) }""")
    stream = ex.Stream(ex.Session(model, "webgpu"))
    results = [stream.step({"x": np.ones((1, 4), "f")})["y"][0, 0] for _ in range(3)]
    assert (results, stream.state["h"].tolist()) == ([-1, -2, -3], [[3] * 4])
    assert stream._state["h"].device_name() != "cpu"


def test_one_table_tells_how_each_backend_does(capsys):
    assert main(["compare", "example:tagger", "-b", "all"]) == 1
    rows = dict(
        line.split(None, 1) for line in capsys.readouterr().out.split("\n\n")[1].splitlines()
    )
    assert [rows[name] for name in ("cpu", "wasm", "webgpu")] == ["right"] * 3
    assert (rows["opencv"], rows["tract"][:7]) == ("wrong at lstm (LSTM)", "refuses")


@pytest.mark.parametrize("backend", ["openvino", "webgpu", "opencv", "tract"])
def test_each_profiler_finds_the_convolution(network, backend, tmp_path, capsys):
    ix.save(network, path := str(tmp_path / "model.onnx"))
    assert main(["bench", path, "-b", backend, "--profile", "--seconds", "0.05", "--json"]) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert sum(timing["seconds"] for timing in result["profile"]["by_node"]) > 0
    assert any(word in str(result["profile"]).lower() for word in ("conv", "im2col"))


FOLDED = "s = Constant<value_ints = [2, -1]>() z = Reshape(a, s)"
SCANNED = """y, a = Scan(h, x) <num_scan_inputs = 1, body = b (float[n] p, float[n] q)
    => (float[n] r, float[n] o)
    { c = Shape(q) d = Reshape(p, c) e = Expand(d, c) f = Add(e, h) r = Add(f, q) o = Neg(r) }>"""


@pytest.mark.parametrize(
    "rest",
    [f"<float[n,t] a> {{ a = Relu(x) {FOLDED} }}", f"{{ {SCANNED} {FOLDED} }}"],
    ids=["declared wrongly", "with a body"],
)
def test_tract_plans_for_each_set_of_sizes(rest):
    model = parse(f"g (float[t,n] x, float[n] h) => (z) {rest}")
    session, peer = ex.Session(model, "tract"), ex.Session(model, "reference")
    assert "each set of input sizes" in session.describe().provider
    for steps, width in (4, 5), (3, 2), (4, 5):
        x = np.random.default_rng(0).normal(size=(steps, width)).astype("f")
        feeds = {"x": x, "h": x[0]}
        assert_same(session.run(feeds)["z"], peer.run(feeds)["z"])
