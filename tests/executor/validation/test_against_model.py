"""A model against a second model, saved outputs or a function."""

import copy
import json
import pickle
import warnings

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.testing import assert_agree
from executor.validation.report import from_dict
from tests.support import rewritten
from tests.support.graphs import blamed, branching, noted, parse, perceptron, with_weights
from tests.support.mutations import renamed
from tests.support.nodes import run_onnxruntime

X = {"x": np.random.default_rng(1).normal(size=(3, 8)).astype(np.float32)}


def change_operator(model):
    model.graph.node[2].op_type = "Softsign"


def change_attribute(model):
    model.graph.node[4].attribute[0].f = 0.1001


def change_one_weight(model):
    weight = onnx.numpy_helper.to_array(model.graph.initializer[2]).copy()
    weight[3, 5] += 0.01
    model.graph.initializer[2].raw_data = weight.tobytes()


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize(
    ("change", "node", "explanation"),
    [
        (change_operator, "squash", "the operator was Tanh"),
        (change_attribute, "leak", "alpha was 0.1"),
        (change_one_weight, "second", "w2"),
    ],
)
def test_the_changed_node_is_the_only_fault(change, node, explanation, rename):
    other = perceptron()
    change(other)
    (fault,) = ex.compare(perceptron(), renamed(other) if rename else other).faults
    assert (fault.node, fault.backend, fault.cause) == (node, "other", "model")
    assert rename or explanation in fault.message


@pytest.mark.parametrize(("branch", "node"), [(0, "sine"), (1, "cosine")])
def test_a_change_in_either_branch_is_found(branch, node):
    other = branching()
    inner = other.graph.node[1].attribute[branch].g.node[1]
    (inner.attribute[0].g.node[1] if branch else inner).op_type = "Atan"
    assert blamed(ex.compare(branching(), other)) == [(node, "model")]


def test_a_change_that_makes_a_later_node_fail_is_found():
    other = perceptron()
    other.graph.node[2].op_type = "Transpose"
    assert blamed(ex.compare(perceptron(), other)) == [("squash", "model")]


def test_feeds_that_the_first_model_fails_on_are_an_error():
    text = "g (int64[n] ids) => (float[n,2] y) { [lookup] y = Gather(table, ids) }"
    model = with_weights(parse(text), table=(5, 2))
    with pytest.raises(ix.ExecutionError, match="lookup"):
        ex.compare(model, model, feeds={"ids": [5]})


def test_names_that_mean_something_else_raise_no_alarm():
    first = parse("g (float[n,4] x) => (float[n,4] y) { t = Neg(x) u = Abs(t) y = Sqrt(u) }")
    second = parse("g (float[n,4] in) => (float[n,4] out) { t = Abs(in) out = Sqrt(t) }")
    assert ex.compare(first, second).ok


def test_changes_that_cancel_are_no_fault():
    text = (
        "g (float[n] x) => (float[n] y) <float k = {K}> { a = Mul(x, k) b = Relu(a) y = Div(b, k) }"
    )
    report = ex.compare(parse(text.replace("K", "2")), parse(text.replace("K", "3")))
    assert (report.faults, len(noted(report, "equivalent"))) == ([], 1)


def test_an_optimised_copy_agrees_and_a_quantised_one_is_ranked(tmp_path):
    model = perceptron()
    outlier = onnx.numpy_helper.to_array(model.graph.initializer[2]).copy()
    outlier[0, 0] = 30  # It spoils the scale of this one layer.
    model.graph.initializer[2].raw_data = outlier.tobytes()
    onnx.save(model, source := tmp_path / "model.onnx")
    rewritten.optimized(source, tmp_path / "optimized.onnx")
    assert ex.compare(source, tmp_path / "optimized.onnx").ok
    rewritten.dynamically_quantized(source, tmp_path / "quantized.onnx")
    report = ex.compare(source, tmp_path / "quantized.onnx", backends=[])
    assert [fault.output for fault in report.faults] == ["a", "d", "f"]
    worst = report.ranking()[0]
    assert worst.output == "d"
    assert 0.99 < worst.cosine < 1
    assert ex.compare(source, tmp_path / "quantized.onnx", backends=[], rtol=0.5, atol=1).ok


@pytest.mark.parametrize("layout", ["QOperator", "QDQ"])
def test_no_layer_of_a_quantised_copy_is_measured_against_the_wrong_tensor(layout, tmp_path):
    text = """g (int64[n] ids) => (float[8,4] y) {
        rows = Gather(table, ids)
        columns = Transpose(rows)
        product = MatMul(columns, w)
        active = Relu(product)
        y = MatMul(active, v)
    }"""
    model = with_weights(parse(text), table=(6, 8), w=(6, 8), v=(8, 4))
    onnx.save(model, source := tmp_path / "model.onnx")
    feeds = {"ids": np.arange(6)}
    rewritten.statically_quantized(source, tmp_path / "quantized.onnx", feeds, layout)
    report = ex.compare(source, tmp_path / "quantized.onnx", feeds=feeds, backends=[])
    assert report.ranking()[0].snr_db > 30  # Eight bits give about 40 dB.


def test_signal_to_noise_ratio_and_cosine():
    text = "g (float[2] x) => (float[2] y) <float[2] w = {W}> { y = Mul(x, w) }"
    models = [parse(text.replace("W", weights)) for weights in ("3, 4", "3, 4.5")]
    (row,) = ex.compare(*models, feeds={"x": [1, 1]}).ranking()
    assert row.snr_db == pytest.approx(20)
    assert row.cosine == pytest.approx(27 / 5 / np.hypot(3, 4.5))


@pytest.mark.parametrize(("high", "faults"), [(2, []), (900, [("square", "model")])])
def test_a_half_precision_copy_is_held_to_its_own_precision(high, faults):
    text = "g (TYPE[n,8] x) => (TYPE[n,8] y) { [square] a = Mul(x, x) y = Sqrt(a) }"
    models = [parse(text.replace("TYPE", name)) for name in ("float", "float16")]
    report = ex.compare(*models, ranges={"x": (1, high)}, backends=[])
    assert blamed(report) == faults


@pytest.mark.parametrize(("operator", "ok"), [("Neg", False), ("Reciprocal", True)])
def test_a_second_model_that_only_a_backend_runs_is_compared_by_its_outputs(operator, ok):
    text = "g (float[n,1,1] x) => (float[n,1,1] y) { y = OP(x) }"
    first, second = (parse(text.replace("OP", op)) for op in (operator, "com.microsoft.Inverse"))
    second.opset_import.add(domain="com.microsoft", version=1)
    report = ex.compare(first, second)
    assert (report.ok, noted(report, "unchecked")) == (ok, [""])


def test_models_with_other_inputs_are_refused():
    other = parse("g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }")
    with pytest.raises(ix.InputError, match="inputs do not match"):
        ex.compare(perceptron(), other)


def test_saved_outputs_can_be_one_side(tmp_path):
    (y,) = run_onnxruntime(perceptron(), X)
    np.savez(tmp_path / "y.npz", y=y)
    for expected in ({"y": y}, [y], y.astype(np.float64), tmp_path / "y.npz"):
        assert ex.compare(perceptron(), expected, feeds=X).ok
    (fault,) = ex.compare(perceptron(), feeds=X, expected={"y": y * 1.01}).faults
    assert (fault.output, fault.backend) == ("y", "expected")
    with pytest.raises(ix.FileError, match="without output_0"):
        ex.compare(perceptron(), feeds=X, expected=tmp_path)
    with pytest.raises(ix.InputError, match="need their feeds"):
        ex.compare(perceptron(), expected={"y": y})


def test_a_function_can_be_one_side():
    model = parse("g (float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    for function in (lambda b, a: a - b, lambda p, q: (p - q,), lambda f: {"y": f["a"] - f["b"]}):
        assert_agree(model, function)
    assert_agree(model, ex.Session(model).run)
    with pytest.raises(AssertionError, match=r"FAILED: 1 fault, at y \(Sub\)"):
        assert_agree(model, np.add)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (lambda a, b: a, {}, "cannot take the model's inputs, 'x'"),
        (lambda x, lengths: x, {}, "missing a required argument: 'lengths'"),
        (lambda x: None, {}, "gives no output"),
        (None, {"expected": {}}, "gives no output"),
        (np.tanh, {"expected": {"y": 0}}, "Leave out `expected`"),
    ],
)
def test_an_unusable_expected_side_is_an_error(other, options, message):
    with pytest.raises(ix.InputError, match=message):
        ex.compare(perceptron(), other, feeds=X, backends=[], **options)


def test_a_session_is_not_taken_for_saved_outputs():
    with pytest.raises(ix.InputError, match="name it in `backends`"):
        ex.compare(perceptron(), ex.Session(perceptron()))


def test_a_report_with_faults_can_be_sent_to_another_process(tmp_path):
    other = perceptron()
    change_operator(other)
    report = ex.compare(perceptron(), other, backends=[])
    assert pickle.loads(pickle.dumps(report)) == report
    assert copy.deepcopy(report).write_repro(tmp_path / "repro") == report.faults[0]


@pytest.mark.peers
def test_a_torch_module_can_be_one_side():
    import torch

    model = with_weights(parse("g (float[n,8] x) => (float[n,4] y) { y = MatMul(x, w) }"), w=(8, 4))
    module = torch.nn.Linear(8, 4, bias=False)
    assert not ex.compare(model, module).ok
    module.weight.data = torch.tensor(onnx.numpy_helper.to_array(model.graph.initializer[0]).T)
    report = ex.compare(model, module)
    assert (report.ok, report.notes) == (True, [])
    dropping = torch.nn.Sequential(module, torch.nn.Dropout())
    assert "training mode" in str(ex.compare(model, dropping))
    with warnings.catch_warnings(action="ignore"):  # Tracing is deprecated, but still in use.
        traced = torch.jit.trace(module, torch.ones(1, 8))
    assert ex.compare(model, traced).ok


def test_causes_and_kinds_behave_as_their_strings():
    other = perceptron()
    change_operator(other)
    other.graph.output.add(name="a")
    report = ex.compare(perceptron(), other, backends=[])
    stored = json.loads(json.dumps(document := report.to_dict()))
    for same in (report, pickle.loads(pickle.dumps(report)), from_dict(stored)):
        words = [same.faults[0].cause, same.notes[0].kind]
        assert set(words) == {"model", "unchecked"}
        assert f"{words} {words[0]}" == "['model', 'unchecked'] model"
    assert type(document["faults"][0]["cause"]) is type(document["notes"][0]["kind"]) is str


@pytest.mark.parametrize("name", ["/block/Sin", "sine"])
def test_a_node_that_keeps_its_name_is_blamed_however_its_exporter_spells_names(name):
    text = "g (float[n,4] x) => (float[n,4] y) { %s b = Sin(e) c = Mul(b, b) y = %s }"
    first = parse(text.replace("Sin(e)", "Sin(x)") % ("", "Add(b, c)"))
    second = parse(text.replace("Mul(b, b)", "Identity(b)") % ("e = Neg(x)", "Sum(b, c)"))
    first.graph.node[0].name = second.graph.node[1].name = name
    assert ex.compare(first, second, backends=[]).faults[0].node == name


def test_large_weights_are_widened_as_they_are_used():
    def model(w):
        x = ix.input("x", "float32", ["n", 256])
        return ix.build({"y": ix.relu(x @ ix.parameter(w, "w"))})

    w = np.random.default_rng(0).normal(size=(256, 256)).astype("f")
    assert ex.compare(model(w), model(w)).ok
    assert ex.compare(model(w), model(w.T.copy())).faults[0].op_type in ("MatMul", "Gemm")
