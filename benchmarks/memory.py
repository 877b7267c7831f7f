"""What a fresh process grows by, as a multiple of a model's weights, and the time to open it."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import executor as ex
import interchange as ix
from benchmarks.harness import Figure, in_fresh_process, peak_bytes, plain_session, race

MIB = 2**20
SIZES = {"300 MB in one file": (18, 2048), "2.1 GB": (32, 4096)}
TARGETS = {"run on cpu": 1.5, "grad and save": 1.5, "compare": 2.0, "quantize": 2.0}
PEER = "onnxruntime alone"


def write(path: Path, layers: int, width: int) -> int:
    rng, y = np.random.default_rng(0), ix.input("x", "float32", ["batch", width])
    for _ in range(layers):
        weight = rng.standard_normal((width, width), np.float32) / np.float32(width**0.5)
        y = y + (y @ ix.parameter(weight)).tanh()
    ix.save(ix.build({"y": y}), path)
    return 4 * layers * width**2


def jobs(path: Path, width: int) -> dict[str, Callable[[], object]]:
    rng = np.random.default_rng(1)
    samples = [{"x": rng.standard_normal((8, width), np.float32)} for _ in range(4)]
    copy = path.with_name("copy.onnx")
    return {
        PEER: lambda: plain_session(path, 1).run(None, samples[0]),
        "run on cpu": lambda: ex.Session(path, threads=1).run(samples[0]),
        "grad and save": lambda: ix.save(ix.grad(path), copy),
        "compare": lambda: ex.compare(path, feeds=samples[0]),
        "quantize": lambda: ex.quantize(path, feeds=samples, max_error=0.2).save(copy),
    }


def growth(name: str, path: Path, width: int) -> int:
    write(tiny := path.with_name("tiny.onnx"), 2, 64)
    jobs(tiny, 64)[name]()  # Loads all the code.
    before = peak_bytes()
    jobs(path, width)[name]()
    return peak_bytes() - before


def measure(threads: int) -> Iterator[Figure]:
    for title, (layers, width) in SIZES.items() if threads == 1 else ():
        with TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            weights = in_fresh_process(write, path, layers, width) / MIB
            for name in jobs(path, width):
                used = in_fresh_process(growth, name, path, width) / MIB
                yield Figure(
                    f"{title}: {name}", used, "the weights", weights, TARGETS.get(name), "MiB"
                )
            times = race(
                partial(ex.Session, path, threads=1), partial(plain_session, path, 1), rounds=3
            )
            yield Figure(f"{title}: opening on cpu", times[0], PEER, times[1], 1.2)
