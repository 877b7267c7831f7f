"""What `compare` costs, and what a backend adds to a plain call of its runtime."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
import onnx

import executor as ex
from benchmarks.harness import Figure, plain_session, race
from tests.support.graphs import parse
from tests.support.published import model_feeds, model_path


def measure(threads: int) -> Iterator[Figure]:
    yield node_by_node(threads)
    yield memory(threads)
    yield overhead(threads)


def node_by_node(threads: int) -> Figure:
    path, feeds = model_path("minilm"), model_feeds("minilm", batch=2, tokens=32)
    reference = ex.Session(path, "reference", precision="float64")

    def ours() -> None:
        assert ex.compare(path, feeds=feeds, threads=threads).ok

    def theirs() -> None:
        reference.run(feeds)
        plain_session(str(path), threads)

    times = race(ours, theirs, rounds=9)
    peer = "a float64 run + opening in onnxruntime"
    return Figure("compare: MiniLM, 2 x 32 tokens, node by node", times[0], peer, times[1], 5)


def memory(threads: int) -> Figure:
    """The peak of this process. The runtime's own process holds one batch of nodes at a time."""

    def peak(depth: int) -> float:
        steps = " ".join(f"x{i + 1} = Tanh(x{i})" for i in range(depth))
        model = parse(f"g (float[1000000] x0) => (float[1000000] x{depth}) {{ {steps} }}")
        tracemalloc.start()
        assert ex.compare(model, threads=threads).ok
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size / 2**20

    return Figure("compare: 200 tensors of 4 MB", peak(200), "20 of them", peak(20), 1.1, "MiB")


def overhead(threads: int) -> Figure:
    model: onnx.ModelProto = parse("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    ours = ex.Session(model, threads=threads)
    theirs = plain_session(model.SerializeToString(), threads)
    feeds = {"x": np.ones(4, np.float32)}
    times = race(lambda: ours.run(feeds), lambda: theirs.run(None, feeds), calls=5000)
    return Figure("Session.run on cpu: one tiny node", times[0], "onnxruntime", times[1])
