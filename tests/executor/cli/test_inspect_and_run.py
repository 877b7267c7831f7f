import errno
import io
import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from executor.cli import main, process
from executor.data import folders
from tests.support.nodes import assert_same
from tests.support.sample_models import WIDTH, endless_loop, identity, linear, parse, weights

X = np.ones((2, WIDTH), np.float32)


@pytest.fixture
def onnxloom(tmp_path, monkeypatch, capsys):
    """Runs a command beside m.onnx and x.npy, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    onnx.save(linear(), "m.onnx")
    np.save("x.npy", X)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_help_and_version(onnxloom):
    status, output, _ = onnxloom("")
    assert status == 0
    assert output.index("  inspect ") < output.index("  run ")
    assert "..." not in output.partition("Commands:")[2]
    assert "--timeout" in onnxloom("inspect --help")[1]
    assert onnxloom("--version")[1].startswith("onnxloom 0.")


def test_inspect(onnxloom):
    status, output, errors = onnxloom("inspect m.onnx --nodes")
    assert (status, errors) == (0, "")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    expected = ["x float32[n,32]", "MatMul 1, Neg 1", "w float32[32,32] 4.0 KiB", "h MatMul x, w h"]
    assert set(expected) <= set(lines)

    document = json.loads(onnxloom("inspect m.onnx --json")[1])
    assert (document["version"], document["nodes"], document["opsets"]["ai.onnx"]) == (1, 2, 18)
    assert document["inputs"][0]["shape"] == ["n", WIDTH]


def test_inspect_points_out_what_will_not_run(onnxloom):
    onnx.save(parse("g (float x, float spare) => (float y) { y = local.Mine(x) }"), "m.onnx")
    output = onnxloom("inspect m.onnx")[1]
    assert "Mine of the domain 'local' (node 'y') is an unknown operator" in output
    assert "No node reads the input 'spare'" in output


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_run(onnxloom, backend):
    status, output, _ = onnxloom(f"run m.onnx -i x=x.npy -b {backend} -o y.npz")
    assert status == 0
    assert "float32[2,32]" in output
    with np.load("y.npz") as results:
        assert_same(results["y"], -(X @ weights()))

    document = json.loads(onnxloom(f"run m.onnx -i x.npy -b {backend} -t h --json")[1])
    assert_same(np.float32(document["outputs"]["h"]["values"]), X @ weights())


def test_run_with_generated_inputs_repeats(onnxloom):
    first, second = (onnxloom("run example:tagger --random") for _ in range(2))
    assert first == second
    assert first[0] == 0
    assert "logits" in first[1]
    assert "Generated with seed 0" in first[2]


def test_run_on_a_folder_of_samples(onnxloom, tmp_path):
    (tmp_path / "samples").mkdir()
    np.save("samples/a.npy", 2 * X)
    assert onnxloom("run m.onnx -i x=samples -o results -t h")[0] == 0
    with np.load(next((tmp_path / "results").glob("a*.npz"))) as results:
        assert_same(results["h"], 2 * X @ weights())


def test_profile(onnxloom):
    assert "Share" in onnxloom("run m.onnx -i x.npy --profile")[1]
    profile = json.loads(onnxloom("run m.onnx -i x.npy --profile --json")[1])["profile"]
    assert any("MatMul" in timing["operator"] for timing in profile["by_node"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect n.onnx", "There is no file n.onnx"),
        ("inspect x.npy", "NumPy file"),
        ("run m.onnx", "needs 'x' (float32[n,32])"),
        ("run m.onnx -i z=1", "no input 'z'"),
        ("run m.onnx -i x=1,2", "must be float32[n,32], but is float32[1,2]"),
        ("run m.onnx -i x.npy -b refrence", "Did you mean 'reference'"),
        ("run m.onnx -i x.npy -t hh", "Did you mean 'h'"),
        ("run m.onnx -i x.npy -o out/y.npz", "there is no folder out"),
        ("run m.onnx -i x.npy -o m.onnx", "End it with .npz"),
        ("run m.onnx -i x.npy --limit tensor_bytes=2KiB", "above the limit of 2.0 KiB"),
        ("run m.onnx -i x.npy --limit nesting=deep", "A limit is a number"),
        ("run m.onnx -i x.npy --timeout 0", "positive number"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(line, message, onnxloom):
    status, output, errors = onnxloom(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_a_usage_error_has_status_2(onnxloom):
    assert onnxloom("run m.onnx --inptu x.npy")[0] == 2
    assert onnxloom("frobnicate")[0] == 2


@pytest.mark.parametrize(
    "line",
    [
        "run m.json --random -o ./m.json",
        "compare m.json --html m.json",
        "train m.json -i d.npz --loss mse -o d.npz",
        "train m.json -i d.npz --loss mse -o t.onnx --checkpoint m.json",
        "train m.json -i d.npz --loss mse -o t.onnx --checkpoint t.onnx",
    ],
)
def test_no_result_replaces_a_file_of_another_kind(onnxloom, tmp_path, line):
    onnx.save(linear(), "m.json")
    np.savez("d.npz", x=X, target=X)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = onnxloom(line)
    assert (status, "would replace" in errors) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_is_spared_under_any_of_its_names(onnxloom, tmp_path, monkeypatch):
    (tmp_path / "link.npz").hardlink_to("m.onnx")
    assert "would replace link.npz" in onnxloom("run m.onnx -i x.npy -o link.npz")[2]
    monkeypatch.setattr(folders, "_IGNORES_CASE", True)
    errors = onnxloom("train m.onnx -i d.npz -o t.onnx --checkpoint T.onnx")[2]
    assert "would replace T.onnx" in errors


def test_a_pipe_that_windows_calls_invalid_is_closed(monkeypatch):
    monkeypatch.setattr(process, "sys", SimpleNamespace(platform="win32"))
    assert process.is_closed_pipe(OSError(errno.EINVAL, "Invalid argument"))
    assert not process.is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "a?.npy"))


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_timeout(onnxloom, backend):
    onnx.save(endless_loop(), "loop.onnx")
    status, _, errors = onnxloom(f"run loop.onnx -i x=1 -b {backend} --timeout 0.2")
    assert status == 2
    assert "Timed out after 0.2 s" in errors


def test_names_stay_text(onnxloom):
    name = "\x1b]0;title\x07[bold]x[/oops]:smile:\u202e\x9b"
    model = identity("float[n]")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = model.doc_string = name
    model.graph.node[0].output[0] = model.graph.output[0].name = model.graph.node[0].name = name
    model.metadata_props.add(key=name, value=name)
    onnx.save(model, "m.onnx")
    for line in ("inspect m.onnx --nodes", "run m.onnx -i x=1 --profile", "run m.onnx"):
        text = "".join(onnxloom(line)[1:])
        assert r"\x1b]0;title\x07[bold]x[/oops]:smile:\u202e\x9b" in text
        assert text.replace("\n", "").isprintable()
    assert onnxloom("inspect m.onnx --json")[1].strip().isprintable()


def test_redirected_results_are_utf_8_in_any_code_page(monkeypatch):
    streams = {name: io.TextIOWrapper(io.BytesIO(), "cp1252") for name in ("stdout", "stderr")}
    monkeypatch.setattr(process, "sys", SimpleNamespace(**streams))
    monkeypatch.setattr(process, "_watch_signals", lambda: None)
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    process.prepare()
    for stream in streams.values():
        print("\u8a9e", end="", file=stream, flush=True)
    assert [s.buffer.getvalue() for s in streams.values()] == [b"\xe8\xaa\x9e", rb"\u8a9e"]
