"""ONNX's own node tests, and models on which some runtime is wrong, through the Backend API."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from executor import backend
from tests.support.nodes import assert_same

EXCEPTIONS = {
    r"test_bernoulli(_double|_seed)?(_expanded)?": "the expected draws are those of another seed",
}
MODELS = sorted(path.parent for path in (Path(__file__).parents[2] / "cases").glob("*/model.onnx"))


def _value(stored):
    return onnx.numpy_helper.to_array(stored) if isinstance(stored, onnx.TensorProto) else stored


def _assert_matches(actual, expected, rtol, atol):
    if isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            _assert_matches(ours, theirs, rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        expected = np.asarray(_value(expected))
        assert isinstance(actual, np.ndarray)
        # As in ONNX's runner: a case's own tolerance is finer than a step of bfloat16.
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        assert_same(actual, expected, rtol=rtol, atol=atol)


def _failure(case):
    try:
        prepared = backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            results = prepared.run(list(map(_value, inputs)))
            _assert_matches(results, list(outputs), case.rtol, case.atol)
    except Exception as error:
        return " ".join(str(error).split())[:300] or repr(error)
    return None


def test_every_node_test_passes_but_the_listed_ones():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    excepted = {c.name for c in cases if any(re.fullmatch(p, c.name) for p in EXCEPTIONS)}
    failures = {c.name: _failure(c) for c in cases if c.name not in excepted}
    assert {name: failure for name, failure in failures.items() if failure} == {}
    assert len(failures) >= 2222
    assert len(excepted) == 6


def test_no_model_is_missing():
    assert len(MODELS) == 54


@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
def test_model_gives_its_stored_outputs(folder):
    inputs, outputs = (
        [_value(onnx.load_tensor(path)) for path in sorted(folder.glob(f"*/{kind}_*.pb"))]
        for kind in ("input", "output")
    )
    _assert_matches(backend.run_model(folder / "model.onnx", inputs), outputs, 1e-4, 1e-6)
