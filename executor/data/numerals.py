"""Numbers as people and spreadsheets write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import TypeAlias

Number: TypeAlias = int | float

_WORDS: dict[str, Number] = {
    "true": 1,
    "false": 0,
    **{sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("nan", "inf")},
    **{sign + "infinity": float(sign + "inf") for sign in ("", "+", "-")},
}
_MINUS_SIGNS = str.maketrans("\u2212\u2013", "--")
_SPACES = " '\u00a0\u2009\u202f\u2019"
_PATTERNS = {
    mark: re.compile(
        rf"([-+]?)([1-9]\d{{0,2}}(?P<gap>[{other}{_SPACES}])\d{{3}}(?:(?P=gap)\d{{3}})*|\d*)"
        rf"(?:[{mark}](\d*))?([eE][-+]?\d{{1,4}})?"
    )
    for mark, other in (".,", ",.")
}


def parse_number(cell: str, mark: str) -> Number | None:
    """A cell's value, if it is a number with this decimal mark. Whole numbers stay exact."""
    text = cell.strip().translate(_MINUS_SIGNS)
    match = _PATTERNS[mark].fullmatch(text) if len(text) < 1000 else None
    if match is None or not (match[2] or match[4]):
        return _WORDS.get(text.lower())
    sign, whole, gap, fraction, exponent = match.groups("")
    exact = Decimal(f"{sign}{whole.replace(gap, '') or 0}.{fraction or 0}{exponent}")
    is_whole = exact and exact.adjusted() < 20 and exact == exact.to_integral_value()
    return int(exact) if is_whole else float(exact)


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return any(parse_number(cell, mark) is not None for mark in ".,")


def resembles_value(cell: str) -> bool:
    """Whether a cell is a number, a mistyped one or a missing one, and so not a column's name."""
    pattern = r"[-+(\u2212$\u20ac\u00a3 ]*[.,]?\d.*|#?n/?a|null|none|#[\w/]+[!?]|-+|\?"
    return is_number(cell) or bool(re.fullmatch(pattern, cell, re.IGNORECASE))


def decimal_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The first mark that a cell proves, or else a cell that reads both ways, such as `1,234`."""
    doubtful = None
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0], None
            doubtful = doubtful or (cell if marks else None)
    return None, doubtful
