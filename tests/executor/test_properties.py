"""Seeded searches for faults: random graphs, and damaged copies of good files."""

import numpy as np
import onnx
import pytest

import interchange as ix
from tests.support import damage
from tests.support.nodes import assert_same, run_onnxruntime, run_reference
from tests.support.published import model_path
from tests.support.random_graphs import random_model
from tests.support.sample_models import parse

FORMS = [".onnx", ".onnx.gz", ".json", ".textproto", ".onnxtxt"]


def content(graph):
    """All that a graph says, without the choice of field in which a tensor's values are stored."""

    def tensor(proto):
        array = onnx.numpy_helper.to_array(proto)
        return proto.name, array.dtype, array.shape, array.tobytes()

    def attribute(proto):
        if proto.HasField("g"):
            return proto.name, content(proto.g)
        return (proto.name, tensor(proto.t)) if proto.HasField("t") else proto

    nodes = [
        (
            n.name,
            n.domain,
            n.op_type,
            list(n.input),
            list(n.output),
            list(map(attribute, n.attribute)),
        )
        for n in graph.node
    ]
    return (
        graph.name,
        list(graph.input),
        list(graph.output),
        list(map(tensor, graph.initializer)),
        nodes,
    )


@pytest.mark.parametrize("seed", range(20))
def test_saving_and_loading_changes_nothing(seed, tmp_path):
    model, _ = random_model(seed, steps=8)
    onnx.checker.check_model(model, full_check=True)
    path = tmp_path / f"first{FORMS[seed % len(FORMS)]}"
    ix.save(model, path, external_data=seed % 2 == 1)
    ix.save(ix.load(path), tmp_path / "second.onnx")
    result = onnx.load(tmp_path / "second.onnx")
    assert content(result.graph) == content(model.graph)
    for field in ("ir_version", "opset_import", "doc_string", "metadata_props"):
        assert getattr(result, field) == getattr(model, field)
    assert [n.attribute for n in result.functions[0].node] == [
        n.attribute for n in model.functions[0].node
    ]


@pytest.mark.parametrize("seed", range(40))
def test_the_reference_agrees_with_onnxruntime(seed):
    model, feeds = random_model(seed)
    shuffled, _ = random_model(seed, shuffle=True)
    expected = run_onnxruntime(model, feeds, optimize=False)
    shuffled_feeds = {name: np.asfortranarray(feed) for name, feed in feeds.items()}
    for ours, theirs in zip(run_reference(shuffled, shuffled_feeds), expected, strict=True):
        assert_same(ours, theirs)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["silero_vad", "minilm_quantized", "piper"])
def test_saving_a_published_model_changes_nothing(name, tmp_path):
    ix.save(model_path(name), tmp_path / "m.onnx", external_data=True)
    original, saved = onnx.load(model_path(name)), onnx.load(tmp_path / "m.onnx")
    assert content(saved.graph) == content(original.graph)
    ours, theirs = ({o.domain: o.version for o in m.opset_import} for m in (saved, original))
    assert ours == theirs


def test_a_damaged_model_gives_a_result_or_an_error(tmp_path):
    outcomes = {damage.try_damaged_model(seed, tmp_path) for seed in range(60)}
    assert {0, 5} <= outcomes, "the damage must be fatal in some files and harmless in others"


def test_grad_names_a_node_that_trips_its_rule():
    model = parse("g (float[2] x, int64[1] i) => (float[1] y) { y = Gather <axis = 7> (x, i) }")
    model.graph.node[0].name = "pick"
    with pytest.raises(ix.Error, match="pick"):
        ix.grad(model, wrt="x")


def test_a_damaged_input_gives_a_result_or_an_error(tmp_path):
    sessions = damage.input_sessions()
    outcomes = {damage.try_damaged_input(seed, tmp_path, sessions) for seed in range(800)}
    assert outcomes == {False, True}
