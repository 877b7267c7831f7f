"""`compare` on published models, with no options given."""

import numpy as np
import onnx
import pytest

import executor as ex
from tests.support import rewritten
from tests.support.graphs import noted
from tests.support.mutations import copied, graphs_of, mutate, renamed
from tests.support.published import SILERO_MODELS, model_path

pytestmark = pytest.mark.peers
KINDS = ("operator", "attribute", "weight")


@pytest.mark.parametrize("name", [*SILERO_MODELS, "minilm", "shufflenet"])
def test_no_false_alarm(name):
    report = ex.compare(model_path(name), backends=["cpu", "openvino"])
    assert (report.faults, noted(report, "branch")) == ([], [])
    assert len(str(report).splitlines()) <= 24


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("branch", [1, 2])
def test_a_mutation_in_each_branch_of_silero_is_the_first_fault(branch, kind, seed):
    original = onnx.load(model_path("silero_vad"))
    mutant = renamed(original) if seed else copied(original)
    node = mutate(list(graphs_of(mutant.graph))[branch], kind, np.random.default_rng(seed))
    assert ex.compare(original, mutant).faults[0].output in node.output


@pytest.mark.parametrize("kind", KINDS)
def test_a_mutation_of_minilm_is_the_first_fault(kind):
    mutant = onnx.load(model_path("minilm"))
    node = mutate(mutant.graph, kind, np.random.default_rng(0))
    assert ex.compare(model_path("minilm"), mutant).faults[0].node == node.name


def test_minilm_equals_its_optimised_copy(tmp_path):
    rewritten.optimized(model_path("minilm"), tmp_path / "optimized.onnx")
    assert ex.compare(model_path("minilm"), tmp_path / "optimized.onnx").faults == []


def test_minilm_against_its_quantised_copy_fits_one_screen():
    report = ex.compare(model_path("minilm"), model_path("minilm_quantized"))
    assert "embeddings/Gather" in report.faults[0].output
    assert sum("MatMul" in row.output for row in report.ranking()) == 36
    assert len(str(report).splitlines()) <= 24
