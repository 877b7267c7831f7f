"""Operators that rearrange tensors, and the refusal of bad sizes."""

import numpy as np
import pytest

import interchange as ix
from interchange.errors import LimitError
from interchange.limits import set_limits
from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same, node_model, run_reference


def _check_with_axes(draw, op_type, x, axes):
    if draw.flag():
        draw.check(op_type, x, axes=axes, opset=11)
    else:
        draw.check(op_type, x, ints(*axes), opset=draw.choice(13, 21))


def test_rearrangements_agree_with_onnxruntime():
    for draw in draws(30):
        x = draw.movable(draw.shape())
        rank, opset = x.ndim, draw.choice(11, 13, 21)
        draw.check("Shape", x, start=draw.integer(-6, 6), end=draw.integer(-6, 6))
        draw.check("Size", x, opset=opset)
        draw.check("Flatten", x, axis=draw.integer(-rank, rank), opset=opset)
        order = {"perm": draw.rng.permutation(rank).tolist()} if rank and draw.flag() else {}
        draw.check("Transpose", x, opset=opset, **order)
        draw.check("Tile", x, draw.whole(rank, 0, 3), opset=opset)
        draw.check("Squeeze", x, opset=opset)
        added = draw.integer(1, 3)
        axes = draw.axes(rank + added, fewest=rank + added)[:added]
        _check_with_axes(draw, "Unsqueeze", x, axes)
        _check_with_axes(draw, "Squeeze", np.expand_dims(x, axes), axes)


def test_reshape_agrees_with_onnxruntime():
    for draw in draws(60):
        x = draw.movable(draw.shape())
        copied = draw.integer(0, x.ndim) if x.size else 0
        draw.check("Reshape", x, ints(*[0] * copied, -1), opset=draw.choice(7, 14))
        draw.check("Reshape", x, ints(*draw.rng.permutation(x.shape)), allowzero=1)


def test_expand_agrees_with_onnxruntime():
    for draw in draws(40):
        shape = draw.shape()
        x = draw.array(draw.broadcastable(shape))
        draw.check("Expand", x, ints(*draw.broadcastable(shape)), opset=draw.choice(8, 13))


def test_split_and_concat_agree_with_onnxruntime():
    for draw in draws(30):
        shape, sizes = list(draw.shape(1)), draw.whole(draw.integer(1, 3), 0, 3)
        axis, count = draw.axis(len(shape)), len(sizes)
        shape[axis] = sizes.sum()
        x = draw.movable(shape)
        draw.check("Split", x, sizes, axis=axis, outputs=count, opset=draw.choice(13, 18))
        draw.check("Split", x, split=sizes.tolist(), axis=axis, outputs=count, opset=11)
        draw.check("Concat", *np.split(x, sizes.cumsum()[:-1], axis), axis=axis)
        shape[axis] = 3 * count
        draw.check("Split", draw.array(shape), axis=axis, outputs=count, opset=draw.choice(7, 13))
        shape[axis] -= draw.integer(0, min(count - 1, 2))
        draw.check("Split", draw.array(shape), axis=axis, outputs=count, num_outputs=count)


def test_depth_and_space_agree_with_onnxruntime():
    for draw in draws(10):
        size, (n, c, h, w) = draw.integer(1, 3), draw.shape(4, 4, empty=False)
        x, mode = draw.array((n, c * size**2, h, w)), draw.choice("DCR", "CRD")
        draw.check("DepthToSpace", x, blocksize=size, mode=mode)
        draw.check("DepthToSpace", x, blocksize=size, opset=7)
        draw.check("SpaceToDepth", draw.array((n, c, h * size, w * size)), blocksize=size)


def test_windows_and_triangles_agree_with_onnxruntime():
    for draw in draws(25):
        x = draw.array(draw.shape(2, empty=False))
        axes = draw.axes(x.ndim)
        draw.check("CenterCropPad", x, draw.whole(len(axes), 1, 8), axes=axes)
        k = draw.choice(None, draw.whole((), -8, 8))
        draw.check("Trilu", draw.array(draw.shape(2)), k, upper=draw.flag())


def test_reshape_infers_a_size_beside_an_empty_batch():
    assert compute("Reshape", np.zeros((0, 4, 6)), ints(0, -1, 2)).shape == (0, 12, 2)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Reshape", (floats(1, 2), ints(-2, 1)), "below -1"),
        ("Reshape", (floats(1, 2), ints(2, 0)), "copies an axis"),
        ("Unsqueeze", (floats(1), ints(0, -3)), "twice"),
        ("Expand", (floats(1, 2), ints(3)), "cannot be broadcast"),
        ("Tile", (floats(1, 2), ints(1, 2)), "for each axis"),
        ("Split", (floats(1, 2), ints(3)), "do not divide"),
        ("Split", (floats(1, 2), ints(1, 1)), "must hold 1 sizes"),
        ("Slice", (floats(1, 2), ints(0), ints(1), ints(0), ints(0)), "step cannot be zero"),
        ("Slice", (floats(1, 2), ints(0), ints(1), ints(1)), "axis 1 is out of range"),
        ("Pad", (floats(1, 2), ints(-2, -1)), "negative size"),
        ("Range", (*ints(0, 1, 0),), "must not be 0"),
        ("Range", (*floats(0, np.inf, 1),), "no finite length"),
        ("ConstantOfShape", (ints(-1),), "negative size"),
    ],
)
def test_bad_arguments_are_explained(op_type, inputs, message):
    with pytest.raises(ix.Error, match=message):
        compute(op_type, *inputs)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Expand", (floats(1), ints(1000, 1000)), {}),
        ("Tile", (floats(1), ints(10**6)), {}),
        ("Concat", (np.zeros(10_000),) * 2, {"axis": 0}),
        ("Range", (*ints(0, 10**6, 1),), {}),
        ("ConstantOfShape", (ints(2**40, 2**40),), {}),
        ("Pad", (floats(1), ints(0, 10**6)), {}),
        ("CenterCropPad", (floats(1), ints(10**6)), {}),
        ("OneHot", (ints(0), np.int64(10**6), floats(0, 1)), {}),
        ("Gather", (np.zeros((1, 1000)), np.zeros(1000, np.int64)), {}),
        ("GatherND", (np.zeros((1, 1000)), np.zeros((1000, 1), np.int64)), {}),
        ("RandomNormal", (), {"shape": [10**6]}),
        ("RandomUniform", (), {"shape": [10**6]}),
        ("Multinomial", (floats([0]),), {"sample_size": 10**6}),
    ],
)
def test_a_size_that_comes_from_data_is_limited(op_type, inputs, attributes):
    with set_limits(tensor_bytes=100_000), pytest.raises(LimitError, match="tensor_bytes"):
        compute(op_type, *inputs, **attributes)


def test_an_unnamed_output_of_split_takes_its_share():
    model, feeds = node_model("Split", floats(*range(6)), outputs=3, opset=13)
    model.graph.node[0].output[2] = ""
    del model.graph.output[2]
    assert_same(run_reference(model, feeds), floats([0, 1], [2, 3]))


def test_reverse_sequence_agrees_with_onnxruntime():
    for draw in draws(20):
        x, time = draw.movable(draw.shape(2, empty=False)), draw.flag()
        lengths = draw.whole(x.shape[1 - time], 1, x.shape[time])
        draw.check("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def test_reverse_sequence_copies_a_row_of_length_zero():
    assert_same(compute("ReverseSequence", floats([1], [2]), ints(0)), floats([1], [2]))
