"""Gathers and scatters."""

import math

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import assert_as_pytorch, compute, draws, floats, ints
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


@pytest.mark.peers
def test_gather_and_scatter_against_pytorch():
    import torch

    reductions = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}
    for draw in draws(50):
        x = draw.array(draw.shape(1, empty=False), draw.choice("float64", "int64"))
        axis, shape = draw.axis(x.ndim), [draw.integer(0, size) for size in x.shape]
        shape[axis] = draw.integer(0, 9)
        indices, updates = draw.whole(shape, 0, x.shape[axis] - 1), draw.array(shape, x.dtype.name)
        t, i, u = map(torch.tensor, (x, indices, updates))
        assert_as_pytorch(compute("GatherElements", x, indices, axis=axis), t.gather(axis, i))
        for ours, theirs in reductions.items():
            node = {"axis": axis, "reduction": ours, "opset": 29}
            expected = t.scatter_reduce(axis, i, u, theirs)
            assert_as_pytorch(compute("ScatterElements", x, indices, updates, **node), expected)
        rows = draw.whole(draw.integer(0, 9), -len(x), len(x) - 1)
        slices = draw.array((len(rows), *x.shape[1:]), x.dtype.name)
        expected = t.index_put([torch.tensor(rows)], torch.tensor(slices), accumulate=True)
        assert_as_pytorch(compute("ScatterND", x, rows[:, None], slices, reduction="add"), expected)
