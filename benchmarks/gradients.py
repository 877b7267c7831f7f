"""Forward plus backward on plain onnxruntime beside PyTorch, and the cost of the transform."""

import numpy as np

import interchange as ix
from benchmarks.harness import Figure, plain_session, race
from tests.support.exported import pretrained
from tests.support.published import model_feeds, model_path
from tests.support.twins import minilm_twin


def training_pass(name, module, output, seed_shape, threads, **sizes):
    """Ours and PyTorch's way to get the gradients of all the weights."""
    import torch

    torch.set_num_threads(threads)
    feeds = model_feeds(name, **sizes)
    seed = np.random.default_rng(0).standard_normal(seed_shape, np.float32)
    session = plain_session(
        ix.to_proto(ix.grad(model_path(name))).SerializeToString(), threads, spin=False
    )
    tensors = {key: torch.from_numpy(x) for key, x in feeds.items()}

    def ours():
        return session.run(None, feeds | {f"{output}_grad": seed})

    def theirs():
        y = module(**tensors)[output]
        return torch.autograd.grad(y, list(module.parameters()), torch.from_numpy(seed))

    return ours, theirs


def minilm(threads):
    module, shape = minilm_twin()[0], (4, 128, 384)
    return training_pass("minilm", module, "last_hidden_state", shape, threads, batch=4, tokens=128)


def resnet(threads):
    name = "microsoft_resnet50"
    return training_pass(name, pretrained(name), "logits", (8, 1000), threads, batch=8)


def measure(threads):
    ours, theirs = race(*minilm(threads))
    yield Figure("MiniLM, 4 x 128 tokens: forward and backward", ours, "PyTorch", theirs, 0.75)
    ours, theirs = race(*resnet(threads), rounds=3)
    yield Figure("ResNet-50, batch 8: forward and backward", ours, "PyTorch", theirs, 1.3)
    path = str(model_path("piper"))
    ours, theirs = race(lambda: ix.grad(path), lambda: plain_session(path, threads), rounds=2)
    yield Figure("Piper, 6,423 nodes: grad", ours, "onnxruntime opening it", theirs, 5)
