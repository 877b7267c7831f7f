"""Repaired files, on stock runtimes and against values that do not come from the reference."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.graphs import parse

CASES = Path(__file__).parents[2] / "cases"
ON_CPU = [
    "conv_same_upper_dilated",
    "gru_batch_major_initial_state",
    "lstm_batch_major_bidirectional",
    "opt_two_quantize_pairs",
    "reduce_sum_int64_exact",
    "slice_backward_end_int_max_is_empty",
]
DILATED = 'Conv <auto_pad = "SAME_UPPER", dilations = [2]>'


def stock(model, feeds):
    return onnxruntime.InferenceSession(ix.to_proto(model).SerializeToString()).run(None, feeds)


def tensors(case, side):
    paths = sorted((CASES / case / "test_data_set_0").glob(f"{side}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def assert_repaired(case, backend, run):
    result = ex.repair(CASES / case, backend)
    assert result.report.ok, result.report
    ports = [
        (v.name, v.dtype)
        for side in ("inputs", "outputs")
        for v in getattr(result.model.graph, side)
    ]
    graph = ix.load(CASES / case / "model.onnx").graph
    assert ports == [(v.name, v.dtype) for v in (*graph.inputs, *graph.outputs)]
    feeds = dict(zip((v.name for v in graph.inputs), tensors(case, "input"), strict=False))
    for found, right in zip(run(result.model, feeds), tensors(case, "output"), strict=True):
        np.testing.assert_allclose(found, right, rtol=1e-4 * (right.dtype.kind == "f"), atol=1e-5)
    onnx.checker.check_model(ix.to_proto(result.model), full_check=True)
    return result


@pytest.mark.parametrize("case", ON_CPU)
def test_what_onnxruntime_gets_wrong_is_repaired(case):
    (change,) = assert_repaired(case, "cpu", stock).changes
    assert change.seconds_after > 0


@pytest.mark.peers
@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir() if path.is_dir()))
def test_every_case_is_right_on_openvino_afterwards(case):
    import openvino

    def run(model, feeds):
        core = openvino.Core()
        read = core.read_model(ix.to_proto(model).SerializeToString())
        return core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(
            feeds
        ).to_tuple()

    if not ex.compare(CASES / case, backends=["openvino"]).ok:
        assert assert_repaired(case, "openvino", run).changes


@pytest.mark.peers
@pytest.mark.parametrize("backends", [["openvino"], ["opencv"], ["cpu", "opencv", "openvino"]])
def test_the_ragged_tagger_is_repaired(backends):
    assert not ex.compare("example:tagger", backends=backends).ok
    result = ex.repair("example:tagger", backends)
    assert result.report.ok, result.report
    feeds = ex.generate_feeds("example:tagger", sizes={"batch": 6, "time": 30}, seed=9)
    for backend in backends:
        found = ex.Session(result.model, backend, options={"workarounds": False}).run(feeds)
        np.testing.assert_allclose(found["logits"], stock("example:tagger", feeds)[0], atol=1e-3)


@pytest.mark.peers
def test_the_taggers_gradient_is_repaired_for_tract():
    model = ix.grad("example:tagger")
    result = ex.repair(model, "tract")
    assert result.report.ok, result.report
    feeds = ex.generate_feeds(model, sizes={"batch": 6, "time": 30}, seed=9)
    found = ex.Session(result.model, "tract").run(feeds).values()
    for ours, right in zip(found, stock(model, feeds), strict=True):
        np.testing.assert_allclose(ours, right, rtol=1e-3, atol=1e-3)


def test_a_healthy_model_is_left_as_it_is():
    result = ex.repair("example:tagger")
    assert (result.report.ok, result.changes) == (True, [])
    assert ix.to_proto(result.model) == ix.to_proto("example:tagger")


def test_only_the_faulty_nodes_change_also_inside_a_branch():
    model = parse(f"""g (float[n,1,t] x, bool c) => (float[n,1,t] y)
        <float[1,1,3] w = {{1, 2, 4}}> {{
        [first] r = Neg(x)  [outer] a = {DILATED} (r, w)
        [choice] y = If (c) <then_branch = t () => (z) {{ [inner] z = {DILATED} (a, w) }},
                             else_branch = e () => (v) {{ [other] v = Neg(a) }}>
    }}""")
    result = ex.repair(model)
    assert result.report.ok
    assert sorted(name for c in result.changes for name in c.nodes) == [
        "inner (Conv)",
        "outer (Conv)",
    ]
    assert ix.to_proto(result.model).graph.node[0] == ix.to_proto(model).graph.node[0]
    x = np.arange(7, dtype="f")
    once = np.correlate(np.pad(-x, 2), [1, 0, 2, 0, 4])
    found = stock(result.model, {"x": x[None, None], "c": np.array(True)})[0]
    np.testing.assert_allclose(found.ravel(), np.correlate(np.pad(once, 2), [1, 0, 2, 0, 4]))


def test_names_imports_and_declared_shapes_are_mended(tmp_path):
    model = parse("""g (float[n,2] x) => (float[n,5] y) {
        [same] t = Neg(x)  [same] t = ai.onnx.ml.Scaler <offset = [0.0], scale = [2.0]> (t)
        y = Exp(t)
    }""")
    model.opset_import.sort(key=lambda entry: entry.domain)
    del model.opset_import[1:]
    onnx.save(model, tmp_path / "broken.onnx")
    for given in model, tmp_path / "broken.onnx":
        result = ex.repair(given)
        assert (result.report.ok, len(result.changes)) == (True, 4)
        onnx.checker.check_model(ix.to_proto(result.model), full_check=True)
        x = np.float32([[0, 1]])
        np.testing.assert_allclose(stock(result.model, {"x": x})[0], np.exp(-2 * x), rtol=1e-6)


def test_an_opset_that_is_too_new_is_lowered():
    model = parse("g (float[n,2] x) => (float[n,2] y) { y = Tanh(x) }")
    model.opset_import[0].version, model.ir_version = (
        onnx.defs.onnx_opset_version(),
        onnx.IR_VERSION,
    )
    result = ex.repair(model)
    assert result.report.ok
    assert bool(result.changes) == (not ex.compare(model).ok)
    np.testing.assert_allclose(
        stock(result.model, {"x": np.ones((1, 2), "f")})[0], np.tanh(1), 1e-6
    )


@pytest.mark.parametrize("size", [1, 2])
def test_a_baked_batch_size_is_freed(size):
    token = ", ".join(["7"] * size * 4)
    model = parse(f"""g (float[batch,3,4] x) => (float[batch,16] y)
        <int64[3] heads = {{4, {2 * size}, 2}}, int64[3] back = {{4, {size}, 4}},
         int64[2] flat = {{{size}, -1}}, float[{size},1,4] token = {{{token}}}> {{
        j = Concat <axis = 1> (token, x)  t = Transpose <perm = [1, 0, 2]> (j)
        h = Reshape(t, heads)  s = Softmax(h)  b = Reshape(s, back)
        u = Transpose <perm = [1, 0, 2]> (b)  y = Reshape(u, flat)
    }}""")
    result = ex.repair(model)
    assert result.report.ok, result.report
    x = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("f")
    powers = np.exp(np.concatenate([np.full((5, 1, 4), 7), x], 1).reshape(5, 8, 2))
    right = (powers / powers.sum(2, keepdims=True)).reshape(5, 16)
    np.testing.assert_allclose(stock(result.model, {"x": x})[0], right, rtol=1e-5)


def test_a_batch_that_is_silently_folded_into_one_row_is_freed():
    model = parse("""g (float[batch,2,3] x) => (float[batch,6] y) <int64[2] to = {1, -1}> {
        f = Reshape(x, to)  y = Softmax(f) }""")
    assert [(f.op_type, f.cause) for f in ex.compare(model).faults] == [("Reshape", "size")]
    found = stock(ex.repair(model).model, {"x": np.zeros((4, 2, 3), "f")})[0]
    np.testing.assert_allclose(found, np.full((4, 6), 1 / 6))


def test_a_baked_size_that_nothing_can_verify_is_left_and_listed():
    model = parse("""g (float[2,time] x) => (float[2,2,2] y) <int64[3] to = {2, 2, 2}> {
        y = Reshape(x, to) }""")
    result = ex.repair(model)
    assert (result.changes, [fault.cause for fault in result.report.faults]) == ([], ["size"])


def test_the_command_writes_the_model_and_a_repro_of_what_is_left(tmp_path, capsys):
    out = str(tmp_path / "out.onnx")
    assert main(["repair", str(CASES / ON_CPU[0]), "-o", out]) == 0
    assert "with explicit pads" in capsys.readouterr().out
    assert main(["compare", out]) == 0
    onnx.save(parse("g (double[3,3] x) => (double y) { y = Det(x) }"), tmp_path / "det.onnx")
    capsys.readouterr()
    assert main(["repair", str(tmp_path / "det.onnx"), "-o", out, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["report"]["faults"][0]["op_type"] == "Det"
    assert main(["compare", str(tmp_path / "out.repro")]) == 1
