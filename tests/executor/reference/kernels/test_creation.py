"""Operators that make a tensor from a description of it."""

import numpy as np
from onnx import numpy_helper

from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same


def test_creation_agrees_with_onnxruntime():
    for draw in draws(30):
        dtype = draw.choice("float32", "float64", "int32", "int64")
        value = {"value": numpy_helper.from_array(draw.array(1, dtype))} if draw.flag() else {}
        draw.check("ConstantOfShape", ints(*draw.shape()), opset=draw.choice(9, 21), **value)
        start, limit, delta = draw.array(3, dtype)
        draw.check("Range", start, limit, np.asarray(delta or 1, dtype), atol=1e-3)
        draw.check("EyeLike", draw.array(draw.shape(2, 2), dtype), k=draw.integer(-4, 4))
        indices = draw.whole(draw.shape(1, 3, empty=False), -6, 6)
        axis = draw.axis(indices.ndim + 1)
        draw.check("OneHot", indices, np.int64(draw.integer(1, 5)), floats(-1, 2), axis=axis)


def test_range_of_large_integers_is_exact():
    bounds = ints(2**62 + 1, 2**62 + 6, 2)
    assert_same(compute("Range", *bounds), ints(2**62 + 1, 2**62 + 3, 2**62 + 5))


def test_one_hot_9_does_not_count_from_the_end():
    inputs = ints(-1), np.int64(2), floats(0, 1)
    assert_same(compute("OneHot", *inputs, opset=9), floats([0, 0]))
    assert_same(compute("OneHot", *inputs, opset=11), floats([0, 1]))


def test_a_range_of_decimals_has_the_length_that_it_has_in_onnxruntime():
    for draw in draws(60):
        bounds = draw.integer(-10, 10) / 10, draw.integer(11, 30) / 10, draw.choice(0.1, 0.2, 0.3)
        draw.check("Range", *floats(*bounds), atol=1e-5)
