"""Slice and the pads."""

import numpy as np
import pytest

from tests.support.draws import assert_as_pytorch, compute, draws, floats, ints, texts
from tests.support.nodes import assert_same

HUGE = 2**63 - 1


def test_slice_agrees_with_onnxruntime():
    for draw in draws(150):
        x = draw.movable(draw.shape(1))
        axes = draw.axes(x.ndim)
        starts, ends = (
            [draw.choice(*range(-8, 9), -HUGE - 1, HUGE - 1) for _ in axes] for _ in "se"
        )
        steps = [draw.choice(-3, -2, -1, 1, 1, 2, 9) for _ in axes]
        rest = draw.choice((), (axes,), (axes, steps), (None, steps))
        bounds = (None if b is None else ints(*b) for b in (starts, ends, *rest))
        draw.check("Slice", x, *bounds, opset=draw.choice(10, 11, 13))
        draw.check("Slice", x, starts=starts, ends=ends, axes=[a % x.ndim for a in axes], opset=9)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_agrees_with_onnxruntime(mode):
    for draw in draws(50):
        x = draw.array(draw.shape(1, empty=mode == "constant"), draw.choice("float32", "int64"))
        axes = draw.axes(x.ndim)
        sizes = [x.shape[axis] for axis in axes] * 2
        # onnxruntime reflects no further than the values that cropping leaves.
        pads = [
            draw.integer(-(size // 3), (size - 1) // 3 if mode == "reflect" else 4)
            for size in sizes
        ]
        value = draw.choice(None, draw.array((), x.dtype.name))
        draw.check("Pad", x, ints(*pads), value, ints(*axes), mode=mode, opset=19)
        if mode != "wrap" and x.dtype == np.float32:
            pads = [draw.integer(0, max(size - 1, 0)) for size in x.shape * 2]
            draw.check("Pad", x, pads=pads, value=1.5, mode=mode, opset=7)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad_far_beyond_the_size_agrees_with_numpy(mode):
    for draw in draws(40):
        x = draw.array(draw.shape(1, 2, empty=False))
        pads = draw.whole((2, x.ndim), 0, 12)
        assert_same(compute("Pad", x, pads.ravel(), mode=mode, opset=19), np.pad(x, pads.T, mode))


def test_pad_may_crop_past_the_data():
    assert_same(compute("Pad", floats(1, 2), ints(-3, 3), np.float32(9)), floats(9, 9))
    assert_same(compute("Pad", floats(1, 2), ints(3, -4), np.float32(9)), floats(9))


def test_strings_are_padded_with_empty_ones():
    assert_same(compute("Pad", texts("a"), ints(1, 1)), texts("", "a", ""))
    assert_same(compute("Trilu", texts(["a", "b"]), upper=0), texts(["a", ""]))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("constant", "constant"), ("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular")],
)
@pytest.mark.peers
def test_pad_against_pytorch(ours, theirs):
    import torch

    for draw in draws(25):
        x = draw.array((draw.integer(0, 2), 2, 6, 7), "float64")
        top, left, bottom, right = pads = draw.whole(4, -2 * (ours in ("constant", "edge")), 5)
        expected = torch.nn.functional.pad(torch.tensor(x), (left, right, top, bottom), theirs)
        assert_as_pytorch(compute("Pad", x, pads, None, ints(2, 3), mode=ours, opset=19), expected)


@pytest.mark.peers
def test_slice_against_pytorch():
    import torch

    for draw in draws(50):
        x = draw.array(draw.shape(1), "float64")
        axis, (start, end), step = draw.axis(x.ndim), draw.whole(2, -8, 8), draw.integer(1, 3)
        expected = torch.ops.aten.slice(torch.tensor(x), axis, start, end, step)
        bounds = map(ints, (start, end, axis, step))
        assert_as_pytorch(compute("Slice", x, *bounds, opset=draw.choice(11, 13)), expected)
