"""Speech to text, with a recogniser of tones whose right answers are known."""

import json
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.special import softmax

import executor as ex
import interchange as ix
from executor.cli import main
from executor.decoding.ctc import prefix_search
from tests.support.folders import ctc_folder, speak, text_folder


def write_wav(path, samples, rate=16000):
    wavfile.write(path, rate, np.float32(samples))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return ctc_folder(tmp_path_factory.mktemp("ctc") / "tones")


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("beams", [1, 4])
def test_a_recording_at_another_rate_is_written_down(folder, tmp_path, backend, beams):
    write_wav(tmp_path / "talk.wav", speak("ABBA CAB", 22050), 22050)
    result = ex.transcribe(ex.load_pipeline(folder, backend), tmp_path / "talk.wav", beams=beams)
    assert result.text == "ABBA CAB"
    assert (result.segments[0].start, result.segments[-1].end) == pytest.approx((0, 1.5), abs=0.1)


def test_no_letter_is_lost_or_doubled_where_chunks_meet(folder):
    words = ["".join(np.random.default_rng(n).choice(list("ABC"), 4)) for n in range(80)]
    assert ex.transcribe(folder, speak(" ".join(words))).text == " ".join(words)


@pytest.mark.parametrize("seed", range(5))
def test_prefix_search_finds_the_likeliest_labelling(seed):
    logits = np.random.default_rng(seed).normal(size=(5, 3))
    chances, totals = softmax(logits, axis=1), defaultdict(float)
    for path in product(range(3), repeat=5):
        labels = tuple(label for label, _ in groupby(path) if label)
        totals[labels] += chances[range(5), path].prod()
    found = prefix_search(iter([logits[:2], logits[2:]]), 0, 64)
    assert tuple(label.token for label in found) == max(totals, key=totals.get)


@pytest.mark.parametrize(
    ("suffix", "start"),
    [
        ("txt", "AB C\n"),
        ("srt", "1\n00:00:00,000 --> 00:00:00,2"),
        ("vtt", "WEBVTT\n\n00:00:00.000 --> "),
    ],
)
def test_the_command_writes_each_format(folder, tmp_path, suffix, start):
    write_wav(tmp_path / "talk.wav", np.r_[speak("AB"), np.zeros(16000), speak(" C")])
    target = tmp_path / f"talk.{suffix}"
    assert main(["transcribe", str(folder), str(tmp_path / "talk.wav"), "-o", str(target)]) == 0
    assert target.read_text().startswith(start)


def test_a_folder_of_recordings_is_shared_among_processes(folder, tmp_path):
    (talks := tmp_path / "talks").mkdir()
    for text in ("AB", "CA"):
        write_wav(talks / f"{text}.wav", speak(text))
    options = ["-o", str(tmp_path / "out"), "--format", "json", "--jobs", "2"]
    assert main(["transcribe", str(folder), str(talks), *options]) == 0
    found = {
        p.name[:2]: json.loads(p.read_text())["text"] for p in (tmp_path / "out").glob("[AC]*")
    }
    assert found == {"AB": "AB", "CA": "CA"}


def test_the_front_end_can_be_saved_before_its_model(folder, tmp_path):
    assert main(["transcribe", str(folder), "--save-model", str(tmp_path / "whole.onnx")]) == 0
    logits = ex.Session(tmp_path / "whole.onnx").run({"audio": speak("C")[None] / 50})["logits"]
    assert logits[0].argmax(1).tolist() == [4] * 5 + [0] * 5


def test_a_folder_for_the_other_task_says_so(folder, tmp_path):
    with pytest.raises(ix.InputError, match="use transcribe"):
        ex.generate(folder, "a")
    with pytest.raises(ix.InputError, match="use generate"):
        ex.transcribe(text_folder(tmp_path), speak("A"))


def test_the_recording_is_not_blamed_for_a_model(folder, tmp_path, monkeypatch, capsys):
    def fail(*_, **__):
        raise FileNotFoundError(2, "No such file", "weights.data")

    monkeypatch.setattr("executor.pipelines.pipeline.open_folder", fail)
    command = ["transcribe", str(folder), str(tmp_path / "talk.wav")]
    assert main(command) == 2
    assert "talk.wav" in capsys.readouterr().err
    write_wav(tmp_path / "talk.wav", speak("A"))
    assert main(command) == 2
    assert "weights.data: No such file" in capsys.readouterr().err
