"""Load, build, grad, run and compare grow linearly: ten times the size against the usual size.

Each ratio is the time at ten times the size over ten times the time at the usual size, so 1 is
linear and 10 is quadratic. Also what a `Session` adds to one small step of onnxruntime.
"""

import gc
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from benchmarks.harness import Figure, plain_session, race
from tests.support.published import model_path, silero_feeds

# Four nodes and two weights to a layer: the usual size has about as many nodes as MiniLM.
USUAL_LAYERS = 160
WIDTH = 32
PEER = "open and run, onnxruntime alone"


def build(layers: int) -> ir.Model:
    rng = np.random.default_rng(0)
    value = ix.input("x", "float32", ["batch", WIDTH])
    for _ in range(layers):
        weight, bias = (rng.normal(0, 0.01, s).astype(np.float32) for s in ((WIDTH, WIDTH), WIDTH))
        value = value + ix.tanh(value @ ix.parameter(weight) + ix.parameter(bias))
    return ix.build({"loss": value.square().mean()})


def jobs(layers: int, folder: Path, threads: int) -> dict[str, Callable[[], object]]:
    model, path = build(layers), folder / f"{layers}.onnx"
    ix.save(model, path)
    feeds = {"x": np.random.default_rng(1).normal(size=(4, WIDTH)).astype(np.float32)}
    return {
        "build": lambda: build(layers),
        "save": lambda: ix.save(model, path),
        "load": lambda: ix.load(path),
        "grad": lambda: ix.grad(model),
        "open and run, reference": lambda: ex.Session(model, "reference").run(feeds),
        "open and run, cpu": lambda: ex.Session(model, "cpu", threads=threads).run(feeds),
        PEER: lambda: plain_session(path, threads).run(None, feeds),
        "compare": lambda: ex.compare(model, feeds=feeds),
    }


def measure(threads: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        usual, large = (jobs(n * USUAL_LAYERS, Path(folder), threads) for n in (1, 10))
        for name in usual:
            small_time, large_time = race_uncollected(usual[name], large[name])
            title = f"{name}, {40 * USUAL_LAYERS:,} nodes"
            target = None if name == PEER else 1.5
            yield Figure(title, large_time, "10 x a tenth of the size", 10 * small_time, target)
    yield session_overhead(threads)


def race_uncollected(*contenders: Callable[[], object]) -> list[float]:
    """Their times, without collections of what other jobs have left or still hold."""
    gc.collect()
    gc.freeze()
    try:
        return race(*(each for job in contenders for each in (gc.collect, job)), rounds=5)[1::2]
    finally:
        gc.unfreeze()


def session_overhead(threads: int) -> Figure:
    path, feeds = model_path("silero_vad"), silero_feeds(batch=1)
    session, plain = ex.Session(path, threads=threads), plain_session(path, threads)
    ours, theirs = race(
        lambda: session.run(feeds), lambda: plain.run(None, feeds), rounds=41, calls=50
    )
    return Figure("Session.run, one Silero step", ours, "onnxruntime", theirs, target=1.1)
