"""A copy of a folder has the files that the original was read from, and no others."""

import pytest

from executor.pipelines.folder import read_folder
from executor.pipelines.folder_writing import write_folder
from tests.support.folders import text_folder, write_json


def copied(source, target):
    write_folder(read_folder(source), {}, target)
    assert read_folder(target).documents == read_folder(source).documents
    return {path.name for path in target.rglob("*") if path.is_file()}


def test_a_second_config_beside_the_models_does_not_hide_the_others(tmp_path):
    source = text_folder(tmp_path / "source", "onnx folder")
    write_json(source / "onnx/config.json")
    assert "tokenizer.json" in copied(source, tmp_path / "copy")


def test_the_inner_folder_keeps_its_own_files_and_those_of_its_parent(tmp_path):
    source = text_folder(tmp_path / "source", "onnx folder")
    write_json(source / "onnx/generation_config.json", eos_token_id=2)
    assert "tokenizer.json" in copied(source / "onnx", tmp_path / "copy")


def test_a_folder_that_is_merely_called_onnx_leaves_its_neighbours(tmp_path):
    source = text_folder(tmp_path / "onnx")
    (source / "config.json").unlink()
    (tmp_path / "diary.txt").touch()
    assert "diary.txt" not in copied(source, tmp_path / "copy")


@pytest.mark.parametrize("name", ["model_q4.onnx_data_1", "flax_model.msgpack", "model.bin"])
def test_the_old_weights_are_left_behind(name, tmp_path):
    source = text_folder(tmp_path / "source")
    (source / name).touch()
    assert name not in copied(source, tmp_path / "copy")
