"""No command writes over a file that it reads."""

import pkgutil
import shutil
from importlib import import_module
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import onnx
import pytest

import interchange as ix
from executor.cli import commands, main
from executor.cli.outputs import OUTPUT_FLAGS
from tests.support.processes import posix_only
from tests.support.sample_models import WIDTH, linear, save_external, weights
from tests.support.sequences import accumulator

X = np.ones((2, WIDTH), np.float32)
TRAIN = "train m.onnx -i d.npz --loss mse"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    ix.save(linear(), "m.onnx", external_data=True)
    onnx.save(linear(), "odd.onnx", save_as_external_data=True, location="w.npz")
    onnx.save(accumulator(), "sum.onnx")
    np.savez("d.npz", x=X, target=X)
    np.savez("in.npz", x=X)
    np.save("a=b.npy", X)
    np.save("series.npy", np.ones((4, 2), np.float32))
    np.savez("total.npz", total=np.zeros((1, 2), np.float32))
    Path("samples").mkdir()
    shutil.copy("in.npz", "samples")
    Path("case/test_data_set_0").mkdir(parents=True)
    save_external(linear(), Path("case/model.onnx"))
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "case/test_data_set_0/input_0.pb")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(line, capsys):
    before = contents()
    assert main(line.split()) == 2
    output, errors = capsys.readouterr()
    assert (output, "would replace" in errors) == ("", True)
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "grad m.onnx -o m.onnx.data",
        "grad m.onnx --check -i in.npz -o in.npz",
        "run m.onnx -i in.npz -o in.npz",
        "run m.onnx -i x=in.npz -o samples/../in.npz",
        "run m.onnx -i x=a=b.npy -o a=b.npy",
        "run odd.onnx -i in.npz -o w.npz",
        "run m.onnx -i case/test_data_set_0 -o case/test_data_set_0/input_0.pb",
        "compare m.onnx -i in.npz --html in.npz",
        "compare odd.onnx m.onnx --html m.onnx.data",
        "compare m.onnx -i samples --html samples/in.npz",
        "compare m.onnx -i samples --jobs 2 --html m.onnx.data",
        "compare case --html case/model.onnx",
        "compare case --html case/weights.bin",
        "compare case --html case/test_data_set_0/input_0.pb",
        "batch m.onnx samples -i in.npz -o in.npz",
        "stream sum.onnx -i x=series.npy -i total=total.npz -o total.npz",
        "stream sum.onnx -i x=series.npy -i total=total.npz --save-state total.npz",
        "stream sum.onnx -i x=series.npy -o new.npz --save-state new.npz",
        "stream m.onnx -i x=a=b.npy --save-state m.onnx.data",
        f"{TRAIN} -o m.onnx.data",
        f"{TRAIN} -o t.onnx --checkpoint d.npz",
        f"{TRAIN} -o t.onnx --checkpoint t.onnx.data",
        f"{TRAIN} -o t.svg --plot t.svg",
    ],
)
def test_an_input_is_spared(line, capsys):
    assert_refused(line, capsys)


@posix_only
@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx -i x=~/in.npz -o in.npz",
        "grad m.onnx -o link.png",
        "grad here/m.onnx -o link.png",
    ],
)
def test_an_input_is_spared_under_another_name(line, capsys):
    Path("link.png").symlink_to("m.onnx.data")
    Path("here").symlink_to(".")
    assert_refused(line, capsys)


@pytest.mark.parametrize(
    "line", [f"{TRAIN} -o t.onnx --checkpoint m.onnx.data", "compare m.onnx --repro m.onnx"]
)
def test_an_output_that_must_be_new_or_of_its_own_kind(line):
    before = contents()
    assert main(line.split()) == 2
    assert contents() == before


def test_a_file_is_saved_in_place_as_its_own_kind():
    stream = "stream sum.onnx -i x=series.npy -o y.npz --save-state s.npz"
    assert main(stream.split()) == main([*stream.split(), "--restore-state", "s.npz"]) == 0
    assert np.load("y.npz")["y"][-1].tolist() == [16, 16]
    for _ in range(2):
        assert main(f"{TRAIN} -o t.onnx --checkpoint c.npz".split()) == 0
        assert main(["grad", "m.onnx", "-o", "g.onnx"]) == 0
    assert sorted(map(str, Path().glob("g.*"))) == ["g.onnx", "g.onnx.data"]
    assert main(["grad", "m.onnx", "-o", "./m.onnx"]) == 0
    saved = onnx.load("m.onnx")
    assert saved.graph.output[-1].name == "w_grad"
    assert any(
        np.array_equal(onnx.numpy_helper.to_array(t), weights()) for t in saved.graph.initializer
    )


def test_every_option_that_takes_a_path_is_known_as_an_input_or_an_output():
    options = [
        hint
        for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")
        for hint in get_type_hints(import_module(module.name).command, include_extras=True).values()
        if get_args(hint)[:1] in ((Path,), (Path | None,))
    ]
    flags = {flag for hint in options if isinstance(flag := get_args(hint)[1].default, str)}
    inputs = {flag for flag in flags if not flag.startswith(OUTPUT_FLAGS)}
    assert inputs == {"--data", "--expected", "--restore-state", "--tokenizer"}
