"""Classification losses."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws, floats, ints
from tests.support.nodes import assert_same

TOLERANCE = {"rtol": 2e-4, "atol": 1e-4}


def draw_loss(draw):
    x = draw.array((3, 4, *draw.shape(0, 2, empty=False)))
    labels = draw.whole((3, *x.shape[2:]), 0, 3)
    node = {"reduction": draw.choice("none", "sum", "mean")}
    if draw.flag():
        labels[0] = node["ignore_index"] = draw.choice(-100, 7)
    return x, labels, draw.choice(None, np.abs(draw.array(4))), node


@pytest.mark.parametrize("op_type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_loss_agrees_with_onnxruntime(op_type):
    for draw in draws(20):
        *inputs, node = draw_loss(draw)
        draw.check(op_type, *inputs, opset=13, **node, **TOLERANCE)


def test_loss_refuses_a_negative_label():
    with pytest.raises(ix.Error, match="target -1 is out of range for 2 classes"):
        compute("NegativeLogLikelihoodLoss", floats([1, 2]), ints(-1))


@pytest.mark.peers
def test_loss_agrees_with_pytorch():
    import torch
    from torch.nn import functional

    for draw in draws(30):
        x, labels, weights, node = draw_loss(draw)
        t = torch.tensor(x)
        given = None if weights is None else torch.tensor(weights)
        expected = functional.cross_entropy(t, torch.tensor(labels), given, **node).numpy()
        assert_same(compute("SoftmaxCrossEntropyLoss", x, labels, weights, **node), expected)
