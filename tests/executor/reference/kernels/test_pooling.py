"""Pools over windows and over whole images."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same
from tests.support.windows import draw_window


def draw_pool(draw, opset, *, ceil_since=10, dilations_since=10):
    sizes, node = draw_window(draw, draw.integer(1, 3), dilations=opset >= dilations_since)
    if opset >= ceil_since and "auto_pad" not in node:
        node["ceil_mode"] = draw.flag()
    if "SAME" in node.get("auto_pad", ""):
        # With a stride above the kernel, onnxruntime pads by a negative amount.
        node["strides"] = np.minimum(node.get("strides", 1), node["kernel_shape"]).tolist()
    return (draw.choice(0, 1, 2, 2), draw.choice(1, 3, 20), *sizes), node | {"opset": opset}


def test_max_pool_agrees_with_onnxruntime():
    for draw in draws(120):
        shape, node = draw_pool(draw, opset := draw.choice(7, 8, 10, 12, 22))
        dtype = draw.choice("float32", "int8", "uint8") if opset >= 12 else "float32"
        draw.check("MaxPool", draw.array(shape, dtype), **node)
        if opset >= 8:
            ties = draw.whole(shape, 1, 4, dtype)
            draw.check("MaxPool", ties, outputs=2, storage_order=draw.flag(), **node)


def test_average_pool_agrees_with_onnxruntime():
    for draw in draws(150):
        shape, node = draw_pool(draw, draw.choice(7, 10, 11, 19, 22), dilations_since=19)
        counts_overhang = node.get("ceil_mode") and "dilations" in node
        include = 0 if counts_overhang else draw.flag()
        draw.check("AveragePool", draw.array(shape), count_include_pad=include, **node)


def test_lp_pool_agrees_with_onnxruntime():
    for draw in draws(60):
        shape, node = draw_pool(draw, draw.choice(7, 11, 18), ceil_since=18, dilations_since=18)
        draw.check("LpPool", draw.array(shape), p=draw.integer(1, 3), **node)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pool_agrees_with_onnxruntime(op_type):
    for draw in draws(12):
        node = {"p": draw.integer(1, 3)} if op_type == "GlobalLpPool" else {}
        draw.check(op_type, draw.array(draw.shape(3, 5, empty=False)), **node)


def test_pools_in_four_dimensions():
    x = next(draws(1)).array((1, 2, 4, 4, 4, 4))
    blocks, node = x.reshape(1, 2, *[2] * 8), {"kernel_shape": [2] * 4, "strides": [2] * 4}
    assert_same(compute("MaxPool", x, **node), blocks.max((3, 5, 7, 9)))
    assert_same(compute("AveragePool", x, **node), blocks.mean((3, 5, 7, 9)))


def test_same_padding_allows_for_dilation():
    node = {"kernel_shape": [2], "dilations": [3], "auto_pad": "SAME_UPPER"}
    assert_same(compute("MaxPool", floats([[5, 1, 2, 3, 0]]), **node), floats([[2, 5, 1, 2, 3]]))


def test_max_pool_never_picks_padding_and_keeps_nan():
    x = floats([[-np.inf, -np.inf, np.nan, 1]])
    y, indices = compute("MaxPool", x, outputs=2, kernel_shape=[2], pads=[1, 1])
    assert_same(y, floats([[-np.inf, -np.inf, np.nan, np.nan, 1]]))
    assert_same(indices, ints([[0, 0, 2, 2, 3]]))


def test_average_pool_counts_the_overhang_only_on_a_dilated_axis():
    x = np.ones((1, 1, 6), np.float32)
    node = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    assert_same(compute("AveragePool", x, **node), floats([[1, 1, 1]]))
    assert_same(compute("AveragePool", x, opset=19, dilations=[2], **node), floats([[1, 2 / 3]]))


def test_half_precision_averages_accumulate_wider():
    x = np.full((1, 1, 5000), 100, np.float16)
    assert_same(compute("GlobalAveragePool", x), x[..., :1])
    assert_same(compute("AveragePool", x, kernel_shape=[5000]), x[..., :1])


def test_max_unpool_agrees_with_onnxruntime():
    for draw in draws(20):
        kernel = draw.whole(draw.integer(1, 3), 1, 3).tolist()
        x, node = draw.array((2, 2, *np.multiply(kernel, 2))), {"kernel_shape": kernel}
        y, indices = compute("MaxPool", x, outputs=2, strides=kernel, **node)
        inputs = y, indices, *[ints(*x.shape)] * draw.flag()
        draw.check("MaxUnpool", *inputs, opset=draw.choice(9, 11), strides=kernel, **node)


@pytest.mark.parametrize("index", [-1, 2])
def test_max_unpool_refuses_an_index_outside(index):
    with pytest.raises(ix.Error, match="lie below 2"):
        compute("MaxUnpool", floats([[1]]), ints([[index]]), kernel_shape=[2])


@pytest.mark.peers
def test_pools_agree_with_pytorch():
    import torch
    from torch.nn import functional

    for draw in draws(200):
        rank = draw.integer(1, 3)
        kernel, strides = draw.whole((2, rank), 1, 4).tolist()
        pads, ceil = [draw.integer(0, size // 2) for size in kernel], draw.flag()
        x = draw.array((2, 2, *draw.whole(rank, 7, 10)), "float64")
        node = {"kernel_shape": kernel, "strides": strides, "pads": pads * 2, "ceil_mode": ceil}
        given, include = (torch.tensor(x), kernel, strides, pads), draw.flag()
        expected = getattr(functional, f"avg_pool{rank}d")(*given, bool(ceil), bool(include))
        assert_same(compute("AveragePool", x, count_include_pad=include, **node), expected.numpy())
        dilations = draw.whole(rank, 1, 2).tolist()
        maxima, places = getattr(functional, f"max_pool{rank}d")(
            *given, dilations, bool(ceil), True
        )
        y, indices = compute("MaxPool", x, outputs=2, dilations=dilations, **node)
        assert_same(y, maxima.numpy())
        assert_same(indices % x[0, 0].size, places.numpy())


def test_the_pads_that_auto_pad_implies_may_be_written_out():
    node = {"kernel_shape": [2], "auto_pad": "SAME_UPPER", "pads": [0, 1]}
    assert_same(compute("MaxPool", floats([[3, 1, 2]]), **node), floats([[3, 2, 2]]))
