import numpy as np
import pytest

import interchange as ix
from executor.data.reading import read_feeds
from executor.data.tables import Table
from executor.ports import Port
from tests.support.nodes import assert_same

EXPECTED = np.float32([[1.5, -2, 1234.25], [0.125, 5, 6]])
CLEAN = "1.5,-2,1234.25\n0.125,5,6\n"
GERMAN = "1,5;-2;1234,25\n0,125;5;6\n"


def port(dtype="float32", shape=("n", "m"), name="x"):
    return Port(name, np.dtype(dtype), shape, None)


@pytest.fixture
def read(tmp_path):
    def read(text, *declared, encoding="utf-8"):
        (tmp_path / "x.csv").write_bytes(text.encode(encoding))
        return read_feeds([f"x={tmp_path / 'x.csv'}"], [port(*declared)])["x"]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n  \n"),
        "Year,2024,\n,,\na,b,c\nm,s,kg\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";"),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace("1234.25", '"1,234.25"'),
        CLEAN.replace("1234.25", "1.23425E+03"),
        CLEAN + "\x1a",
        "\ufeff" + CLEAN,
        "# made by hand\n" + CLEAN,
        "a,b,c\n" + CLEAN,
        "X,Y,Z\n" + CLEAN,
        "Report,,\n,,\n" + CLEAN,
        "x,y,z\n" + CLEAN,
        '"a\n(m/s)",b,c\n' + CLEAN,
        "Sensor export; 2024\nYear,2024\n\na,b,c\n" + CLEAN,
        ",a,b,c\n0,1.5,-2,1234.25\n1,0.125,5,6\n",
        ",0,1,2\n0,1.5,-2,1234.25\n1,0.125,5,6\n",
        ",1.5,-2,1234.25\n,0.125,5,6\n",
        GERMAN,
        GERMAN.replace(";", "\t"),
        GERMAN.replace("1234", "1.234"),
        GERMAN.replace("1234", "1\u00a0234"),
        "sep=;\nMessung, roh;;\na;b;c\n" + GERMAN,
        '"1,5","-2","1234,25"\n"0,125","5","6"\n',
    ],
)
def test_every_spelling_gives_the_clean_result(text, read):
    assert_same(read(text), EXPECTED, rtol=0, atol=0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_encodings(encoding, read):
    assert_same(read("Größe;°C;c\r\n" + GERMAN, encoding=encoding), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,5\n2,5\n", "ambiguous: '1,5' on line 1.*sep=;"),
        ("1.234;2.345\n", "ambiguous: in '1.234'.*thousands"),
        ("1,234\t2,345\n", "ambiguous: in '1,234'"),
        ("0,1,2\n1.5,2.5,3.5\n", "ambiguous: line 1.*pandas"),
        ("1,5;2.5\n", "column 2: '2.5' is not a plain number with the decimal mark"),
        ("1.5,,3\n4,5,6\n", "line 1, column 2: the cell is empty"),
        (",2.5,3\n4,5,6\n", "line 1, column 1: the cell is empty"),
        ("1.5x,2,3\n4,5,6\n", "line 1, column 1: '1.5x'"),
        ("N/A,2.5,3\n4,5,6\n", "line 1, column 1: 'N/A'"),
        ("1.5,2,3\n#N/A,5,6\n", "line 2, column 1: '#N/A'"),
        ("1.5,2,3\n4,5\n", "line 2 has 2 values, but the first row has 3"),
        ("1.5,2\n3,4\nTotal,6\n", "line 3, column 1: 'Total'"),
        ("day,v\n2024-01-02,1.5\n", "line 2, column 1: '2024-01-02'"),
        ("1.5,50%\n", "'50%'"),
        ("NA,2,\n4,5,6\n", "line 1, column 1: 'NA'"),
        ("NA,NA,NA\n4,5,6\n", "line 1, column 1: 'NA'"),
        ("a,b,c\nx,2,\n4,5,6\n", "line 2, column 1: 'x'"),
        ("1.5,2,\n4,5,6\n", "line 1, column 3: the cell is empty"),
        ("a,b,c\n1.5,2,\n4,5,\n", "line 2, column 3: the cell is empty"),
        (",2.5,3\n", "line 1, column 1: the cell is empty"),
        (",,\n4,5,6\n", "line 1, column 1: the cell is empty"),
        ("a,b,c\n,,\n4,5,6\n", "line 2, column 1: the cell is empty"),
        ("1,2,3\n,,\n4,5,6\n", "line 2, column 1: the cell is empty"),
        ("1\t2\n3\t4\n\t\n", "line 3, column 1: the cell is empty"),
        ('v\n1.5\n""\n2.5\n', "line 3, column 1: the cell is empty"),
        ("1.5\n1,5,6\n2.5\n", "line 2, column 1: '1,5,6'"),
        ("a,b\n", "no row of numbers"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, message, read):
    with pytest.raises(ix.FileError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "dtype", "shape", "expected"),
    [
        ("1,5\n2,5\n", "float32", ("n", 2), [[1, 5], [2, 5]]),
        ("1,5\n2,5\n", "int64", ("n", "m"), [[1, 5], [2, 5]]),
        ("a,b\n1,5\n2,5\n", "float32", ("n", "m"), [[1, 5], [2, 5]]),
        ("sep=;\n1,5\n2,5\n", "float32", ("n",), [1.5, 2.5]),
        ("Wert\n1,5\n2\n", "float32", ("n",), [1.5, 2]),
        ('Report\n""\nvalue\n1.5\n', "float32", ("n",), [1.5]),
        ("T;X\n0;1,5\n", "float32", ("n",), [1.5]),
        ("3,4\n", "int32", ("n",), [3, 4]),
        ("3\n4\n", "int32", ("n",), [3, 4]),
        ("3\n4\n", "int32", ("n", 2), [[3, 4]]),
        ("16000\n", "int64", (), 16000),
        ("9007199254740993,2.0\n", "int64", ("n",), [9007199254740993, 2]),
        ("TRUE,false\n", "bool", ("n",), [True, False]),
        ("nan,-inf\n", "float32", ("n",), [np.nan, -np.inf]),
        (CLEAN, "float32", ("batch", "time", 3), [EXPECTED]),
        ('x\n"a, b"\n# 1\n', "object", ("n",), ["a, b", "# 1"]),
        ('x\na\n""\nb\n', "object", ("n",), ["a", "", "b"]),
        ("t,x\n0,1.5\n1,2.5\n", "float32", ("batch", "time"), [[1.5, 2.5]]),
        ("t,x\nnoon,1.5\n,2.5\n", "float32", ("batch", "time", 1), [[[1.5], [2.5]]]),
        ("t,x[0],x[1]\n0,1.5,2\n", "float32", ("n", 2), [[1.5, 2]]),
        ("one two\nthree\n", "object", ("n", 1), [["one two"], ["three"]]),
    ],
)
def test_the_input_settles_type_and_shape(text, dtype, shape, expected, read):
    assert_same(read(text, dtype, shape), np.array(expected, dtype), rtol=0, atol=0)


@pytest.mark.parametrize("title", ["", "People\n\n"])
def test_a_header_gives_each_input_its_column(title, tmp_path):
    text = f"{title}id;town;height\nA1;Köln;1,750\nB2;Ulm;1,600\n"
    (tmp_path / "t.csv").write_text(text, "utf-8")
    ports = [port("float32", ("n", 1), "height"), port("object", ("n",), "town")]
    feeds = read_feeds([str(tmp_path / "t.csv")], ports)
    assert_same(feeds["height"], np.float32([[1.75], [1.6]]))
    assert feeds["town"].tolist() == ["Köln", "Ulm"]


def test_text_that_is_not_unicode_is_refused_by_its_line(read):
    with pytest.raises(ix.FileError, match=r"line 3 .*0xf6.*Save it as UTF-8"):
        read("x\nUlm\nKöln\n", "object", ("n",), encoding="cp1252")


def test_a_text_file_has_a_string_on_each_line(tmp_path):
    (tmp_path / "x.txt").write_text('Well, yes\n"No", I said\n', "utf-16")
    feeds = read_feeds([str(tmp_path / "x.txt")], [port("object", ("n",))])
    assert feeds["x"].tolist() == ["Well, yes", '"No", I said']


def test_a_decimal_mark_that_first_shows_far_down(read):
    assert read("1\t2\n" * 5000 + "3\t4,5\n")[-1].tolist() == [3, 4.5]


def test_a_long_table_is_read_in_blocks(tmp_path):
    values = np.arange(3000).reshape(-1, 3) / 4
    np.savetxt(tmp_path / "t.csv", values, delimiter=",", header="a,b,c", comments="")
    with (tmp_path / "t.csv").open() as lines:
        table = Table(lines, "t.csv", values.dtype)
        blocks = [table.values(rows, table.columns, values.dtype) for rows in table.blocks(400)]
    assert (list(table.header.values()), list(map(len, blocks))) == (
        ["a", "b", "c"],
        [400, 400, 200],
    )
    assert_same(np.concatenate(blocks), values, rtol=0, atol=0)
