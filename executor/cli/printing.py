"""Printing in which a model's names stay plain text: no markup, and no terminal escapes.

Results go to standard output; notes, progress and errors go to standard error.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from interchange.plain_text import inert

JSON_VERSION = 1


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with status 1, which means a disagreement.


def console(*, stderr: bool = False) -> Console:
    """A console that interprets nothing in strings, and folds no table that goes to a file."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream is not None and stream.isatty() else 10_000
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def _lines(text: str) -> str:
    return "\n".join(map(inert, text.split("\n")))


def echo(text: str = "", style: str = "") -> None:
    """Prints a result, in a Rich style such as `bold green`."""
    console().print(Text(_lines(text), style), soft_wrap=True)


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


@contextmanager
def progress(
    label: str, total: int | None = None, *, hidden: bool = False
) -> Iterator[Callable[..., None]]:
    """A bar on a terminal's standard error.

    Yields `show(done=None, total=None, label=None)`. Without `done`, it counts one more.
    """
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    output = console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn())
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=output,
        transient=True,
        redirect_stdout=False,
        disable=hidden or not output.is_terminal,
    ) as bar:
        task = bar.add_task(inert(label), total=total)

        def show(
            done: int | None = None, total: int | None = None, label: str | None = None
        ) -> None:
            step = int(done is None)
            description = label and inert(label)
            bar.update(task, advance=step, completed=done, total=total, description=description)

        yield show
