"""Trains the bidirectional LSTM tagger in tagger.onnx: `python models/tagger.py`.

A sequence holds symbols, each a noisy one-hot vector of 8. The tag of a step says whether its
symbol occurs there only, first, in between or last, which takes both the past and the future.
"""

from pathlib import Path

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange.tensors import Array

SYMBOLS, HIDDEN = 8, 24
TAGS = ("only", "first", "last", "between")
SHAPES = {
    "W": (2, 4 * HIDDEN, SYMBOLS),
    "R": (2, 4 * HIDDEN, HIDDEN),
    "B": (2, 4 * HIDDEN),
    "head_weight": (2 * HIDDEN, len(TAGS)),
    "head_bias": (len(TAGS),),
}


def make_batch(rng: np.random.Generator, batch: int, time: int = 16) -> tuple[Array, Array, Array]:
    """Padded sequences, their lengths, and their tags with -1 for padding."""
    lengths = rng.integers(1, time + 1, batch, np.int32)
    real = np.arange(time) < lengths[:, None]
    symbols = np.eye(SYMBOLS)[rng.integers(SYMBOLS, size=(batch, time))] * real[..., None]
    so_far = (symbols.cumsum(1) * symbols).sum(2)
    in_all = (symbols.sum(1, keepdims=True) * symbols).sum(2)
    tags = np.where(real, 2 * (so_far > 1) + (so_far < in_all), -1)
    return (symbols + rng.normal(0, 0.05, symbols.shape)).astype(np.float32), lengths, tags


def tagger(weights: dict[str, ix.Value]) -> ix.Value:
    """The logits [batch, time, tags]."""
    x = ix.input("x", "float32", ["batch", "time", SYMBOLS])
    lengths = ix.input("lengths", "int32", ["batch"])
    W, R, B, head_weight, head_bias = (weights[name] for name in SHAPES)
    y, _, _ = ix.lstm_sequence(x, 0, 0, lengths, W, R, B, HIDDEN, "bidirectional", name="lstm")
    features = ix.op.reshape(ix.op.transpose(y, perm=[0, 2, 1, 3]), [0, 0, 2 * HIDDEN])
    return features @ head_weight + head_bias


def train(steps: int = 3000, seed: int = 0) -> dict[str, Array]:
    """The weights after some steps of Adam. While they change, they are inputs of the model."""
    logits = tagger({name: ix.input(name, "float32", shape) for name, shape in SHAPES.items()})
    targets = ix.input("targets", "float32", ["batch", "time", len(TAGS)])
    loss = -ix.op.reduce_sum(targets * ix.op.log_softmax(logits), keepdims=0)
    session = ex.Session(ix.grad(ix.build({"loss": loss}), wrt=list(SHAPES)), threads=1)

    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in SHAPES.items()}
    weights["B"][:, :HIDDEN] += 2  # The forget gates start open.
    moments = {name: np.zeros((2, *shape)) for name, shape in SHAPES.items()}
    for step in range(1, steps + 1):
        x, lengths, tags = make_batch(rng, 32, time=int(rng.integers(8, 25)))
        one_hot = (tags[..., None] == np.arange(len(TAGS))) / lengths.sum()
        feeds = {"x": x, "lengths": lengths, "targets": one_hot.astype(np.float32)}
        results = session.run(feeds | weights)
        rate = 0.04 * min(step / 20, 1 - step / steps)
        for name, (mean, square) in moments.items():
            mean += 0.1 * (results[f"{name}_grad"] - mean)
            square += 0.02 * (results[f"{name}_grad"] ** 2 - square)
            weights[name] -= rate * mean / (np.sqrt(square) + 1e-8)
        if step % 500 == 0:
            print(f"step {step}: loss {results['loss']:.4f}")
    return weights


def export(weights: dict[str, Array]) -> ir.Model:
    logits = tagger({name: ix.parameter(array, name) for name, array in weights.items()})
    return ix.build({"logits": logits}, metadata={"tags": ",".join(TAGS)})


def accuracy(model: ir.Model | Path, seed: int = 1) -> float:
    """The share of right tags in fresh sequences."""
    x, lengths, tags = make_batch(np.random.default_rng(seed), 500)
    logits = ex.Session(model).run({"x": x, "lengths": lengths})["logits"]
    return float(np.mean(logits.argmax(2) == tags, where=tags >= 0))


if __name__ == "__main__":
    path = Path(__file__).with_suffix(".onnx")
    ix.save(export(train()), path)
    print(f"{path.name}: {accuracy(path):.1%} of the tags are right")
