import gzip
import stat

import numpy as np
import onnx
import pytest

import interchange as ix
from interchange.files import atomic, atomic_folder
from tests.support.processes import finish, names_in, posix_only, start_python
from tests.support.sample_models import linear, weights

# Saves over the model in each folder, each time in a fork that meets its fate at another moment:
# a signal just before the n-th call that changes the disk, or a disk with room for n kilobytes.
SAVER = """
import os, resource, signal, sys
from interchange.errors import FileError
from interchange.files import load, save
from onnx_ir import Tensor

def signal_at(moment, number):
    left = [moment]
    def hook(event, arguments):
        writes = event == "open" and "x" in (arguments[1] or "")
        if writes or event in ("os.rename", "os.remove", "os.chmod"):
            left[0] -= 1
            if left[0] == -1:
                os.kill(os.getpid(), number)
    sys.addaudithook(hook)

signal.signal(signal.SIGINT, signal.default_int_handler)
for path in sys.argv[1:]:
    fate, kind, moment = os.path.basename(os.path.dirname(path)).split()
    moment = int(moment)
    if os.fork() == 0:
        model = load(path)
        value = model.graph.initializers["w"]
        value.const_value = Tensor(-value.const_value.numpy())
        model.doc_string = "negated"
        if fate == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000 * moment, 1000 * moment))
        else:
            signal_at(moment, getattr(signal, fate))
        try:
            save(model, path, external_data=kind == "external")
        except (KeyboardInterrupt, FileError):
            os._exit(1)
        os._exit(0)
    os.wait()
"""


@posix_only
def test_a_save_that_is_cut_short_leaves_a_whole_model(tmp_path):
    moments = {"single": range(6), "external": range(16)}
    cases = [(f, k, n) for f in ("full", "SIGINT", "SIGKILL") for k in moments for n in moments[k]]
    paths = {case: tmp_path / " ".join(map(str, case)) / "m.onnx" for case in cases}
    for (_, kind, _), path in paths.items():
        path.parent.mkdir()
        ix.save(linear(), path, external_data=kind == "external")
    status, _, errors = finish(start_python("-W", "ignore", "-c", SAVER, *paths.values()))
    assert (status, errors) == (0, "")

    outcomes = set()
    for (fate, kind, _), path in paths.items():
        model = onnx.load(path)
        is_new = model.doc_string == "negated"
        stored = onnx.numpy_helper.to_array(model.graph.initializer[0])
        np.testing.assert_array_equal(stored, -weights() if is_new else weights())
        outcomes.add((fate, kind, is_new))
        if fate != "SIGKILL" and not is_new:
            assert set(names_in(path.parent)) <= {"m.onnx", "m.onnx.data"}
    assert len(outcomes) == 12, "each must be cut short at some moments, and not at others"


@pytest.mark.parametrize("name", ["m.ONNX", "m.onnx.gz", "m.Json", "m.textproto", "m.onnxtxt.gz"])
def test_the_extension_chooses_the_form(name, tmp_path):
    ix.save(linear(), tmp_path / name)
    data = (tmp_path / name).read_bytes()
    form = name.lower().split(".")[1]
    saved = onnx.load_model_from_string(
        gzip.decompress(data) if name.endswith(".gz") else data,
        format="protobuf" if form == "onnx" else form,
    )
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(saved.graph.initializer[0]), weights())


def test_text_that_would_lose_weights_is_refused(tmp_path):
    model = linear()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.complex64([1j]), "c"))
    with pytest.raises(ix.FileError, match=r"Save it as \.textproto"):
        ix.save(model, tmp_path / "m.onnxtxt")
    assert not names_in(tmp_path)


def test_paths_that_cannot_be_written(tmp_path):
    with pytest.raises(ix.FileError, match="there is no folder"):
        ix.save(linear(), tmp_path / "missing" / "m.onnx")
    with pytest.raises(ix.FileError, match="it is a folder"):
        ix.save(linear(), tmp_path)


@posix_only
def test_a_write_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with atomic(link, "w") as file:
        file.write("né\n")
        assert target.read_text() == "old"
    assert link.is_symlink()
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == ("né\n".encode(), 0o640)


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    def fill(name):
        with atomic_folder(tmp_path / "out") as folder:
            (folder / "first").write_text("1")
            (folder / name).write_text("2")

    with pytest.raises(ix.FileError):
        fill("no such folder/second")
    assert not names_in(tmp_path)
    fill("second")
    assert names_in(tmp_path / "out") == ["first", "second"]
    with pytest.raises(ix.FileError, match="already exists"):
        fill("third")


def test_large_weights_are_written_as_protobuf_would_write_them(tmp_path):
    x = ix.input("x", "float32", [300])
    large, small = (ix.parameter(np.arange(300.0 * n, dtype="f").reshape(300, n)) for n in (300, 2))
    model = ix.build({"y": x @ small, "z": x @ large, "half": x.half() @ large.half()})
    ix.save(model, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == ix.to_proto(model).SerializeToString()
