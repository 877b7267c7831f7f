"""Printing in which a model's names stay plain text: no markup, and no terminal escapes.

Results go to standard output; notes, progress and errors go to standard error.
"""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from executor.terminal import console
from interchange.plain_text import inert

JSON_VERSION = 1


def _lines(text: str) -> str:
    return "\n".join(map(inert, text.split("\n")))


def echo(text: str = "", style: str = "") -> None:
    """Prints a result, in a Rich style such as `bold green`."""
    console().print(Text(_lines(text), style), soft_wrap=True)


def write(text: str) -> None:
    """Prints a piece of a running text at once."""
    sys.stdout.write("".join(c if c in "\n\t" else inert(c) for c in text))
    sys.stdout.flush()


def note(text: str, style: str = "dim") -> None:
    """Prints something that is not a result."""
    console(stderr=True).print(Text(_lines(text), style), soft_wrap=True)


def print_error(message: str) -> None:
    text = Text.assemble(("Error: ", "bold red"), _lines(message))
    console(stderr=True).print(text, soft_wrap=True)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Prints a table. `right` names the columns of numbers; a Rich `Text` keeps its style."""
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=any(columns))
    for column in columns:
        table.add_column(
            Text(inert(column)), justify="right" if column in right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_cell, row))
    output = console()
    # Rich pads every line to the table's width. Only Rich itself can style an old Windows console.
    lines = [
        Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        for segments in output.render_lines(table, pad=False)
    ]
    for line in lines:
        line.rstrip()
    output.print(Text("\n").join(lines), soft_wrap=True)


def print_wrapped(items: Iterable[str]) -> None:
    """Prints a list with commas, and breaks lines only between its items."""
    width, lines = min(console().width, 100), [""]
    for item in map(inert, items):
        if lines[-1] and len(lines[-1]) + len(item) >= width:
            lines.append("")
        lines[-1] += f"{item}, "
    echo("\n".join(line.rstrip() for line in lines).removesuffix(","))


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return Text(inert(value.plain), value.style)
    return Text(f"{value:.6g}" if isinstance(value, float) else inert(str(value)))


def print_json(document: Mapping[str, Any]) -> None:
    """Prints one strict JSON object, which starts with the version of its layout."""
    from executor.data.json_files import to_json

    print(to_json({"version": JSON_VERSION, **document}), flush=True)
