"""Whole networks as streams, against onnxruntime's run on the whole series."""

import json

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from tests.support.published import model_feeds, model_path, vocoder_path
from tests.support.streams import assert_equal_results, assert_streams, in_windows, whole_run

WIDTH = 4


class RandomNetwork:
    """Each block keeps the length of a series that its strides divide."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)

    def weight(self, *shape):
        return ix.constant(self._rng.normal(0, 0.4, shape).astype(np.float32))

    def number(self, least, most):
        return int(self._rng.integers(least, most + 1))

    def __call__(self, x, depth=2):
        blocks = [self.convolution, self.pool, self.cell, self.shift, self.attention]
        for _ in range(self.number(1, 2)):
            choices = [*blocks, *[self.residual, self.hourglass] * 2 * (depth > 0)]
            x = choices[self.number(0, len(choices) - 1)](x, depth - 1)
        return x

    def padded(self, x, total):
        before = self.number(0, total)
        return ix.pad(x, [before, total - before])

    def convolution(self, x, _):
        size, dilation, groups = self.number(1, 4), self.number(1, 3), self.number(1, 2)
        kernel, x = self.weight(WIDTH, WIDTH // groups, size), self.padded(x, (size - 1) * dilation)
        return ix.conv1d(x, kernel, self.weight(WIDTH), dilation=dilation, groups=groups).tanh()

    def pool(self, x, _):
        return (ix.max_pool1d, ix.avg_pool1d)[self.number(0, 1)](x, 3, 1, 1)

    def shift(self, x, _):
        return ix.pad(x, [0, 2])[:, :, 2:] + x.cumsum(2) / 50

    def cell(self, x, _):
        weights = (self.weight(1, 3 * WIDTH, WIDTH) for _ in "WR")
        y = ix.op.gru(x.permute(2, 0, 1), *weights, hidden_size=WIDTH)[0]
        return y.squeeze(1).permute(1, 2, 0)

    def attention(self, x, _):
        q, k, v = ((x.transpose(1, 2) @ self.weight(WIDTH, WIDTH))[:, None] for _ in "qkv")
        return ix.scaled_dot_product_attention(q, k, v, is_causal=True).squeeze(1).transpose(1, 2)

    def residual(self, x, depth):
        return x + self(x, depth)

    def hourglass(self, x, depth):
        coarse = self(ix.conv1d(self.padded(x, 2), self.weight(WIDTH, WIDTH, 4), stride=2), depth)
        if self.number(0, 1):
            fine = ix.conv_transpose1d(coarse, self.weight(WIDTH, WIDTH, 4), stride=2, padding=1)
        else:
            fine = ix.interpolate(
                coarse, scale_factor=2, mode=("nearest", "linear")[self.number(0, 1)]
            )
        return ix.conv1d(ix.cat([x, fine], 1), self.weight(WIDTH, 2 * WIDTH, 1))


def network(block, opset=18):
    return ix.build({"y": block(ix.input("x", "float32", ["batch", WIDTH, "time"]))}, opset=opset)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_network_streams_to_its_whole_run(seed):
    assert_streams(network(RandomNetwork(seed)), (2, WIDTH, None), (8, 44), axis=2)


@pytest.mark.parametrize("opset", [18, 23])
def test_causal_attention_gets_a_cache_and_full_attention_is_refused(opset):
    timing = assert_streams(
        network(lambda x: RandomNetwork(0).attention(x, 0), opset), (2, WIDTH, None)
    )
    assert (timing.latency, timing.receptive_field) == (0, None)

    def full(x):
        return ix.scaled_dot_product_attention(*[x.transpose(1, 2)[:, None]] * 3)

    with pytest.raises(ix.ModelError, match=r"Softmax|Attention"):
        ix.make_streaming(network(full, opset), axis=2)


@pytest.fixture
def denoiser(tmp_path):
    """Its output has its input's shape, and it looks both ways."""
    x, draw = ix.input("x", "float32", ["batch", 1, "time"]), RandomNetwork(1).weight
    hidden = ix.conv1d(x, draw(3, 1, 4), stride=2, padding=1).tanh()
    y = x + ix.conv_transpose1d(hidden, draw(3, 1, 4), stride=2, padding=1)
    ix.save(ix.build({"y": y}), tmp_path / "denoiser.onnx")
    return str(tmp_path / "denoiser.onnx")


def test_the_command_converts_by_itself_and_keeps_the_result(
    denoiser, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=50).astype(np.float32)
    np.save("x.npy", x)
    right = whole_run(ix.load(denoiser), {"x": x[None, None]})["y"].ravel()
    for model, more in (denoiser, ["--save-model", "step.onnx"]), ("step.onnx", []):
        assert main(["stream", model, "-i", "x.npy", "--window", "8", "-o", "y.npz", *more]) == 0
        np.testing.assert_allclose(np.load("y.npz")["y"], right, atol=1e-5)
        capsys.readouterr()
        assert main(["inspect", model, "--json"]) == 0
        timing = json.loads(capsys.readouterr().out)["streaming"]
        assert (timing["stride"], timing["receptive_field"]) == (2, 6)


def test_a_saved_state_goes_on_in_the_middle_of_a_stride(denoiser, tmp_path):
    x = np.random.default_rng(0).normal(size=(1, 1, 30)).astype(np.float32)
    first, second = (ex.Stream(ex.Session(denoiser, name)) for name in ("cpu", "reference"))
    head = first.step({"x": x[..., :13]})["y"]
    first.save(tmp_path / "state.npz")
    second.restore(tmp_path / "state.npz")
    y = np.concatenate([head, second.step({"x": x[..., 13:]})["y"], second.flush()["y"]], 2)
    assert_equal_results({"y": y}, whole_run(ix.load(denoiser), {"x": x}))


@pytest.mark.peers
def test_pipers_vocoder_streams_to_the_same_waveform():
    name = "/Mul_7_output_0"
    whole = ex.Session(model_path("piper")).run(model_feeds("piper", phonemes=40), [name, "output"])
    stream = ex.Stream(ex.Session(ix.make_streaming(vocoder_path())))
    found = in_windows(stream, {name: whole[name]}, 8)
    assert_equal_results(found, {"output": whole["output"]})


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_convolution_lstm_and_transformer_streams(tmp_path, dynamo):
    import torch
    from torch import nn

    class Recogniser(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(nn.Conv1d(WIDTH, 8, 5, 2, 2), nn.BatchNorm1d(8), nn.GELU())
            self.cell = nn.LSTM(8, 8, batch_first=True)
            self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, x):
            x = self.front(x).transpose(1, 2)
            if not dynamo:  # Tracing bakes the length into nn.MultiheadAttention.
                x = self.cell(x)[0].view(x.size(0), x.size(1), 2, 4).transpose(1, 2)
                return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
            mask = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
            return self.layer(x, mask, is_causal=True).log_softmax(-1)

    free = {"dynamic_shapes": ({2: "time"},)} if dynamo else {"dynamic_axes": {"x": {2: "time"}}}
    path, x = tmp_path / "model.onnx", torch.randn(1, WIDTH, 20)
    torch.onnx.export(Recogniser().eval(), (x,), path, input_names=["x"], dynamo=dynamo, **free)
    assert_streams(ix.load(path), (1, WIDTH, None), (20, 37))
