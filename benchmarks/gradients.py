"""Forward plus backward on plain onnxruntime beside PyTorch, and the cost of the transform."""

import json
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import interchange as ix
from benchmarks.harness import Figure, plain_session, race
from tests.support.exported import pretrained
from tests.support.published import model_feeds, model_path
from tests.support.twins import minilm_twin


class TrainingPass:
    """Our way and PyTorch's to get the gradients of all the weights of one model."""

    def __init__(
        self, name: str, module: Any, output: str, output_shape: tuple[int, ...], **sizes: int
    ) -> None:
        self.model = ix.to_proto(ix.grad(model_path(name))).SerializeToString()
        self.module, self.output, self.path = module, output, model_path(name)
        self.inputs = model_feeds(name, **sizes)
        self.seed = np.random.default_rng(0).standard_normal(output_shape, np.float32)
        self.feeds = self.inputs | {f"{output}_grad": self.seed}

    def in_pytorch(self) -> Any:
        y = self.module(**{name: torch.from_numpy(x) for name, x in self.inputs.items()})
        weights = list(self.module.parameters())
        return torch.autograd.grad(y[self.output], weights, torch.from_numpy(self.seed))

    def beside_pytorch(self, title: str, threads: int, target: float, rounds: int) -> Figure:
        torch.set_num_threads(threads)
        run = partial(plain_session(self.model, threads).run, None, self.feeds)
        ours, theirs = race(run, self.in_pytorch, rounds=rounds)
        return Figure(f"{title}: forward and backward", ours, "PyTorch", theirs, target)

    def beside_forward_passes(self, title: str, threads: int) -> Figure:
        """A backward pass has two products for each of the forward pass, on any processor."""
        whole, forward = (plain_session(model, threads) for model in (self.model, self.path))
        runs = partial(whole.run, None, self.feeds), partial(forward.run, None, self.inputs)
        ours, one = race(*runs, rounds=15)
        return Figure(f"{title}: forward and backward", ours, "3 forward passes", 3 * one, 1.1)

    def time_in_products(self, title: str, threads: int) -> Figure:
        """From onnxruntime's profile of the last of three runs."""
        with tempfile.TemporaryDirectory() as folder:
            session = plain_session(self.model, threads, profile=str(Path(folder, "profile")))
            for _ in range(3):
                session.run(None, self.feeds)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        start = max(event["ts"] for event in events if event["name"] == "model_run")
        nodes = [event for event in events if event["cat"] == "Node" and event["ts"] >= start]
        products = [n for n in nodes if n["args"]["op_name"].endswith(("MatMul", "Gemm"))]
        part, whole = (sum(node["dur"] for node in group) / 1e6 for group in (products, nodes))
        return Figure(f"{title}: in matrix products", part, "all our nodes", whole)


def measure(threads: int) -> Iterator[Figure]:
    title, output = "MiniLM, 4 x 128 tokens", "last_hidden_state"
    minilm = TrainingPass("minilm", minilm_twin()[0], output, (4, 128, 384), batch=4, tokens=128)
    yield minilm.beside_pytorch(title, threads, target=0.75, rounds=15)
    yield minilm.beside_forward_passes(title, threads)
    yield minilm.time_in_products(title, threads)

    name = "microsoft_resnet50"
    resnet = TrainingPass(name, pretrained(name), "logits", (8, 1000), batch=8)
    yield resnet.beside_pytorch("ResNet-50, batch 8", threads, target=1, rounds=3)

    path = str(model_path("piper"))
    ours, theirs = race(lambda: ix.grad(path), lambda: plain_session(path, threads), rounds=2)
    yield Figure("Piper, 6,423 nodes: grad", ours, "onnxruntime opening it", theirs, 5)
