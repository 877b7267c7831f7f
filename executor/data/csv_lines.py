"""Arrays as lines of CSV, in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from interchange.plain_text import inert
from interchange.tensors import Array

_CONTROLS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def column_names(tables: Mapping[str, Array]) -> Iterator[str]:
    """The headers for arrays that have a row for each index of their first axis."""
    for name, table in tables.items():
        if prod(table.shape[1:]) == 1:
            yield inert(name)
        else:
            for index in np.ndindex(table.shape[1:]):
                yield f"{inert(name)}[{','.join(map(str, index))}]"


def csv_line(values: Iterable[Any], end: str = "\r\n") -> str:
    """One line, with a cell for each string and for each element of an array."""
    cells = (cell for x in values for cell in ([x] if isinstance(x, str) else np.ravel(x)))
    line = io.StringIO()
    # Given another line end, `csv` may leave a carriage return within a cell unquoted.
    csv.writer(line).writerow(_text_cell(c) if isinstance(c, str) else str(c) for c in cells)
    return line.getvalue().removesuffix("\r\n") + end


def _text_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula, nor a terminal for a command."""
    text = _CONTROLS.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
    is_formula = text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
    return f"'{text}" if is_formula else text
