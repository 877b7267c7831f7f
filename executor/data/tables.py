"""CSV files as people, Windows and spreadsheets save them, read row by row in constant memory.

The first lines settle the separator, the decimal mark and where the data starts. Where they can
be read in two ways that give different numbers, the error says so.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from executor.data.conversion import as_array
from executor.data.numerals import Number, decimal_mark, is_number, parse_number, resembles_value
from interchange.errors import FileError
from interchange.files.content import as_text, undecodable, unpacked
from interchange.files.storage import PathLike
from interchange.tensors import Array, DType

_SAMPLE_LINES = 300
_BLANKS = " "
_SEPARATORS = ("\t", ";", ",", "|", _BLANKS)


class Row(NamedTuple):
    line: int
    cells: list[str]


@contextmanager
def open_table(path: PathLike, *, width: int | None = None) -> Iterator["Table"]:
    """A table of numbers. `width`, the columns that are expected, settles what `1,5` means."""
    with unpacked(path) as file, as_text(file) as text:
        yield Table(text, str(path), width=width)


class Table:
    """A table whose layout is known and whose rows are still to be read.

    `width` and `integers` say what is expected. With `text`, cells may be strings, and the first
    row is taken for the header.
    """

    def __init__(
        self,
        lines: Iterable[str],
        source: str,
        *,
        width: int | None = None,
        integers: bool = False,
        text: bool = False,
    ) -> None:
        self._source, self._width, self._integers = source, width, integers
        remaining = self._decoded(lines)
        sample = list(islice(remaining, _SAMPLE_LINES))
        stated = re.fullmatch(r'"?sep=(.)"?\s*', sample[0]) if sample else None
        if stated:
            sample[0] = "\n"
        self._separator = stated[1] if stated else self._find_separator(sample, text)
        rows = list(self._split(sample, self._separator, comments=not text))
        start = min(1, len(rows)) if text else self._find_start(rows)
        if start == len(rows) and not (text and rows):
            raise FileError(f"{source} holds no row of numbers. Check the file and its separator.")
        self._find_columns(rows[:start], rows[start:] or rows)
        self._mark: str | None = None
        everything = self._split(chain(sample, remaining), self._separator, comments=not text)
        self._rows = islice(everything, start, None)

    def blocks(self, dtype: DType, rows: int = 4096) -> Iterator[Array]:
        """The numbers, as arrays of at most `rows` rows."""
        while block := list(islice(self.rows(), rows)):
            yield self.numbers(block, dtype)

    def rows(self) -> Iterator[Row]:
        """The rows that are left, each with one cell for each column."""
        first, end = self._columns.start, self._columns.stop
        for line, cells in self._rows:
            if len(cells) != end or (self._margin and any(cells[: self._margin])):
                raise FileError(
                    f"{self._source}, line {line} has {len(cells) - first} values, but the first "
                    f"row has {end - first}. Complete or remove that line ({cells[0][:20]!r}...)."
                )
            yield Row(line, cells[first:])

    def numbers(self, rows: Sequence[Row], dtype: DType, *, first_column: int = 0) -> Array:
        """The values of some rows, or of their cells from `first_column` on, with rank 2."""
        self._mark = self._mark or self._find_mark(rows)
        exact = dtype.kind != "f"
        values = [self._parse(row, exact, first_column) for row in rows]
        return as_array(np.array(values, object if exact else np.float64), dtype, self._source)

    def _parse(self, row: Row, exact: bool, first_column: int) -> Sequence[Number | None]:
        if self._mark != "," and "_" not in "".join(row.cells):
            try:
                return list(map(int if exact else float, row.cells))
            except ValueError:
                pass
        values = [parse_number(cell, self._mark or ".") for cell in row.cells]
        if None in values:
            cell = row.cells[values.index(None)]
            column = self._columns.start + first_column + values.index(None) + 1
            mark = " with the decimal mark of the other rows" if is_number(cell) else ""
            problem = f"{cell[:40]!r} is not a plain number{mark}" if cell else "the cell is empty"
            raise FileError(
                f"{self._source}, line {row.line}, column {column}: "
                f"{problem}. Write a number there (or nan), or remove that row or column."
            )
        return values

    def _decoded(self, lines: Iterable[str]) -> Iterator[str]:
        try:
            for line in lines:
                yield line.replace("\ufeff", "").rstrip("\x1a")
        except UnicodeError as error:
            raise undecodable(self._source, error) from error

    def _split(self, lines: Iterable[str], separator: str, *, comments: bool) -> Iterator[Row]:
        """The rows that hold anything, without the empty cells at their ends."""
        if comments:
            lines = (
                "\n" if re.match(r"\s*#(?![A-Z/0]+[!?]|N/A)", line) else line for line in lines
            )
        if separator == _BLANKS:
            lines = (" ".join(line.split()) for line in lines)
        try:
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=False)
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield Row(reader.line_num, cells)
        except (csv.Error, ValueError) as error:
            raise FileError(f"{self._source} is not valid CSV: {error}. Check it.") from error

    def _find_separator(self, sample: list[str], text: bool) -> str:
        splits = {s: self._sample_rows(sample, s, text) for s in _SEPARATORS}

        def merit(separator: str) -> tuple[int, int]:
            rows = splits[separator]
            numeric = 0 if text else sum(all(map(is_number, filter(None, r.cells))) for r in rows)
            return numeric, sum(len(row.cells) > 1 for row in rows)

        # Spaces also group digits and stand in text, and commas are also decimal marks.
        best = max(_SEPARATORS[:-1] if text else _SEPARATORS, key=merit)
        if text or best not in (",", _BLANKS):
            return best
        whole = [row for row in splits["\t"] if resembles_value(row.cells[0])]
        if not whole or not all(len(row.cells) == 1 and is_number(row.cells[0]) for row in whole):
            return best
        joined = next((row for row in whole if best in row.cells[0]), None)
        if joined is None or re.search(f'"[^"]*{best}', sample[joined.line - 1]):
            return "\t"
        return self._one_column_or_more(splits[best], joined, best)

    def _sample_rows(self, sample: list[str], separator: str, text: bool) -> list[Row]:
        try:
            rows = list(islice(self._split(sample, separator, comments=not text), 60))
        except FileError:
            return []  # A long line is one overlong cell to the wrong separator.
        return [Row(line, cells[:50]) for line, cells in rows]

    def _one_column_or_more(self, rows: list[Row], joined: Row, separator: str) -> str:
        """Lines such as `1,5` are two numbers, or one with a decimal comma."""
        data = [row for row in rows if resembles_value(row.cells[0])]
        above = [row for row in rows if row.line < data[0].line]
        count = max(len(row.cells) for row in data)
        named = len(above[-1].cells) if above else None
        if count in (self._width, named) or self._integers or separator == _BLANKS:
            return separator
        if named == self._width == 1:
            return "\t"
        raise FileError(
            f"{self._source} is ambiguous: {joined.cells[0]!r} on line {joined.line} is either "
            "separate numbers, or one number with a comma in it. Make the first line `sep=,` for "
            "separate numbers, or `sep=;` for a single column."
        )

    def _find_start(self, rows: list[Row]) -> int:
        """The first row of data. Titles and headers come before it, but never a mistyped row."""
        width = sum(map(bool, rows[-1].cells)) if rows else 0
        for index, (line, cells) in enumerate(rows):
            filled = [cell for cell in cells if cell]
            if _counts_columns(cells, rows[index + 1 : index + 2]):
                if cells[0]:
                    raise FileError(
                        f"{self._source} is ambiguous: line {line} is either data, or column "
                        "numbers as pandas writes them. Remove it, or give its numbers decimals."
                    )
            elif is_number(filled[0]) or (
                len(filled) >= width and any(map(resembles_value, filled))
            ):
                return index
        return len(rows)

    def _find_columns(self, above: list[Row], data: list[Row]) -> None:
        end = len(data[0].cells)
        self._margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in data)
        first = self._margin
        header = next((row.cells for row in reversed(above) if len(row.cells) == end), None)
        # pandas and R write row numbers as a first column that has no name.
        if header and first < end - 1 and not header[first] and _counts_rows(data, first):
            first += 1
        self._columns = range(first, end)
        self.header = header[first:] if header else None

    def _find_mark(self, rows: Sequence[Row]) -> str | None:
        proven, doubtful = decimal_mark(cell for row in rows for cell in row.cells)
        if doubtful is None:
            return proven
        # Semicolons go with decimal commas, and other separators with points.
        usual = "," if self._separator == ";" else "."
        if usual in doubtful:
            return usual
        raise FileError(
            f"{self._source} is ambiguous: in {doubtful!r} the mark is either a decimal mark or a "
            "thousands separator. Save the file with decimal points and commas between columns, "
            "and without thousands separators."
        )


def _counts_columns(cells: list[str], following: list[Row]) -> bool:
    """Whether a row reads 0, 1, 2, ... above fractions, or after an empty corner."""
    labels = cells if cells[0] else cells[1:]
    if not following or labels != list(map(str, range(len(labels)))):
        return False
    below = following[0].cells
    if not cells[0]:
        return bool(below[0])
    return len(labels) == len(below) > 1 and all("." in cell or "," in cell for cell in below)


def _counts_rows(data: list[Row], column: int) -> bool:
    return all(len(row.cells) > column and row.cells[column].isdecimal() for row in data)
