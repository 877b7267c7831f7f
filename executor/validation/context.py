"""What all the checks of one comparison share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from executor.terminal import progress
from executor.validation.findings import Findings
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.numerics.tolerance import Tolerance

ProgressCallback = Callable[[str, int, int], None]


@contextmanager
def terminal_progress() -> Iterator[ProgressCallback | None]:
    """A bar on standard error if that is a terminal, which goes when the work is done."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    with progress("Reading") as show:
        yield lambda stage, done, total: show(done, total, stage)


class Progress:
    """Counts the nodes that the current stage has got through."""

    def __init__(self, callback: ProgressCallback | None, total: int) -> None:
        self._callback = callback
        self._stage, self._done, self._total = "", 0, total

    def begin(self, stage: str) -> None:
        self._stage, self._done = stage, -1
        self.advance()

    def advance(self) -> None:
        self._done = min(self._done + 1, self._total)
        if self._callback is not None:
            self._callback(self._stage, self._done, self._total)


@dataclass(frozen=True)
class Context:
    prepared: PreparedModel
    """The model under test. Of two, it is the second."""
    tolerance: Tolerance
    findings: Findings
    progress: Progress
