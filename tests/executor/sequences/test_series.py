import io
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
import soundfile
from scipy.signal import resample_poly

import executor as ex
import interchange as ix
from executor.cli import main
from executor.data.resampling import Resampler
from tests.support.nodes import assert_same, run_onnxruntime
from tests.support.sequences import accumulator, echo, hidden_cell, parsed, write_wav

RNG = np.random.default_rng(0)
LEVELS = RNG.integers(-20000, 20000, (1000, 2), np.int16)
SOUND = (LEVELS / 32768).astype(np.float32)
TABLE = RNG.normal(size=(50, 3)).astype(np.float32)


def heard(source, model=None, **options):
    """The samples that the model was given."""
    session = ex.Session(model or echo(), threads=1)
    return ex.run_series(session, {"input": source}, **{"window": 100} | options)["frame"]


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.wav", {"subtype": "PCM_16"}),
        ("a.wav", {"subtype": "PCM_24"}),
        ("a.wav", {"subtype": "PCM_32"}),
        ("a.wav", {"subtype": "FLOAT"}),
        ("a.wav", {"subtype": "DOUBLE"}),
        ("a.wav", {"subtype": "PCM_24", "format": "WAVEX"}),
        ("a.wav", {"subtype": "PCM_16", "format": "RF64"}),
        ("a.flac", {}),
        ("misnamed.dat", {"format": "WAV"}),
    ],
)
def test_lossless_audio_is_scaled_and_mixed_down(name, settings, channels, tmp_path):
    is_float = settings.get("subtype") in ("FLOAT", "DOUBLE")
    soundfile.write(
        tmp_path / name, (SOUND if is_float else LEVELS)[:, :channels], 8000, **settings
    )
    assert_same(heard(tmp_path / name), SOUND[:, :channels].mean(1), atol=1e-7)


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.ogg", "VORBIS"), ("a.wav", "ULAW"), ("a.wav", "PCM_U8")]
)
def test_lossy_audio(name, subtype, tmp_path):
    soundfile.write(tmp_path / name, SOUND[:, 0], 8000, subtype)
    assert_same(heard(tmp_path / name), soundfile.read(tmp_path / name, dtype="float32")[0])


def test_wav_needs_no_extra(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.flac", LEVELS, 8000)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    assert_same(heard(write_wav(tmp_path / "a.wav", LEVELS[:, 0])), SOUND[:, 0])
    with pytest.raises(ix.Error, match="'audio' extra"):
        heard(tmp_path / "a.flac")


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000])
@pytest.mark.parametrize("block", [7, 1000, 5000])
def test_resampling_in_blocks_equals_resampling_the_whole(rate, block):
    signal = RNG.normal(size=(3001, 1)).astype(np.float32)
    blocks = (signal[start : start + block] for start in range(0, len(signal), block))
    result = np.concatenate(list(Resampler(rate, 16000)(blocks)))
    assert_same(result, resample_poly(signal, 16000, rate))


def test_audio_is_resampled_to_the_declared_rate_and_that_is_said(tmp_path, caplog):
    model = echo()
    onnx.helper.set_model_props(model, ix.streaming_metadata(window=100, rate=16000))
    with caplog.at_level("INFO", "onnxloom"):
        samples = heard(write_wav(tmp_path / "a.wav", LEVELS, 8000), model, window=None)
    assert_same(samples, resample_poly(SOUND.mean(1), 2, 1))
    assert "8000 Hz, mixed down to one, resampled to 16000 Hz, scaled to [-1, 1]" in caplog.text


STACKED = parsed(
    "(float[1, 5] input) => (float[1, 10] frame) { frame = Concat <axis = 1> (input, input) }"
)


@pytest.mark.parametrize(
    ("last", "tail"), [(None, [[5, 6, 7, 0, 0]]), ("pad", [[5, 6, 7, 0, 0]]), ("drop", [])]
)
def test_frames_have_context_and_a_last_one(last, tail):
    frames = heard(np.arange(1, 8), STACKED, window=None, context=2, last=last)
    assert frames[:, :5].tolist() == [[0, 0, 1, 2, 3], [2, 3, 4, 5, 6], *tail]


def test_a_context_says_that_a_column_is_to_be_framed(tmp_path):
    np.savetxt(tmp_path / "a.csv", [1, 2, 3])
    frames = heard(tmp_path / "a.csv", STACKED, window=None, context=2)
    assert frames[:, :5].tolist() == [[0, 0, 1, 2, 3]]


def test_results_for_samples_leave_out_context_and_padding():
    assert heard(np.arange(7), window=3, context=2).tolist() == list(range(7))


def test_a_series_in_parts_equals_the_whole(tmp_path):
    first, second = (ex.Stream(ex.Session(STACKED)) for _ in range(2))
    head = ex.run_series(first, {"input": np.arange(1, 5)}, context=2, last="keep")["frame"]
    first.save(tmp_path / "state")
    second.restore(tmp_path / "state")
    tail = ex.run_series(second, {"input": np.arange(5, 8)}, context=2)["frame"]
    assert_same(np.concatenate([head, tail]), heard(np.arange(1, 8), STACKED, window=3, context=2))


@pytest.mark.parametrize("cuts", [[500], [3, 40, 999]])
def test_resampled_audio_in_parts_equals_the_whole(cuts, tmp_path):
    session, saved, results = ex.Session(echo()), tmp_path / "state", []
    framing = {"window": 50, "rate": 16000}
    for number, part in enumerate(np.split(LEVELS[:, 0], cuts)):
        stream, path = ex.Stream(session), write_wav(tmp_path / "a.wav", part, 44100)
        if number:
            stream.restore(saved)
        last = "keep" if number < len(cuts) else "pad"
        results.append(ex.run_series(stream, {"input": path}, last=last, **framing)["frame"])
        if last == "keep":
            stream.save(saved)
    assert_same(np.concatenate(results), resample_poly(SOUND[:, 0], 16000, 44100))
    stream.restore(saved)
    with pytest.raises(ix.InputError, match="resampled from 44100 to 16000 Hz"):
        ex.run_series(stream, {"input": write_wav(path, LEVELS[:, 0])}, **framing)


@pytest.mark.parametrize(
    ("shape", "series", "window"),
    [
        ("[N]", TABLE[:, 0], 4),
        ("[?, 3]", TABLE, 4),
        ("[?, ?]", TABLE, None),
        ("[1, 5]", TABLE[None, :, 0], None),
        ("[1, 5, 3]", TABLE[None], None),
    ],
)
def test_a_series_finds_its_place_in_an_input_whose_axes_say_nothing(shape, series, window):
    model = parsed(f"(float{shape} input) => (float{shape} frame) {{ frame = Neg(input) }}")
    assert_same(heard(series, model, window=window), -series.squeeze())


@pytest.mark.parametrize("window", [None, 1, 7])
@pytest.mark.parametrize("name", ["a.csv", "a.npy", "batched.npy"])
def test_a_table_through_hidden_state_equals_the_whole_run(name, window, tmp_path):
    np.savetxt(tmp_path / "a.csv", TABLE, delimiter=",", header="u,v,w", comments="")
    np.save(tmp_path / "a.npy", np.asfortranarray(TABLE))
    np.save(tmp_path / "batched.npy", TABLE[None])
    results = ex.run_series(ex.Session(hidden_cell()), {"x": tmp_path / name}, window=window)
    assert_same(results["y"], run_onnxruntime(hidden_cell(), {"x": TABLE[None]})[0][0])


def test_an_input_without_a_time_axis_takes_a_row_at_a_step():
    results = ex.run_series(ex.Session(accumulator()), {"x": TABLE[:, :2]})
    assert_same(results["y"], 2 * TABLE[:, :2].cumsum(0))


def test_a_result_may_lose_its_time_axis_at_a_single_step():
    model = hidden_cell(after="y = Squeeze(z)")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    results = ex.run_series(ex.Session(model), {"x": TABLE})
    assert_same(results["y"], run_onnxruntime(model, {"x": TABLE[None]})[0])


def test_series_run_in_step():
    session = ex.Session(
        parsed("(float[1, 4] a, float[1, 4] b) => (float[1, 4] y) { y = Sub(a, b) }")
    )
    stream, (a, b, _) = ex.Stream(session, {}), TABLE.T
    assert_same(ex.run_series(stream, {"a": a, "b": b})["y"], a - b)
    with pytest.raises(ix.InputError, match="differ in length"):
        ex.run_series(stream, {"a": a, "b": b[:-1]})


def test_memory_does_not_grow_with_the_length(tmp_path):
    session = ex.Session(echo("[1, 8000]"))  # Its results are as large as the series.

    def peak(samples):
        path = write_wav(tmp_path / "a.wav", np.zeros(samples), 48000)
        tracemalloc.start()
        ex.run_series(session, {"input": path}, window=8000, rate=16000, output=tmp_path / "a.npz")
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(1000)
    assert peak(3_000_000)[0] < 1.2 * peak(300_000)[0]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, model in {"sum": accumulator(), "echo": echo(), "lstm": hidden_cell()}.items():
        onnx.save(model, f"{name}.onnx")
    np.savetxt("x.csv", [[1, 2], [3, 4], [5, 6]], delimiter=",")
    write_wav("a.wav", LEVELS[:, 0], 8000)

    def run(line, status=0):
        assert main(["stream", *line.split()]) == status
        return capsys.readouterr()

    return run


def test_the_command_prints_the_pairing_and_csv(command):
    out, err = command("sum.onnx -i x=x.csv -i total=[[10,0]]")
    assert "total <- total_next (by name)" in err
    assert out.splitlines() == ["index,y[0],y[1]", "0,22.0,4.0", "1,28.0,12.0", "2,38.0,24.0"]


def test_the_command_writes_each_format_and_a_plot(command, tmp_path):
    for suffix in ("npz", "csv", "jsonl"):
        command(f"echo.onnx -i input=a.wav --window 300 -o out.{suffix} --plot out.png")
    assert_same(np.load("out.npz")["frame"], SOUND[:, 0])
    table = np.loadtxt("out.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table, np.stack([np.arange(1000) / 8000, SOUND[:, 0]], 1), atol=1e-7)
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert_same(np.float32([line["outputs"]["frame"] for line in lines]), SOUND[:, 0])
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_resumes_from_saved_state(command):
    np.save("head.npy", TABLE[:23])
    np.save("tail.npy", TABLE[23:])
    assert "rewritten" in command("lstm.onnx -i head.npy --window 10 --save-state s -o 1.npz").err
    command("lstm.onnx -i tail.npy --window 10 --restore-state s -o 2.npz")
    joined = np.concatenate([np.load(name)["y"] for name in ("1.npz", "2.npz")])
    assert_same(joined, run_onnxruntime(hidden_cell(), {"x": TABLE[None]})[0][0])


@pytest.mark.parametrize("form", ["wav", "s16le", "f32le"])
def test_standard_input(form, command, monkeypatch, tmp_path):
    data, option = {
        "wav": ((tmp_path / "a.wav").read_bytes(), ""),
        "s16le": (LEVELS[:, 0].tobytes(), ""),
        "f32le": (SOUND[:, [0, 0]].tobytes(), "--raw f32le:8000:2"),
    }[form]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    command(f"echo.onnx -i input=- --window 100 -o out.npz {option}")
    assert_same(np.load("out.npz")["frame"], SOUND[:, 0])


def test_results_come_while_the_input_is_still_open(command):
    line = [sys.executable, "-m", "executor.cli", "stream", "echo.onnx", "-i", "-", "--window", "8"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*line, "--json", "--timeout", "60"], **pipes) as process:
        process.stdin.write(np.full(8, 16384, "<i2").tobytes())
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["outputs"] == {"frame": 0.5}
        process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("echo.onnx -i input=empty.wav --window 8", "empty.wav is empty"),
        ("echo.onnx -i input=silent.wav --window 8", "holds no samples"),
        ("echo.onnx -i input=noise.wav --window 8", "Cannot read noise.wav as audio"),
        ("echo.onnx -i input=cut.wav --window 8", "truncated"),
        ("echo.onnx -i input=absent.wav --window 8", "no file absent.wav"),
        ("echo.onnx -i input=a.wav", "--window"),
        ("echo.onnx -i inptu=a.wav", "Did you mean 'input'"),
        ("echo.onnx -i input=absent", "no file absent"),
        ("sum.onnx -i x.csv --save-state sum.onnx", "would replace sum.onnx"),
        ("sum.onnx -i x.csv --save-state x.csv", "would replace x.csv"),
        ("echo.onnx", "Give the series"),
        ("sum.onnx -i x=x.csv --window 4", "takes 1 samples at a step"),
        ("sum.onnx -i x=x.csv --no-state", "also needs 'total'"),
        ("sum.onnx -i x=column.csv", "Add the missing columns"),
        ("lstm.onnx -i x=x.csv", "has 2 values for each sample"),
        ("picky.onnx -i input=a.wav --window 7", "rejects a window of 7"),
        ("example:tagger -i x=x.csv", "is bidirectional"),
    ],
)
def test_bad_input_is_explained_and_loses_nothing(line, message, command, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "noise.wav").write_bytes(RNG.bytes(500))
    (tmp_path / "cut.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:900])
    (tmp_path / "out.npz").write_text("earlier")
    (tmp_path / "column.csv").write_text("1\n2\n")
    write_wav("silent.wav", [])
    onnx.save(parsed("(float[1, n] input) => (y) { y = MatMul(input, w) }", w=(8, 1)), "picky.onnx")
    assert message in command(f"{line} -o out.npz", status=2).err
    assert (tmp_path / "out.npz").read_text() == "earlier"


def test_a_given_value_is_not_guessed_to_be_state(command):
    onnx.save(
        parsed("(float[1, 2] x, float[1, 2] g) => (float[1, 2] y) { y = Mul(x, g) }"), "m.onnx"
    )
    assert "--state g= or --state g=y" in command("m.onnx -i x=x.csv -i g=[[2,3]]", status=2).err
    assert command("m.onnx -i x=x.csv -i g=[[2,3]] --state g=").out.endswith("2,10.0,18.0\n")


def test_earlier_lines_outlast_a_run_that_fails_midway(command, tmp_path):
    (tmp_path / "cut.wav").write_bytes((tmp_path / "a.wav").read_bytes()[:900])
    (tmp_path / "out.csv").write_text("earlier")
    assert "truncated" in command("echo.onnx -i cut.wav --window 8 -o out.csv", status=2).err
    assert (tmp_path / "out.csv").read_text() == "earlier"
    command("echo.onnx -i a.wav --window 8 -o out.csv")
    assert_same(np.loadtxt("out.csv", "f", delimiter=",", skiprows=1)[:, 1], SOUND[:, 0])


def test_the_results_cannot_replace_the_series(command):
    assert "is an input" in command("sum.onnx -i x.csv -o x.csv", status=2).err
