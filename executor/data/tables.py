"""CSV files, read row by row in constant memory: which of their rows and columns hold the data.

Nothing that could be a value is passed over, and what reads in two ways is an error.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from executor.conversion import as_array
from interchange.errors import FileError
from interchange.files.content import decoding
from interchange.tensors import Array, DType

_SAMPLE_LINES = 300
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")
_MISSING = re.compile(r"#?n/?a|<na>|null|none|#[\w/]+[!?]|-+|\?", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+(\u2212$\u20ac\u00a3 ]*[.,]?\d")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\1\d{3})*(?!\1)([.,]\d*)?")


class Row(NamedTuple):
    line: int
    cells: list[str]


def parse_number(cell: str, mark: str = ".") -> int | float | None:
    """A cell's value, if it is a number with this decimal mark. Whole numbers stay exact."""
    text = cell.strip().lower().replace("\u2212", "-").replace("\u2013", "-")
    if (grouped := _THOUSANDS.fullmatch(text)) and grouped[1] != mark:
        text = text.replace(grouped[1], "")
    if set(text) & set("_.,") - {mark}:
        return None
    try:
        exact = Decimal({"true": "1", "false": "0"}.get(text, text.replace(mark, ".")))
        is_whole = exact.is_normal() and exact.adjusted() < 20 and exact == int(exact)
        return int(exact) if is_whole else float(exact)
    except (InvalidOperation, ValueError):
        return None


def _marks(cell: str) -> list[str]:
    """The decimal marks with which a cell is a number."""
    return [mark for mark in ".," if parse_number(cell, mark) is not None]


class Table:
    """A table whose header has been read.

    The header may hold one of the `names`. `width`, the columns that are expected, and `dtype`
    settle what `1,5` means. A table of strings has no other header, and no comments.
    """

    def __init__(
        self,
        lines: Iterable[str],
        source: str,
        dtype: DType,
        *,
        names: Collection[str] = (),
        width: int | None = None,
    ) -> None:
        names = {name.lower() for name in names}
        self._source, self._mark, is_text = source, "", dtype.kind == "O"
        lines = self._cleaned(lines, has_comments=not is_text)
        head = list(islice(lines, _SAMPLE_LINES))
        if head and re.fullmatch(r'"?sep=."?\s*', head[0]):  # Excel's way to state it.
            typical, head[0] = head[0].strip('"\n'), ""
        elif is_text:
            typical = next(
                (x for x in head if any(name in x.lower() for name in names)), "".join(head[:1])
            )
        else:
            typical = self._typical_line(head, dtype, width)
        self._separator = _separator(typical, "\t;|," if is_text else "\t;|, ")
        rows = self._split(chain(head, lines))
        sample = list(islice(rows, _SAMPLE_LINES))
        start = _start_of_text(sample, names) if is_text else self._start_of_numbers(sample)
        if start == len(sample):
            raise FileError(f"{source} holds no row of numbers. Check the file and its separator.")
        self._find_columns([row.cells for row in sample[:start]], sample[start:], names)
        self._rows = map(self._checked, chain(sample[start:], rows))

    def columns_of(self, name: str) -> list[int]:
        """The column with this name, or those of its elements: `x[0]`, `x[1]`..."""
        if list(self.header.values()).count(name) > 1:
            raise FileError(f"{self._source} has two columns named {name!r}. Remove one.")
        flags = 0 if name in self.header.values() else re.IGNORECASE
        pattern = re.compile(rf"{re.escape(name)}(\[[\d,]+\])?", flags)
        return [column for column, title in self.header.items() if pattern.fullmatch(title)]

    def blocks(self, rows: int = 4096) -> Iterator[list[Row]]:
        while block := list(islice(self._rows, rows)):
            yield block

    def values(self, rows: Sequence[Row], columns: Sequence[int], dtype: DType) -> Array:
        cells = [[row.cells[column] for column in columns] for row in rows]
        if dtype.kind == "O":
            for row, texts in zip(rows, cells, strict=True):
                with decoding(f"{self._source}, line {row.line}"):
                    "".join(texts).encode(errors="surrogateescape").decode()
            return np.array(cells, object)
        self._mark = self._mark or self._find_mark(chain.from_iterable(cells))
        numbers = [self._parse(r, x, columns, dtype) for r, x in zip(rows, cells, strict=True)]
        return as_array(
            np.array(numbers, float if dtype.kind == "f" else object), dtype, self._source
        )

    def _parse(self, row: Row, cells: list[str], columns: Sequence[int], dtype: DType) -> object:
        if self._mark != "," and "_" not in "".join(cells):
            try:
                return list(map(float if dtype.kind == "f" else int, cells))
            except ValueError:
                pass
        values = [parse_number(cell, self._mark or ".") for cell in cells]
        if None not in values:
            return values
        cell, column = cells[values.index(None)], columns[values.index(None)]
        mark = " with the decimal mark of the other rows" if _marks(cell) else ""
        problem = f"{cell[:40]!r} is not a plain number{mark}" if cell else "the cell is empty"
        raise FileError(
            f"{self._source}, line {row.line}, column {column + 1}: {problem}. Write a number "
            "there (nan for a missing one), or remove that row or column."
        )

    def _cleaned(self, lines: Iterable[str], *, has_comments: bool) -> Iterator[str]:
        with decoding(self._source):
            for line in (line.strip("\ufeff\x1a") for line in lines):
                is_idle = not line.strip(" \n") or (has_comments and _COMMENT.match(line))
                yield "" if is_idle else line

    def _split(self, lines: Iterable[str]) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True)
        try:
            yield from (Row(reader.line_num, [c.strip() for c in row]) for row in reader if row)
        except csv.Error as error:
            raise FileError(f"{self._source} is not valid CSV: {error}. Check it.") from error

    def _checked(self, row: Row) -> Row:
        first, end = self.columns.start, self.columns.stop
        if len(row.cells) < end or any(row.cells[end:] + row.cells[: self._margin]):
            raise FileError(
                f"{self._source}, line {row.line} has {len(row.cells) - first} values, but the "
                f"first row has {end - first}. Complete or remove that line "
                f"({row.cells[0][:20]!r}...)."
            )
        return row

    def _typical_line(self, head: list[str], dtype: DType, width: int | None) -> str:
        """The last one, unless lines such as `1,5` could be two numbers or one."""
        data = [line.strip() for line in head if _NUMERAL.match(line)]
        joined = next((line for line in data if "," in line), None)
        if joined is None or not all(map(_marks, data)):
            return next((line for line in reversed(head) if line), "")
        header = [line for line in head if line and not _NUMERAL.match(line)][-1:]
        if dtype.kind in "biu" or width == joined.count(",") + 1 or "," in "".join(header):
            return joined
        if header and width == 1:
            return ";"
        raise FileError(
            f"{self._source} is ambiguous: {joined!r} on line "
            f"{list(map(str.strip, head)).index(joined) + 1} is either separate numbers, or one "
            "number with a comma in it. Make the first line `sep=,` for separate numbers, or "
            "`sep=;` for a single column."
        )

    def _start_of_numbers(self, rows: list[Row]) -> int:
        width = max((_extent(row.cells) for row in rows[-2:]), default=0)
        kinds = [_kind(row.cells, width) for row in rows]
        start = kinds.index("data") if "data" in kinds else len(rows)
        # Above a header there are only titles, whatever they hold.
        header = kinds.index("header") if "header" in kinds[:start] else -1
        start = next((i for i in range(header + 1, start) if kinds[i] == "broken"), start)
        # An empty row sets off a title. Anywhere else, its values are missing.
        filled = max((i for i in range(start) if kinds[i] != "empty"), default=-1)
        start = start if filled >= 0 and kinds[filled] == "title" else filled + 1
        if start + 1 >= len(rows):
            return start
        (line, cells), below = rows[start], rows[start + 1].cells
        counted = list(map(str, range(len(cells))))
        if cells == ["", *counted[:-1]] and below[0] == "0":
            return start + 1
        if cells == counted and len(cells) > 1 and all(set(cell) & set(".,") for cell in below):
            raise FileError(
                f"{self._source} is ambiguous: line {line} is either data, or column numbers as "
                "pandas writes them. Remove it, or give its numbers decimals."
            )
        return start

    def _find_columns(
        self, above: list[list[str]], data: list[Row], names: Collection[str]
    ) -> None:
        """Columns at either side that have neither a name nor a value are left out."""
        size = len(data[0].cells)
        fitting = [
            cells for cells in reversed(above) if _extent(data[0].cells) <= _extent(cells) <= size
        ]
        header = max(fitting, key=lambda cells: _holds(cells, names), default=[])
        used = [i for row in (header, *(r.cells for r in data)) for i, c in enumerate(row) if c]
        first = self._margin = min(used, default=0) if header or len(data) > 1 else 0
        end = min(size, max(used, default=0) + 1)
        # pandas and R write row numbers as a first column that has no name.
        if any(header[first + 1 :]) and not header[first]:
            first += all("".join(row.cells[first : first + 1]).isdecimal() for row in data)
        self.columns = range(first, max(end, first + 1))
        self.header = {column: header[column] for column in self.columns if column < len(header)}

    def _find_mark(self, cells: Iterable[str]) -> str:
        """The first that a cell proves. `1,234` proves none, and goes by the separator."""
        doubtful = ""
        for cell in cells:
            if ("." in cell or "," in cell) and (marks := _marks(cell)):
                if len(marks) == 1:
                    return marks[0]
                doubtful = doubtful or cell
        usual = "," if self._separator == ";" else "."
        if doubtful and usual not in doubtful:
            raise FileError(
                f"{self._source} is ambiguous: in {doubtful!r} the mark is either a decimal mark "
                "or a thousands separator. Save the file with decimal points and commas between "
                "columns, and without thousands separators."
            )
        return usual if doubtful else ""


def _separator(line: str, candidates: str) -> str:
    """The last candidate is added to the line, so that a single cell makes a table too."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(candidates)
    return sniffer.sniff(line.strip("\n")[:1000] + candidates[-1], candidates).delimiter


def _holds(cells: list[str], names: Collection[str]) -> bool:
    return any(cell.lower() in names for cell in cells)


def _extent(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _kind(cells: list[str], width: int) -> str:
    """`data`, `header`, `title`, `empty`, or `broken` for a bad row unless a header follows."""
    if not (filled := [cell for cell in cells if cell][:100]):
        return "empty"
    values = [bool(_marks(cell) or _MISSING.fullmatch(cell)) for cell in filled]
    if values[:1] == [True]:
        return "data"
    is_full = _extent(cells) >= width
    if any(values) or (is_full and any(map(_NUMERAL.match, filled))):
        return "broken" if len(cells) >= width else "title"
    return "header" if is_full else "title"


def _start_of_text(rows: list[Row], names: Collection[str]) -> int:
    """The header is the first of the widest rows, if that names an input."""
    widest = max(rows, key=lambda row: _extent(row.cells), default=None)
    return rows.index(widest) + 1 if widest and _holds(widest.cells, names) else 0
