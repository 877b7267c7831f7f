"""Past a limit comes a quick refusal. Time is only bounded loosely here, never measured."""

import gzip
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import executor as ex
import interchange as ix
from executor.timeouts import within_deadline
from interchange.files import as_model
from interchange.files.arrays import read_arrays
from interchange.limits import current_limits
from tests.support.processes import finish, posix_only, start_python
from tests.support.sample_models import endless_loop, linear, parse

COUNTED_LOOP = """g (int64 n, float x) => (float y) {
    y = Loop(n, "", x) <body = step (int64 i, bool c, float s) => (bool more, float t) {
        more = Identity(c)
        t = Neg(s)
    }>
}"""
FILL = "g (int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }"


def calls(depth, *, fan_out=1, last="Neg"):
    """Functions of which each calls the next `fan_out` times."""
    text = "g (float x) => (float y) { y = local.F0(x) }"
    for level in range(depth):
        callee = f"local.F{level + 1}" if level + 1 < depth else last
        nodes = " ".join(f"v{i + 1} = {callee}(v{i})" for i in range(fan_out))
        text += f'<domain: "local", opset_import: ["": 18, "local": 1]> F{level} (v0) => '
        text += f"(v{fan_out}) {{ {nodes} }}"
    return parse(text)


def branches(depth):
    model = parse("g (bool c, float x) => (float y) {}")
    graph, output = model.graph, "y"
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[output])
        output = f"y{level}"
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.name = name
            graph.output.append(helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, []))
        node.attribute[0].g.node.add(op_type="Abs", input=["x"], output=[output])
    graph.node.add(op_type="Neg", input=["x"], output=[output])
    return model


def test_limits_are_set_and_restored():
    before = current_limits()
    with ix.set_limits(loop_trips=5):
        assert current_limits().loop_trips == 5
    assert current_limits() == before
    with pytest.raises(ix.InputError, match="Did you mean 'loop_trips'"):
        ix.set_limits(loop_trip=5)
    with pytest.raises(ix.InputError, match="positive integer"):
        ix.set_limits(nesting=0)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_trips_and_sizes_are_allowed_up_to_the_limit(backend):
    loop, fill = (ex.Session(parse(text), backend) for text in (COUNTED_LOOP, FILL))
    with ix.set_limits(loop_trips=5, tensor_bytes=400):
        assert loop.run({"n": 5, "x": 1})["y"] == -1
        assert fill.run({"size": [100]})["y"].shape == (100,)
        with pytest.raises(ix.LimitError, match=r"limit of 5.*--limit loop_trips=N"):
            loop.run({"n": 6, "x": 1})
        with pytest.raises(ix.LimitError, match=r"float32\[101\].*--limit tensor_bytes=N"):
            fill.run({"size": [101]})


def test_the_reference_counts_the_trips_of_any_loop():
    with ix.set_limits(loop_trips=100), pytest.raises(ix.LimitError, match="loop_trips"):
        ex.Session(endless_loop(), "reference").run({"x": 1})


def test_nesting_is_allowed_up_to_the_limit():
    limit = current_limits().nesting
    for make, feeds in ((calls, {"x": 1}), (branches, {"c": True, "x": 1})):
        assert ex.Session(make(limit), "reference").run(feeds)["y"] == -1
        with pytest.raises(ix.LimitError, match="nested"):
            as_model(make(limit + 1))
    with pytest.raises(ix.ModelError, match=r"calls itself.*'F0' -> 'F1' -> 'F0'"):
        as_model(calls(2, last="local.F0"))


def test_decompressed_size_is_limited(tmp_path):
    data = linear().SerializeToString()
    (tmp_path / "m.onnx.gz").write_bytes(gzip.compress(data))
    np.savez_compressed(tmp_path / "x.npz", x=np.zeros(len(data)))
    with ix.set_limits(decompressed_bytes=len(data)):
        assert len(ix.load(tmp_path / "m.onnx.gz").graph) == 2
    with ix.set_limits(decompressed_bytes=len(data) - 1):
        for read, name in ((ix.load, "m.onnx.gz"), (read_arrays, "x.npz")):
            with pytest.raises(ix.LimitError, match="decompressed_bytes"):
                read(tmp_path / name)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_timeout_stops_the_work_and_spares_the_session(backend):
    session = ex.Session(endless_loop(), backend)
    others = set(threading.enumerate())
    with pytest.raises(ix.LimitError, match=r"Timed out after 0\.1 s"):
        session.run({"x": 1}, timeout=0.1)
    for thread in set(threading.enumerate()) - others:
        thread.join(30)
        assert not thread.is_alive()
    assert session.run({"x": -np.inf}, timeout=60)["y"] == np.inf


TIMED = """
import executor as ex, interchange as ix
from tests.support.sample_models import endless_loop
try:
    ex.Session(endless_loop(), "openvino", threads=1).run({"x": 1}, timeout=0.5)
except ix.LimitError:
    print("timed out")
"""


@pytest.mark.peers
def test_a_timeout_holds_on_openvino():
    """In a child, because OpenVINO cannot leave a Loop: it spins until the process ends."""
    assert finish(start_python("-c", TIMED)) == (0, "timed out\n", "")


def test_a_timeout_holds_on_grad():
    with ix.time_limit(1e-9), pytest.raises(ix.LimitError, match="Timed out"):
        ix.grad("example:tagger")


def test_a_timeout_holds_on_work_that_never_checks_it():
    release = threading.Event()
    with ix.time_limit(0.05), ix.time_limit(60), pytest.raises(ix.LimitError, match=r"0\.05 s"):
        within_deadline(lambda: release.wait(60))
    release.set()


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "1"])
def test_a_timeout_is_a_positive_number(seconds):
    with pytest.raises(ix.InputError, match="positive number"):
        ex.Session(parse(FILL)).run({"size": [1]}, timeout=seconds)


CAPPED = """
import resource, sys
import executor as ex, interchange as ix
import onnxruntime
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    for backend in ("reference", "cpu"):
        try:
            ex.Session(path, backend, threads=1).run({})
        except ix.LimitError:
            print("refused")
"""


@posix_only
def test_runaway_models_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    sparse = parse("g () => (float[n] y) { y = Neg(w) }")
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), np.int64([0])
    sparse.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2**33])
    )
    uncounted = parse(COUNTED_LOOP.replace("Loop(n,", 'Loop("",'))
    uncounted.graph.initializer.append(numpy_helper.from_array(np.float32(1), "x"))
    del uncounted.graph.input[:]
    constant = "g () => (float[n] y) <int64[1] size = {5000000000}, float one = {1}> "
    models = [
        parse(constant + "{ y = ConstantOfShape(size) }"),
        parse(constant + "{ y = Expand(one, size) }"),
        parse("g () => (float[n] y) <float a = {0}, float b = {1e12}, float c = {1}> "
              "{ y = Range(a, b, c) }"),
        uncounted,
        sparse,
        calls(40, fan_out=2),
        calls(500),
        branches(40),
    ]  # fmt: skip
    paths = [tmp_path / f"{index}.onnx" for index in range(len(models))]
    for model, path in zip(models, paths, strict=True):
        path.write_bytes(model.SerializeToString())
    assert finish(start_python("-c", CAPPED, *paths)) == (0, "refused\n" * 2 * len(paths), "")


EMPTY = """
import numpy as np
import executor as ex, interchange as ix
from tests.support.nodes import node_model
for cell, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
    for shape in ((0, 1, 2), (1, 0, 2), (0, 0, 2)):
        w = np.ones((1, 2 * gates, 2), np.float32)
        model, feeds = node_model(cell, np.ones(shape, np.float32), w, w, hidden_size=2)
        for size in model.graph.input[0].type.tensor_type.shape.dim[:2]:
            size.Clear()
        for backend in ("reference", "cpu"):
            try:
                assert ex.Session(model, backend).run(feeds)["y0"].size == 0
            except ix.Error as error:
                assert "empty" in str(error), error
print("alive")
"""


def test_an_empty_batch_or_sequence_never_kills_the_process():
    assert finish(start_python("-c", EMPTY)) == (0, "alive\n", "")
