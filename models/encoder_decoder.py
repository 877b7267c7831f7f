"""An encoder-decoder with additive attention, which learns to reverse sequences of tokens.

`python models/encoder_decoder.py` trains it, and writes encoder_decoder.onnx to the current folder.
"""

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange.tensors import Array

TOKENS, WIDTH, START = 10, 24, 0
SHAPES = {
    "embedding": (TOKENS, WIDTH),
    "weight_ih_l0": (3 * WIDTH, WIDTH),  # These two are the encoder, as nn.GRU names them.
    "weight_hh_l0": (3 * WIDTH, WIDTH),
    "key": (WIDTH, WIDTH),
    "query": (WIDTH, WIDTH),
    "score": (WIDTH,),
    "cell": (WIDTH, 3 * WIDTH),
    "head": (TOKENS, 2 * WIDTH),
}


def initial_weights(seed: int = 0) -> dict[str, Array]:
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in SHAPES.items()}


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


def encoder_decoder(weights: dict[str, Array]) -> dict[str, ix.Value]:
    """The logits [batch, target_time, tokens], the attention, and the mean loss of a real token."""
    source = ix.input("source", "int64", ["batch", "source_time"])
    source_lengths = ix.input("source_lengths", "int32", ["batch"])
    target = ix.input("target", "int64", ["batch", "target_time"])
    target_lengths = ix.input("target_lengths", "int32", ["batch"])
    gru = {name: array for name, array in weights.items() if name.endswith("_l0")}
    w = {name: ix.parameter(array, name) for name, array in weights.items() if name not in gru}

    embedded = ix.embedding(source, w["embedding"])
    memory, last = ix.torch_rnn(embedded, gru, lengths=source_lengths, batch_first=True)
    keys = ix.linear(memory, w["key"])
    is_padding = ~is_real(source, source_lengths)

    def step(state: ix.Value, previous: ix.Value) -> tuple[ix.Value, tuple[ix.Value, ix.Value]]:
        scores = (keys + ix.linear(state, w["query"])[:, None]).tanh() @ w["score"]
        attention = scores.masked_fill(is_padding, -np.inf).softmax(-1)
        context = (attention[:, None] @ memory).squeeze(1)
        state = ix.linear(ix.cat([previous, context, state], -1), w["cell"]).tanh()
        return state, (ix.linear(ix.cat([state, context], -1), w["head"]), attention)

    # At each step, the decoder is told the right token of the step before.
    told = ix.cat([ix.full_like(target[:, :1], START), target[:, :-1]], 1)
    _, (logits, attention) = ix.scan(step, last[0], ix.embedding(told, w["embedding"]), dim=1)

    surprise = -logits.log_softmax(-1).gather(2, target[..., None]).squeeze(2)
    counts = is_real(target, target_lengths)
    loss = ix.where(counts, surprise, 0).sum() / counts.sum()
    return {"logits": logits, "attention": attention, "loss": loss}


def train(steps: int = 400) -> tuple[ir.Model, list[float]]:
    """The model after some steps of AdamW, and the loss at each."""
    model = ix.build(encoder_decoder(initial_weights()))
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
