"""The reference executor beside onnxruntime and onnx.reference, on published models."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

import executor as ex
import interchange as ix
from benchmarks._networks import mobilenet, text_recogniser
from benchmarks.harness import Figure, in_fresh_process, peak_bytes, plain_session, race
from tests.support.nodes import assert_same
from tests.support.published import model_feeds, model_path

MIB, WORST = 2**20, 1.7
MODELS = {
    "MiniLM, 4 x 128 tokens": ("minilm", {"batch": 4, "tokens": 128}),
    "Silero sequence, 256 frames": ("silero_vad_16k_sequence", {"frames": 256}),
    "Piper, 60 phonemes": ("piper", {"phonemes": 60}),
    "ResNet-50, one image": ("resnet50", {}),
    "ShuffleNet, one image": ("shufflenet", {}),
}


def measure(threads: int) -> Iterator[Figure]:
    figures = []
    for title, (name, sizes) in MODELS.items():
        ours, theirs = contenders(name, sizes, threads)
        times = race(ours, theirs, rounds=21)
        figures.append(Figure(title, times[0], "onnxruntime", times[1], WORST))
        yield figures[-1]
        if threads == 1:
            yield Figure(title, times[0], "onnx.reference", evaluator_seconds(name, sizes))
        yield time_in_blas(title, ours)
    means = [
        geometric_mean(side) for side in zip(*((f.ours, f.theirs) for f in figures), strict=True)
    ]
    yield Figure("Geometric mean of the five", means[0], "onnxruntime", means[1], target=1.2)
    for title, network in {"MobileNetV2": mobilenet, "A line of text": text_recogniser}.items():
        model, feeds = network()
        times = race(*_contenders(ix.to_proto(model), feeds, threads), rounds=21)
        yield Figure(f"{title}, built here", times[0], "onnxruntime", times[1], WORST)

    times = race(*contenders("silero_vad", {"batch": 1}, threads), rounds=31, calls=100)
    yield Figure("Silero, one streaming step", times[0], "onnxruntime", times[1], target=1.8)
    if threads == 1:
        yield from long_chain()
        if sys.platform != "win32":
            yield peak_memory()


def contenders(name: str, sizes: dict[str, int], threads: int) -> list[Callable[[], Any]]:
    return _contenders(model_path(name), model_feeds(name, **sizes), threads)


def _contenders(model: Any, feeds: dict[str, Any], threads: int) -> list[Callable[[], Any]]:
    """A run on the reference and one on onnxruntime, which must agree."""
    is_message = isinstance(model, onnx.ModelProto)
    peer = plain_session(model.SerializeToString() if is_message else model, threads)
    session = ex.Session(model, "reference", threads=threads)
    for pair in zip(session.run(feeds).values(), peer.run(None, feeds), strict=True):
        assert_same(*pair, rtol=1e-3, atol=1e-3)
    return [partial(session.run, feeds), partial(peer.run, None, feeds)]


def evaluator_seconds(name: str, sizes: dict[str, int]) -> float:
    """The time of onnx.reference, whether or not its answer is right."""
    evaluator, feeds = ReferenceEvaluator(onnx.load(model_path(name))), model_feeds(name, **sizes)
    with np.errstate(all="ignore"):
        return race(partial(evaluator.run, None, feeds), rounds=1)[0]


def time_in_blas(title: str, run: Callable[[], Any], rounds: int = 5) -> Figure:
    laps = []

    def timed(product: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = product(*operands, **options)
        laps.append(time.perf_counter() - start)
        return result

    products = {name: partial(timed, getattr(np, name)) for name in ("matmul", "dot")}
    with mock.patch.multiple(np, **products):
        start = time.perf_counter()
        for _ in range(rounds):
            run()
        total = time.perf_counter() - start
    return Figure(f"{title}: in BLAS", sum(laps) / rounds, "our whole run", total / rounds)


def chain(length: int) -> onnx.ModelProto:
    nodes = [helper.make_node("Add", [f"t{i}", "t0"], [f"t{i + 1}"]) for i in range(length)]
    ports = [[helper.make_tensor_value_info(f"t{i}", 1, [4])] for i in (0, length)]
    graph = helper.make_graph(nodes, "chain", *ports)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def long_chain() -> Iterator[Figure]:
    feeds = {"t0": np.ones(4, np.float32)}

    def open_and_run(model: onnx.ModelProto) -> None:
        ex.Session(model, "reference").run(feeds)

    long, short = chain(100_000), chain(10_000)
    # Not in turns, or the short model would pay for collecting the long one's garbage.
    tenth, whole = (race(partial(open_and_run, model), rounds=1)[0] for model in (short, long))
    yield Figure("Open and run 100,000 nodes", whole, "10 x 10,000 nodes", 10 * tenth, 1.5)

    def bare_loop(x: np.ndarray = feeds["t0"]) -> None:
        total = x
        for _ in range(10_000):
            total = np.add(total, x)

    times = race(partial(ex.Session(short, "reference").run, feeds), bare_loop)
    yield Figure("One small Add node", times[0] / 10_000, "numpy.add", times[1] / 10_000)


def peak_memory() -> Figure:
    """How far a fresh process grows while it opens and runs MiniLM."""
    path, feeds = model_path("minilm"), model_feeds("minilm", batch=4, tokens=128)
    growth = in_fresh_process(growth_of_process, path, feeds)
    session = ex.Session(path, "reference")
    weights = sum(value.const_value.nbytes for value in session.model.graph.initializers.values())
    budget = weights + 2 * largest_live_set(session, feeds)
    peer = "weights + 2 x largest live set"
    return Figure("MiniLM, peak memory", growth / MIB, peer, budget / MIB, target=1.0, unit="MiB")


def growth_of_process(path: Any, feeds: dict[str, Any]) -> int:
    ex.Session(chain(1), "reference").run({"t0": np.ones(4, np.float32)})  # Loads all the code.
    before = peak_bytes()
    session = ex.Session(path, "reference", threads=1)
    for _ in range(3):
        session.run(feeds)
    return peak_bytes() - before


def largest_live_set(session: ex.Session, feeds: dict[str, Any]) -> int:
    """The most bytes that must exist at once, if each node writes new tensors."""
    arrays, live, largest = {}, {}, 0
    session.run(feeds, hook=lambda node, _, y: arrays.update(zip(node.outputs, y, strict=True)))
    for node in reversed(session.model.graph):
        live.update({v: arrays[v].nbytes for v in (*node.inputs, *node.outputs) if v in arrays})
        largest = max(largest, sum(live.values()))
        for value in node.outputs:
            live.pop(value, None)
    return largest
