"""What a comparison must not pass, although tame inputs at one size would."""

import json

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.nodes import node_model


def model(signature, body, opset=18):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3]>'
    return onnx.parser.parse_model(f"{header} g {signature} {{ {body} }}")


def constant(name, number, dtype="float"):
    return f"{name} = Constant <value = {dtype} {{{number}}}> ()"


FLOATS, INTEGERS = "(float[n, 4] x) => (float[n, 4] y)", "(int64[n] a, int64[n] b) => (int64[n] y)"
TIED = "(float[n, 4] x) => (int64[n, 1] y)"
TREE = """y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0],
    nodes_nodeids = [0, 1, 2], nodes_featureids = [2, 0, 0], nodes_values = [731.5, 0.0, 0.0],
    nodes_modes = ["{}", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0],
    nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
    target_ids = [0, 0], target_weights = [1.0, 2.0]> (x)"""
DEEP = """w = Constant <value = float[4, 4] {{1,2,-1,3, 2,1,0,-2, 1,1,1,1, -3,2,1,2}}> ()
    h = MatMul(x, w) g = Tanh(h) s = Add(g, h) c = Constant <value = float {{{}}}> ()
    t = Greater(s, c) y = Cast <to = 1> (t)"""
PAIRS = {
    "negative remainders": (INTEGERS, "y = Mod(a, b)", "y = Mod <fmod = 1> (a, b)"),
    "a threshold itself": (
        FLOATS,
        *(
            f"{constant('c', 0.37)} t = {op}(x, c) y = Cast <to = 1> (t)"
            for op in ("Less", "LessOrEqual")
        ),
    ),
    "a far clip": (FLOATS, f"{constant('c', 500)} y = Min(x, c)", "y = Identity(x)"),
    "rounding at halves": (
        FLOATS,
        "y = Round(x)",
        f"{constant('c', 0.5)} s = Add(x, c) y = Floor(s)",
    ),
    "zero": (FLOATS, "y = Sign(x)", "a = Abs(x) y = Div(x, a)"),
    "ties": (TIED, *(f"y = ArgMax <axis = 1, select_last_index = {n}> (x)" for n in (0, 1))),
    "large values": (
        FLOATS,
        "y = Softplus(x)",
        f"{constant('c', 1)} e = Exp(x) s = Add(e, c) y = Log(s)",
    ),
    "a split": (
        "(float[n, 4] x) => (float[n, 1] y)",
        *map(TREE.format, ("BRANCH_LEQ", "BRANCH_LT")),
    ),
    "a deep threshold": (FLOATS, DEEP.format(400), DEEP.format(405)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_models_that_differ_only_on_some_values_are_told_apart(name):
    signature, first, second = PAIRS[name]
    assert not ex.compare(model(signature, first), model(signature, second), backends=[]).ok


@pytest.mark.parametrize("name", PAIRS)
def test_aimed_samples_raise_no_alarm_on_a_healthy_model(name):
    healthy = model(*PAIRS[name][:2])
    report = ex.compare(healthy, healthy)
    assert report.ok, report.faults


def test_a_function_is_tried_on_negative_integers():
    truncating = model(INTEGERS, "y = Div(a, b)")
    assert not ex.compare(truncating, lambda a, b: a // b, backends=[]).ok
    assert ex.compare(truncating, lambda a, b: np.trunc(a / b), backends=[]).ok


def test_coverage_counts_thresholds_and_leaves():
    forest = model("(float[n, 4] x) => (float[n, 1] y)", TREE.format("BRANCH_LEQ"))
    counts = {c.kind: (c.reached, c.total) for c in ex.compare(forest).coverage if c.total}
    assert counts == {"thresholds": (1, 1), "leaves": (2, 2)}


BRANCHING = f"""{constant("c", 5)} m = ReduceMax <keepdims = 0> (x) t = Greater(m, c)
    y = If (t) <then_branch = a () => (float[n, 1] p) {{ {TREE.replace("y =", "p =")} }},
                else_branch = b () => (float[n, 1] q) {{ q = ReduceMean <axes = [1]> (x) }}>"""


@pytest.mark.parametrize(
    ("numbers", "counts"),
    [
        ([0, 1], {"branches": (1, 2), "thresholds": (0, 1)}),
        ([0, 9], {"branches": (2, 2), "thresholds": (1, 2), "leaves": (1, 2)}),
        ([999, 0, 9], {"branches": (2, 2), "thresholds": (2, 2), "leaves": (2, 2)}),
    ],
)
def test_the_samples_of_a_folder_add_up_their_coverage(numbers, counts, tmp_path, capsys):
    body = BRANCHING.replace("{}", "BRANCH_LEQ")
    onnx.save(model("(float[n, 4] x) => (float[n, 1] y)", body, 17), tmp_path / "m.onnx")
    (tmp_path / "in").mkdir()
    for at, number in enumerate(numbers):
        np.save(tmp_path / "in" / f"{at}.npy", np.full((1, 4), number, "f"))
    assert main(["compare", str(tmp_path / "m.onnx"), "-i", f"x={tmp_path / 'in'}", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["coverage"]
    assert {row["kind"]: (row["reached"], row["total"]) for row in found} == counts


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(float[2, 6] x, int64[2] s) => (float[a, b] y)", "y = Reshape(x, s)"),
        ("(float[2, 6] x, int64[1] s) => (float[a] y)", "y = ReduceSum <keepdims = 0> (x, s)"),
        ("(float[2, 6] x, int64[2] s) => (float[a, b] y)", "y, z = Split <axis = 1> (x, s)"),
        ("(float[2, 1] x, int64[2] s) => (float[a, b] y)", "y = Expand(x, s)"),
    ],
)
def test_inputs_that_are_shapes_or_axes_get_values_that_fit(signature, body):
    assert ex.compare(model(signature, body)).ok


def test_a_free_dimension_that_works_at_one_size_is_a_fault_of_the_node_that_fixes_it():
    shape = "s = Constant <value = int64[2] {1, 4}> ()"
    report = ex.compare(model(FLOATS, f"{shape} r = Relu(x) f = Reshape(r, s) y = Tanh(f)"))
    assert [(f.op_type, f.cause) for f in report.faults] == [("Reshape", "size")]


def test_expected_intermediates_are_checked_and_unknown_names_refused():
    two, x = model(FLOATS, "r = Relu(x) y = Neg(r)"), np.float32([[1, -2, 3, -4]])
    right = {"r": x.clip(0), "y": -x.clip(0)}
    assert ex.compare(two, feeds={"x": x}, expected=right).ok
    assert ex.compare(two, feeds={"x": x}, expected=right | {"r": x}).faults[0].output == "r"
    with pytest.raises(ix.Error, match="logits"):
        ex.compare(two, feeds={"x": x}, expected=right | {"logits": x})


def test_a_half_that_overflows_is_a_fault_although_the_cpu_computes_wider():
    halves = model("(float16[n] x) => (float16[n] y)", "s = Mul(x, x) y = Sqrt(s)")
    report = ex.compare(halves, feeds={"x": np.float16([1, 300])})
    assert [(f.op_type, f.cause) for f in report.faults] == [("Mul", "precision")]


@pytest.mark.parametrize("level", [0, 4])
def test_int8_arithmetic_that_a_node_permits_is_no_fault(level):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(9, 64)) * rng.choice([1, 1, 1, 30], 64)).astype(np.float32)
    weights = rng.integers(0, 256, (48, 2, 16), np.uint8), rng.random(96, np.float32)
    sizes = {"K": 64, "N": 48, "block_size": 32, "accuracy_level": level}
    product, feeds = node_model(
        "MatMulNBits", x, *weights, opset=1, domain="com.microsoft", **sizes
    )
    for name in list(feeds)[1:]:
        product.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    del product.graph.input[1:]
    report = ex.compare(product, feeds=feeds)
    assert report.ok, report.faults
    assert any("accuracy_level" in note.message for note in report.notes) == bool(level)


def test_a_scale_that_is_an_input_is_never_zero():
    signature = "(float[1,5] x, float[5] scale, int8[5] zero) => (int8[1,5] y)"
    report = ex.compare(model(signature, "y = QuantizeLinear(x, scale, zero)"))
    assert report.ok, report.faults


def test_inputs_are_not_lengthened_along_with_a_kernel():
    free = model("(float[1,3,?,?] x, float[1,3,?,?] w) => (float[1,1,?,?] y)", "y = Conv(x, w)")
    report = ex.compare(free)
    assert report.ok, report.faults


def test_derived_feeds_suit_a_random_node():
    feeds = ex.generate_feeds(model("(float[40] p) => (float[40] y)", "y = Bernoulli(p)"))
    assert 0 <= feeds["p"].min() <= feeds["p"].max() <= 1
