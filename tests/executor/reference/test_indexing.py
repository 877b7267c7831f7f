"""Gathers, scatters and selection by value."""

import math

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws, floats, ints, texts
from tests.support.graphs import parse
from tests.support.nodes import assert_same, run_reference


def _positions(draw, shape, size):
    return draw.whole(shape, -size, size - 1, draw.choice("int32", "int64"))


def _tuples(draw, leading, sizes):
    return np.stack([draw.whole(leading, -size, size - 1) for size in sizes], -1)


def test_gathers_agree_with_onnxruntime():
    for draw in draws(60):
        x = draw.movable(draw.shape(1, empty=False))
        axis, opset = draw.axis(x.ndim), draw.choice(11, 13)
        indices = _positions(draw, draw.shape(0, 2), x.shape[axis])
        if x.dtype == object:  # onnxruntime copies only the first string of each slice.
            assert_same(
                compute("Gather", x, indices, axis=axis), np.asarray(x.take(indices, axis), object)
            )
        else:
            draw.check("Gather", x, indices, axis=axis, opset=draw.choice(7, 13))

        shape = [draw.integer(1, size) for size in x.shape]
        shape[axis] = draw.integer(0, 6)
        indices = _positions(draw, shape, x.shape[axis])
        draw.check("GatherElements", x, indices, axis=axis, opset=opset)

        batch = draw.integer(0, x.ndim - 1)
        sizes = x.shape[batch : draw.integer(batch + 1, x.ndim)]
        indices = _tuples(draw, x.shape[:batch] + draw.shape(0, 2), sizes)
        draw.check("GatherND", x, indices, batch_dims=batch, opset=draw.choice(12, 13))


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_reducing_scatters_agree_with_onnxruntime(reduction):
    for draw in draws(25):
        dtype = draw.choice("float32", "float64", "int64")
        x = draw.array(draw.shape(1, empty=False), dtype)
        axis = draw.axis(x.ndim)
        shape = [draw.integer(1, size) for size in x.shape]
        shape[axis] = draw.integer(0, 6)
        inputs = x, _positions(draw, shape, x.shape[axis]), draw.array(shape, dtype)
        draw.check("ScatterElements", *inputs, axis=axis, reduction=reduction)

        depth, leading = draw.integer(1, x.ndim), draw.shape(0, 2)
        updates = draw.array(leading + x.shape[depth:], dtype)
        indices = _tuples(draw, leading, x.shape[:depth])
        draw.check("ScatterND", x, indices, updates, reduction=reduction)


def test_replacing_scatters_agree_with_onnxruntime():
    for draw in draws(30):
        x = draw.movable(draw.shape(1, empty=False))
        axis, updates = draw.axis(x.ndim), np.flip(x)
        indices = draw.rng.random(x.shape).argsort(axis)
        op_type, opset = draw.choice(("Scatter", 9), ("ScatterElements", 11))
        draw.check(op_type, x, indices, updates, axis=axis, opset=opset)

        depth = draw.integer(1, x.ndim)
        count = math.prod(x.shape[:depth])
        rows = draw.rng.permutation(count)[: draw.integer(0, count)]
        indices = np.stack(np.unravel_index(rows, x.shape[:depth]), -1)
        updates = updates.reshape(count, *x.shape[depth:])[: len(rows)]
        draw.check("ScatterND", x, indices, updates, opset=draw.choice(11, 18))


def test_scatter_with_expanded_indices_is_the_gradient_of_gather():
    model = parse("""g (float[3,2] zeros, int64[4,1] rows, float[4,2] g) => (float[3,2] y) {
        shape = Shape(g)
        indices = Expand(rows, shape)
        y = ScatterElements<reduction = "add">(zeros, indices, g)
    }""")
    g = floats([1, 2], [3, 4], [5, 6], [7, 8])
    feeds = {"zeros": np.zeros((3, 2), np.float32), "rows": ints([2], [0], [-1], [2]), "g": g}
    assert_same(run_reference(model, feeds)[0], floats([3, 4], [0, 0], [13, 16]))


def test_half_precision_scatter_accumulates_wider():
    inputs = np.zeros(1, np.float16), np.zeros(4096, np.int64), np.ones(4096, np.float16)
    assert_same(compute("ScatterElements", *inputs, reduction="add"), np.float16([4096]))


@pytest.mark.parametrize(
    ("data", "updates", "expected"),
    [
        (ints(2**63 - 1, 5), ints(2**63 - 1, 2**63 - 4), ints(2**63 - 2, 5)),
        (ints(-1, 5), ints(0, 0), ints(-1, 5)),
        (np.array([1e308, 5]), np.array([1e308, 1e308]), np.array([1e308, 5])),
    ],
)
def test_scatter_mean_floors_and_does_not_overflow(data, updates, expected):
    actual = compute("ScatterElements", data, ints(0, -2), updates, reduction="mean", opset=29)
    assert_same(actual, expected)


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize("width", [2, 0])
def test_an_index_out_of_range_names_the_node_and_the_index(index, width):
    x, row = np.zeros((3, width), np.float32), np.zeros((1, width), np.float32)
    nodes = [
        ("Gather", x, np.int64(index)),
        ("Gather", x, ints(0, index)),
        ("GatherND", x, ints([index])),
        ("ScatterND", x, ints([index]), row),
    ]
    if width:
        nodes += [
            ("GatherElements", x, ints([0, index])),
            ("ScatterElements", x, ints([0, index]), row),
        ]
    for node in nodes:
        with pytest.raises(ix.Error, match=f"node.*index {index} is out of range.* of size 3"):
            compute(*node)


def test_an_index_cannot_spill_into_the_next_row():
    with pytest.raises(ix.Error, match="index 2 is out of range for axis 1"):
        compute("GatherND", np.zeros((3, 2)), ints([0, 2]))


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


def test_reverse_sequence_agrees_with_onnxruntime():
    for draw in draws(20):
        x, time = draw.movable(draw.shape(2, empty=False)), draw.flag()
        lengths = draw.whole(x.shape[1 - time], 1, x.shape[time])
        draw.check("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def test_reverse_sequence_copies_a_row_of_length_zero():
    assert_same(compute("ReverseSequence", floats([1], [2]), ints(0)), floats([1], [2]))


def test_non_zero_of_a_scalar_has_no_coordinates():
    assert compute("NonZero", np.float32(1)).shape == (0, 1)
    assert_same(compute("NonZero", texts("", "a")), ints([1]))


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("TopK", (floats(1), ints(2)), "k is 2"),
        ("Compress", (floats(1), np.array([False, True])), "selects among 1"),
        ("ReverseSequence", (floats([1]), ints(2)), "from 0 to 1"),
        ("TensorScatter", (np.zeros((1, 2, 1)), np.zeros((1, 2, 1)), ints(1)), "out of range"),
        ("ScatterND", (floats(1, 2), ints([0], [1]), floats(1)), r"must have the shape \[2\]"),
    ],
)
def test_bad_arguments_are_explained(op_type, inputs, message):
    with pytest.raises(ix.Error, match=message):
        compute(op_type, *inputs, opset=24, outputs=2 if op_type == "TopK" else 1)
