"""Activations and the Softmax family."""

import numpy as np
import pytest
from scipy import special

from tests.support.draws import assert_as_pytorch, compute, draws, floats
from tests.support.nodes import assert_same


@pytest.mark.parametrize(
    ("op_type", "names"),
    [
        ("Elu", "alpha"),
        ("Celu", "alpha"),
        ("Selu", "alpha gamma"),
        ("LeakyRelu", "alpha"),
        ("ThresholdedRelu", "alpha"),
        ("HardSigmoid", "alpha beta"),
        ("Shrink", "bias lambd"),
        ("Swish", "alpha"),
    ],
)
def test_activation_attributes_agree_with_onnxruntime(op_type, names):
    for draw in draws(10):
        attributes = {name: draw.choice(-0.5, 0.25, 1.0, 3.0) for name in names.split()}
        draw.check(op_type, draw.array(draw.shape()), opset=24, **attributes)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_family_agrees_with_onnxruntime(op_type):
    for draw in draws(25):
        x = draw.whole(draw.shape(1), dtype="float32") * draw.choice(1, 50)
        draw.check(op_type, x, axis=draw.axis(x.ndim), opset=draw.choice(7, 11, 13))


def _ulps(actual, exact):
    return np.max(np.abs(actual - exact) / np.spacing(np.abs(exact).astype(np.float32)))


def test_fast_functions_are_within_a_few_ulp():
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 20_000), np.linspace(0, 8, 80_001)])
    x = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    wide = x.astype(np.float64)
    assert _ulps(compute("Erf", x), special.erf(wide)) < 5
    assert _ulps(compute("Sigmoid", x[x > -87]), special.expit(wide[x > -87])) < 5
    assert _ulps(compute("Softplus", x[x > -87]), np.logaddexp(0, wide[x > -87])) < 6
    assert _ulps(compute("Elu", x[x < 0]), np.expm1(wide[x < 0])) < 5
    # Left of -1 Gelu vanishes, and its error is measured against the input instead.
    gelu, exact = compute("Gelu", x, opset=20), wide * special.ndtr(wide)
    assert _ulps(gelu[x > -1], exact[x > -1]) < 6
    assert np.max((np.abs(gelu - exact) / np.spacing(-x))[x <= -1]) < 2


def test_softmax_in_many_blocks_is_within_a_few_ulp():
    x = np.random.default_rng(0).integers(-40, 40, (9, 130, 131)).astype(np.float32) / 8
    exact = special.softmax(x.astype(np.float64), -1)
    assert _ulps(compute("Softmax", x), exact) < 8


@pytest.mark.parametrize(
    ("op_type", "expected"),
    [
        ("Erf", (-1, 1)),
        ("Sigmoid", (0, 1)),
        ("Softplus", (0, np.inf)),
        ("Relu", (0, np.inf)),
        ("Elu", (-1, np.inf)),
        ("Celu", (-1, np.inf)),
        ("LeakyRelu", (-np.inf, np.inf)),
    ],
)
def test_activations_at_infinity_and_nan(op_type, expected):
    actual = compute(op_type, floats(-np.inf, np.inf, np.nan))
    assert_same(actual, floats(*expected, np.nan), rtol=0, atol=0)


def test_float16_softmax_over_more_classes_than_float16_can_count():
    assert_same(compute("Softmax", np.zeros(2**17, np.float16))[:1], np.float16([2**-17]), atol=0)


def test_log_softmax_keeps_a_tiny_loss_and_counts_tied_peaks():
    actual = compute("LogSoftmax", floats([0, -30], [7, 7]))
    assert_same(actual, floats([-np.exp(-30), -30], [-np.log(2)] * 2), rtol=1e-6, atol=0)


@pytest.mark.peers
def test_activations_against_pytorch():
    import torch

    f = torch.nn.functional
    nodes = [
        ("Erf", {}, torch.erf),
        ("Gelu", {}, f.gelu),
        ("Gelu", {"approximate": "tanh"}, lambda x: f.gelu(x, approximate="tanh")),
        ("Sigmoid", {}, torch.sigmoid),
        ("Swish", {}, f.silu),
        ("Mish", {}, f.mish),
        ("Softplus", {}, lambda x: f.softplus(x, threshold=99)),
        ("Softsign", {}, f.softsign),
        ("HardSwish", {}, f.hardswish),
        ("Elu", {"alpha": 1.5}, lambda x: f.elu(x, 1.5)),
        ("Celu", {"alpha": 1.5}, lambda x: f.celu(x, 1.5)),
        ("LeakyRelu", {"alpha": 2.5}, lambda x: f.leaky_relu(x, 2.5)),
        ("Shrink", {"bias": 0.5}, f.softshrink),
        ("Round", {}, torch.round),
        ("Expm1", {}, torch.expm1),
    ]
    for draw in draws(12):
        x = draw.array(draw.shape(), "float64")
        for op_type, attributes, peer in nodes:
            assert_as_pytorch(compute(op_type, x, opset=29, **attributes), peer(torch.tensor(x)))


@pytest.mark.peers
def test_softmax_family_against_pytorch():
    import torch

    for draw in draws(40):
        x = draw.array(draw.shape(1), "float64") * draw.choice(1, 300)
        axis, t = draw.axis(x.ndim), torch.tensor(x)
        for op_type, peer in (("Softmax", torch.softmax), ("LogSoftmax", torch.log_softmax)):
            assert_as_pytorch(compute(op_type, x, axis=axis, opset=13), peer(t, axis))
            flattened = peer(t.flatten(axis), -1).reshape(t.shape)
            assert_as_pytorch(compute(op_type, x, axis=axis, opset=11), flattened)
