import io
import json
import pickle

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import executor as ex
import interchange as ix
from executor.data.reading import read_feeds
from interchange.files.arrays import read_arrays
from tests.support.damage import input_files
from tests.support.nodes import assert_same
from tests.support.sample_models import identity, parse

X = np.arange(6, dtype=np.float32).reshape(2, 3) * 1.5
FILES = input_files(X)
PAIR = parse("g (float[n,3] x, int32[n] lengths) => (float[n,3] y) { y = Neg(x) }")


def fed(model, *arguments):
    session = ex.Session(model, "reference")
    return session.check_feeds(read_feeds(map(str, arguments), session.inputs))


@pytest.mark.parametrize("suffix", FILES)
def test_every_format(suffix, tmp_path):
    for name in (f"my data=é.{suffix.upper()}", "no extension"):
        (tmp_path / name).write_bytes(FILES[suffix])
        assert_same(fed(identity("float[n,3]"), tmp_path / name)["x"], X)
        assert_same(fed(PAIR, f"x={tmp_path / name}", "lengths=3,3")["x"], X)
        assert_same(fed(PAIR, tmp_path / name, "lengths=3,3")["x"], X)


@pytest.mark.parametrize(
    ("declared", "literal", "expected"),
    [
        ("int64", "16000", np.int64(16000)),
        ("int64[n]", "5", np.int64([5])),
        ("int64[n,m]", "101, 7592,102", np.int64([[101, 7592, 102]])),
        ("float[3]", "0 1 -1e-3", np.float32([0, 1, -1e-3])),
        ("float[n,m]", "[[1, 2], [3, NaN]]", np.float32([[1, 2], [3, np.nan]])),
        ("float[n]", "(1., .5,)", np.float32([1, 0.5])),
        ("float[n]", "[]", np.float32([])),
        ("bool", "True", np.True_),
        ("string[n]", "a=b, 3", np.array(["a=b, 3"], object)),
        ("string[n]", "['a', 'b']", np.array(["a", "b"], object)),
    ],
)
def test_literals(declared, literal, expected):
    assert_same(fed(identity(declared), f"x={literal}")["x"], expected)


def test_a_file_of_several_inputs(tmp_path):
    np.savez(tmp_path / "f.npz", x=X, lengths=[1, 2])
    assert fed(PAIR, tmp_path / "f.npz")["lengths"].tolist() == [1, 2]
    assert fed(PAIR, "lengths=3,3", tmp_path / "f.npz")["lengths"].tolist() == [3, 3]
    np.savez(tmp_path / "f.npz", x=X, lenghts=[1, 2])
    with pytest.raises(ix.InputError, match=r"f\.npz.*Did you mean 'lengths'"):
        fed(PAIR, tmp_path / "f.npz")


def test_a_file_of_several_must_hold_the_name(tmp_path):
    np.savez(tmp_path / "f.npz", a=X, b=X)
    with pytest.raises(ix.InputError, match="holds 'a', 'b', but nothing named 'x'"):
        fed(PAIR, f"x={tmp_path / 'f.npz'}")


def test_a_test_data_folder_with_a_sequence_and_an_optional(tmp_path):
    model = parse(
        "g (seq(float[n]) s, optional(float[2,3]) o) => (int64 y) {y = SequenceLength(s)}"
    )
    (tmp_path / "input_0.pb").write_bytes(numpy_helper.from_list(list(X)).SerializeToString())
    (tmp_path / "input_1.pb").write_bytes(numpy_helper.from_optional(X).SerializeToString())
    feeds = fed(model, tmp_path)
    assert_same(np.stack(feeds["s"]), X)
    assert_same(feeds["o"], X)


def test_a_map_from_json(tmp_path):
    model = parse(
        """g (map(int64, float) m) => (float[1,2] y) {
            y = ai.onnx.ml.DictVectorizer <int64_vocabulary = [1, 2]> (m)
        }""",
        ml=True,
    )
    for document in ({"2": 0.5}, {"m": {"2": 0.5}}):
        (tmp_path / "m.json").write_text(json.dumps(document))
        assert fed(model, tmp_path / "m.json") == {"m": {2: 0.5}}


def test_json_from_windows_and_json_lines(tmp_path):
    (tmp_path / "x.json").write_bytes(json.dumps(X.tolist(), indent=1).encode("utf-16"))
    (tmp_path / "x.jsonl").write_text("".join(f"{row}\r\n" for row in X.tolist()), "utf-8-sig")
    for name in ("x.json", "x.jsonl"):
        assert_same(fed(identity("float[n,3]"), tmp_path / name)["x"], X)


def saved(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


BAD_FILES = {
    "is empty": ("x.npy", b""),
    "truncated: it has 140 bytes, and needs 152": ("x.npy", FILES["npy"][:140]),
    "truncated or damaged .npz": ("x.npz", FILES["npz"][:200]),
    "truncated or damaged safetensors": ("x.safetensors", FILES["safetensors"][:-4]),
    "damaged safetensors": ("x.safetensors", (2).to_bytes(8, "little") + b'""'),
    "truncated, damaged or not an ONNX TensorProto": ("x.pb", FILES["pb"][:-4]),
    "not valid JSON.*line 1": ("x.json", FILES["json"][:-4]),
    "'x' is given twice": ("x.json", b'{"x": 1, "x": 2}'),
    "pickled Python objects": ("x.npy", saved(np.array([{}]))),
    "is a pickle": ("x.pkl", pickle.dumps(X)),
    "LFS pointer": ("x.npz", b"version https://git-lfs.github.com/spec/v1\n"),
    "HTML": ("x.csv", b"<html><body>404</body></html>"),
    "header is incomplete": ("x.wav", b"RIFF\0\0\0\0WAVEfmt "),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_explained(message, tmp_path):
    name, content = BAD_FILES[message]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ix.FileError, match=f"{name} .*{message}"):
        fed(PAIR, f"x={tmp_path / name}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lenghts=3"], "Did you mean 'lengths'"),
        (["x=missing.npy"], "no file missing.npy"),
        (["missing.npz"], "no file missing.npz"),
        (["x=[1, 2"], "neither a file that exists nor a literal"),
        (["lengths=1", "lengths=2"], "given twice"),
    ],
)
def test_a_bad_argument_is_explained(arguments, message):
    with pytest.raises(ix.Error, match=message):
        fed(PAIR, *arguments)


def test_a_bare_array_needs_a_name_where_there_are_several_inputs(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(ix.InputError, match="write -i NAME="):
        fed(PAIR, tmp_path / "x.npy")


@pytest.mark.peers
def test_what_the_safetensors_library_writes(tmp_path):
    import torch
    from safetensors.torch import save_file

    tensors = {"a": torch.tensor(X).bfloat16(), "b": torch.tensor(7), "c": torch.zeros(0, 2)}
    save_file(tensors, tmp_path / "t.safetensors", metadata={"format": "pt"})
    arrays = read_arrays(tmp_path / "t.safetensors")
    assert_same(arrays["a"], X.astype(ml_dtypes.bfloat16))
    assert_same(arrays["b"], np.int64(7))
    assert_same(arrays["c"], np.zeros((0, 2), np.float32))
