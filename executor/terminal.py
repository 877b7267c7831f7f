"""The terminal, on which a model's names stay plain text, and progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from interchange.plain_text import inert


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with status 1, which means a disagreement.


def console(*, stderr: bool = False) -> Console:
    """A console that interprets nothing in strings, and folds no table that goes to a file."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream is not None and stream.isatty() else 10_000
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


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
