"""Takes a model of 2.3 GiB through save, load, run and grad, and checks each result.

It needs about 10 GiB of memory and 8 GiB of temporary disk, so it is no part of the test suite.
"""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange.tensors import Array

WIDTH, LAYERS = 14336, 3


@contextmanager
def step(title: str) -> Iterator[None]:
    """Prints a step's time, and the most that Python and NumPy allocated during it."""
    tracemalloc.start()
    start = time.perf_counter()
    yield
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(f"{title:40} {time.perf_counter() - start:6.1f} s {peak:8.0f} MiB", flush=True)


def build(x: Array) -> tuple[ir.Model, Array, Array]:
    """The model, with its output at `x` and the gradient of that output's sum."""
    rng = np.random.default_rng(0)
    weights = [(rng.random((WIDTH, WIDTH), np.float32) - 0.5) / 35 for _ in range(LAYERS)]
    value, y, gradient = ix.input("x", "float32", ["n", WIDTH]), x, np.ones_like(x)
    for layer, weight in enumerate(weights):
        value = value @ ix.parameter(weight, name=f"w{layer}")
        y, gradient = y @ weight, gradient @ weights[-1 - layer].T
    return ix.build({"y": value, "loss": value.sum()}), y, gradient


def main(folder: Path, backends: list[str]) -> None:
    x = np.random.default_rng(1).normal(size=(2, WIDTH)).astype(np.float32)
    model, y, gradient = build(x)

    def check(title: str, source: ir.Model | Path, backend: str, name: str, wanted: Array) -> None:
        with step(f"{title} on {backend}"):
            result = ex.Session(source, backend).run({"x": x})[name]
        np.testing.assert_allclose(result, wanted, atol=1e-3)

    check("run from memory", model, "cpu", "y", y)
    path = folder / "large.onnx"
    with step("save"):
        ix.save(model, path)
    onnx.checker.check_model(path)
    with step("load"):
        model = ix.load(path)
    for backend in backends:
        check("run", model, backend, "y", y)
    with step("grad"):
        backward = ix.grad(model, of="loss", wrt="x")
    with step("save the gradient over the model"):
        ix.save(backward, path)
    for backend in backends:
        check("run the gradient", path, backend, "x_grad", gradient)


if __name__ == "__main__":
    # Windows cannot remove weights that are still mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        main(Path(scratch), sys.argv[1:] or ["reference", "cpu"])
