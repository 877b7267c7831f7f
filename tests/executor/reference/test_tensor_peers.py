"""Elementwise, indexing and reducing kernels against PyTorch in float64, and GGUF against gguf."""

import numpy as np
import pytest

from tests.support.draws import compute, draws, ints
from tests.support.nodes import assert_same

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def _assert_agrees(ours, theirs):
    assert_same(ours, theirs.numpy(), rtol=1e-11, atol=1e-13)


def test_activations(torch):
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
            _assert_agrees(compute(op_type, x, opset=29, **attributes), peer(torch.tensor(x)))


def test_softmax_family(torch):
    for draw in draws(40):
        x = draw.array(draw.shape(1), "float64") * draw.choice(1, 300)
        axis, t = draw.axis(x.ndim), torch.tensor(x)
        for op_type, peer in (("Softmax", torch.softmax), ("LogSoftmax", torch.log_softmax)):
            _assert_agrees(compute(op_type, x, axis=axis, opset=13), peer(t, axis))
            flattened = peer(t.flatten(axis), -1).reshape(t.shape)
            _assert_agrees(compute(op_type, x, axis=axis, opset=11), flattened)


def test_integer_division(torch):
    for draw in draws(30):
        shape = draw.shape()
        a, b = draw.whole(shape, -(2**62), 2**62), draw.whole(draw.broadcastable(shape), 1, 2**20)
        b = np.asarray(b * draw.choice(-1, 1))
        s, t = torch.tensor(a), torch.tensor(b)
        _assert_agrees(compute("Div", a, b, opset=7), torch.div(s, t, rounding_mode="trunc"))
        _assert_agrees(compute("Mod", a, b), torch.remainder(s, t))
        _assert_agrees(compute("Mod", a, b, fmod=1), torch.fmod(s, t))


def test_reductions(torch):
    peers = {
        "ReduceSum": torch.sum,
        "ReduceMean": torch.mean,
        "ReduceLogSumExp": torch.logsumexp,
        "ReduceL1": lambda x, *rest: torch.linalg.vector_norm(x, 1, *rest),
        "ReduceL2": lambda x, *rest: torch.linalg.vector_norm(x, 2, *rest),
        "ReduceMax": torch.amax,
        "ReduceMin": torch.amin,
    }
    for draw in draws(40):
        x = draw.array(draw.shape(1), "float64")
        axes, keep = draw.axes(x.ndim), draw.flag()
        if x.size and draw.flag():
            x.flat[draw.integer(0, x.size - 1)] = draw.choice(np.nan, np.inf, -np.inf)
        for op_type, peer in peers.items():
            if x.size or peer not in (torch.amax, torch.amin):
                expected = peer(torch.tensor(x), axes, bool(keep))
                _assert_agrees(compute(op_type, x, ints(*axes), keepdims=keep), expected)
                _assert_agrees(compute(op_type, x, axes=axes, keepdims=keep, opset=11), expected)


def test_running_totals_and_sorting(torch):
    for draw in draws(40):
        x = draw.array(draw.shape(1), "float64")
        axis, t = draw.axis(x.ndim), torch.tensor(x)
        _assert_agrees(compute("CumSum", x, np.int64(axis), opset=11), t.cumsum(axis))
        _assert_agrees(compute("CumProd", x, np.int64(axis), opset=26), t.cumprod(axis))
        _assert_agrees(compute("LogCumSumExp", x, axis=axis, opset=29), t.logcumsumexp(axis))
        x[x > 2] = np.nan
        k, largest = draw.integer(0, x.shape[axis]), draw.flag()
        results = compute("TopK", x, ints(k), axis=axis, largest=largest, outputs=2)
        expected = torch.tensor(x).sort(dim=axis, descending=bool(largest), stable=True)
        for ours, theirs in zip(results, expected, strict=True):
            _assert_agrees(ours, theirs.narrow(axis, 0, k))


def test_gather_and_scatter(torch):
    reductions = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}
    for draw in draws(50):
        x = draw.array(draw.shape(1, empty=False), draw.choice("float64", "int64"))
        axis, shape = draw.axis(x.ndim), [draw.integer(0, size) for size in x.shape]
        shape[axis] = draw.integer(0, 9)
        indices, updates = draw.whole(shape, 0, x.shape[axis] - 1), draw.array(shape, x.dtype.name)
        t, i, u = map(torch.tensor, (x, indices, updates))
        _assert_agrees(compute("GatherElements", x, indices, axis=axis), t.gather(axis, i))
        for ours, theirs in reductions.items():
            node = {"axis": axis, "reduction": ours, "opset": 29}
            expected = t.scatter_reduce(axis, i, u, theirs)
            _assert_agrees(compute("ScatterElements", x, indices, updates, **node), expected)
        rows = draw.whole(draw.integer(0, 9), -len(x), len(x) - 1)
        slices = draw.array((len(rows), *x.shape[1:]), x.dtype.name)
        expected = t.index_put([torch.tensor(rows)], torch.tensor(slices), accumulate=True)
        _assert_agrees(compute("ScatterND", x, rows[:, None], slices, reduction="add"), expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("constant", "constant"), ("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular")],
)
def test_pad(torch, ours, theirs):
    for draw in draws(25):
        x = draw.array((draw.integer(0, 2), 2, 6, 7), "float64")
        top, left, bottom, right = pads = draw.whole(4, -2 * (ours in ("constant", "edge")), 5)
        expected = torch.nn.functional.pad(torch.tensor(x), (left, right, top, bottom), theirs)
        _assert_agrees(compute("Pad", x, pads, None, ints(2, 3), mode=ours, opset=19), expected)


def test_slice(torch):
    for draw in draws(50):
        x = draw.array(draw.shape(1), "float64")
        axis, (start, end), step = draw.axis(x.ndim), draw.whole(2, -8, 8), draw.integer(1, 3)
        expected = torch.ops.aten.slice(torch.tensor(x), axis, start, end, step)
        bounds = map(ints, (start, end, axis, step))
        _assert_agrees(compute("Slice", x, *bounds, opset=draw.choice(11, 13)), expected)


@pytest.mark.parametrize(
    "name",
    [
        *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
        *("iq4_nl", "iq4_xs", "tq1_0", "tq2_0", "mxfp4", "nvfp4"),
    ],
)
def test_gguf_formats(name):
    import gguf

    kind = gguf.GGMLQuantizationType[name.upper()]
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (300, 2 * size), np.uint8)
    node = {"format": f"gguf:{name}", "shape": [300, 2 * elements], "opset": 29}
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    assert_same(compute("DequantizePacked", blocks.ravel(), **node), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "size", "first"),
    [
        ("iq2_xxs", 66, 1),
        ("iq2_xs", 74, 1),
        ("iq2_s", 82, 1),
        ("iq3_xxs", 98, 1),
        ("iq3_s", 110, 1),
        ("iq1_s", 50, -0.875),
        ("iq1_m", 56, -0.875),
    ],
)
def test_gguf_codebook_formats_give_their_first_vector(name, size, first):
    """A block with a scale of 1 and otherwise zeros, decoded by hand from the specification."""
    block = np.zeros(size // 2, "<u2")
    if name == "iq1_m":
        block[-2:] = 0xC000, 0x3000
    else:
        block[0] = 0x3C00
    node = {"format": f"gguf:{name}", "shape": [256], "opset": 29}
    actual = compute("DequantizePacked", block.view(np.uint8), **node)
    assert_same(actual, np.full(256, first, np.float32))
