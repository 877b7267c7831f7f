"""Convolutions, their transposes and their integer forms."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import Draw, compute, draws, floats, ints
from tests.support.nodes import assert_same
from tests.support.windows import direct_conv, draw_window

TOLERANCE = {"rtol": 1e-4, "atol": 2e-4}


def draw_conv(draw, rank, *, same=True, dtype="float32"):
    sizes, node = draw_window(draw, rank, same=same)
    group, inputs, outputs = draw.choice((1, 3, 2), (2, 1, 3), (3, 2, 1), (17, 1, 1), (1, 1, 1))
    x = draw.array((draw.choice(0, 1, 1, 2, 3), group * inputs, *sizes), dtype)
    w = draw.array((group * outputs, inputs, *node["kernel_shape"]), dtype)
    return x, w, draw.choice(None, draw.array(len(w), dtype)), node | {"group": group}


def test_conv_agrees_with_onnxruntime():
    for draw in draws(150):
        x, w, b, node = draw_conv(draw, draw.integer(1, 4))
        if draw.flag():
            del node["kernel_shape"]
        draw.check("Conv", x, w, b, opset=draw.choice(7, 11, 22), **node, **TOLERANCE)


@pytest.mark.parametrize(
    ("shape", "filters", "group"),
    [
        ((1, 8, 9000), (4, 8, 5), 1),
        ((2, 6, 70, 61), (6, 3, 3, 3), 2),
        ((37, 4, 13, 11), (5, 4, 3, 2), 1),
        ((1, 90, 15, 14), (180, 1, 3, 3), 90),
        ((2, 40, 15, 14), (40, 1, 3, 5), 40),
        ((1, 20, 93, 95), (20, 1, 3, 3), 20),
        ((2, 12, 61, 67), (3, 12, 3, 2), 1),
        ((2, 8, 700), (1, 8, 7), 1),
        ((1, 8, 23, 3, 41), (2, 8, 2, 1, 3), 1),
        ((1, 3, 12, 30, 31), (2, 3, 2, 3, 3), 1),
        ((1, 64, 30, 27), (64, 64, 3, 3), 1),
    ],
)
def test_conv_of_tensors_larger_than_one_block(shape, filters, group):
    for draw in draws(3):
        rank = len(shape) - 2
        steps = {name: [1 + draw.seed % n] * rank for name, n in (("strides", 2), ("dilations", 3))}
        node = {"group": group, "pads": draw.whole(2 * rank, 0, 2).tolist(), **steps}
        arrays = draw.array(shape), draw.array(filters), draw.array(filters[0])
        draw.check("Conv", *arrays, rtol=1e-4, atol=1e-3, **node)


@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_conv_follows_its_definition_in_other_types(dtype):
    for draw in draws(25):
        x, w, _, node = draw_conv(draw, draw.integer(1, 3), same=False, dtype=dtype)
        expected = direct_conv(x, w, **node).astype(dtype)
        rtol, atol = (1e-12, 1e-12) if dtype == "float64" else (1e-3, 1e-4)
        assert_same(compute("Conv", x, w, **node), expected, rtol=rtol, atol=atol)


def test_conv_over_no_channels_gives_its_bias():
    x, w = np.zeros((1, 0, 4), np.float32), np.zeros((2, 0, 3), np.float32)
    assert_same(compute("Conv", x, w, floats(1, 2)), floats([[1, 1], [2, 2]]))


def test_conv_transpose_agrees_with_onnxruntime():
    for draw in draws(150):
        x, w, _, node = draw_conv(draw, rank := draw.integer(1, 3))
        x = draw.array((len(x), len(w), *(size + 3 for size in x.shape[2:])))
        b = draw.choice(None, draw.array(w.shape[1] * node["group"]))
        strides = node.get("strides", [1] * rank)
        node["output_padding"] = [draw.integer(0, stride - 1) for stride in strides]
        if "pads" in node and draw.flag():
            del node["pads"]
            full = compute("ConvTranspose", x, w, **node).shape[2:]
            node["output_shape"] = [size - draw.integer(0, 3) for size in full]
        elif "SAME" in node.get("auto_pad", "") and np.less(w.shape[2:], strides).any():
            continue  # onnxruntime then gives a shorter result than the specification.
        draw.check("ConvTranspose", x, w, b, opset=draw.choice(7, 11, 22), **node, **TOLERANCE)


def test_conv_transpose_with_same_padding_multiplies_the_size_by_the_stride():
    y = compute(
        "ConvTranspose", floats([[1, 2]]), floats([[1]]), strides=[3], auto_pad="SAME_UPPER"
    )
    assert_same(y, floats([[1, 0, 0, 2, 0, 0]]))


def test_col2im_agrees_with_onnxruntime():
    for draw in draws(40):
        rank = draw.integer(1, 3)  # onnxruntime dilates correctly only in two dimensions.
        sizes, node = draw_window(draw, rank, same=False, dilations=rank == 2)
        block = node.pop("kernel_shape")
        image, weights = np.zeros((1, 1, *sizes)), np.zeros((1, 1, *block))
        columns = draw.array((2, 2 * weights.size, direct_conv(image, weights, **node).size))
        node.setdefault("pads", [0] * 2 * rank)
        draw.check("Col2Im", columns, ints(*sizes), ints(*block), **node, **TOLERANCE)


def test_integer_convolutions_agree_with_onnxruntime():
    for draw in draws(50):
        x, w, _, node = draw_conv(draw, draw.integer(1, 3))
        x, w = (draw.whole((max(len(a), 1), *a.shape[1:]), 0, 255, "uint8") for a in (x, w))
        x_zero, w_zero, y_zero = draw.whole(3, 100, 150, "uint8")
        draw.check("ConvInteger", x, w, draw.choice(None, x_zero), w_zero, **node)
        w_scale = np.exp(draw.array(draw.choice((), len(w))) / 8) / 64
        b = draw.choice(None, draw.whole(len(w), -999, 999, "int32"))
        inputs = x, np.float32(0.02), x_zero, w, w_scale, w_zero, np.float32(0.11), y_zero, b
        draw.check("QLinearConv", *inputs, **node)


def test_conv_integer_is_exact_and_takes_a_zero_point_for_each_filter():
    x, w = np.full((1, 4099, 1), 255, np.uint8), np.full((2, 4099, 1), 127, np.int8)
    y = compute("ConvInteger", x, w, None, np.array([0, -128], np.int8))
    assert_same(y, 4099 * 255 * np.array([[[127], [255]]], np.int32))


def test_deform_conv_agrees_with_onnxruntime():
    for draw in draws(40):
        x, w, b, node = draw_conv(draw, 2, same=False)
        groups, counts = draw.choice(1, x.shape[1]), direct_conv(x, w, **node).shape[2:]
        depth = groups * w[0, 0].size
        offset, mask = (draw.array((len(x), n * depth, *counts)) for n in (2, 1))
        inputs = x, w, offset, b, draw.choice(None, mask)
        draw.check("DeformConv", *inputs, opset=19, offset_group=groups, **node, **TOLERANCE)


@pytest.mark.parametrize("rank", [1, 3])
def test_deform_conv_without_offsets_is_conv(rank):
    for draw in draws(8):
        x, w, _, node = draw_conv(draw, rank, same=False, dtype="float64")
        expected = direct_conv(x, w, **node)
        offset = np.zeros((len(x), rank * w[0, 0].size, *expected.shape[2:]))
        assert_same(compute("DeformConv", x, w, offset, opset=22, **node), expected)


def test_causal_conv_gives_the_same_in_chunks():
    for draw in draws(20):
        x, w = draw.array((2, 3, 9)), draw.array((3, 1, draw.integer(1, 4)))
        dilation, cut = draw.integer(1, 3), draw.integer(0, 9)
        node = {"opset": 29, "outputs": 2, "dilation": dilation}
        head, state = compute("CausalConvWithState", x[..., :cut], w, **node)
        tail, _ = compute("CausalConvWithState", x[..., cut:], w, None, state, **node)
        pads = [(w.shape[2] - 1) * dilation, 0]
        expected = direct_conv(x, w, group=3, dilations=[dilation], pads=pads)
        assert_same(np.concatenate([head, tail], 2), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("filters", "node", "message"),
    [
        ((2, 3, 3), {}, "has 4 channels, but the weights need 3"),
        ((3, 2, 3), {"group": 2}, "3 filters cannot be split into 2 groups"),
        ((2, 4, 9), {}, "a window of 9 does not fit a padded axis of 5"),
        ((2, 4, 3), {"strides": [0]}, "strides needs 1 values of at least 1"),
        ((2, 4, 3), {"kernel_shape": [2]}, "is not that of the weights"),
        ((2, 4, 3), {"auto_pad": "SAME"}, "auto_pad must be one of"),
        (
            (2, 4, 3),
            {"auto_pad": "VALID", "pads": [1, 1]},
            r"gives the pads \[0, 0\], not \[1, 1\]",
        ),
        ((2, 4, 3), {"padding": [1, 1]}, "no attribute 'padding'"),
    ],
)
def test_conv_refuses(filters, node, message):
    with pytest.raises(ix.Error, match=message):
        compute("Conv", np.zeros((1, 4, 5)), np.zeros(filters), **node)


@pytest.mark.peers
def test_convolutions_agree_with_pytorch():
    import torch

    for draw in draws(200):
        x, w, _, node = draw_conv(draw, rank := draw.integer(1, 3), same=False, dtype="float64")
        pads = node.get("pads", [0] * rank)[:rank]
        node["pads"] = pads * 2
        x = draw.array((*x.shape[:2], *(size + 4 for size in x.shape[2:])), "float64")
        given = {"stride": node.get("strides", 1), "dilation": node.get("dilations", 1)}
        given |= {"padding": pads, "groups": node["group"]}
        y = getattr(torch, f"conv{rank}d")(torch.tensor(x), torch.tensor(w), **given)
        assert_same(compute("Conv", x, w, **node), y.numpy(), rtol=1e-11, atol=1e-11)
        extra = [draw.integer(0, stride - 1) for stride in node.get("strides", [1] * rank)]
        transposed = getattr(torch, f"conv_transpose{rank}d")
        expected = transposed(y, torch.tensor(w), output_padding=extra, **given).numpy()
        actual = compute("ConvTranspose", y.numpy(), w, output_padding=extra, **node)
        assert_same(actual, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_an_empty_auto_pad_is_not_set(op_type):
    draw = Draw(0)
    draw.check(op_type, draw.array((1, 1, 5)), draw.array((1, 1, 2)), auto_pad="")


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize(("batch", "group"), [(1, 1), (3, 1), (2, 2)])
@pytest.mark.parametrize("places", [1920, 1921, 5000])
def test_conv_with_few_filters_is_cut_into_strips(kernel, batch, group, places):
    """A strip has 960 columns for the kernel of 1, and 320 for that of 3."""
    draw = Draw(0)
    x, w = draw.array((batch, 32 * group, places)), draw.array((32 * group, 32, kernel))
    draw.check("Conv", x, w, group=group, pads=[kernel // 2] * 2, **TOLERANCE)
