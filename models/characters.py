"""Trains the character model in characters.onnx: `python models/characters.py`.

A GRU learns to write lines from a small grammar. Each line ends by naming the animal and the
thing that it began with, which takes a memory of some thirty characters.
"""

import re
from pathlib import Path

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange.tensors import Array

ALPHABET = "\n ,.abcdefghijklmnopqrstuvwxyz"
ANIMALS = ("cat", "fox", "owl", "hare", "mole", "wren", "badger", "spider")
MOODS = ("old", "quick", "shy", "jolly", "lazy", "brave")
VERBS = ("weaves", "dyes", "mends", "finds")
THINGS = ("rug", "scarf", "net", "cloak", "quilt", "flag")
COLOURS = ("red", "green", "blue", "gold")

EMBEDDING, HIDDEN = 16, 64
SHAPES = {
    "embedding": (len(ALPHABET), EMBEDDING),
    "W": (1, 3 * HIDDEN, EMBEDDING),
    "R": (1, 3 * HIDDEN, HIDDEN),
    "B": (1, 6 * HIDDEN),
    "head_weight": (HIDDEN, len(ALPHABET)),
    "head_bias": (len(ALPHABET),),
}


def make_line(rng: np.random.Generator) -> str:
    mood, animal, verb, colour, thing = map(rng.choice, (MOODS, ANIMALS, VERBS, COLOURS, THINGS))
    return f"the {mood} {animal} {verb} a {colour} {thing}, and the {animal} keeps the {thing}.\n"


def is_grammatical(line: str) -> bool:
    choices = ("|".join(words) for words in (MOODS, ANIMALS, VERBS, COLOURS, THINGS))
    pattern = r"the (?:{}) ({}) (?:{}) a (?:{}) ({}), and the \1 keeps the \2\.".format(*choices)
    return re.fullmatch(pattern, line) is not None


def make_batch(rng: np.random.Generator, batch: int = 32, time: int = 96) -> Array:
    texts = ("\n" + make_line(rng) + make_line(rng) for _ in range(batch))
    return np.array([list(map(ALPHABET.index, text[: time + 1])) for text in texts])


def decoder(weights: dict[str, ix.Value]) -> dict[str, ix.Value]:
    """The logits [batch, time, characters] and the last state."""
    tokens = ix.input("tokens", "int64", ["batch", "time"])
    h = ix.input("h", "float32", [1, "batch", HIDDEN])
    embedding, W, R, B, head_weight, head_bias = (weights[name] for name in SHAPES)
    x = embedding[tokens].transpose(0, 1)
    y, h_next = ix.op.gru(x, W, R, B, None, h, hidden_size=HIDDEN, linear_before_reset=1)
    return {"logits": y.squeeze(1).transpose(0, 1) @ head_weight + head_bias, "h_next": h_next}


def train(steps: int = 1500, seed: int = 0) -> dict[str, Array]:
    """The weights after some steps of Adam. While they change, they are inputs of the model."""
    inputs = {name: ix.input(name, "float32", shape) for name, shape in SHAPES.items()}
    targets = ix.input("targets", "float32", ["batch", "time", len(ALPHABET)])
    loss = -(targets * decoder(inputs)["logits"].log_softmax(-1)).sum(-1).mean()
    session = ex.Session(ix.grad(ix.build({"loss": loss}), wrt=list(SHAPES)), threads=1)

    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in SHAPES.items()}
    weights["embedding"] *= 10
    weights["B"][0, :HIDDEN] += np.linspace(0, 4, HIDDEN)  # Some units start with a long memory.
    moments = {name: np.zeros((2, *shape)) for name, shape in SHAPES.items()}
    for step in range(1, steps + 1):
        text = make_batch(rng)
        one_hot = np.eye(len(ALPHABET), dtype=np.float32)[text[:, 1:]]
        h = np.zeros((1, len(text), HIDDEN), np.float32)
        results = session.run({"tokens": text[:, :-1], "targets": one_hot, "h": h} | weights)
        rate = 0.02 * min(step / 20, 1 - step / steps)
        for name, (mean, square) in moments.items():
            mean += 0.1 * (results[f"{name}_grad"] - mean)
            square += 0.02 * (results[f"{name}_grad"] ** 2 - square)
            weights[name] -= rate * mean / (np.sqrt(square) + 1e-8)
        if step % 250 == 0:
            print(f"step {step}: loss {results['loss']:.4f}")
    return weights


def export(weights: dict[str, Array]) -> ir.Model:
    outputs = decoder({name: ix.parameter(array, name) for name, array in weights.items()})
    metadata = ix.streaming_metadata(state={"h": "h_next"}, alphabet=ALPHABET)
    return ix.build(outputs, metadata=metadata)


def accuracy(model: ir.Model | Path, seed: int = 1) -> float:
    """The share of drawn lines that follow the grammar."""
    text = ex.generate(ex.Session(model), "", max_tokens=6000, temperature=1.0, seed=seed)
    return float(np.mean(list(map(is_grammatical, text.split("\n")[:-1]))))


if __name__ == "__main__":
    path = Path(__file__).with_suffix(".onnx")
    ix.save(export(train()), path)
    print(f"{path.name}: {accuracy(path):.1%} of the drawn lines follow the grammar")
