"""An encoder-decoder with additive attention, which learns to reverse sequences of tokens.

`python models/encoder_decoder.py` trains it, and writes encoder_decoder.onnx to the current folder.
"""

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange import nn
from interchange.tensors import Array

TOKENS, WIDTH, START = 10, 24, 0


def make_batch(rng: np.random.Generator, batch: int, time: int = 6) -> dict[str, Array]:
    """Padded sequences of tokens and their reversals."""
    lengths = rng.integers(1, time + 1, batch, np.int32)
    source = rng.integers(1, TOKENS, (batch, time))
    target = np.take_along_axis(source, lengths[:, None] - 1 - np.arange(time), 1)
    return {
        "source": source,
        "source_lengths": lengths,
        "target": target,
        "target_lengths": lengths,
    }


def is_real(tokens: ix.Value, lengths: ix.Value) -> ix.Value:
    return ix.arange(tokens.size(1)) < lengths[:, None]


class Reverser(nn.Module):
    def __init__(self) -> None:
        self.embedding = nn.Embedding(TOKENS, WIDTH)
        self.encoder = nn.GRU(WIDTH, WIDTH, bias=False, batch_first=True)
        self.key, self.query = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.score = nn.Linear(WIDTH, 1, bias=False)
        self.cell = nn.Linear(3 * WIDTH, WIDTH, bias=False)
        self.head = nn.Linear(2 * WIDTH, TOKENS, bias=False)

    def forward(
        self, source: ix.Value, lengths: ix.Value, told: ix.Value
    ) -> tuple[ix.Value, ix.Value]:
        """The logits after each token that the decoder is `told`, and its attention."""
        memory, last = self.encoder(self.embedding(source), lengths=lengths)
        keys, is_padding = self.key(memory), ~is_real(source, lengths)

        def step(state: ix.Value, previous: ix.Value) -> tuple[ix.Value, tuple[ix.Value, ix.Value]]:
            scores = self.score((keys + self.query(state)[:, None]).tanh()).squeeze(2)
            attention = scores.masked_fill(is_padding, -np.inf).softmax(-1)
            context = (attention[:, None] @ memory).squeeze(1)
            state = self.cell(ix.cat([previous, context, state], -1)).tanh()
            return state, (self.head(ix.cat([state, context], -1)), attention)

        return ix.scan(step, last[0], self.embedding(told), dim=1)[1]


def encoder_decoder(module: Reverser) -> dict[str, ix.Value]:
    """The logits [batch, target_time, tokens], the attention, and the mean loss of a real token."""
    source = ix.input("source", "int64", ["batch", "source_time"])
    source_lengths = ix.input("source_lengths", "int32", ["batch"])
    target = ix.input("target", "int64", ["batch", "target_time"])
    target_lengths = ix.input("target_lengths", "int32", ["batch"])
    told = ix.cat([ix.full_like(target[:, :1], START), target[:, :-1]], 1)
    logits, attention = module(source, source_lengths, told)
    counted = ix.where(is_real(target, target_lengths), target, -100)
    loss = ix.cross_entropy(logits.transpose(1, 2), counted)
    return {"logits": logits, "attention": attention, "loss": loss}


def train(steps: int = 400) -> tuple[ir.Model, list[float]]:
    """The model after some steps of AdamW, and the loss at each."""
    nn.manual_seed(0)
    model = ix.build(encoder_decoder(Reverser()))
    step = ix.training_step(model, "loss", lr=0.02)
    session, state = ex.Session(step, threads=1), ix.initial_state(step, model)
    rng, losses = np.random.default_rng(1), []
    for _ in range(steps):
        results = session.run(make_batch(rng, 32) | state)
        state = {name: results[f"{name}_next"] for name in state}
        losses.append(float(results["loss"]))
    return ix.with_weights(model, ix.trained_weights(step, results)), losses


if __name__ == "__main__":
    trained, losses = train()
    ix.save(trained, "encoder_decoder.onnx")
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.")
