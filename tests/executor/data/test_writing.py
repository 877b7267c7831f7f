import csv
import io
import json
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

import interchange as ix
from executor.data.csv_lines import csv_line
from executor.data.reading import read_file
from executor.data.writing import write_results
from executor.ports import Port
from interchange.files.arrays import read_arrays
from tests.support.nodes import assert_same

Y = np.float32([[0.1, -2e-30, np.nan], [np.inf, 1 / 3, 16777216]])


@pytest.mark.parametrize("suffix", [".npz", ".NPY", ".pb", ".json", ".csv"])
def test_results_are_read_back_exactly(suffix, tmp_path):
    write_results({"y": Y}, tmp_path / f"y{suffix}")
    back = read_file(tmp_path / f"y{suffix}", Port("y", Y.dtype, ("n", 3), None))
    assert_same(np.asarray(back, np.float32), Y, rtol=0, atol=0)


@pytest.mark.parametrize(
    "array",
    [Y.T, Y[:, ::2], Y[:0], Y.astype(">f8"), np.array(True), np.array([""]), np.arange(300_000)],
)
def test_any_layout_is_written_as_numpy_reads_it(array, tmp_path):
    write_results({"y": array}, tmp_path / "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), array, strict=True)


def test_other_programs_can_read_them(tmp_path):
    results = {
        "/layer/y:0": Y,
        "file": np.array(["é", "bc"], object),
        "narrow": np.array([1.5], ml_dtypes.bfloat16),
        "items": [Y[0], Y],
        "scores": [{"a": 0.25, "b": 0.75}],
        "absent": None,
    }
    write_results(results, tmp_path / "r.npz")
    with np.load(tmp_path / "r.npz") as arrays:
        assert_same(arrays["/layer/y:0"], Y)
        assert_same(arrays["items.1"], Y)
        assert (arrays["file"].tolist(), arrays["narrow"].tolist()) == (["é", "bc"], [1.5])
        assert arrays["scores.keys"].tolist() == ["a", "b"]
        assert arrays["scores.values"].tolist() == [[0.25, 0.75]]

    write_results(results, tmp_path / "r.json")
    document = json.loads((tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert document["version"] == 1
    assert document["outputs"]["/layer/y:0"]["values"][0] == [0.1, -2e-30, "NaN"]
    assert (document["outputs"]["scores"], document["outputs"]["absent"]) == (
        results["scores"],
        None,
    )

    write_results({"y": Y}, tmp_path / "y.pb")
    assert_same(onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / "y.pb")), Y)


def test_names_never_become_paths(tmp_path):
    names = ["../../up", "..\\up", "cut\0short", "%2E%2E", "50%"]
    write_results(dict.fromkeys(names, Y), tmp_path / "r.npz")
    with zipfile.ZipFile(tmp_path / "r.npz") as archive:
        assert not [name for name in archive.namelist() if ".." in name or "\\" in name]
    assert list(read_arrays(tmp_path / "r.npz")) == names


def test_names_and_strings_never_become_formulas_or_escapes(tmp_path):
    results = {"=SUM(A1)": np.array(["@cmd", "+\x1b"], object), "-y": np.int64([[-1, 2], [3, 4]])}
    write_results(results, tmp_path / "r.csv")
    rows = list(csv.reader((tmp_path / "r.csv").read_text().splitlines()))
    assert rows == [["'=SUM(A1)", "'-y[0]", "'-y[1]"], ["'@cmd", "-1", "2"], [r"'+\x1b", "3", "4"]]
    write_results({"a\nb\u202e": Y[0]}, tmp_path / "r.csv")
    assert (tmp_path / "r.csv").read_text().startswith("a\\nb\\u202e\n")


@pytest.mark.parametrize(
    ("name", "message"),
    [("r.npy", "holds one array"), ("r.csv", "differ in that axis"), ("r.xls", "End it with")],
)
def test_a_format_that_does_not_suit_is_refused(name, message, tmp_path):
    with pytest.raises(ix.Error, match=message):
        write_results({"a": Y, "b": Y[0]}, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_no_text_breaks_a_line_of_csv(end):
    texts = ["a\rb", "a\nb", "a\r\nb", 'a,"b"', ""]
    line = csv_line([np.array(texts, object), 0.5], end)
    assert line.endswith(f",0.5{end}")
    assert list(csv.reader(io.StringIO(line, newline=""))) == [[*texts, "0.5"]]
