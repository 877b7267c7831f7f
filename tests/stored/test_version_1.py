"""Files in version 1 of each format of our own. They must always open: never regenerate them.

The model is `y = sum(tenfold(x) * w + x.detach())` with w = [2, 3], where `tenfold` changes only
the gradient. It also declares a window of 2, and a state `total` that adds up y.
"""

import shutil
from pathlib import Path

import executor as ex
import interchange as ix
from executor.data.reading import read_file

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


def test_results():
    total = ex.Session(MODEL).outputs[1]
    assert read_file(FOLDER / "results.json", total) == [8]
