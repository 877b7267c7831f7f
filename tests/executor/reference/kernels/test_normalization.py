"""Normalisations."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws, floats
from tests.support.nodes import assert_same

TOLERANCE = {"rtol": 2e-4, "atol": 1e-4}


def test_batch_normalization_agrees_with_onnxruntime():
    for draw in draws(50):
        x = draw.array((3, *draw.shape(1, 4, empty=False)))
        node = {"opset": draw.choice(7, 9, 14, 15), "epsilon": draw.choice(1e-5, 0.1)}
        shape = x.shape[1:2]
        if node["opset"] == 7 and draw.flag():
            node["spatial"], shape = 0, x.shape[1:]
        if node["opset"] >= 14 and draw.flag():
            node |= {"training_mode": 1, "outputs": 3, "momentum": 0.7}
        scale, bias, mean, root = draw.array((4, *shape))
        draw.check("BatchNormalization", x, scale, bias, mean, root**2 + 0.1, **node, **TOLERANCE)


def test_old_batch_normalization_trains_only_if_it_lists_statistics():
    inputs = floats([0], [4]), floats(1), floats(0), floats(10), floats(100)
    node = {"opset": 9, "epsilon": 0.0, "momentum": 0.5}
    assert_same(compute("BatchNormalization", *inputs, **node), floats([-1], [-0.6]))
    results = compute("BatchNormalization", *inputs, outputs=5, **node)
    for actual, expected in zip(results, ([[-1], [1]], [6], [52], [2], [4]), strict=True):
        assert_same(actual, floats(*expected))


def test_layer_and_rms_normalization_agree_with_onnxruntime():
    for draw in draws(40):
        x = draw.array(draw.shape(1, empty=False))
        node = {"axis": draw.axis(x.ndim), "epsilon": draw.choice(1e-2, 0.5), **TOLERANCE}
        scale, bias = draw.array((2, *x.shape[node["axis"] :]))
        outputs = draw.integer(1, 3)
        draw.check("LayerNormalization", x, scale, draw.choice(None, bias), outputs=outputs, **node)
        draw.check("RMSNormalization", x, scale, opset=23, **node)


def test_channel_normalizations_agree_with_onnxruntime():
    for draw in draws(25):
        x, (scale, bias) = draw.array((2, 6, 3, *draw.shape(0, 2, empty=False))), draw.array((2, 6))
        node, groups = {"epsilon": 0.01, **TOLERANCE}, draw.choice(1, 2, 3, 6)
        draw.check("InstanceNormalization", x, scale, bias, opset=draw.choice(7, 22), **node)
        draw.check("GroupNormalization", x, scale, bias, opset=21, num_groups=groups, **node)
        draw.check("LpNormalization", x, axis=draw.axis(x.ndim), p=draw.integer(1, 2))
        draw.check("MeanVarianceNormalization", x, axes=[0, 1], **TOLERANCE)
        response = {"size": draw.choice(1, 3, 5, 15), "alpha": 0.3, "beta": 0.6, "bias": 2.0}
        draw.check("LRN", draw.array((2, 6, 2, 3)), **response)


def test_group_normalization_18_has_one_scale_for_each_group():
    x, node = floats([[0], [2], [5], [1]]), {"num_groups": 2, "epsilon": 0.0}
    y = compute("GroupNormalization", x, floats(2, 3), floats(0, 10), **node)
    assert_same(y, floats([[-2], [2], [13], [7]]))


def test_lrn_of_even_size_reaches_further_up():
    y = compute("LRN", floats([[1], [2], [3]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_same(y, floats([[1 / 5], [2 / 13], [3 / 9]]))


@pytest.mark.parametrize(
    ("dtype", "offset", "spread", "tolerance"),
    [("float32", 1e4, 1, 1e-6), ("float16", 0, 512, 1e-3), ("float64", 1e9, 1, 1e-12)],
)
def test_statistics_neither_cancel_nor_overflow(dtype, offset, spread, tolerance):
    signs = np.tile(np.array([-1, 1], dtype), (1, 64))
    y = compute("LayerNormalization", offset + spread * signs, np.ones(128, dtype), epsilon=0.0)
    assert_same(y, signs, rtol=tolerance, atol=0)


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 2, 0)])
def test_empty_tensors(shape):
    x, ones = np.zeros(shape), np.ones(2)
    assert_same(compute("LayerNormalization", x, np.ones(shape[-1])), x)
    assert_same(compute("InstanceNormalization", x, ones, ones), x)
    assert_same(compute("GroupNormalization", x, ones, ones, opset=21, num_groups=2), x)
    assert_same(compute("BatchNormalization", x, ones, ones, ones, ones), x)
    trained = compute("BatchNormalization", x, *[ones] * 4, training_mode=1, outputs=3)
    assert_same(trained[1], ones * np.nan)
    assert_same(compute("LpNormalization", x), x)


def test_a_scale_of_the_wrong_size_is_not_broadcast():
    with pytest.raises(ix.Error, match="2 channels need as many values"):
        compute("InstanceNormalization", np.ones((1, 2, 3)), np.ones(1), np.ones(2))
    with pytest.raises(ix.Error, match="2 channels need as many values"):
        compute("BatchNormalization", np.ones((1, 2, 3)), np.ones(1), *np.ones((3, 2)))


@pytest.mark.peers
def test_normalizations_agree_with_pytorch():
    import torch
    from torch.nn import functional

    for draw in draws(30):
        x = draw.array((3, 4, *draw.shape(0, 2, empty=False)))
        scale, bias = draw.array((2, 4))
        t, affine = torch.tensor(x), (torch.tensor(scale), torch.tensor(bias))
        y = compute("GroupNormalization", x, scale, bias, opset=21, num_groups=2, epsilon=0.1)
        assert_same(y, functional.group_norm(t, 2, *affine, 0.1).numpy(), **TOLERANCE)
        inputs = x, scale, bias, bias, scale
        y, _, _ = compute("BatchNormalization", *inputs, training_mode=1, outputs=3)
        assert_same(y, functional.batch_norm(t, None, None, *affine, True).numpy(), **TOLERANCE)


@pytest.mark.parametrize("size", [1e-30, 1e25])
def test_lp_normalization_survives_squares_that_float32_cannot_hold(size):
    assert_same(compute("LpNormalization", floats(3 * size, 4 * size)), floats(0.6, 0.8))


def test_a_stash_type_of_zero_is_the_default():
    for draw in draws(3):
        x, scale = draw.array((3, 4)), draw.array((4,))
        draw.check("LayerNormalization", x, scale, stash_type=0, **TOLERANCE)
