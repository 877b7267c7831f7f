"""A large single file, whose weights a runtime maps from a private copy."""

import tempfile

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import executor as ex
import interchange as ix

X = np.ones((2, 2048), np.float32)


def save(path, scale):
    weight = ix.parameter(np.eye(2048, dtype=np.float32) * scale, "w")
    y = ix.input("x", "float32", ["n", 2048]) @ weight
    onnx.save(ix.to_proto(ix.build({"y": y + 1, "product": y})), path)
    return path


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_session_outlives_its_file_and_leaves_nothing_behind(tmp_path, scratch):
    session = ex.Session(save(tmp_path / "model.onnx", 2))
    assert list(scratch.iterdir()) == []
    save(tmp_path / "model.onnx", 5)
    np.testing.assert_array_equal(session.run({"x": X})["y"], 3 * X)
    stored = onnx.numpy_helper.to_array(ir.to_proto(session.model).graph.initializer[0])
    assert stored.max() == 2


def test_compare_leaves_nothing_behind(tmp_path, scratch):
    assert ex.compare(save(tmp_path / "model.onnx", 2)).ok
    assert [path for path in scratch.iterdir() if "onnxloom" in path.name] == []


def test_it_opens_without_room_for_a_copy(tmp_path, scratch):
    scratch.rmdir()
    session = ex.Session(save(tmp_path / "model.onnx", 2))
    np.testing.assert_array_equal(session.run({"x": X})["y"], 3 * X)
