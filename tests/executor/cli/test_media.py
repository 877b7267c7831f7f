"""Pictures and whole recordings as the inputs and results of `run`."""

import json

import numpy as np
import pytest
from PIL import Image
from scipy.io import wavfile

import interchange as ix
from executor.cli import main

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
TONE = np.sin(np.arange(1600) * 2 * np.pi * 200 / 16000).astype(np.float32)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(outputs, line, status=0, **settings):
        ix.save(ix.build(outputs, **settings), "m.onnx")
        assert main(["run", "m.onnx", *line.split()]) == status
        return capsys.readouterr()

    return run


def test_a_picture_is_normalised_alone_and_in_a_folder(run, tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(PIXELS).save("in/a.png")
    model = {"y": ix.input("x", "float32", ["batch", 3, 5, 6]) + 0}
    expected = (PIXELS.transpose(2, 0, 1)[None] / 255 - 0.5) / 0.25
    run(model, "-i in/a.png --image mean=0.5 --image std=0.25 -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-6)
    run(model, "-i in --image mean=0.5 --image std=0.25 -o out")
    np.testing.assert_allclose(np.load("out/a.npz")["y"], expected, atol=1e-6)


def test_audio_comes_back_at_the_rate_that_the_model_declares(run):
    wavfile.write("a.wav", 16000, TONE)
    x = ix.input("x", "float32", ["batch", "samples"])
    run({"y": -x}, "-i a.wav -o y.wav", metadata=ix.streaming_metadata(input="x", rate=8000))
    rate, samples = wavfile.read("y.wav")
    assert (rate, samples.shape) == (8000, (800,))
    np.testing.assert_allclose(samples[50:-50], -TONE[::2][50:-50], atol=1e-2)


def test_audio_without_any_rate_is_not_written(run):
    x = ix.input("x", "float32", ["samples"])
    assert "--rate" in run({"y": -x}, "-i x=0.5,0.25 -o y.wav", status=2).err
    run({"y": -x}, "-i x=0.5,0.25 -o y.wav --rate 100")
    assert wavfile.read("y.wav")[1].tolist() == [-0.5, -0.25]


def test_lengths_masks_and_the_rate_are_filled_in(run):
    wavfile.write("a.wav", 16000, TONE)
    x = ix.input("x", "float32", ["batch", "samples"])
    padding = ix.input("pad_mask", "bool", ["batch", "samples"])
    outputs = {
        "energy": ix.where(padding, 0.0, x * x).sum(),
        "count": ix.input("lengths", "int64", ["batch"]) + 0,
        "rate": ix.input("sample_rate", "int64", []) + 0,
    }
    printed = run(outputs, "-i x=a.wav --json")
    values = {name: y["values"] for name, y in json.loads(printed.out)["outputs"].items()}
    assert values == {"energy": pytest.approx(800, rel=1e-4), "count": [1600], "rate": 16000}
    assert "Filled in" in printed.err
    assert "'lengths'" in run(outputs, "-i x=a.wav -i pad_mask=1", status=2).err


def test_a_picture_that_samples_share_is_prepared_like_them(run, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    Image.fromarray(PIXELS).save("in/a.png")
    x, other = (ix.input(name, "float32", [1, 3, 5, 6]) for name in ("x", "other"))
    run({"y": x - other}, "-i x=in -i other=in/a.png --image normalize=imagenet -o out")
    assert not np.load("out/a.npz")["y"].any()

    steps = ix.input("steps", "float32", ["batch", "time"])
    ix.save(ix.build({"y": steps * other.max()}), "batched.onnx")
    (tmp_path / "rows.jsonl").write_text("[1, 1]")
    line = "batch batched.onnx rows.jsonl -i other=in/a.png --image range=0:255"
    assert main(line.split()) == 0
    assert json.loads(capsys.readouterr().out)["outputs"]["y"] == [PIXELS.max()] * 2
