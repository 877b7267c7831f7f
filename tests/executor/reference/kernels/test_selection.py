"""Operators that choose elements by their values."""

import numpy as np

from tests.support.draws import compute, draws, ints, texts
from tests.support.nodes import assert_same


def test_top_k_agrees_with_onnxruntime():
    for draw in draws(60):
        shape = list(draw.shape(1, 3, empty=False))
        axis = draw.axis(len(shape))
        shape[axis] = draw.choice(shape[axis], 60)
        x = draw.whole(shape, -9, 9, draw.choice("float32", "int64"))
        k = draw.integer(0, min(shape[axis], 7))
        draw.check("TopK", x, ints(k), axis=axis, largest=draw.flag(), outputs=2)
        draw.check("TopK", x.astype(np.float32), k=k or 1, axis=axis, outputs=2, opset=9)


def test_selection_agrees_with_onnxruntime():
    for draw in draws(40):
        x = draw.whole(draw.shape(1, 3, empty=False), 0, 1, draw.choice("float32", "int64", "str"))
        axis = draw.choice({}, {"axis": draw.axis(x.ndim)})
        draw.check("Unique", x, sorted=draw.flag(), outputs=4, **axis)
        length = x.shape[axis["axis"]] if axis else x.size
        draw.check("Compress", x, draw.array(draw.integer(0, length), "bool"), **axis)
        draw.check("NonZero", draw.whole(draw.shape(1), dtype=draw.choice("float32", "bool")))


def test_non_zero_of_a_scalar_has_no_coordinates():
    assert compute("NonZero", np.float32(1)).shape == (0, 1)
    assert_same(compute("NonZero", texts("", "a")), ints([1]))
