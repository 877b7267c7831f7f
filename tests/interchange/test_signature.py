"""What each input and output means, and that everything which asks gets the same answer."""

import json

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.cli import main

RNG = np.random.default_rng(0)
W, R = (RNG.normal(size=shape).astype(np.float32) for shape in ((1, 16, 3), (1, 16, 4)))


def time_major(sizes, **settings):
    x = ix.input("x", "float32", sizes)
    y = ix.op.lstm(x, ix.parameter(W, "W"), ix.parameter(R, "R"), hidden_size=4)[0]
    return ix.build({"y": y[:, 0]}, **settings)


def pooled(name, hides):
    x = ix.input("x", "float32", ["batch", "time", 2])
    mask = ix.input(name, "bool", ["batch", "time"])[..., None]
    kept = ix.where(mask, 0.0, x) if hides else ix.where(mask, x, 0.0)
    return ix.build({"y": kept.sum(1)})


def running_sum(sizes):
    x = ix.input("x", "float32", sizes)
    return ix.build({"y": (x @ ix.parameter(np.ones((3, 1), np.float32), "w")).cumsum(0)})


@pytest.mark.parametrize("sizes", [["T", "N", 3], [None, None, 3], ["batch", "time", 3]])
def test_the_graph_outranks_the_names_of_axes(sizes):
    for name in "xy":
        meaning = ix.signature(time_major(sizes))[name]
        assert (meaning.role, meaning.batch_axis, meaning.time_axis) == ("signal", 1, 0)
        assert meaning.evidence["batch_axis"] == "graph"


def test_roles():
    ids = ix.input("a", "int64", ["n", "s"])
    lengths, state = ix.input("b", "int32", ["n"]), ix.input("c", "float32", [1, "n", 4])
    x = ix.op.gather(ix.parameter(W[0], "table"), ids).transpose(0, 1)
    y, last = ix.op.lstm(x, W, R, None, lengths, state, hidden_size=4)[:2]
    target = ix.input("d", "int64", [2])
    found = ix.signature(ix.build({"y": ix.op.reshape(y, target), "e": last}))
    assert [found[name].role for name in "abcd"] == ["ids", "lengths", "state", "shape"]
    assert (found["c"].source, found["a"].time_axis) == ("e", 1)


@pytest.mark.parametrize("name", ["pad_mask", "attention_mask", "m"])
@pytest.mark.parametrize("hides", [True, False])
def test_a_mask_has_one_polarity_whatever_it_is_called(name, hides):
    model = pooled(name, hides)
    assert ix.signature(model)[name].polarity == ("padding" if hides else "keep")
    assert (ex.generate_feeds(model)[name][:, 0] != hides).all()
    samples = [RNG.normal(size=(steps, 2)).astype(np.float32) for steps in (2, 5)]
    results = ex.run_batched(ex.Session(model), samples, pad_value=7)
    for sample, result in zip(samples, results, strict=True):
        np.testing.assert_allclose(result["y"], sample.sum(0), rtol=1e-5)


@pytest.mark.parametrize("sizes", [["T", "N", 3], [None, None, 3]])
def test_training_shuffles_samples_and_not_steps(sizes):
    model, x = time_major(sizes), RNG.normal(size=(6, 6, 3)).astype(np.float32)
    data = {"x": x, "target": ex.Session(model).run({"x": x})["y"]}
    assert max(ex.train(model, data, "mse", batch_size=2, optimizer="sgd").losses) < 1e-12


def test_training_tests_a_guessed_axis():
    model, x = running_sum([None, None, 3]), RNG.normal(size=(6, 6, 3)).astype(np.float32)
    data = {"x": x, "target": x.sum(2, keepdims=True).cumsum(0)}
    with pytest.raises(ix.InputError, match=r"--signature \w+\.batch_axis=1"):
        ex.train(model, data, "mse", batch_size=3)
    given = {"x": {"batch_axis": 1}}
    result = ex.train(model, data, "mse", batch_size=3, optimizer="sgd", signature=given)
    assert max(result.losses) < 1e-10


def test_an_option_outranks_the_metadata_which_outranks_the_graph(tmp_path, capsys):
    metadata = ix.signature_metadata({"x": {"batch_axis": 0, "time_axis": 1}})
    ix.save(time_major([None, None, 3], metadata=metadata), path := tmp_path / "m.onnx")

    def batch_axis(*options):
        assert main(["inspect", str(path), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["inputs"][0]["meaning"]["batch_axis"]

    assert batch_axis() == {"value": 0, "evidence": "declared"}
    assert batch_axis("--signature", "x.batch_axis=2") == {"value": 2, "evidence": "given"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"z": {"role": "ids"}}, "no input or output"),
        ({"x": {"role": "sound"}}, "one of signal"),
        ({"x": {"time_axis": 3}}, "has 3 axes"),
        ({"x": {"time_axis": 0, "batch_axis": 0}}, "cannot be both"),
        ({"x": {"axis": 0}}, "no field 'axis'"),
    ],
)
def test_what_cannot_hold_is_refused(given, message):
    with pytest.raises(ix.InputError, match=message):
        ix.signature(time_major([None, None, 3]), signature=given)


def test_metadata_of_a_later_version_is_refused():
    model = time_major([None, None, 3], metadata={"onnxloom.signature": '{"version": 2}'})
    with pytest.raises(ix.ModelError, match="version 2"):
        assert ix.signature(model)["x"].role
