"""`train` and `onnxloom train`."""

import json

import numpy as np
import pytest

import executor as ex
import interchange as ix
from executor.cli import main
from executor.runtimes.onnxruntime import OnnxRuntime

RNG = np.random.default_rng(0)
TRUTH = np.array([[1.0], [-2.0], [0.5]], np.float32)
X = RNG.normal(size=(50, 3)).astype(np.float32)
DATA = {"x": X, "target": X @ TRUTH}
SETTINGS = {"lr": 0.1, "batch_size": 8, "epochs": 4}


def linear(shape=("batch", 3)):
    x = ix.input("x", "float32", shape)
    return ix.build({"y": x @ ix.parameter(np.zeros((3, 1), np.float32), "w")})


def weight(model):
    return model.graph.initializers["w"].const_value.numpy()


def test_training_finds_the_true_weights():
    result = ex.train(linear(), DATA, "mse", optimizer="sgd", lr=0.2, batch_size=8, epochs=10)
    np.testing.assert_allclose(weight(result.model), TRUTH, atol=1e-4)
    assert (len(result.losses), len(result.epoch_losses())) == (70, 10)


def test_batches_follow_the_axis_that_is_named_for_them():
    data = {name: array[None].repeat(2, 0) for name, array in DATA.items()}
    time_major = ex.train(linear(("time", "batch", 3)), data, "mse", **SETTINGS)
    np.testing.assert_allclose(
        time_major.losses, ex.train(linear(), DATA, "mse", **SETTINGS).losses, rtol=1e-4
    )


def test_an_interrupted_run_resumes_to_the_same_result(tmp_path):
    def interrupt(step, total, loss):
        if step == 10:
            raise KeyboardInterrupt

    settings = {**SETTINGS, "checkpoint": tmp_path / "run.npz"}
    with pytest.raises(KeyboardInterrupt):
        ex.train(linear(), DATA, "mse", progress=interrupt, **settings)
    steps = []
    resumed = ex.train(linear(), DATA, "mse", progress=lambda n, *_: steps.append(n), **settings)
    whole = ex.train(linear(), DATA, "mse", **SETTINGS)
    assert steps == list(range(11, 29))
    assert resumed.losses == whole.losses
    np.testing.assert_array_equal(weight(resumed.model), weight(whole.model))


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused_and_kept(tmp_path):
    path = tmp_path / "run.npz"
    ex.train(linear(), DATA, "mse", checkpoint=path)
    saved = path.read_bytes()
    with pytest.raises(ix.InputError, match="other data, lr"):
        ex.train(linear(), DATA | {"x": -X}, "mse", lr=0.5, checkpoint=path)
    assert path.read_bytes() == saved
    path.write_bytes(saved[:200])
    with pytest.raises(ix.FileError, match="truncated or damaged"):
        ex.train(linear(), DATA, "mse", checkpoint=path)
    assert path.read_bytes() == saved[:200]
    np.savez(path, **DATA)
    with pytest.raises(ix.FileError, match="not a whole onnxloom checkpoint"):
        ex.train(linear(), DATA, "mse", checkpoint=path)


def test_numpy_numbers_are_settings_like_any_other(tmp_path):
    settings = {"lr": np.float32(0.5), "batch_size": np.int64(25), "checkpoint": tmp_path / "c.npz"}
    first = ex.train(linear(), DATA, "mse", **settings)
    assert ex.train(linear(), DATA, "mse", epochs=2, **settings).losses[:2] == first.losses


def test_weights_that_the_last_step_ruins_are_not_returned():
    with pytest.raises(ix.ExecutionError, match="NaN or infinity in 'w'"):
        ex.train(linear(), DATA, "mse", optimizer="sgd", lr=3e38, batch_size=50)


def test_a_lone_array_is_too_little_data(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(ix.InputError, match="needs 'x', 'target'"):
        ex.train(linear(), tmp_path / "x.npy", "mse")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": X}, "no array 'target'"),
        (DATA | {"targets": X}, "Did you mean 'target'"),
        (DATA | {"x": X[:7]}, "'target' has 50, 'x' has 7"),
        ({name: array[:0] for name, array in DATA.items()}, "no samples"),
        (DATA | {"x": X * np.nan}, "loss is nan at step 1"),
    ],
)
def test_bad_data_is_explained(data, message):
    with pytest.raises(ix.Error, match=message):
        ex.train(linear(), data, "mse")


def test_the_command_writes_a_model_and_a_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ix.save(linear(), "model.onnx")
    np.savez("data.npz", **DATA)
    command = "train model.onnx --data data.npz --loss mse --lr 0.1 --epochs 60 -o tuned.onnx"
    assert main([*command.split(), "--plot", "loss.png", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["epoch_losses"][-1] < 1e-3
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    predicted = ex.Session("tuned.onnx").run({"x": X})["y"]
    np.testing.assert_allclose(predicted, DATA["target"], atol=0.1)
    assert main([*command.split(), "--plot", "loss.doc"]) == 2


def scaled(inner, outer):
    x, w = ix.input("x", "float32", ["batch", 3]), ix.parameter(np.ones((3, 1), np.float32), "w")
    a, b = ix.parameter(np.float32([inner]), "a"), ix.parameter(np.float32([outer]), "b")
    return ix.build({"y": (x @ w + a) * b})


@pytest.mark.parametrize("frozen", [(2, 5), (3, 2)], ids=["other values", "swapped"])
@pytest.mark.parametrize("names_its_model", [True, False])
def test_a_checkpoint_is_refused_for_other_frozen_weights(frozen, names_its_model, tmp_path):
    path = tmp_path / "run.npz"
    first = ex.train(scaled(2, 3), DATA, "mse", wrt="w", checkpoint=path)
    if not names_its_model:  # as the first release wrote it
        saved = dict(np.load(path))
        header = json.loads(saved["header"].item())
        del header["run"]["model"]
        np.savez(path, **saved | {"header": json.dumps(header)})
    with pytest.raises(ix.InputError, match="other model"):
        ex.train(scaled(*frozen), DATA, "mse", wrt="w", epochs=2, checkpoint=path)
    ix.save(scaled(2, 3), tmp_path / "m.onnx")
    resumed = ex.train(tmp_path / "m.onnx", DATA, "mse", wrt="w", epochs=2, checkpoint=path)
    assert resumed.losses[:2] == first.losses


def test_a_checkpoint_is_refused_for_another_loss_of_the_same_name(tmp_path):
    model, settings = scaled(2, 3), {"data": {"x": X}, "checkpoint": tmp_path / "run.npz"}
    ex.train(model, loss=lambda y: y.square().mean(), **settings)
    with pytest.raises(ix.InputError, match="another model or loss"):
        ex.train(model, loss=lambda y: y.abs().mean(), **settings)
    assert len(ex.train(model, loss=lambda y: y.square().mean(), epochs=2, **settings).losses) == 4


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_state_stays_on_the_device(backend, monkeypatch, tmp_path):
    expected, copies, to_host = ex.train(linear(), DATA, "mse", **SETTINGS), [], OnnxRuntime.to_host
    monkeypatch.setattr("executor.stepping.on_device", lambda runtime: runtime)
    monkeypatch.setattr(OnnxRuntime, "to_host", lambda *both: copies.append(1) or to_host(*both))
    settings = {**SETTINGS, "backend": backend, "checkpoint": tmp_path / "run.npz"}
    ex.train(linear(), DATA, "mse", **settings | {"epochs": 2})
    assert len(copies) == 14 + 4 + 1  # each loss, the state for the checkpoint, and the weight
    result = ex.train(linear(), DATA, "mse", **settings)
    np.testing.assert_allclose(weight(result.model), weight(expected.model), rtol=1e-5)
