"""Trains a bidirectional LSTM tagger like `example:tagger`: `python models/tagger.py`.

A sequence holds symbols, each a noisy one-hot vector of 8. The tag of a step says whether its
symbol occurs there only, first, in between or last, which takes both the past and the future.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange import nn
from interchange.tensors import Array

SYMBOLS, HIDDEN = 8, 24
TAGS = ("only", "first", "last", "between")
PADDING = -100  # The tag that cross_entropy ignores.


def make_batch(rng: np.random.Generator, batch: int, time: int = 16) -> tuple[Array, Array, Array]:
    """Padded sequences, their lengths, and their tags with `PADDING` past the end."""
    lengths = rng.integers(1, time + 1, batch, np.int32)
    real = np.arange(time) < lengths[:, None]
    symbols = np.eye(SYMBOLS)[rng.integers(SYMBOLS, size=(batch, time))] * real[..., None]
    so_far = (symbols.cumsum(1) * symbols).sum(2)
    in_all = (symbols.sum(1, keepdims=True) * symbols).sum(2)
    tags = np.where(real, 2 * (so_far > 1) + (so_far < in_all), PADDING)
    return (symbols + rng.normal(0, 0.05, symbols.shape)).astype(np.float32), lengths, tags


class Tagger(nn.Module):
    def __init__(self) -> None:
        self.lstm = nn.LSTM(SYMBOLS, HIDDEN, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * HIDDEN, len(TAGS))
        is_forget_gate = np.arange(4 * HIDDEN) // HIDDEN == 1
        for bias in self.lstm.bias_ih_l0, self.lstm.bias_ih_l0_reverse:
            bias.data = np.float32(2 * is_forget_gate)  # These start open.

    def forward(self, x: ix.Value, lengths: ix.Value) -> ix.Value:
        return self.head(self.lstm(x, lengths=lengths)[0])


def tagger(seed: int = 0) -> ir.Model:
    """The untrained model, whose output is the logits [batch, time, tags]."""
    nn.manual_seed(seed)
    x = ix.input("x", "float32", ["batch", "time", SYMBOLS])
    logits = Tagger()(x, ix.input("lengths", "int32", ["batch"]))
    return ix.build({"logits": logits}, metadata={"tags": ",".join(TAGS)})


def train(samples: int = 32_000, time: int = 24, seed: int = 0) -> ir.Model:
    """The model after a round of fresh samples at each of three falling rates."""
    rng = np.random.default_rng(seed)
    model = tagger(seed)
    for lr in (0.03, 0.015, 0.003):
        x, lengths, tags = make_batch(rng, samples, time)
        data = {"x": x, "lengths": lengths, "target": tags}
        model = ex.train(model, data, "cross_entropy", lr=lr, betas=(0.9, 0.98), threads=1).model
    return model


def accuracy(model: ir.Model | Path, seed: int = 1) -> float:
    """The share of right tags in fresh sequences."""
    x, lengths, tags = make_batch(np.random.default_rng(seed), 500)
    logits = ex.Session(model).run({"x": x, "lengths": lengths})["logits"]
    return float(np.mean(logits.argmax(2) == tags, where=tags != PADDING))


if __name__ == "__main__":
    path = Path(f"my_{Path(__file__).stem}.onnx")
    ix.save(train(), path)
    print(f"{path.name}: {accuracy(path):.1%} of the tags are right")
