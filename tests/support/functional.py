"""Calls of `torch` and `torch.nn.functional`, as text that PyTorch and `interchange` both run.

Each has the arrays for `x`, `y`, `z` and `w`. A shape stands for normal draws.
"""

# ruff: noqa: E501

import zlib

import numpy as np
import onnx

import executor as ex
import interchange as ix
from tests.support.nodes import assert_same, run_onnxruntime

CALLS: dict[str, list[np.ndarray]] = {}
_rng = np.random.default_rng(0)


def calls(sources, *arrays):
    for source in sources.strip().splitlines():
        rng = np.random.default_rng(zlib.crc32(source.strip().encode()))
        drawn = [rng.normal(size=x) if isinstance(x, tuple) else np.asarray(x) for x in arrays]
        assert source.strip() not in CALLS
        CALLS[source.strip()] = [x.astype("float32") if x.dtype.kind == "f" else x for x in drawn]


def _torch_rotary(*arguments, **keywords):
    """PyTorch's operator has no gradient, but the function behind it does."""
    from torch.onnx.ops import _impl

    return _impl.ONNX_ATEN_DECOMP_TABLE[_impl.torch.ops.onnx.RotaryEmbedding.opset23](
        *arguments, **keywords
    )


def run(source, m, functional, arguments):
    """The results of a call, as a list."""
    source = source if source[0] == "[" else f"[{source}]"
    return eval(
        source,
        {
            "m": m,
            "rotary": ix.rotary_embedding if m is ix else _torch_rotary,
            "F": functional,
            **dict(zip("xyzw", arguments, strict=False)),
        },
    )


calls(
    """
    F.elu(x, 0.7), F.selu(x), F.celu(x, 0.7), F.celu(x, -3.0), F.mish(x), F.silu(x)
    F.gelu(x), F.gelu(x, approximate="tanh"), m.erf(x)
    F.hardtanh(x, -2, 1), F.relu6(x * 2), F.hardsigmoid(x), F.hardswish(x), F.threshold(x, 0.5, -2)
    F.softplus(x * 8), F.softplus(x, 2, 3), F.logsigmoid(x * 20), F.softsign(x), F.softmin(x, 1)
    F.hardshrink(x, 1), F.softshrink(x), F.tanhshrink(x), F.glu(x), F.rrelu(x)
    F.relu(h := x * 1, inplace=True) + h
    F.dropout(x, 0.3, False), F.dropout(x, 0.0), F.dropout1d(x, 1.0), F.alpha_dropout(x)
    F.normalize(x), F.normalize(x, 1, -1), F.normalize(x * 0, dim=0, eps=1e-2)
    F.local_response_norm(x, 2, 0.3), F.local_response_norm(x[..., None], 3, 0.3, 0.5, 2.0)
    F.layer_norm(x, [3, 4]), F.rms_norm(x, [4]), F.group_norm(x, 1), F.instance_norm(x)
    F.batch_norm(x, None, None, training=True)
    F.pad(x, (1, 2, 0, 1, -1, 1), value=3), F.pad(x, (2, -1), "replicate")
    F.pad(x, (3, 1, 2, 0), "reflect"), F.pad(x, (2, 4), "circular"), F.pad(x, (-1, 2), "circular")
    *x.sort(1), *m.sort(x.round(), dim=-1, descending=True, stable=True), x.argsort(0, True)
    *x.topk(2), *m.topk(x, k=1, dim=1, largest=False), *x.long().topk(x.size(0))
    *x.chunk(2, 1), *m.chunk(x, 2, dim=-1), *x.reshape(2, 3, 4).unbind(1)
    x.repeat(2, 1, 2, 3), x.repeat_interleave(2), x.repeat_interleave(3, dim=-2)
    x.roll(5), x.roll(-1, 1), m.roll(x, (1, 9), (0, -1)), x.roll(x.size(0), 2)
    x.cumprod(1), x.round().cumprod(-1), (x > -2).cumprod(0)
    x.unflatten(-1, (2, -1)), x.movedim(0, -1), x.transpose(0, 1).contiguous(), x.unfold(2, 3, 1)
    m.linspace(-1, 3, x.size(2), dtype=x.dtype) * x, m.linspace(2, 5, 1), m.linspace(0, 1, 7)
    """,
    _rng.uniform(-4, 4, (2, 3, 4)),
)
calls("F.prelu(x, y), F.prelu(x, y[:1])", (2, 3, 4), (3,))
calls(
    "F.layer_norm(x, (4,), y, z, 1e-2), F.layer_norm(x, (4,), None, z), F.rms_norm(x, (4,), y, 0.1)",
    *((2, 3, 4), (4,), (4,)),
)
calls(
    """
    F.group_norm(x, 2, y, z), F.group_norm(x[:, :, 0, 0], 2, y, eps=0.1), F.instance_norm(x, weight=y, bias=z)
    F.batch_norm(x, z.detach(), y.detach().exp(), y, z), F.batch_norm(x[:, :, 0, 0], z.detach(), y.detach().exp())
    F.batch_norm(x, z.detach() * 1, y.detach().exp(), y, z, True, eps=0.1)
    F.instance_norm(x, z.detach() * 1, y.detach().exp(), y, z)
    F.instance_norm(x, z.detach(), y.detach().exp(), y, use_input_stats=False)
    """,
    *((3, 6, 2, 5), (6,), (6,)),
)

_MASK = _rng.random((2, 1, 3, 5)) < 0.7
_MASK[1, 0, 1] = False
calls(
    """
    F.scaled_dot_product_attention(x, y, z)
    F.scaled_dot_product_attention(x, y, z, is_causal=True, scale=0.7)
    F.scaled_dot_product_attention(x, y, z, w), F.scaled_dot_product_attention(x, y, z, w[:, :, :1])
    F.scaled_dot_product_attention(x, y, z, w[0, 0, :, :1])
    F.scaled_dot_product_attention(x, y, z, y[:, :, :, :3].mT.masked_fill(~w, -float("inf")))
    F.scaled_dot_product_attention(x, y[:, :2], z[:, :2], w, enable_gqa=True)
    F.scaled_dot_product_attention(x, y[:, :2], z[:, :2], is_causal=True, enable_gqa=True)
    F.scaled_dot_product_attention(x, y[:1, :1], z[:1, :1]), F.scaled_dot_product_attention(x[0], y[0], z[0])
    """,
    *((2, 4, 3, 6), (2, 4, 5, 6), (2, 4, 5, 2), _MASK),
)
calls(
    """
    rotary(x, y, z, w)
    rotary(x, y[w], z[w], interleaved=True)
    rotary(x, y[:, :2], z[:, :2], w, rotary_embedding_dim=4)
    rotary(x.transpose(1, 2).flatten(2), y, z, w, num_heads=2)
    """,
    *((2, 2, 3, 8), (7, 4), (7, 4), [[0, 1, 2], [6, 4, 4]]),
)

calls(
    "F.conv3d(x, y.reshape(4, 2, 2, 3, 2), z, (1, 2, 1), 1, groups=2)", (2, 4, 3, 5, 4), (96,), (4,)
)
calls(
    """
    F.conv_transpose1d(x, y.reshape(4, 3, 3), z, 2, 1, 1, 2)
    F.conv_transpose1d(x[0], y.reshape(4, 3, 3), z, 1, 1, 2, 2, 3)
    F.conv_transpose2d(x[..., None], y.reshape(4, 3, 1, 3), z[:3], (2, 3), (0, 1), (1, 0), dilation=2)
    F.conv_transpose3d(x[..., None, None], y.reshape(4, 1, 3, 3, 1), stride=2, output_padding=1)
    """,
    *((2, 4, 5), (36,), (6,)),
)
calls(
    """
    F.max_pool1d(x[0], 2), *F.max_pool1d(x[0, 0], 3, 2, 1, return_indices=True)
    *F.max_pool2d(x.round(), (3, 2), 2, 1, (1, 2), True, True), F.max_pool2d(x, 2, 2, 1, ceil_mode=True)
    F.max_pool3d(x, 2, (1, 2, 3)), F.max_pool3d(x[:, None], 3, 1, 1)
    F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)
    F.avg_pool1d(x[0], 3, 2, 1), F.avg_pool1d(x[0], 4, 3, 1, True), F.avg_pool3d(x, 2)
    F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 2, 2, 1, True), F.avg_pool2d(x, 4, 3, 1, True, False, 5)
    F.lp_pool1d(x[0], 2, 3), F.lp_pool2d(x.abs(), 1.5, 2, ceil_mode=True)
    F.adaptive_avg_pool1d(x[0], 4), F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (None, 11))
    F.adaptive_avg_pool2d(x, (7, 3)), F.adaptive_avg_pool3d(x, (2, 3, 4))
    *F.adaptive_max_pool2d(x.round(), (3, 4), True), *F.adaptive_max_pool2d(x.round(), 1, True)
    F.adaptive_max_pool1d(x[0], 3), F.adaptive_max_pool3d(x, (2, None, 8))
    F.interpolate(x, scale_factor=2), F.interpolate(x, (5, 26)), F.interpolate(x[0], scale_factor=1.7)
    F.interpolate(x, (22, 4), mode="nearest-exact"), F.interpolate(x, scale_factor=3, mode="nearest-exact")
    F.interpolate(x, (4, 11), mode="bilinear"), F.interpolate(x, (1, 9), mode="bilinear", align_corners=True)
    F.interpolate(x, scale_factor=(0.7, 1.5), mode="bilinear"), F.interpolate(x[0], 1, mode="linear")
    F.interpolate(x, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True)
    F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True)
    F.interpolate(x, (9, 4), mode="bicubic"), F.interpolate(x, scale_factor=2, mode="bicubic", align_corners=True)
    F.interpolate(x, (3, 4), mode="bilinear", antialias=True)
    F.interpolate(x, (3, 9), mode="bicubic", antialias=True)
    F.interpolate(x[:, None], (4, 3, 9), mode="trilinear"), F.interpolate(x, (3, 4), mode="area")
    F.unfold(x, (2, 3), 2, 1, (1, 2)), F.unfold(x[0], 3)
    F.fold(F.unfold(x, 3, 1, 1, 2), (7, 6), 3, 1, 1, 2)
    F.pixel_unshuffle(x[:, :, 1:], 2), F.pixel_shuffle(x.reshape(1, 4, 7, 9), 2), F.pixel_shuffle(x.reshape(9, 4, 7), 3)
    """,
    (2, 3, 7, 6),
)
for _padding in ("zeros", "border", "reflection"):
    for _mode in ("bilinear", "nearest", "bicubic"):
        _both = f"[F.grid_sample(x, y, {_mode!r}, {_padding!r}, a) for a in (False, True)]"
        calls(_both, (2, 3, 4, 5), (2, 3, 2, 2))
        if _mode != "bicubic":
            calls(_both + "  # volumes", (2, 2, 3, 4, 5), (2, 3, 2, 2, 3))
calls(
    "F.affine_grid(x[:, :2, :3], (2, 1, 4, 3), False), F.affine_grid(x, (2, 1, 2, 3, 4), True)",
    (2, 3, 4),
)

calls(
    """
    x.scatter(1, y[:, :2], z[:2, :2]), x.scatter(1, y[:1], 2.5), m.scatter_add(x, 1, y, z[:2, :3])
    [x.scatter_reduce(1, y, z[:2, :3], r) for r in ("sum", "prod", "mean", "amax", "amin")]
    [x.scatter_reduce(1, y, z[:2, :3], r, include_self=False) for r in ("sum", "prod", "mean", "amax", "amin")]
    x.long().scatter_reduce(1, y, (z * 9).long(), "amin", include_self=False)
    x.index_add(1, y[0], z[:, :3], alpha=2), x.index_copy(1, y[1], z[:, :3]), x.index_fill(-1, y[0], 7)
    x.index_select(1, y[0]), x.masked_scatter(x[0] > 0, z), (x * 1).scatter_add_(1, y, z[:2, :3])
    x.repeat_interleave(y[0], 0), x.repeat_interleave(y[0, :1], 1)
    """,
    *((3, 4), [[3, 0, 3], [1, 2, 0]], (3, 4)),
)
calls(
    """
    x.bmm(y.mT), m.outer(x[0, 0], y[0, :, 0]), F.bilinear(x[0], x[1], y[:, :4])
    m.cdist(x, y), m.cdist(x[0], y, 1), m.cdist(x, y, 3.0), m.cdist(x, y, float("inf")), m.cdist(x, x)
    F.cosine_similarity(x, y[:, :3]), F.cosine_similarity(x, y[0, :1], -1), F.pairwise_distance(x, y[:, :1])
    """,
    *((2, 3, 4), (2, 5, 4)),
)

for _reduction in ("mean", "sum", "none"):
    calls(
        f"""
        F.cross_entropy(x, y, reduction="{_reduction}"), F.nll_loss(x, y, w, reduction="{_reduction}")
        F.cross_entropy(x, y.abs() % 4, w, ignore_index=2, label_smoothing=0.2, reduction="{_reduction}")
        F.cross_entropy(x, z.softmax(1), w, label_smoothing=0.1, reduction="{_reduction}")
        F.cross_entropy(x[0, :, 0], y[0, 0], w, label_smoothing=0.1, reduction="{_reduction}")
        [f(x, z, reduction="{_reduction}") for f in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss)]
        F.binary_cross_entropy(x.sigmoid(), z.sigmoid(), w[:2], reduction="{_reduction}")
        F.binary_cross_entropy_with_logits(x * 30, z.sigmoid(), w[:2], pos_weight=w[2:], reduction="{_reduction}")
        """.replace(", w", ", w.detach()").replace("=w", "=w.detach()"),
        *((3, 4, 2), [[1, 2], [-100, 0], [3, 2]], (3, 4, 2), [0.5, 1, 2, 3]),
    )
    calls(
        f'F.ctc_loss(x.log_softmax(2), y, z, w, reduction="{_reduction}", zero_infinity=True)',
        *((7, 5, 4), [[1, 2, 2, 3], [3, 1, 0, 0], [1, 1, 1, 1], [0] * 4, [2] * 4]),
        *([7, 4, 6, 5, 1], [4, 2, 4, 0, 1]),
    )
calls(
    """
    F.huber_loss(x, y, delta=0.3), F.smooth_l1_loss(x, y, beta=0.3), F.mse_loss(x, y, weight=y.detach().exp())
    F.kl_div(x, y.softmax(1), reduction="batchmean"), F.kl_div(x, y, reduction="sum", log_target=True)
    F.kl_div(x, y.detach().relu(), reduction="none"), F.binary_cross_entropy_with_logits(x * 0, y)
    """,
    *((3, 4), (3, 4)),
)
calls(
    """
    F.ctc_loss(x.log_softmax(2), y, (6, 5), (2, 3), blank=3)
    F.ctc_loss(x[:, 0].log_softmax(1), y[:2], (6,), (2,), blank=3, reduction="none")
    """,
    *((6, 2, 4), [0, 0, 2, 1, 2]),
)

_PAIRS = "(lambda s: s if F is m else m.view_as_real(s))"
_COMPLEX = "(lambda s: s if F is m else m.view_as_complex(s))"
for _size in (16, 15, 12):
    calls(
        f"""
        {_PAIRS}(m.stft(x, {_size}, 5, 10, y.exp(), normalized=True, return_complex=True))
        {_PAIRS}(m.stft(x[0], {_size}, None, 10, y, False, onesided=False, return_complex=True))
        m.istft({_COMPLEX}(z[:, : {_size // 2 + 1}]), {_size}, 4, 10, y.exp(), normalized=True)
        m.istft({_COMPLEX}(z[0, : {_size // 2 + 1}]), {_size}, 4, 10, y.exp(), length=13)
        """,
        *((2, 40), (10,), (2, 9, 6, 2)),
    )


def with_gradients(ours, inputs, theirs, tensors):
    """Our values and PyTorch's arrays, each followed by the gradients of one weighted sum."""
    import torch

    rng = np.random.default_rng(1)
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if b.requires_grad]
    if pairs:
        weights = [torch.tensor(rng.normal(size=b.shape), dtype=b.dtype) for _, b in pairs]
        total = sum((a * w.numpy()).sum() for (a, _), w in zip(pairs, weights, strict=True))
        xs, leaves = zip(
            *(p for p in zip(inputs, tensors, strict=True) if p[1].requires_grad), strict=True
        )
        total = total + sum(x.sum() * 0 for x in xs)  # Some calls leave an array unused.
        ours = [*ours, *ix.gradients(total, list(xs))]
        found = torch.autograd.grad([b for _, b in pairs], leaves, weights, materialize_grads=True)
        theirs = [*theirs, *found]
    return ours, [tensor.detach().numpy() for tensor in theirs]


def assert_all_close(values, expected, feeds, opset=18, dtype="float32"):
    """On the reference, and in float32 on plain onnxruntime too, after the full check."""
    model = ix.to_proto(ix.build({f"y{at}": y for at, y in enumerate(values)}, opset=opset))
    onnx.checker.check_model(model, full_check=True)
    read = {port.name: feeds[port.name] for port in model.graph.input}
    runs = [ex.Session(model, "reference").run(read).values()]
    runs += [run_onnxruntime(model, read)] if dtype == "float32" else []
    # Even in float64, operators hold their settings as float32.
    tolerance = 2e-5 if dtype == "float32" else 1e-6
    for results in runs:
        for result, wanted in zip(results, expected, strict=True):
            scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
            assert_same(result, wanted, rtol=tolerance, atol=tolerance * scale)
