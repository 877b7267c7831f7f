"""Files in version 2 of the streaming metadata. They must always open: never regenerate them.

The model is a convolution with the taps [1, 10, 100] and one zero of padding at each end.
"""

from pathlib import Path

import executor as ex

FOLDER = Path(__file__).with_name("2")


def test_a_converted_model_goes_on_from_its_saved_state():
    stream = ex.Stream(ex.Session(FOLDER / "streaming.onnx"))
    stream.restore(FOLDER / "state.npz")  # Saved after [1, 2, 3].
    assert stream.step({"x": [[[4]]]})["y"].tolist() == [[[432]]]
    assert stream.flush()["y"].tolist() == [[[43]]]
