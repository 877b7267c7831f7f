"""Forward plus backward passes of recurrent layers on plain onnxruntime, beside PyTorch."""

import sys
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import interchange as ix
from benchmarks.harness import Figure, in_fresh_process, peak_bytes, plain_session, race

STEPS, BATCH, FEATURES, HIDDEN = 100, 32, 128, 256


def open_session(module: Any, *, ragged: bool, threads: int) -> Any:
    """The gradients of the input and of every weight, for any batch and number of steps."""
    x = ix.input("x", "float32", ["time", "batch", FEATURES])
    lengths = ix.input("lengths", "int32", ["batch"]) if ragged else None
    y, _ = ix.torch_rnn(x, module.state_dict(), lengths=lengths)
    backward = ix.grad(ix.build({"y": y}), wrt=["x", *module.state_dict()])
    return plain_session(ix.to_proto(backward).SerializeToString(), threads)


def contenders(
    name: str, threads: int, *, ragged: bool = False, steps: int = STEPS
) -> tuple[Callable[[], Any], Callable[[], Any]]:
    """Our pass and PyTorch's, once they have been seen to agree."""
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    module = getattr(torch.nn, name)(FEATURES, HIDDEN)
    x = torch.randn(steps, BATCH, FEATURES, requires_grad=True)
    seed = torch.randn(steps, BATCH, HIDDEN)
    lengths = torch.linspace(steps // 2, steps, BATCH).int()[torch.randperm(BATCH)]
    feeds = {"x": x.detach().numpy(), "y_grad": seed.numpy()}
    feeds |= {"lengths": lengths.numpy()} if ragged else {}
    session = open_session(module, ragged=ragged, threads=threads)

    def ours() -> Any:
        return session.run(None, feeds)

    def theirs() -> Any:
        y, _ = module(pack_padded_sequence(x, lengths, enforce_sorted=False) if ragged else x)
        y = pad_packed_sequence(y)[0] if ragged else y
        return y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], seed)

    for actual, expected in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * float(expected.abs().max()))
    return ours, theirs


def measure(threads: int) -> Iterator[Figure]:
    for name, ragged in product(("LSTM", "GRU"), (False, True)):
        ours, theirs = race(*contenders(name, threads, ragged=ragged))
        label = f"{name} forward and backward, T 100, N 32, I 128, H 256"
        if ragged:
            yield Figure(
                f"{label}, lengths 50 to 100",
                ours,
                "PyTorch, packed",
                theirs,
                0.25 if name == "LSTM" else 0.4,
            )
        else:
            yield Figure(label, ours, "PyTorch", theirs, 0.9)
    long, short = race(*(contenders("LSTM", threads, steps=n)[0] for n in (4 * STEPS, STEPS)))
    yield Figure("LSTM forward and backward, T 400", long, "4 times T 100", 4 * short, 1.25)
    if threads == 1 and sys.platform != "win32":
        long, short = (in_fresh_process(growth_of_process, n * STEPS) / 2**20 for n in (8, 2))
        yield Figure(
            "LSTM gradient, memory at T 800", long, "4 times T 200", 4 * short, 1.25, "MiB"
        )


def growth_of_process(steps: int) -> int:
    """The bytes by which one pass raises the peak of this process."""
    session = open_session(torch.nn.LSTM(FEATURES, HIDDEN), ragged=False, threads=1)
    sizes = {"x": FEATURES, "y_grad": HIDDEN}
    feeds = {name: np.ones((steps, BATCH, size), np.float32) for name, size in sizes.items()}
    before = peak_bytes()
    session.run(None, feeds)
    return peak_bytes() - before
