"""Files in version 2 of our own formats. They must always open: never regenerate them.

The streaming model is a convolution with the taps [1, 10, 100] and one zero of padding at each end.
"""

import shutil
from pathlib import Path

import executor as ex

FOLDER = Path(__file__).with_name("2")


def test_a_converted_model_goes_on_from_its_saved_state():
    stream = ex.Stream(ex.Session(FOLDER / "streaming.onnx"))
    stream.restore(FOLDER / "state.npz")  # Saved after [1, 2, 3].
    assert stream.step({"x": [[[4]]]})["y"].tolist() == [[[432]]]
    assert stream.flush()["y"].tolist() == [[[43]]]


def test_a_checkpoint_with_its_best_weights(tmp_path):
    """y = w x from w = 0 towards 1, in steps of a half. Validation wants 0.5."""
    checkpoint = shutil.copy(FOLDER / "checkpoint.npz", tmp_path)  # Saved after two epochs.
    data, unseen = ({"x": [[1]], "target": [[y]]} for y in (1, 0.5))
    settings = {"optimizer": "sgd", "lr": 0.25, "epochs": 3, "validation": unseen}
    result = ex.train(FOLDER / "linear.onnx", data, "mse", checkpoint=checkpoint, **settings)
    assert (result.losses, result.best_epoch) == ([1, 0.25, 0.0625], 1)
    assert ex.Session(result.model).run({"x": [[2]]})["y"].tolist() == [[1]]
