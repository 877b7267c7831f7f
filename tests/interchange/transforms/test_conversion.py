"""Other opsets and dimensions, judged by onnx's checker and onnxruntime's results."""

import numpy as np
import onnx
import pytest

import interchange as ix
from interchange.files import as_model
from interchange.transforms.dimensions import set_dimensions
from interchange.transforms.opsets import set_opset
from tests.support.graphs import branching, check_same_results, parse

X = np.random.default_rng(0).normal(size=(2, 4, 3, 3)).astype(np.float32)
CONSTANTS = """float low = {-0.5}, int64[1] last = {-1}, int64[1] one = {1}, int64[1] two = {2},
    float[4] scales = {1, 1, 2, 2}, float[3] gain = {1, 2, 3}, int64[8] pads = {0,0,1,0,0,0,0,2}"""
RESIZE = 'Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'


def model_of(nodes, opset):
    text = f"g (float[n,4,3,3] x) => (float[?,?,?,?] y) <{CONSTANTS}> {{ {nodes} }}"
    return parse(text, opset)


@pytest.mark.parametrize(
    ("nodes", "source", "targets"),
    [
        ("y = Clip(x, low)", 18, [7, 11]),
        ("m = ReduceMean <keepdims = 0> (x) y = Clip(x, m)", 18, [10]),
        ("y = Pad(x, pads, low)", 18, [7, 13]),
        ("y = ReduceMax(x, last)", 18, [7, 17]),
        ("a = ReduceSum <keepdims = 0> (x, one) y = Unsqueeze(a, last)", 13, [7, 11, 21]),
        ("y = Slice(x, one, two, last)", 13, [7, 10]),
        ("a, y = Split <axis = 1, num_outputs = 2> (x)", 18, [7, 11, 13]),
        ("y, i = TopK(x, two)", 11, [7, 10]),
        ("y = Softmax <axis = 1> (x)", 13, [7, 11]),
        ("y = Softmax <axis = 1> (x)", 9, [11, 13, 18]),
        (f"y = {RESIZE} (x, , scales)", 18, [9, 10, 11]),
        ('y = Upsample <mode = "linear"> (x, scales)', 9, [10, 11, 18]),
        ("y, mask = Dropout <ratio = 0.3> (x)", 9, [10, 13]),
        ("y = LayerNormalization(x, gain)", 17, [11, 13]),
        ("y = Gelu(x)", 20, [9, 18]),
        ("s = Shape <start = 2> (x) y = Expand(x, s)", 15, [9, 14]),
        ("c = Constant <value_float = 2.0> () y = Mul(x, c)", 13, [7, 11]),
    ],
)
def test_results_stay_the_same(nodes, source, targets):
    original = model_of(nodes, source)
    for target in targets:
        model = as_model(original)
        set_opset(model, target)
        assert model.opset_imports[""] == target
        check_same_results(original, model, {"x": X})


@pytest.mark.parametrize(
    ("nodes", "target", "needed"),
    [
        ("[bad] y = Round(x)", 10, 11),
        ("[bad] y = Resize(x, , scales)", 10, 11),
        ("[bad] y = Slice(x, one, two, last, two)", 9, 10),
        (
            "s = Shape(x) f = Flatten <axis = 0> (x) [bad] y = Reshape <allowzero = 1> (f, s)",
            13,
            14,
        ),
    ],
)
def test_what_an_old_opset_cannot_say_is_refused(nodes, target, needed):
    with pytest.raises(ix.ModelError, match=f"bad .* in opset {target}. It needs opset {needed}"):
        set_opset(as_model(model_of(nodes, 18)), target)


@pytest.mark.parametrize("target", [11, 21])
def test_bodies_keep_their_names(target):
    model = as_model(branching())
    names = [(node.name, node.outputs[0].name) for node in model.graph.all_nodes()]
    set_opset(model, target)
    assert [(node.name, node.outputs[0].name) for node in model.graph.all_nodes()] == names
    feeds = {"x": np.ones((2, 18), np.float32), "sr": np.array(8000)}
    check_same_results(branching(), model, feeds)


def test_a_dimension_changes_wherever_it_is_declared():
    original = parse("""g (float[n,?] x, bool c) => (float[?,?] y) <float[n,?] a> { a = Neg(x)
        y = If(c) <then_branch = t () => (float[n,?] p) { p = Abs(a) },
                   else_branch = e () => (float[n,?] q) { q = Exp(a) }> }""")
    model = as_model(original)
    set_dimensions(model, {"n": 2, "x:1": "width"})
    assert "[n," not in onnx.printer.to_text(ix.to_proto(model))
    assert [str(v.shape) for v in (model.graph.inputs[0], *model.graph.outputs)] == [
        "[2,width]"
    ] * 2
    check_same_results(original, model, {"x": X[:, 0, 0], "c": np.array(True)})


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"m": 1}, "no free dimension 'm'"),
        ({"x:4": 1}, "no free dimension 'x:4'"),
        ({"x:1": "width"}, "fixed at 4"),
        ({"n": 1, "x:0": 2}, "the dimension 'n', which is set to 1"),
    ],
)
def test_a_bad_size_is_explained(sizes, message):
    with pytest.raises(ix.InputError, match=message):
        set_dimensions(as_model(model_of("y = Neg(x)", 18)), sizes)
