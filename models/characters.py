"""Trains a character model like `example:characters`: `python models/characters.py`.

A GRU learns to write lines from a small grammar. Each line ends by naming the animal and the
thing that it began with, which takes a memory of some thirty characters. Not every seed finds
that memory, so look at the accuracy that the script prints.
"""

import re
from pathlib import Path

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange import nn
from interchange.tensors import Array

ALPHABET = "\n ,.abcdefghijklmnopqrstuvwxyz"
ANIMALS = ("cat", "fox", "owl", "hare", "mole", "wren", "badger", "spider")
MOODS = ("old", "quick", "shy", "jolly", "lazy", "brave")
VERBS = ("weaves", "dyes", "mends", "finds")
THINGS = ("rug", "scarf", "net", "cloak", "quilt", "flag")
COLOURS = ("red", "green", "blue", "gold")

EMBEDDING, HIDDEN = 16, 64


def make_line(rng: np.random.Generator) -> str:
    mood, animal, verb, colour, thing = map(rng.choice, (MOODS, ANIMALS, VERBS, COLOURS, THINGS))
    return f"the {mood} {animal} {verb} a {colour} {thing}, and the {animal} keeps the {thing}.\n"


def is_grammatical(line: str) -> bool:
    choices = ("|".join(words) for words in (MOODS, ANIMALS, VERBS, COLOURS, THINGS))
    pattern = r"the (?:{}) ({}) (?:{}) a (?:{}) ({}), and the \1 keeps the \2\.".format(*choices)
    return re.fullmatch(pattern, line) is not None


def make_batch(rng: np.random.Generator, batch: int, time: int = 96) -> Array:
    texts = ("\n" + make_line(rng) + make_line(rng) for _ in range(batch))
    return np.array([list(map(ALPHABET.index, text[: time + 1])) for text in texts])


class Writer(nn.Module):
    def __init__(self) -> None:
        self.embedding = nn.Embedding(len(ALPHABET), EMBEDDING)
        self.gru = nn.GRU(EMBEDDING, HIDDEN, batch_first=True)
        self.head = nn.Linear(HIDDEN, len(ALPHABET))
        memories = np.linspace(0, 4, HIDDEN)  # By their update gates, some start with a long one.
        self.gru.bias_ih_l0.data = np.float32(np.pad(memories, HIDDEN))

    def forward(self, tokens: ix.Value, h: ix.Value) -> tuple[ix.Value, ix.Value]:
        y, h_next = self.gru(self.embedding(tokens), h)
        return self.head(y), h_next


def decoder(seed: int = 0) -> ir.Model:
    """The untrained model, whose outputs are the logits [batch, time, characters] and the state."""
    nn.manual_seed(seed)
    tokens = ix.input("tokens", "int64", ["batch", "time"])
    logits, h_next = Writer()(tokens, ix.input("h", "float32", [1, "batch", HIDDEN]))
    metadata = ix.streaming_metadata(state={"h": "h_next"}, alphabet=ALPHABET)
    return ix.build({"logits": logits, "h_next": h_next}, metadata=metadata)


def train(steps: int = 3500, batch: int = 32, seed: int = 0) -> ir.Model:
    """The model after some steps of Adam, whose rate warms up and then falls to zero."""
    rng = np.random.default_rng(seed)
    model, h = decoder(seed), np.zeros((1, batch, HIDDEN), np.float32)
    step = ix.training_step(model, "cross_entropy", of="logits", betas=(0.9, 0.98), weight_decay=0)
    session, state = ex.Session(step, threads=1), ix.initial_state(step, model)
    for number in range(1, steps + 1):
        text, rate = make_batch(rng, batch), 0.02 * min(number / 20, 1 - number / steps)
        feeds = {"tokens": text[:, :-1], "h": h, "target": text[:, 1:], "learning_rate": rate}
        results = session.run(feeds | state)
        state = {name: results[f"{name}_next"] for name in state}
    return ix.with_weights(model, ix.trained_weights(step, results))


def accuracy(model: ir.Model | Path, seed: int = 1) -> float:
    """The share of drawn lines that follow the grammar."""
    text = ex.generate(ex.Session(model), "", max_tokens=6000, temperature=1.0, seed=seed)
    return float(np.mean(list(map(is_grammatical, text.split("\n")[:-1]))))


if __name__ == "__main__":
    path = Path(f"my_{Path(__file__).stem}.onnx")
    ix.save(train(), path)
    print(f"{path.name}: {accuracy(path):.1%} of the drawn lines follow the grammar")
