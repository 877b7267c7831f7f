"""Lets a loop save its work when Ctrl-C or SIGTERM ends it."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from itertools import islice
from types import FrameType
from typing import Any, Self, TypeVar

_Item = TypeVar("_Item")

# How long a step or a write may keep a signal waiting. Kubernetes and Slurm allow as much.
_PATIENCE_SECONDS = 30

_active: list["Interruption"] = []
_ending = threading.Lock()


class Interruption:
    """A block in which what a signal raises is `pending`, and is raised when the block ends.

    Python handles no signal while a runtime computes. A process that will not wait for that calls
    `rescue_all`, which calls `rescue` from another thread or, without one, waits for the block.
    """

    def __init__(self, rescue: Callable[[], object] | None = None) -> None:
        self.pending: BaseException | None = None
        self._rescue = rescue or self._await_end
        self._handlers: dict[int, Any] = {}
        self._is_allowed, self._deadline = False, math.inf
        self._has_ended = threading.Event()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    self._handlers[number] = handler
                    signal.signal(number, self._handle)
        _active.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._has_ended.set()
        with _ending:  # Leaving now would cut a rescue short.
            _active.remove(self)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self.pending is not None and error is None:
            raise self.pending

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            if not callable(self._handlers[number]):
                raise SystemExit(128 + number)
            self._handlers[number](number, frame)
        except BaseException as error:
            self.pending = error
            self._deadline = min(self._deadline, time.monotonic() + _PATIENCE_SECONDS)
            if self._is_allowed or time.monotonic() > self._deadline:
                self._is_allowed = False
                raise

    def attempt(self, work: Callable[[], _Item]) -> _Item | None:
        """Does work that a signal breaks off at once. The block then goes on, with None."""
        try:
            try:
                self._is_allowed = True
                return work() if self.pending is None else None
            finally:
                self._is_allowed = False
        except BaseException as error:
            if error is not self.pending:
                raise
            return None

    def until_signal(self, items: Iterator[_Item]) -> Iterator[_Item]:
        """The same items, which end at a signal even while the next one is awaited."""
        while found := self.attempt(lambda: list(islice(items, 1))):
            yield found[0]

    def _await_end(self) -> None:
        if not self._is_allowed:
            self._has_ended.wait(_PATIENCE_SECONDS)


def rescue_all() -> None:
    """Saves the work in progress, for a process that is about to end without unwinding."""
    _ending.acquire()
    for interruption in _active:
        interruption._rescue()
