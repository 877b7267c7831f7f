import atexit
import errno
import mmap
import os
import shutil
import sys
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import executor as ex
import interchange as ix
from executor.runtimes.providers import Provider
from interchange.files import hand_over, writing
from interchange.files.external import DataFile, DataFolder
from tests.support.nodes import assert_same
from tests.support.processes import finish, names_in, posix_only, start_python
from tests.support.sample_models import WIDTH, linear, save_external, weights

X = np.ones((1, WIDTH), np.float32)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return save_external(linear(), tmp_path / "model" / "m.onnx")


def assert_runs(model, seed=0):
    for backend in ("reference", "cpu"):
        assert_same(ex.Session(model, backend).run({"x": X})["y"], -(X @ weights(seed)))


def describe_data(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(proto.SerializeToString())


def test_weights_are_mapped_not_copied(path):
    array = ix.load(path).graph.initializers["w"].const_value.numpy()
    with path.with_name("weights.bin").open("r+b") as file:
        file.write(np.float32(123).tobytes())
    assert array[0, 0] == 123


def test_every_way_to_give_the_model(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    loaded = ix.load("m.onnx")
    monkeypatch.chdir(path.parent.parent)
    for model in (path, loaded, ir.load(path), ix.to_proto(path), ix.to_proto(ir.load(path))):
        assert_runs(model)
    with pytest.raises(ix.ModelError, match="Pass the model's path"):
        ex.Session(onnx.load(path, load_external_data=False))


@posix_only
def test_a_hugging_face_cache(path, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "1f3a"), ("weights.bin", "9c2e")):
        path.with_name(name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_runs(snapshot / "m.onnx")


def shared_cache(path, cache, shared):
    """The layout in which a repository's blob is a link into a store for the whole cache."""
    repository = cache / "models--a--b"
    snapshot = repository / "snapshots" / "main" / "onnx"
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for name, blob in (("m.onnx", "1f3a"), ("weights.bin", "9c2e")):
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
        place = repository / "blobs" / blob
        if name in shared:
            place.symlink_to(f"../../blobs/{blob[:2]}/{blob}")
            place = place.resolve()
            place.parent.mkdir(parents=True)
        path.with_name(name).rename(place)
    return snapshot / "m.onnx"


@posix_only
@pytest.mark.parametrize("shared", [["m.onnx"], ["weights.bin"], ["m.onnx", "weights.bin"]])
def test_a_hugging_face_cache_with_shared_blobs(shared, path, tmp_path):
    cached = shared_cache(path, tmp_path / "hub", shared)
    (tmp_path / "model" / "latest.onnx").symlink_to(cached)
    for model in (cached, ir.load(cached), tmp_path / "model" / "latest.onnx"):
        assert_runs(model)


@posix_only
@pytest.mark.parametrize("outside", ["token", "hub/token", "hub/models--a--b/refs", "blobs/9c"])
def test_a_link_may_not_leave_a_hugging_face_cache(outside, path, tmp_path):
    cached = shared_cache(path, tmp_path / "hub", ["m.onnx", "weights.bin"])
    blob, secret = cached.with_name("weights.bin").resolve(), tmp_path / outside
    secret.parent.mkdir(exist_ok=True)
    blob.symlink_to(blob.rename(secret))
    with pytest.raises(ix.FileError, match="outside the model's folder"):
        ix.load(cached)


@posix_only
def test_a_link_to_the_model_alone(path, tmp_path):
    (tmp_path / "latest.onnx").symlink_to(path)
    assert_runs(tmp_path / "latest.onnx")


@pytest.mark.parametrize("location", ["../outside.bin", "..\\outside.bin", "{}", "C:\\outside.bin"])
def test_a_location_may_not_leave_the_folder(location, path, tmp_path):
    outside = shutil.copy(path.with_name("weights.bin"), tmp_path / "outside.bin")
    describe_data(path, location=location.format(outside))
    with pytest.raises(ix.FileError, match="outside the model's folder"):
        ix.load(path)


@posix_only
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_may_not_leave_the_folder(link, path, tmp_path):
    data = path.with_name("weights.bin")
    link(data.rename(tmp_path / "outside.bin"), data)
    with pytest.raises(ix.FileError, match="outside the model's folder"):
        ix.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "'weights.bin', which holds the weights, is missing"),
        (b"", "too short: it has 0 bytes"),
        (bytes(4000), "too short: it has 4,000 bytes, and the tensor 'w' ends at byte 4,096"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
    ids=["missing", "empty", "short", "pointer"],
)
def test_bad_data_is_explained(content, message, path):
    data = path.with_name("weights.bin")
    data.unlink()
    if content is not None:
        data.write_bytes(content)
    with pytest.raises(ix.FileError, match=message):
        ix.load(path)


@pytest.mark.parametrize("entry", [{"offset": "-4"}, {"offset": "x"}, {"length": "8"}])
def test_a_bad_range_is_refused(entry, path):
    describe_data(path, **entry)
    with pytest.raises(ix.ModelError):
        ix.load(path)


def test_a_saved_copy_needs_nothing_from_the_original(path, tmp_path):
    ix.save(path, tmp_path / "copy.onnx")
    ix.save(path, tmp_path / "whole.onnx", external_data=False)
    shutil.rmtree(path.parent)
    assert names_in(tmp_path) == ["copy.onnx", "copy.onnx.data", "whole.onnx"]
    for name in ("copy.onnx", "whole.onnx"):
        onnx.checker.check_model(tmp_path / name, full_check=True)
        assert_runs(onnx.load(tmp_path / name))


@posix_only
def test_saving_over_a_model_keeps_its_names_and_what_was_loaded(tmp_path):
    path = tmp_path / "m.onnx"
    ix.save(linear(0), path, external_data=True)
    earlier = ix.load(path)
    ix.save(linear(1), path, external_data=True)
    ix.save(path, path)
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data"]
    assert_runs(path, seed=1)
    assert_runs(earlier, seed=0)


@pytest.fixture
def mapped_files_are_locked(monkeypatch):
    """Windows's rule, on any system: a mapped file can be neither replaced nor removed."""
    statuses, real_mmap = weakref.WeakKeyDictionary(), mmap.mmap

    def recording(descriptor, *arguments, **keywords):
        mapping = real_mmap(descriptor, *arguments, **keywords)
        statuses[mapping] = os.fstat(descriptor)
        return mapping

    def refusing(function):
        def call(*paths, dir_fd=None):
            status = None
            with suppress(FileNotFoundError):
                status = os.stat(paths[-1], dir_fd=dir_fd)
            if status and any(os.path.samestat(status, other) for other in statuses.values()):
                raise PermissionError(errno.EACCES, "Access is denied")
            function(*paths, **({} if dir_fd is None else {"dir_fd": dir_fd}))

        return call

    monkeypatch.setattr(mmap, "mmap", recording)
    monkeypatch.setattr(os, "replace", refusing(os.replace))
    monkeypatch.setattr(os, "unlink", refusing(os.unlink))


@pytest.mark.usefixtures("mapped_files_are_locked")
def test_saving_where_mapped_files_are_locked(tmp_path):
    path = tmp_path / "m.onnx"
    ix.save(linear(0), path, external_data=True)
    ix.save(path, path)
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data"]

    earlier = ix.load(path)
    ix.save(linear(1), path, external_data=True)
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.1.data", "m.onnx.data"]
    assert_runs(path, seed=1)
    assert_runs(earlier, seed=0)
    with pytest.raises(ix.FileError, match="has it open"):
        ix.save(linear(), tmp_path / "m.onnx.data")


@pytest.mark.usefixtures("mapped_files_are_locked")
def test_temporary_weights_that_a_runtime_has_locked_go_at_exit(monkeypatch):
    at_exit = []
    monkeypatch.setattr(atexit, "register", lambda *call: at_exit.append(partial(*call)))
    monkeypatch.setattr(writing, "MOST_EMBEDDED_BYTES", 2000)
    with hand_over(ir.from_proto(linear())) as (_, folder):
        in_use = DataFile(next(folder.iterdir()))
    assert folder.exists()
    del in_use
    (clean_up,) = at_exit
    clean_up()
    assert not folder.exists()


@posix_only
@pytest.mark.parametrize("name", ["a:b.onnx", "a\\b.onnx", "12:30.onnx", "a..onnx"])
def test_a_name_that_windows_would_read_as_a_path(name, tmp_path):
    for seed in (0, 1):
        ix.save(linear(seed), tmp_path / name, external_data=True)
    assert len(names_in(tmp_path)) == 2
    assert_runs(tmp_path / name, seed=1)
    assert_runs(onnx.load(tmp_path / name), seed=1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf_8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.onnx")
    ix.save(linear(), path, external_data=True)
    assert_runs(path)


def test_data_that_a_renamed_model_needs_is_not_overwritten(tmp_path):
    path = tmp_path / "m.onnx"
    ix.save(linear(0), path, external_data=True)
    backup = path.rename(tmp_path / "backup.onnx")
    for seed in (1, 2):
        ix.save(linear(seed), path, external_data=True)
    assert_runs(backup, seed=0)
    assert_runs(path, seed=2)


@pytest.mark.parametrize("read", [ix.load, ir.load, ix.to_proto, ix.grad])
def test_a_save_spares_the_weights_of_the_model_that_was_loaded(read, tmp_path):
    ix.save(linear(0), tmp_path / "m.onnx", external_data=True)
    backup = shutil.copy(tmp_path / "m.onnx", tmp_path / "backup.onnx")  # It shares m.onnx.data.
    model = read(backup)
    with pytest.raises(ix.FileError, match="would replace the weights"):
        ix.save(model, tmp_path / "m.onnx.data")
    ix.save(linear(1), tmp_path / "m.onnx", external_data=True)
    assert_runs(backup, seed=0)
    assert_runs(tmp_path / "m.onnx", seed=1)


def signed(seed):
    """A model whose graph says which weights belong to it."""
    model = linear(seed)
    model.doc_string = str(seed)
    return model


def assert_unmixed(model):
    stored = model.graph.initializers["w"].const_value.numpy()
    np.testing.assert_array_equal(stored, weights(int(model.doc_string)))


def save_repeatedly(path, seed):
    for _ in range(40):
        ix.save(signed(int(seed)), path, external_data=True)


@posix_only
def test_processes_that_save_to_one_path_never_leave_a_mix(tmp_path):
    path = tmp_path / "m.onnx"
    ix.save(signed(0), path, external_data=True)
    code = f"import sys, {__name__} as this; this.save_repeatedly(*sys.argv[1:])"
    writers = [start_python("-c", code, path, seed) for seed in (1, 2, 3)]
    while any(writer.poll() is None for writer in writers):
        assert_unmixed(ix.load(path))
    assert [finish(writer) for writer in writers] == [(0, "", "")] * 3
    assert_unmixed(ir.load(path))
    assert names_in(tmp_path) == ["m.onnx", "m.onnx.data"]


def before_the_first_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def late(*arguments):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, late)


@posix_only
def test_data_that_a_save_removes_while_it_is_looked_at(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    ix.save(signed(0), path, external_data=True)

    def vanish():
        ix.save(signed(1), path, external_data=True)
        raise FileNotFoundError

    before_the_first_call(monkeypatch, DataFolder, "_locate", vanish)
    assert ix.load(path).doc_string == "1"


@posix_only
def test_a_save_between_the_reading_of_graph_and_weights(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    ix.save(signed(0), path, external_data=True)
    save = partial(ix.save, signed(1), path, external_data=True)
    before_the_first_call(monkeypatch, DataFolder, "read", save)
    model = ix.load(path)
    assert model.doc_string == "1"
    assert_unmixed(model)


@posix_only
def test_a_save_while_onnxruntime_opens_the_weights(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    ix.save(linear(0), path, external_data=True)
    save = partial(ix.save, linear(1), path, external_data=True)
    before_the_first_call(monkeypatch, Provider, "open", save)
    assert_same(ex.Session(path, "cpu").run({"x": X})["y"], -(X @ weights(0)))
    assert_runs(path, seed=1)


def test_mapped_weights_are_handed_over_in_place(path):
    with hand_over(ix.load(path)) as (proto, folder):
        assert folder == path.parent.resolve()
        assert proto.ByteSize() < weights().nbytes


def test_a_model_too_large_for_one_message(monkeypatch, tmp_path):
    monkeypatch.setattr(writing, "MOST_EMBEDDED_BYTES", 2000)
    with hand_over(ir.from_proto(linear())) as (proto, folder):
        onnx.load_external_data_for_model(proto, str(folder))
    assert not folder.exists()
    assert_runs(proto)
    ix.save(linear(), tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < 2000
    assert_runs(tmp_path / "m.onnx")
