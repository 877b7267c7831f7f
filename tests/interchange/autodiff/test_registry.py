"""The rules that users register."""

import numpy as np
import onnx
import pytest

import interchange as ix
from interchange import op
from interchange.autodiff import registry
from tests.support.gradient_cases import floats
from tests.support.gradients import slopes
from tests.support.nodes import run_onnxruntime


@pytest.fixture
def own_rules(monkeypatch):
    registry.find_rule("", "Add")
    for table in ("_RULES", "_STRAIGHT_THROUGH_RULES"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))


FOREIGN = """
<ir_version: 8, opset_import: ["" : 18, "acme" : 1]>
g (float[2] x) => (float[2] y) {
    [first] a = acme.Scale <factor = 3.0> (x)
    [second] y = acme.Twice (a)
}"""


def test_all_missing_rules_are_listed_and_users_can_add_them(own_rules):
    model = onnx.parser.parse_model(FOREIGN)
    with pytest.raises(ix.GradientError, match=r"first \(acme.Scale\)\n  second \(acme.Twice\)"):
        ix.grad(model, wrt="x")
    ix.register_gradient("Twice", domain="acme")(lambda g, y, x: g + g)
    ix.register_gradient("Scale", domain="acme")(lambda g, y, x: g)
    with pytest.raises(ix.GradientError, match="with the attribute 'factor'"):
        ix.grad(model, wrt="x")
    ix.register_gradient("Scale", domain="acme")(lambda g, y, x, *, factor: g * factor)
    proto = ix.to_proto(ix.grad(model, wrt="x"))
    for node in (node for node in proto.graph.node if node.domain):
        node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
    results = run_onnxruntime(proto, {"x": floats(0, 0), "y_grad": floats(1, 2)})
    np.testing.assert_array_equal(results[1], [6, 12])


def test_a_users_rule_replaces_ours_and_is_checked(own_rules):
    ix.register_gradient("Round")(lambda g, y, x: g * 5)
    np.testing.assert_array_equal(slopes(op.round, [0.2]), [5])
    ix.register_gradient("Round")(lambda g, y, x: op.reduce_sum(g, keepdims=0))
    with pytest.raises(ix.GradientError, match=r"Round.*gave a gradient of float32\[\]"):
        slopes(op.round, [0.2])


@pytest.mark.parametrize(
    "rule",
    [
        lambda g, y, x, alpha: g * alpha,
        lambda g, y, x, alpha=7.0: g * alpha,
        lambda g, y, x, *, alpha=7.0: g * alpha,
    ],
)
@pytest.mark.parametrize(("alpha", "expected"), [(None, 0.01), (0.01, 0.01), (0.5, 0.5)])
def test_an_attribute_arrives_however_the_rule_declares_it(own_rules, rule, alpha, expected):
    ix.register_gradient("LeakyRelu")(rule)
    given = {} if alpha is None else {"alpha": alpha}
    gradient = slopes(lambda x: op.leaky_relu(x, **given), [-1])
    np.testing.assert_allclose(gradient, [expected], rtol=1e-6)


def test_a_default_of_the_users_own_is_kept_whatever_its_name(own_rules):
    ix.register_gradient("Round")(lambda g, y, x, *, masked=5.0: g * masked)
    np.testing.assert_array_equal(slopes(op.round, [0.2]), [5])


@pytest.mark.parametrize("rule", [lambda g, x: g, lambda g, y, x, other: g])
def test_a_rule_with_the_wrong_parameters_is_told_the_right_ones(own_rules, rule):
    ix.register_gradient("Round")(rule)
    with pytest.raises(ix.GradientError, match=r"Round.*the output and the node's inputs, 1 here"):
        slopes(op.round, [0.2])


@pytest.mark.filterwarnings("error")
def test_a_wanted_gradient_that_a_users_rule_leaves_out_is_reported(own_rules):
    a, b = (ix.input(name, "float32", [2]) for name in "ab")
    model = ix.build({"y": a * b})
    ix.register_gradient("Mul")(lambda g, y, a, b: g * b)
    ix.grad(model, wrt="a")
    with pytest.warns(UserWarning, match=r"\(Mul\) returns nothing for input 1"):
        ix.grad(model, wrt=["a", "b"])
    ix.register_gradient("Mul")(lambda g, y, a, b: (g * b, None))
    ix.grad(model, wrt=["a", "b"])
