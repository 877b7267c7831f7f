"""What `grad` and `train` do with a model whose weights are rounded."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from executor.cli import main

MODEL = """
    <ir_version: 8, opset_import: ["": 18]>
    g (float[batch,2] x) => (float[batch,2] y)
    <float[2] w = {0, 0}, float[2] b = {0, 0}, float scale = {0.25}> {
        q = QuantizeLinear (w, scale)
        d = DequantizeLinear (q, scale)
        p = Mul (x, d)
        y = Add (p, b)
    }"""
X = np.float32([[1, -1], [-1, 1], [2, 2], [-2, -2]])
DATA = {"x": X, "target": X * np.float32([1, 2])}
COMMANDS = ["grad m.onnx", "train m.onnx -i d.npz --loss mse"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    np.savez("d.npz", **DATA)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_names_the_flag_unless_it_is_given(command, capsys):
    assert main(f"{command} -o out.onnx".split()) == 0
    assert "--straight-through" in capsys.readouterr().err
    assert main(f"{command} -o out.onnx --straight-through".split()) == 0
    assert "Warning" not in capsys.readouterr().err


def test_training_reaches_weights_behind_quantisation():
    settings = {"optimizer": "sgd", "lr": 0.05, "epochs": 60, "checkpoint": "run.npz"}
    result = ex.train("m.onnx", DATA, "mse", straight_through=True, **settings)
    np.testing.assert_allclose(ex.Session(result.model).run({"x": X})["y"], DATA["target"])
    with pytest.warns(ix.GradientWarning), pytest.raises(ix.Error, match="checkpoint"):
        ex.train("m.onnx", DATA, "mse", wrt=["w", "b"], **settings)


def test_a_model_with_no_other_weights_is_refused_with_the_remedy():
    model = onnx.parser.parse_model(MODEL.replace("Add (p, b)", "Identity (p)"))
    with pytest.raises(ix.GradientError, match="straight_through"):
        ix.training_step(model, "mse")
