"""Each layer against PyTorch's: keys, initial distributions, values and all gradients."""

# ruff: noqa: E501

import inspect
import re

import numpy as np
import pytest

import interchange as ix
from interchange import nn
from tests.support.expressions import placeholders
from tests.support.functional import assert_all_close, with_gradients

_rng = np.random.default_rng(0)
LAYERS = []


def layers(sources, *arrays, call="f(x)"):
    drawn = [
        _rng.normal(size=x).astype("f") if isinstance(x, tuple) else np.array(x) for x in arrays
    ]
    for source in re.split(r"\n|;", sources.strip()):
        LAYERS.append(pytest.param(source.strip(), call, drawn, id=f"{source.strip()} {call}"))


layers(
    """
    CELU(0.5); ELU(0.5); GELU("tanh"); GLU(1); Hardshrink(1); Hardsigmoid(); Hardswish(); Hardtanh(0, 1)
    LeakyReLU(0.2); LogSigmoid(); Mish(); ReLU(); ReLU6(); SELU(); Sigmoid(); SiLU(); Softplus(2, 1)
    Softshrink(1); Softsign(); Tanh(); Tanhshrink(); Threshold(1, 2); LogSoftmax(1); Softmax(); Softmin(2)
    PReLU(4, 0.1); Identity(3); Flatten(); Unflatten(1, (2, 2)); Linear(6, 50); Linear(6, 2, False)
    RReLU().eval(); Dropout().eval(); Dropout1d().eval(); Dropout2d(0); Dropout3d().eval()
    AlphaDropout().eval(); FeatureAlphaDropout().eval()
    LayerNorm(6); LayerNorm([4, 6], 0.1, bias=False); LayerNorm(6, elementwise_affine=False); RMSNorm(6)
    GroupNorm(2, 4); BatchNorm1d(4); BatchNorm1d(4, 0.1).eval(); BatchNorm1d(4, affine=False)
    BatchNorm1d(4, track_running_stats=False).eval(); InstanceNorm1d(4); InstanceNorm2d(3, affine=True)
    InstanceNorm1d(4, track_running_stats=True); InstanceNorm1d(4, track_running_stats=True).eval()
    LocalResponseNorm(2, 0.5); Conv1d(4, 60, 3, 2, 1, groups=2); Conv1d(4, 2, 2, padding="same", padding_mode="reflect")
    Conv1d(4, 2, 3, 1, 2, 2, 1, False, "circular"); ConvTranspose1d(4, 60, 3, 2, 1, 1, 2)
    MaxPool1d(3, 2, 1, 1, True, True); AvgPool1d(3, 2, 1, True, False); LPPool1d(2, 2); AdaptiveAvgPool1d(4); AdaptiveMaxPool1d(4, True)
    ZeroPad1d(1); ConstantPad1d((1, 2), 3.0); ReflectionPad1d(2); ReplicationPad1d(2); CircularPad1d(2)
    Sequential(nn.Linear(6, 5), nn.ReLU(True), nn.Sequential(nn.BatchNorm1d(4), nn.Linear(5, 2)))
    """,
    (3, 4, 6),
)
layers(
    """
    Conv2d(4, 30, (2, 3), (1, 2), (1, 0)); Conv2d(4, 2, 3, padding=(1, 2), padding_mode="replicate"); BatchNorm2d(4)
    Conv3d(2, 20, 2); ConvTranspose2d(4, 3, 2, 2, dilation=2); ConvTranspose3d(2, 3, 2, bias=False); InstanceNorm3d(2)
    MaxPool2d(2); MaxPool3d(2); AvgPool2d(3, 1); AvgPool3d(2); LPPool2d(2, 2); LPPool3d(2, 2)
    AdaptiveAvgPool2d(1); AdaptiveAvgPool3d(3); AdaptiveMaxPool2d((2, 4)); AdaptiveMaxPool3d(1)
    Upsample(None, 2, "bilinear", True); PixelShuffle(2); PixelUnshuffle(2); Unfold(2, 1, 1)
    ZeroPad2d(1); ConstantPad2d(1, 2.0); ReflectionPad2d((1, 0, 2, 1)); ReplicationPad2d(1); CircularPad2d(1)
    ZeroPad3d(1); ConstantPad3d(1, 2.0); ReflectionPad3d(1); ReplicationPad3d(1); CircularPad3d(1)
    """,
    (2, 4, 4, 6),
)
layers("BatchNorm3d(2)", (3, 2, 2, 3, 2))
layers("Fold((3, 4), 2)", (2, 8, 6))
layers("ConvTranspose1d(4, 2, 3, 3, 1)", (2, 4, 5), call="f(x, output_size=[14])")
for _count in (1, 2, 3):
    layers(
        f"MaxUnpool{_count}d(2)",
        (2, 2, *[4] * _count),
        call=f"f(*nn.MaxPool{_count}d(2, return_indices=True)(x))",
    )
layers(
    "Embedding(5, 60); Embedding(5, 3, -1); Embedding(5, 3, max_norm=0.2); Embedding(5, 3, scale_grad_by_freq=True)",
    [[1, 4, 1], [0, 1, 2]],
)
layers(
    """
    Bilinear(4, 4, 20); CosineSimilarity(0); PairwiseDistance(1); MSELoss(); L1Loss(reduction="sum"); HuberLoss("none", 0.5)
    SmoothL1Loss(beta=0.5); KLDivLoss(reduction="batchmean", log_target=True); BCEWithLogitsLoss(pos_weight=m.ones(4) * 2)
    """,
    *((3, 4), (3, 4)),
    call="f(x, y)",
)
layers("BCELoss()", (3, 4), (3, 4), call="f(x.sigmoid(), y.sigmoid())")
layers(
    "CrossEntropyLoss(m.ones(4), label_smoothing=0.1); NLLLoss(ignore_index=1)",
    (3, 4),
    [1, 3, 0],
    call="f(x, y)",
)
layers(
    "CTCLoss(1, 'sum')", (5, 2, 3), [[0, 2], [2, 2]], call="f(x.log_softmax(2), y, (5, 4), (1, 2))"
)

layers(
    """
    LSTM(4, 20); LSTM(4, 3, 2, False, True, 0.0, True); LSTM(4, 5, 2, proj_size=2); LSTM(4, 3, 2, dropout=0.5).eval()
    GRU(4, 3, 2, bidirectional=True); RNN(4, 3, 2, "relu", True, True)
    """,
    (5, 2, 4),
)
layers("LSTM(4, 3)", (5, 4), (1, 3), (1, 3), call="f(x, (y, z))")
layers("GRU(4, 3, batch_first=True)", (2, 5, 4), (1, 2, 3), call="f(x, y)")
layers(
    "LSTMCell(4, 20); GRUCell(4, 3); RNNCell(4, 3, False, 'relu'); RNNCell(4, 3)",
    (2, 4),
    call="f(x, f(x)), f(x[0])",
)

_PADDING = [[False] * 5, [False, False, False, True, True]]
layers(
    "MultiheadAttention(8, 2); MultiheadAttention(8, 2, 0.5, False, True, True).eval()",
    *((3, 2, 8), (5, 2, 8), (4, 3, 5), _PADDING),
    call="f(x, y, y), f(x, y, -y, w, attn_mask=z[0] > 1, average_attn_weights=False), f(x, y, y, None, False, z)[0], f(x[:, 0], y[:, 0], y[:, 1], w[1], attn_mask=z[:2] > 1)",
)
layers(
    "MultiheadAttention(8, 4, kdim=3, vdim=6, batch_first=True)",
    *((2, 3, 8), (2, 5, 3), (2, 5, 6), _PADDING),
    call="f(x, y, z, key_padding_mask=w * -2.0)",
)
_CAUSAL = "nn.Transformer.generate_square_subsequent_mask"
layers(
    """
    TransformerEncoderLayer(8, 2, 16, 0.0); TransformerEncoderLayer(8, 2, 16, activation="gelu", norm_first=True, bias=False).eval()
    TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0.0, nn.PReLU()), 2, nn.LayerNorm(8))
    """,
    *((5, 2, 8), _PADDING),
    call=f"f(x), f(x, None, y), f(x, {_CAUSAL}(x.size(0)), is_causal=True)",
)
layers(
    """
    TransformerDecoderLayer(8, 2, 16, 0.0, batch_first=True, norm_first=True)
    TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 16, batch_first=True), 2).eval()
    """,
    *((2, 3, 8), (2, 5, 8), _PADDING),
    call=f"f(x, y, {_CAUSAL}(3), memory_key_padding_mask=z)",
)
layers(
    "Transformer(16, 2, 2, 1, 16, 0.0)",
    *((5, 2, 16), (3, 2, 16), _PADDING),
    call=f"f(x, y, tgt_mask={_CAUSAL}(3), src_key_padding_mask=z, memory_key_padding_mask=z)",
)


def made(source, m):
    return eval(f"nn.{source}", {"nn": m.nn, "m": m})


def called(call, layer, m, arguments):
    def flat(tree):
        return [x for part in tree for x in flat(part)] if isinstance(tree, tuple) else [tree]

    return flat(eval(call, {"f": layer, "nn": m.nn, **dict(zip("xyzw", arguments, strict=False))}))


def test_every_layer_is_in_the_table():
    tested = {case.values[0].partition("(")[0] for case in LAYERS}
    rest = {name for name in nn.__all__ if hasattr(getattr(nn, name), "forward")} - tested
    assert rest == {"OnnxModule"}
    assert all(inspect.getdoc(getattr(nn, name)) for name in nn.__all__)


@pytest.mark.parametrize(("source", "call", "arrays"), LAYERS)
def test_the_weights_of_a_model_are_named_by_their_keys(source, call, arrays):
    layer = made(source, ix)
    outputs = called(call, layer, ix, placeholders(arrays)[0])
    stored = ix.build({f"y{at}": y for at, y in enumerate(outputs)}).graph.initializers
    assert set(stored) == {key for key in layer.state_dict() if "num_batches" not in key}


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("source", "call", "arrays"), LAYERS)
@pytest.mark.parametrize(("dynamic", "opset"), [(True, 18), (False, 23)])
def test_a_layer_matches_pytorch(source, call, arrays, dynamic, opset):
    import torch
    from scipy.stats import ks_2samp

    torch.manual_seed(0)
    nn.manual_seed(0)
    ours, theirs = made(source, ix), made(source, torch)
    state = theirs.state_dict()
    assert list(ours.state_dict()) == list(state)
    assert [name for name, _ in ours.named_modules()] == [
        name for name, _ in theirs.named_modules()
    ]
    for key, array in ours.state_dict().items():
        start = state[key].numpy()
        assert (array.dtype, array.shape) == (start.dtype, start.shape)
        assert ks_2samp(array.ravel(), start.ravel()).pvalue > 1e-4
        if array.dtype.kind == "f":
            state[key] += torch.rand(array.shape) * 0.2
    ours.load_state_dict(state)

    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    inputs, feeds = placeholders(arrays, dynamic=dynamic)
    results = called(call, ours, ix, inputs), called(call, theirs, torch, tensors)
    inputs, tensors = [*inputs, *ours.parameters()], [*tensors, *theirs.parameters()]
    assert_all_close(*with_gradients(results[0], inputs, results[1], tensors), feeds, opset)


@pytest.mark.peers
def test_arguments_have_pytorchs_names_order_and_defaults():
    import torch

    # Deprecated, private, or of no use without PyTorch's modules.
    omitted = {"self", "size_average", "reduce", "_weight", "_freeze", "min_value", "max_value"}
    differing = set()
    for name in (name for name in nn.__all__ if name[0].isupper() and hasattr(torch.nn, name)):
        ours, theirs = (getattr(m, name) for m in (nn, torch.nn))
        made_by = ours if hasattr(ours, "__signature__") else ours.__init__
        a, b = (
            [(k, p.default) for k, p in inspect.signature(f).parameters.items() if k not in omitted]
            for f in (made_by, theirs.__init__)
        )
        b = [(k, "relu" if v is torch.nn.functional.relu else v) for k, v in b]
        if a[: len(b)] != b and b[0][0] != "args":
            differing.add(name)
    # Our `value` has a default.
    assert differing == {"ConstantPad1d", "ConstantPad2d", "ConstantPad3d"}
