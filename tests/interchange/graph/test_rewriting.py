"""Rewrite rules, judged by onnxruntime's results on the original model."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import interchange as ix
from interchange import op
from interchange.files import as_model
from interchange.transforms.rewriting import equivalent, rewrite
from tests.support.graphs import branching, check_same_results, parse

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


def operators(model):
    return [node.op_type for node in model.graph.all_nodes() if node.op_type != "Constant"]


def rewritten(proto, *rules, **feeds):
    model = as_model(proto)
    rewrite(model, *rules)
    check_same_results(proto, model, feeds)
    return model


@equivalent("ReduceMean")
def as_sum(x, *, axes, keepdims):
    count = np.prod([x.shape[axis] for axis in axes])
    return op.div(op.reduce_sum(x, axes, keepdims=keepdims), int(count))


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 17, 18, 21])
def test_one_rule_serves_every_opset(opset):
    mean = "ReduceMean <axes = [1]> (a)" if opset < 18 else "ReduceMean (a, axes)"
    text = f"g (float[n,3,4] x) => (float[n,1,4] y) <int64[1] axes = {{1}}> {{ a = Abs(x) [mean] y = {mean} }}"  # noqa: E501
    model = rewritten(parse(text, opset), as_sum, x=X)
    assert operators(model) == ["Abs", "ReduceSum", "Div"]
    assert model.opset_imports == {"": opset}
    assert (model.graph[-1].name, model.graph.outputs[0].name) == ("mean", "y")


def test_a_rule_reaches_into_bodies():
    rule = equivalent("Cos")(lambda x: op.sin(op.add(x, np.pi / 2)))
    model = rewritten(branching(), rule, x=np.ones((2, 18), np.float32), sr=np.array(8000))
    assert "Cos" not in operators(model)


def test_a_rule_reaches_into_functions():
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[2,3,4] x) => (float[2,3,4] y) { y = own.f (x) }
        <domain: "own", opset_import: ["": 18]> f (a) => (b) { b = Neg(a) }""")
    assert operators(rewritten(proto, equivalent("Neg")(lambda x: op.mul(x, -1)), x=X)) == ["Mul"]


@pytest.mark.parametrize(("second", "left"), [("x", ["HardSwish"]), ("g", None)])
def test_a_pattern_is_replaced_whole_and_keeps_what_others_read(second, left):
    @equivalent(("Mul", "x", ("HardSigmoid", "x")))
    def fused(x, *, alpha, beta):
        return op.hard_swish(x) if (alpha, beta) == (np.float32(1 / 6), 0.5) else None

    proto = parse(f"""g (float[2,3,4] x) => (float[2,3,4] y, float[2,3,4] z)
        {{ g = HardSigmoid <alpha = 0.16666667> (x) y = Mul(g, x) z = Neg({second}) }}""")
    assert operators(rewritten(proto, fused, x=X)) == [
        *(left or ["HardSigmoid", "HardSwish"]),
        "Neg",
    ]


def test_an_operator_that_the_opset_lacks_is_decomposed():
    rule = equivalent("Relu")(lambda x: op.where(op.greater_or_equal(x, 0), x, 0))
    proto = parse("g (float[2,3,4] x) => (float[2,3,4] y) { y = Relu(x) }", 11)
    assert operators(rewritten(proto, rule, x=X)) == ["Greater", "Equal", "Or", "Where"]


def test_a_rule_may_return_its_input():
    proto = parse("g (float[2,3,4] x) => (float[2,3,4] y) { a = Neg(x) y = Neg(a) }")
    rule = equivalent(("Neg", ("Neg", "x")))(lambda x: x)
    assert operators(rewritten(proto, rule, x=X)) == ["Identity"]


@pytest.mark.parametrize(
    ("node", "opset", "rule"),
    [
        ("Elu <alpha = 2.0> (x)", 18, equivalent("Elu")(lambda x: x)),
        ("Clip (x, x)", 18, equivalent("Clip")(lambda x: x)),
        ("Pow (x, x)", 18, equivalent("Pow")(lambda x, *, Y: x)),
        ("Abs (x)", 18, equivalent("Abs", when=lambda node: False)(lambda x: x)),
        ("Abs (x)", 10, equivalent("Abs")(op.round)),
    ],
    ids=["attribute", "input", "not constant", "condition", "opset"],
)
def test_a_node_that_a_rule_does_not_cover_is_left(node, opset, rule):
    model = as_model(parse(f"g (float x) => (float y) {{ y = {node} }}", opset))
    before = ix.to_proto(model)
    assert rewrite(model, rule) == {}
    assert ir.to_proto(model).graph == before.graph
