"""A model that is lifted and written again computes what it did, whatever its opset."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import executor as ex
import interchange as ix
from interchange.autodiff.selection import DifferentiableModel
from tests.support.gradient_cases import floats, normal, positive
from tests.support.gradients import assert_gradients, assert_standard
from tests.support.nodes import assert_same, node_model, run_onnxruntime, run_reference

FOLDERS = sorted(path.parent for path in (Path(__file__).parents[2] / "cases").glob("*/*.onnx"))
X = normal(2, 4, 5, 6)
CHANNELS = normal(4), normal(4, seed=1), normal(4, seed=2), positive(4)
PIXELS = normal(4, 5, 6), normal(4, 5, 6, seed=1), normal(4, 5, 6, seed=2), positive(4, 5, 6)
EMPTY, MIXED = floats(), floats(1, 1, 0.7, 1.5)
MIDPOINTS = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "opset": 11}
OLD_NODES = [
    ("BatchNormalization", [X, *PIXELS], {"spatial": 0, "opset": 7}),
    ("BatchNormalization", [X, *CHANNELS], {"outputs": 5, "opset": 9}),
    ("Clip", [X], {"min": -0.5, "opset": 7}),
    ("Dropout", [X], {"outputs": 2, "opset": 7}),
    ("Erf", [np.int32([-9, 0, 1])], {"opset": 9}),
    ("GridSample", [X, normal(2, 2, 2, 2)], {"mode": "bicubic", "opset": 16}),
    ("GroupNormalization", [X, normal(2), positive(2)], {"num_groups": 2, "opset": 18}),
    ("HammingWindow", [np.int64(6)], {"opset": 17}),
    ("Hardmax", [X], {"opset": 11}),
    ("OneHot", [[0, -1, 2], 3, floats(2, 5)], {"opset": 9}),
    ("Pad", [X], {"pads": [0, 0, 1, 0, 0, 0, 0, 2], "value": 3.0, "opset": 7}),
    ("ReduceLogSum", [np.int32([[5, 90], [1, 2]])], {"axes": [1], "opset": 13}),
    *(("Resize", [X, s], {"opset": 10}) for s in (MIXED, floats(1, 1, 0.7, 0.4))),
    ("Resize", [X, MIXED], {"mode": "linear", "opset": 10}),
    ("Resize", [X, EMPTY, MIXED], MIDPOINTS),
    ("Resize", [X, EMPTY, EMPTY, [2, 4, 8, 4]], {"nearest_mode": "floor", **MIDPOINTS}),
    ("RoiAlign", [X, floats([0, 1, 3, 4]), [1]], {"opset": 10}),
    ("Scatter", [X, np.zeros((1, 1, 1, 2), int), normal(1, 1, 1, 2)], {"axis": 1, "opset": 9}),
    ("Slice", [X], {"starts": [1], "ends": [-1], "axes": [2], "opset": 9}),
    ("Split", [X], {"split": [1, 3], "axis": 1, "outputs": 2, "opset": 11}),
    ("Split", [X], {"outputs": 2, "opset": 13}),
    ("TopK", [X], {"k": 2, "outputs": 2, "opset": 9}),
    ("Upsample", [X], {"scales": [1.0, 1.0, 1.5, 2.0], "opset": 7}),
    ("Upsample", [X, floats(1, 1, 2, 3)], {"mode": "linear", "opset": 9}),
]
SCAN_8 = """
<ir_version: 3, opset_import: ["" : 8]>
g (int64[3] lengths, float[3,2] start, float[3,4,2] x) => (float[3,2] last, float[3,4,2] all) {
    last, all = Scan <num_scan_inputs = 1, directions = [1], body = step (
        float[2] state, float[2] item) => (float[2] next, float[2] out) {
        next = Mul (state, item)
        out = Softmax <axis = 0> (next)
    }> (LENGTHS, start, x)
}"""
NESTED = """
<ir_version: 8, opset_import: ["" : 11, "local" : 1]>
g (float[2,3,2] x, bool flag) => (float[2,2] y) {
    y = If <then_branch = a () => (float[2,2] p) { p = local.Pool <over = [1]> (x) },
            else_branch = b () => (float[2,2] q) { q = ReduceSum <axes = [1], keepdims = 0> (x) }
    > (flag)
}
<domain: "local", opset_import: ["" : 11]>
Pool <over> (x) => (y) {
    s = Softmax (x)
    y = ReduceMax <axes: ints = @over, keepdims = 0> (s)
}"""


def rewritten(model):
    return ix.to_proto(DifferentiableModel(model).to_model())


def assert_equal(actual, expected):
    if isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_equal(ours, theirs)
    elif expected is None:
        assert actual is None
    else:
        assert_same(actual, expected)


def as_array(stored):
    return onnx.numpy_helper.to_array(stored) if isinstance(stored, onnx.TensorProto) else stored


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("op_type", "inputs", "attributes"), OLD_NODES)
def test_an_old_operator_keeps_its_meaning(op_type, inputs, attributes, stored):
    constants = range(1, len(inputs)) if stored else ()
    model, feeds = node_model(op_type, *inputs, constants=constants, **attributes)
    new, expected = rewritten(model), run_reference(model, feeds)
    assert_standard(new)
    assert_equal(run_reference(new, feeds), expected)
    assert_equal(run_onnxruntime(new, feeds), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_floored_remainder_of_floats_is_written_for_old_opsets(dtype):
    a, b = np.array([[-7.5], [-4], [1e-3], [5.25]], dtype), np.array([2, -2, np.inf, 1e-2], dtype)
    model, feeds = node_model("Mod", a, b, opset=13)
    assert_standard(new := rewritten(model))
    assert_equal(run_onnxruntime(new, feeds), [np.remainder(a, b)])


@pytest.mark.parametrize("lengths", ["lengths", '""'])
def test_scan_8(lengths):
    model = onnx.parser.parse_model(SCAN_8.replace("LENGTHS", lengths))
    feeds = {"lengths": np.array([4, 0, 2]), "start": normal(3, 2), "x": normal(3, 4, 2)}
    assert_equal(run_onnxruntime(rewritten(model), feeds), run_reference(model, feeds))
    assert_gradients(model, feeds)


@pytest.mark.parametrize("flag", [True, False])
def test_branches_and_functions_are_upgraded(flag):
    assert_gradients(onnx.parser.parse_model(NESTED), {"x": normal(2, 3, 2), "flag": flag})


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_case_keeps_its_outputs(folder):
    inputs, outputs = (
        [as_array(onnx.load_tensor(path)) for path in sorted(folder.glob(f"*/{kind}_*.pb"))]
        for kind in ("input", "output")
    )
    model = rewritten(folder / "model.onnx")
    feeds = dict(zip((port.name for port in model.graph.input), inputs, strict=False))
    assert_equal(run_reference(model, feeds), outputs)


def test_the_node_tests_keep_their_outputs():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    cases = [case for case in cases if not re.search("bernoulli|expanded", case.name)]
    assert len(cases) > 1400
    for case in cases:
        ports, inputs = case.model.graph.input, map(as_array, case.data_sets[0][0])
        feeds = dict(zip((port.name for port in ports), inputs, strict=True))
        before, after = (
            list(ex.Session(model, "reference", seed=0).run(feeds).values())
            for model in (case.model, rewritten(case.model))
        )
        assert_equal(after, before)
