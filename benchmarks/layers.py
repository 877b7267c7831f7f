"""MiniLM written with `ix.nn`, beside PyTorch's export of it."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import interchange as ix
from benchmarks.harness import Figure, plain_session, race
from models import embedder
from tests.support.published import model_feeds


def measure(threads: int) -> Iterator[Figure]:
    import torch
    import transformers

    torch.set_num_threads(threads)
    feeds = model_feeds("minilm", batch=4, tokens=128)
    del feeds["token_type_ids"]
    checkpoint = embedder.fetch()
    module = transformers.AutoModel.from_pretrained(embedder.REPOSITORY, add_pooling_layer=False)
    example = {name: torch.tensor(x) for name, x in feeds.items()}
    free = {name: {0: "batch", 1: "time"} for name in feeds}
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        ours, theirs = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
        times = race(
            lambda: ix.save(embedder.embedder(checkpoint, pooled=False), ours),
            lambda: torch.onnx.export(
                module, (), theirs, kwargs=example, dynamic_shapes=free, verbose=False
            ),
            rounds=3,
        )
        yield Figure("MiniLM: load, build and save", times[0], "torch.onnx.export", times[1], 0.2)
        first, second = (plain_session(str(path), threads) for path in (ours, theirs))
        np.testing.assert_allclose(first.run(None, feeds)[0], second.run(None, feeds)[0], atol=1e-4)
        times = race(lambda: first.run(None, feeds), lambda: second.run(None, feeds), rounds=21)
        yield Figure(
            "MiniLM, 4 x 128 tokens on onnxruntime", times[0], "PyTorch's export", times[1], 1
        )
