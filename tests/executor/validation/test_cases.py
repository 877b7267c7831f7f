"""Each small case that a runtime gets wrong is blamed on it, and no other."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import executor as ex
from tests.support.nodes import run_onnxruntime

CASES = sorted(path.parent for path in (Path(__file__).parents[2] / "cases").glob("*/model.onnx"))


def run_openvino(model, feeds):
    import openvino

    core = openvino.Core()
    read = core.read_model(model.SerializeToString())
    return list(
        core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feeds).values()
    )


def tensors(folder, stem):
    paths = sorted((folder / "test_data_set_0").glob(f"{stem}_*.pb"))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)).copy() for path in paths]


def is_right(run, folder):
    model = onnx.load(folder / "model.onnx")
    feeds = dict(
        zip((value.name for value in model.graph.input), tensors(folder, "input"), strict=False)
    )
    try:
        results = run(model, feeds)
    except Exception:
        return False
    return all(
        a.shape == b.shape
        and (np.allclose(a, b, 1e-4, 1e-5) if b.dtype.kind == "f" else np.array_equal(a, b))
        for a, b in zip(results, tensors(folder, "output"), strict=True)
    )


@pytest.mark.parametrize(
    ("backend", "run"),
    [("cpu", run_onnxruntime), pytest.param("openvino", run_openvino, marks=pytest.mark.peers)],
)
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_the_verdict_matches_the_plain_runtime(folder, backend, run):
    report = ex.compare(folder, backends=[backend])
    assert {fault.backend for fault in report.faults} == (
        set() if is_right(run, folder) else {backend}
    )


def test_the_cases_are_there():
    assert len(CASES) >= 54


def test_onnxruntimes_merging_of_quantisations_is_an_optimizer_fault():
    (fault,) = ex.compare(next(c for c in CASES if c.name == "opt_two_quantize_pairs")).faults
    assert (fault.cause, len(fault.nodes)) == ("optimizer", 4)
