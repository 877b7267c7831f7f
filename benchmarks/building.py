"""The time that each node takes, from a Python expression to an `onnx.ModelProto`."""

import gc
import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx

import interchange as ix
from benchmarks.harness import Figure, race

BUDGET = 100e-6
WEIGHTS = np.eye(8, dtype=np.float32)
_offsets = itertools.count()


def layers(steps: int) -> onnx.ModelProto:
    x = y = ix.input("x", "float32", ["batch", 8])
    w = ix.parameter(WEIGHTS, "w")
    for _ in range(steps):
        y = (y @ w * 0.5 + x).tanh()
    return ix.to_proto(ix.build({"y": y}))


def shape_work(steps: int) -> onnx.ModelProto:
    """Slices, reductions and a new constant in every step, on sizes that have no name."""
    x = y = ix.input("x", "float32", [None, 8])
    for step in range(steps):
        y = (y[:, :4].tile(1, 2) + step).sum(1, keepdim=True) * x
    return ix.to_proto(ix.build({"y": y}))


def growing(steps: int) -> onnx.ModelProto:
    """Slice bounds and concatenated shapes that never repeat, so that no cache helps."""
    first = next(_offsets) * steps
    x = y = ix.input("x", "float32", ["batch", 10**9])
    for step in range(first, first + steps):
        y = ix.cat([x[:, step : 2 * step + 1], y], 1)
    return ix.to_proto(ix.build({"y": y}))


def layers_in_spox(steps: int) -> onnx.ModelProto:
    import spox
    import spox.opset.ai.onnx.v18 as op

    x = y = spox.argument(spox.Tensor(np.float32, ("batch", 8)))
    w, half = op.const(WEIGHTS), op.const(np.float32(0.5))
    for _ in range(steps):
        y = op.tanh(op.add(op.mul(op.matmul(y, w), half), x))
    return spox.build({"x": x}, {"y": y})


def per_node(*programs: Callable[[], onnx.ModelProto], rounds: int) -> list[float]:
    counts = [len(program().graph.node) for program in programs]
    # Freeing one program's graph must not count against the next program.
    times = race(*(each for p in programs for each in (gc.collect, p)), rounds=rounds)[1::2]
    return [time / count for time, count in zip(times, counts, strict=True)]


def measure(threads: int) -> Iterator[Figure]:
    # spox recurses, so it cannot build a much longer chain.
    ours, theirs = per_node(partial(layers, 50), partial(layers_in_spox, 50), rounds=9)
    yield Figure("Build, for each of 200 nodes", ours, "spox", theirs, target=100 / 350)
    short, long = per_node(partial(layers, 1_000), partial(layers, 25_000), rounds=1)
    yield Figure("Build, for each of 100,000 nodes", long, "our budget", BUDGET, target=1)
    yield Figure("Build, for each of 100,000 nodes", long, "of 4,000 nodes", short, target=2)
    shapes, new = per_node(partial(shape_work, 1_000), partial(growing, 1_000), rounds=3)
    yield Figure("Build, for each node of shape work", shapes, "our budget", BUDGET, target=1)
    yield Figure("Build, for each node of a new shape", new, "our budget", BUDGET, target=1)
