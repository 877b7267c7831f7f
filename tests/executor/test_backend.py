import numpy as np
import onnx
import pytest
from onnx import helper

import executor as ex
import interchange as ix
from tests.support.draws import floats
from tests.support.graphs import parse
from tests.support.nodes import assert_same, node_model

SCALED = """g (float[2] x, float[2] w) => (float[2] sum, float[2] product) <float[2] w = {10, 20}> {
    sum = Add(x, w)
    product = Mul(x, w)
}"""


def test_inputs_may_be_a_list_a_dict_or_one_array():
    prepared = ex.backend.prepare(parse(SCALED))
    x = floats(1, 2)
    for inputs in ([x], (x,), {"x": x}, x):
        outputs = prepared.run(inputs)
        assert isinstance(outputs, tuple)
        assert_same(outputs[0], floats(11, 22))
        assert_same(outputs["product"], floats(10, 40))
    assert_same(prepared.run([x, x])["sum"], floats(2, 4))
    with pytest.raises(ix.Error, match="3 inputs were given for 1: 'x'"):
        prepared.run([x, x, x])


def test_only_the_cpu_is_supported():
    assert ex.backend.supports_device("CPU")
    assert not ex.backend.supports_device("CUDA:1")
    assert not ex.backend.is_compatible(parse(SCALED), "CUDA")
    with pytest.raises(ix.Error, match="not 'CUDA'"):
        ex.backend.prepare(parse(SCALED), "CUDA")


def test_a_model_with_an_unknown_operator_is_not_compatible():
    assert ex.backend.is_compatible(parse(SCALED))
    assert not ex.backend.is_compatible(node_model("Frobnicate", floats(1))[0])


def test_settings_reach_the_session():
    outputs = ex.backend.run_model(parse(SCALED), [floats(1, 2)], precision="float64", rtol=1)
    assert_same(outputs[0], np.array([11.0, 22.0]))


def test_run_node_takes_an_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert_same(ex.backend.run_node(node, [x])[0], np.full_like(x, 0.5))
    assert_same(ex.backend.run_node(node, [x], opset_version=11)[0], np.full_like(x, 0.25))


def test_run_node_with_omitted_repeated_and_sequence_inputs():
    x = floats(1, 5)
    clip = helper.make_node("Clip", ["x", "", "max"], ["y"])
    assert_same(ex.backend.run_node(clip, [x, np.float32(3)])[0], floats(1, 3))
    square = helper.make_node("Mul", ["x", "x"], ["y"])
    for inputs in ([x], [x, x]):
        assert_same(ex.backend.run_node(square, inputs)[0], floats(1, 25))
    join = helper.make_node("ConcatFromSequence", ["items"], ["y"], axis=0)
    assert_same(ex.backend.run_node(join, [[x, x]])[0], floats(1, 5, 1, 5))


def test_run_node_in_another_domain():
    node = helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml", threshold=2.0)
    assert_same(ex.backend.run_node(node, [floats(1, 5)])[0], floats(0, 1))


def test_the_classes_are_those_of_the_onnx_interface():
    assert issubclass(ex.backend.Backend, onnx.backend.base.Backend)
    assert isinstance(ex.backend.Backend.prepare(parse(SCALED)), onnx.backend.base.BackendRep)
