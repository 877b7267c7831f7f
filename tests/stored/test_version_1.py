"""Files in version 1 of each format of our own. They must always open: never regenerate them.

The model is `y = sum(tenfold(x) * w + x.detach())` with w = [2, 3], where `tenfold` changes only
the gradient. It also declares a window of 2, and a state `total` that adds up y.
"""

import json
import math
import os
import shutil
from pathlib import Path

import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from executor.data.reading import read_file
from tests.support.folders import text_folder

FOLDER = Path(__file__).with_name("1")
MODEL = FOLDER / "model.onnx"
DATA = {"x": [[1, 0]], "total": [0], "target": [1]}


def test_parameters_constants_detach_and_custom_gradients():
    assert [value.name for value in ix.grad(MODEL, "y").graph.outputs] == ["y", "sum", "w_grad"]
    feeds = {"x": [[1, 1]], "total": [0], "y_grad": [1]}
    assert ex.Session(ix.grad(MODEL, "y", "x")).run(feeds)["x_grad"].tolist() == [[20, 30]]


def test_streaming_metadata_and_stream_state():
    stream = ex.Stream(ex.Session(MODEL))
    stream.restore(FOLDER / "state.npz")  # Saved after one step on [1, 1].
    stream.step({"x": [[1, 0]]})
    assert stream.state["total"].tolist() == [7 + 3]


def test_state_of_a_model_that_hides_it():
    session = ex.Session(FOLDER / "hidden.onnx")
    stream = ex.Stream(session)
    stream.restore(FOLDER / "hidden_state.npz")  # Saved after two samples of ones.
    whole = session.run({"x": [[[1, 1, 1]] * 3]})["y"]
    assert abs(stream.step({"x": [[[1, 1, 1]]]})["y"] - whole[:, 2:]).max() < 1e-6


def test_training_step():
    step = FOLDER / "step.onnx"
    results = ex.Session(step).run(DATA | ix.initial_state(step, MODEL))
    assert ix.trained_weights(step, results)["w"].tolist() == [1.5, 3]


def test_checkpoint(tmp_path):
    checkpoint = shutil.copy(FOLDER / "checkpoint.npz", tmp_path)  # Saved after one step.
    steps = []
    result = ex.train(
        MODEL,
        DATA,
        "mse",
        of="y",
        optimizer="momentum",
        momentum=0.5,
        lr=0.125,
        epochs=2,
        checkpoint=checkpoint,
        progress=lambda step, *_: steps.append(step),
    )
    assert (steps, result.losses) == ([2], [2**2, 1.5**2])
    assert result.model.graph.initializers["w"].const_value.numpy().tolist() == [0.875, 3]


def test_adapters():
    """y = (w + 2 b a) x with w = 0, a = 3 and b = 5."""
    path = FOLDER / "adapted.onnx"
    assert [v.name for v in ix.grad(path).graph.outputs[1:]] == [
        f"w.lora_{letter}.weight_grad" for letter in "AB"
    ]
    assert ix.merge_lora(path).graph.initializers["w"].const_value.numpy().tolist() == [[30]]


@pytest.mark.parametrize(("label", "chance"), [("yes", 0.75), ("no", 0.25)])
def test_class_names(label, chance, tmp_path):
    """Whatever the text, the model gives `yes` a chance of 3/4, and then `no` one of 1/4."""
    records = [{"text": "a", "label": label}]
    result = ex.train(FOLDER / "classifier.onnx", records, tokenizer=text_folder(tmp_path))
    assert (result.labels, result.losses) == (["yes", "no"], pytest.approx([-math.log(chance)]))


def test_results():
    total = ex.Session(MODEL).outputs[1]
    assert read_file(FOLDER / "results.json", total) == [8]


JOBS = {
    "run": "run model.onnx -i x=in -i total=[0] -o run",
    "stream": "stream model.onnx -i x=series --format csv -o stream",
    "compare": "compare model.onnx -i x=in -i total=[0] -o compare",
}


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """Folders of results for the samples `a` and `b`, with the times that git does not keep."""
    shutil.copytree(FOLDER / "jobs", tmp_path, dirs_exist_ok=True)
    shutil.copy(MODEL, tmp_path)
    for path in tmp_path.rglob("*"):
        os.utime(path, (10**9, 10**9))
    monkeypatch.chdir(tmp_path)


def rewritten(name):
    """Resumes a job, and names the samples that it did again."""
    assert main(JOBS[name].split()) == 0
    return sorted(path.stem for path in Path(name).glob("[ab].*") if path.stat().st_mtime != 10**9)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_resumes(jobs, name, capsys):
    assert rewritten(name) == []
    next(Path(name).glob("b.*")).unlink()
    capsys.readouterr()
    assert rewritten(name) == ["b"]
    main([*JOBS[name].split(), "--json"])
    assert len(json.loads(capsys.readouterr().out.splitlines()[-1])["samples"]) == 2


@pytest.mark.parametrize("name", JOBS)
def test_a_job_redoes_a_result_that_was_cut_short(jobs, name):
    result = next(Path(name).glob("a.*"))
    whole = result.read_bytes()
    cut = whole[: whole.rindex(b"\n", 0, -1) + 1] if name == "stream" else whole[:-30]
    result.write_bytes(cut)
    assert rewritten(name) == ["a"]
    assert result.read_bytes() != cut
