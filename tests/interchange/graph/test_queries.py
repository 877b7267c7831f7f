"""Constants, attributes and walks, on a model with a branch and a loop."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from interchange.graph.constants import constant, stored_tensor
from interchange.graph.flow import downstream, upstream
from interchange.graph.moves import origins, readers, sources, unmoved
from interchange.graph.queries import named_values, node_attributes

TEXT = """
<ir_version: 8, opset_import: ["" : 17]>
main (float[4] x, bool c, float[4] given = {1, 2, 3, 4}) => (float[4] y)
<float[4] w = {5, 6, 7, 8}>
{
    n = Constant <value_int = 2> ()
    shape = Shape (x)
    moved = Reshape (x, shape)
    filled = Expand (w, shape)
    picked = If (c) <
        then_branch = then () => (float[4] a) { a = Identity (moved) },
        else_branch = else () => (float[4] b) { b = Mul (filled, given) }
    >
    looped = Loop (n, c, picked) <body = body (int64 i, bool go, float[4] s) => (bool on, t) {
        on = Identity (go)
        t = Transpose (s)
    }>
    y = Softmax (looped)
}
"""


@pytest.fixture(scope="module")
def model():
    return ir.from_proto(onnx.parser.parse_model(TEXT))


@pytest.fixture(scope="module")
def values(model):
    return {name: v for graph in model.graphs() for name, v in named_values(graph).items()}


def names(found):
    return {value.name for value in found}


def test_a_default_is_stored_but_is_no_constant(values):
    np.testing.assert_array_equal(constant(values["w"]), [5, 6, 7, 8])
    np.testing.assert_array_equal(constant(values["n"]), np.int64(2), strict=True)
    assert constant(values["w"], most=3) is None
    assert constant(values["given"]) is None
    assert constant(values["moved"]) is None
    assert stored_tensor(values["given"]).shape == (4,)


def test_attributes_have_the_defaults_of_the_opset(values):
    softmax = values["y"].producer()
    assert node_attributes(softmax, {"": 17}) == {"axis": -1}
    assert node_attributes(softmax, {"": 11}) == {"axis": 1}


def test_elements_are_followed_into_bodies_and_out_again(values):
    found = [node.op_type for node, _ in readers(values["x"])]
    assert found == ["Shape", "Reshape", "Identity", "Loop", "Transpose", "Softmax"]


def test_elements_are_traced_back_through_both_branches(values):
    assert names(origins(values["picked"])) == {"x", "b"}
    assert unmoved(values["a"]).name == "x"
    assert names(sources(values["b"])) == {"w", "given"}


def test_a_shape_is_upstream_but_carries_no_elements(model, values):
    assert "x" in names(upstream([values["b"]]))
    reached = names(downstream(model.graph, [values["x"]]))
    assert {"a", "s", "t", "y"} <= reached
    assert reached.isdisjoint({"shape", "filled", "b"})
