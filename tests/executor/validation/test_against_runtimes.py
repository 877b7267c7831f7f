"""The verdict on backends: no miss, no false alarm, and the right node."""

import tracemalloc

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.validation.against_runtimes import replay
from tests.support.folders import scores, text_folder
from tests.support.graphs import (
    blamed,
    branching,
    noted,
    parse,
    perceptron,
    recurrent_model,
    with_weights,
)
from tests.support.nodes import node_model


@pytest.mark.parametrize("model", [perceptron, branching])
def test_a_healthy_model_passes_and_is_not_modified(model):
    proto = model()
    report = ex.compare(proto)
    assert (report.faults, report.notes) == ([], [])
    assert report.backends["cpu"].provider == "CPUExecutionProvider"
    assert proto == model()


def test_only_the_node_that_adds_the_error_is_blamed(compare_faulty):
    (fault,) = compare_faulty(perceptron(), "Tanh").faults
    assert (fault.node, fault.output, fault.op_type) == ("squash", "c", "Tanh")
    assert (fault.backend, fault.cause) == ("faulty", "kernel")


def test_faults_come_in_graph_order(compare_faulty):
    faults = compare_faulty(perceptron(), "MatMul", "nan").faults
    assert [fault.node for fault in faults] == ["first", "second", "third"]


@pytest.mark.parametrize(
    ("op", "node", "scope"),
    [("Sin", "sine", "choice.then_branch"), ("Cos", "cosine", "choice.else_branch/repeat.body")],
)
def test_a_fault_is_found_inside_a_body(compare_faulty, op, node, scope):
    assert [(f.node, f.scope) for f in compare_faulty(branching(), op).faults] == [(node, scope)]


def test_a_fault_is_found_inside_scan_and_functions(compare_faulty):
    model = parse("""g (float[time,4] x, float[4] h) => (float[4] y) {
        y = Scan <num_scan_inputs = 1, body = b (float[4] s, float[4] t) => (float[4] u)
            { u = local.cell(s, t) }> (h, x) }
        <domain: "local", opset_import: ["": 17]> cell (a, b) => (c)
        { m = Add(a, b) c = Tanh(m) }""")
    model.opset_import.add(domain="local", version=1)
    assert [fault.op_type for fault in compare_faulty(model, "Tanh").faults] == ["Tanh"]


def test_a_mask_of_huge_numbers_does_not_widen_the_tolerance(compare_faulty):
    model = parse("""g (float[4] x) => (float[4] y) <float[4] m = {0, 0, -3.4e38, -3.4e38}>
        { y = Sum(x, m) }""")
    assert blamed(compare_faulty(model, "Sum", feeds={"x": [1, 2, 3, 4]})) == [("y", "kernel")]


@pytest.mark.parametrize(
    ("model", "op", "after", "group"),
    [
        (perceptron, "LeakyRelu", "MatMul", ("second (MatMul)", "leak (LeakyRelu)")),
        (branching, "Add", "Cos", ("cosine (Cos)", "grow (Add)")),
    ],
)
def test_a_bad_fusion_is_narrowed_to_its_nodes(compare_faulty, model, op, after, group):
    (fault,) = compare_faulty(model(), op, after=after).faults
    assert (fault.cause, fault.op_type, fault.nodes) == ("optimizer", op, group)


@pytest.mark.parametrize(("fault", "cause"), [("crash", "crash"), ("refuse", "refusal")])
def test_a_runtime_that_gives_no_result_is_a_finding(compare_faulty, fault, cause):
    steps = "y = Sin(x)" if fault == "crash" else "a = Neg(x) y = Sin(a) z = Neg(y)"
    model = parse(f"g (float[3] x) => (float[3] y) {{ {steps} }}")
    feeds = {"x": [1, 2, 3]} if fault == "crash" else None  # Each crash costs a new process.
    assert blamed(compare_faulty(model, "Sin", fault, feeds=feeds)) == [("y", cause)]


def test_a_node_is_not_blamed_for_a_process_that_another_has_corrupted(compare_faulty):
    model = parse("g (float[3] x) => (float[3] y) { a = Cos(x) y = Neg(a) }")
    (fault,) = compare_faulty(model, "Cos", "corrupt", feeds={"x": [1, 2, 3]}).faults
    assert (fault.cause, fault.nodes) == ("crash", ("a (Cos)", "y (Neg)"))


def test_a_refusal_of_a_group_is_narrowed(compare_faulty):
    (fault,) = compare_faulty(perceptron(), "Tanh", "refuse", after="Add").faults
    assert (fault.cause, fault.nodes) == ("refusal", ("bias (Add)", "squash (Tanh)"))


def test_too_new_an_opset_is_one_finding():
    model = perceptron()
    model.opset_import[0].version = onnx.defs.onnx_opset_version()
    (fault,) = ex.compare(model).faults
    assert fault.cause == "refusal"
    assert "uses opset" in fault.message


def test_an_unusable_backend_is_an_error():
    with pytest.raises(ix.BackendError, match="Did you mean 'cpu'"):
        ex.compare(perceptron(), backends=["cpuu"])


@pytest.mark.parametrize("sides", [{}, {"backends": [], "expected": {"y": [5]}}])
def test_a_model_that_fails_in_float64_says_so(sides):
    # Only float32 rounds the index to 0, which is within the table.
    model = parse("""g (float[1] x, float[1] big) => (float[1] y) <float[2] table = {5, 6}>
        { s = Add(x, big) d = Sub(s, big) i = Cast <to = 7> (d) y = Gather(table, i) }""")
    report = ex.compare(model, feeds={"x": [3], "big": [1e8]}, **sides)
    assert (report.faults, noted(report, "unchecked")) == ([], ["float64"])
    assert "Gather" in str(report)


def test_nodes_that_fail_in_float64_say_so(compare_faulty, monkeypatch):
    class Failing(replay.Reference):
        def exact(self, feeds):
            raise ix.ExecutionError("no float64 here")

    monkeypatch.setattr(replay, "Reference", Failing)
    report = compare_faulty(perceptron(), "Tanh")
    assert [fault.node for fault in report.faults] == ["squash"]
    assert noted(report, "unchecked") == ["float64"]


def test_a_threshold_is_ill_conditioned_and_no_fault(compare_faulty):
    model = parse("""g (float[n] x, float[n] limit) => (float[n] y)
        { s = Sin(x) [threshold] above = Greater(s, limit) y = Cast <to = 1> (above) }""")
    x = np.random.default_rng(0).uniform(0, 1, 50).astype(np.float32)
    report = compare_faulty(model, "Sin", "ulp", feeds={"x": x, "limit": np.sin(x)})
    assert (report.faults, noted(report, "ill-conditioned")) == ([], ["threshold"])


def test_cancellation_is_no_fault_but_does_not_hide_one(compare_faulty):
    model = parse("""g (float[64,64] x) => (float[64,64] y) <float big = {30000.3}>
        { a = Add(x, big) b = Sub(a, big) y = Sin(b) }""")
    assert compare_faulty(model, "Add", "ulp").ok
    assert blamed(compare_faulty(model, "Sin")) == [("y", "kernel")]


def test_explicit_tolerances_replace_the_derived_ones(compare_faulty):
    assert compare_faulty(perceptron(), "Tanh", rtol=0.05).ok
    assert compare_faulty(perceptron(), "Tanh", atol=0.01).ok
    assert not compare_faulty(perceptron(), "Tanh", "ulp", rtol=0, atol=0).ok
    with pytest.raises(ix.InputError, match="rtol"):
        ex.compare(perceptron(), rtol=-1)


def test_tolerances_follow_the_element_type(compare_faulty):
    text = "g (TYPE[64] x) => (TYPE[64] y) { y = Sin(x) }"
    verdicts = [
        compare_faulty(parse(text.replace("TYPE", t)), "Sin").ok for t in ("float16", "float")
    ]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        node_model("ReduceMax", np.float32([[1, np.nan], [np.nan, 1]]), [1], constants=[1]),
        node_model("Cast", np.float32([0.7, -0.7, 99]), opset=21, to=onnx.TensorProto.INT4),
    ],
    ids=["nan", "cast"],
)
def test_what_the_specification_leaves_open_is_no_fault(model, feeds):
    report = ex.compare(model, feeds=feeds)
    assert (report.faults, noted(report, "unspecified")) == ([], ["node"])


def test_a_masked_score_may_be_the_lowest_number():
    q = np.random.default_rng(0).normal(size=(1, 1, 2, 2)).astype(np.float32)
    inputs = q, q, q, np.tri(2, dtype=bool), q[:, :, :0], q[:, :, :0]
    model, feeds = node_model("Attention", *inputs, opset=23, outputs=4, qk_matmul_output_mode=2)
    report = ex.compare(model, feeds=feeds)
    assert (report.faults, noted(report, "unspecified")) == ([], ["node"])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_quantised_lstm_may_group_its_rows_as_it_likes(threads):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7, 3, 5)).astype(np.float32)
    weights = (rng.integers(-63, 63, (1, size, 32), np.int8) for size in (5, 8))
    ranges = [np.float32([0.01]), np.int8([0])] * 2
    inputs = x, *weights, None, np.int32([7, 5, 2]), None, None, None, *ranges
    model, feeds = node_model(
        "DynamicQuantizeLSTM", *inputs, domain="com.microsoft", opset=1, hidden_size=8
    )
    report = ex.compare(model, feeds=feeds, threads=threads)
    assert (report.faults, noted(report, "unspecified")) == ([], ["node"])


def test_nan_is_traced_to_where_it_first_appears():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x) [root] b = Sqrt(a) y = Tanh(b) }")
    report = ex.compare(model, feeds={"x": [1, -4]})
    assert (report.faults, noted(report, "nonfinite")) == ([], ["root"])


def test_overflow_of_the_models_own_type_is_a_fault():
    model = parse("g (float[2] x) => (float[2] y) { [huge] a = Exp(x) y = Log(a) }")
    assert blamed(ex.compare(model, feeds={"x": [1, 100]})) == [("huge", "precision")]


@pytest.mark.parametrize(
    "draw",
    [
        "r = RandomNormalLike <scale = 2.0> (x)",
        "r = RandomUniform <shape = [6]> ()",
        "p = Sigmoid(x) r = Bernoulli(p)",
        "r = Dropout(x, ratio, training)",
        "m = Multinomial <sample_size = 6> (x) r = Cast <to = 1> (m)",
    ],
)
def test_random_operators_get_the_same_draws(compare_faulty, draw):
    model = parse(f"""g (float[n,6] x) => (float[n,6] y)
        <float ratio = {{0.3}}, bool training = {{1}}>
        {{ {draw} a = Add(x, r) y = Sin(a) }}""")
    assert ex.compare(model).ok
    assert blamed(compare_faulty(model, "Sin")) == [("y", "kernel")]


def test_branches_that_never_ran_are_listed():
    report = ex.compare(branching(), feeds={"sr": 8000})
    assert noted(report, "branch") == ["choice.then_branch"]


@pytest.mark.parametrize(("last", "kind"), [("Sigmoid", "saturated"), ("Sign", "constant")])
def test_outputs_that_show_nothing_are_warned_of(last, kind):
    model = parse(
        f"g (float[9] x) => (float[9] y) <float b = {{99}}> {{ a = Add(x, b) y = {last}(a) }}"
    )
    assert noted(ex.compare(model, ranges={"x": (-3, 3)}), kind) == ["y"]


@pytest.mark.parametrize("two_models", [False, True])
def test_memory_does_not_grow_with_the_intermediates(two_models):
    def peak(depth):
        steps = " ".join(f"x{i + 1} = Neg(x{i})" for i in range(depth))
        model = parse(f"g (float[500000] x0) => (float[500000] x{depth}) {{ {steps} }}")
        tracemalloc.start()
        assert ex.compare(model, model if two_models else None).ok
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(60) < 1.3 * peak(10)


def pooling(body):
    graph = f"""g (float[batch,time,8] x, int32[batch] lengths) => (float[batch,4] y)
        <int64[1] one = {{1}}> {{ [project] a = MatMul(x, w) {body} [last] y = Tanh(p) }}"""
    return with_weights(parse(graph), w=(8, 4))


def test_padding_that_reaches_a_result_is_traced():
    assert ex.compare(pooling("p = ReduceSum <keepdims = 0> (a, one)")).ok
    report = ex.compare(pooling("[mean] p = ReduceMean <keepdims = 0> (a, one)"))
    assert blamed(report) == [("mean", "padding")]


def test_a_recurrent_node_must_be_given_the_lengths():
    model, _ = recurrent_model("GRU", 5, 3, lengths=[5, 2, 3], direction="reverse")
    model.graph.input[1].name = model.graph.node[0].input[4] = "lengths"
    assert ex.compare(model).ok
    del model.graph.node[0].input[3:]
    assert noted(ex.compare(model), "padding") == ["y0", "y1"]
    model.graph.node[0].input.append("bias")
    assert blamed(ex.compare(with_weights(model, bias=(1, 24)))) == [("node", "padding")]


@pytest.mark.peers
def test_openvino_is_blamed_for_ignoring_lengths():
    model, _ = recurrent_model("LSTM", 5, 3, lengths=[5, 2, 3], direction="bidirectional")
    (fault,) = ex.compare(model, backends=["cpu", "openvino"]).faults
    assert (fault.node, fault.backend, fault.cause) == ("node", "openvino", "kernel")
    assert "sequence_lens" in fault.message


@pytest.mark.peers
@pytest.mark.parametrize(
    "product", ["t = Transpose(w) z = MatMul(b, t)", "z = Gemm <transB = 1> (b, w)"]
)
def test_openvino_mixing_up_a_weight_and_its_transpose_is_found_and_worked_around(product):
    graph = "g (float[n,8] a, float[n,8] b) => (float[n,8] y, float[n,8] z)"
    model = with_weights(parse(f"{graph} {{ y = MatMul(a, w) {product} }}"), w=(8, 8))
    (fault,) = ex.compare(model, backends=["openvino"]).faults
    assert fault.cause == "optimizer"
    assert "y (MatMul)" in fault.nodes
    assert ex.compare(model, backends=["openvino"], options={"workarounds": True}).ok


@pytest.mark.parametrize("backend", ["cpu", pytest.param("openvino", marks=pytest.mark.peers)])
def test_a_gradient_graph_raises_no_alarm(backend):
    x = ix.input("x", "float32", ["batch", "time", 8])
    lengths = ix.input("lengths", "int32", ["batch"])
    rng = np.random.default_rng(0)
    w, r, b = (rng.normal(0, 0.3, (2, 16, *rest)).astype(np.float32) for rest in ([8], [4], []))
    state = ix.input("state", "float32", ["batch", 2, 4])
    weights = ix.parameter(w, name="W"), r, b
    y, _, _ = ix.lstm_sequence(x, state, state, lengths, *weights, 4, "bidirectional")
    model = ix.build({"y": y, "loss": y.square().sum(dim=[2, 3]).mean()})
    backward = ix.grad(model, of=["loss", "y"], wrt=["W", "x"])
    assert ex.compare(backward, backends=[backend]).faults == []


def test_an_old_default_opset_that_no_node_uses_is_no_fault():
    model = parse("""g (float[n,2] x) => (float[n,2] y)
        { y = ai.onnx.ml.Scaler <offset = [1.0, 2.0], scale = [2.0, 3.0]> (x) }""")
    model.opset_import[0].version = 1
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    assert ex.compare(model).ok


@pytest.mark.parametrize(
    "step",
    [
        "RMSNormalization(x, w)",
        "SimplifiedLayerNormalization(x, w)",
        "com.microsoft.SkipSimplifiedLayerNormalization(x, x, w)",
        "com.microsoft.BiasGelu(x, w)",
        "com.microsoft.Gelu(x)",
        "com.microsoft.FusedMatMul(x, m)",
    ],
)
def test_norms_and_fused_operators_raise_no_alarm_and_hide_no_fault(compare_faulty, step):
    model = parse(f"g (float[2,n,64] x) => (float[2,n,64] y) {{ a = {step} y = Neg(a) }}")
    model.opset_import[0].version = 23
    model.opset_import.add(domain="com.microsoft", version=1)
    model = with_weights(model, w=(64,), m=(64, 64))
    op_type = model.graph.node[0].op_type
    assert ex.compare(model).ok
    assert compare_faulty(model, op_type, "ulp").ok
    assert blamed(compare_faulty(model, op_type)) == [("a", "kernel")]


def test_the_tail_of_a_fused_gelu_is_held_to_the_spacing_at_one():
    model, feeds = node_model(
        "Gelu", np.linspace(-6, -4, 64, dtype="f"), domain="com.microsoft", opset=1
    )
    report = ex.compare(model, feeds=feeds)
    assert report.ok
    assert report.nodes[0].error > 0


def test_a_folder_tells_the_step_at_which_the_text_parts(compare_faulty, tmp_path):
    report = compare_faulty(text_folder(tmp_path), "Tanh", "negate", prompt="a b c")
    assert [(f.op_type, f.scope) for f in report.faults] == [("Tanh", "model.onnx")]
    (note,) = (note for note in report.notes if note.kind == "decoding")
    logits = scores([6, 7, 8])
    assert f"at step 1, with token {logits.argmin()} for {logits.argmax()}" in note.message
    assert f"margin there is {np.ptp(logits):.3g}" in note.message
