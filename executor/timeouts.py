"""Makes a time limit hold on a runtime, which never looks at the clock."""

import atexit
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar
from weakref import WeakSet

from interchange.limits import check_deadline, seconds_left

_Result = TypeVar("_Result")

_abandoned: WeakSet[threading.Thread] = WeakSet()


def within_deadline(work: Callable[[], _Result]) -> _Result:
    """Does the work, and raises when the time limit passes, even in the middle of one operator.

    The backends stop by themselves at their next node. Until then the work goes on in a thread.
    """
    if seconds_left() is None:
        return work()
    check_deadline()
    results: list[_Result] = []
    errors: list[BaseException] = []

    def attempt() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    worker = threading.Thread(target=copy_context().run, args=(attempt,), daemon=True)
    worker.start()
    while worker.is_alive():
        worker.join(seconds_left())
        if not results and not seconds_left():
            _abandoned.add(worker)
            check_deadline()
    if errors:
        raise errors.pop()
    return results[0]


@contextmanager
def stopping(stop: Callable[[], object]) -> Iterator[None]:
    """Calls `stop` from the deadline on, and raises `LimitError` for the failure that follows."""
    check_deadline()
    seconds = seconds_left()
    if seconds is None:
        yield
        return
    done = threading.Event()

    def watch() -> None:
        # Once may be too early: a runtime ignores it before the run has begun.
        pause = seconds
        while not done.wait(pause):
            stop()
            pause = 0.05

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        check_deadline()
        raise
    finally:
        done.set()


@atexit.register
def _await_abandoned() -> None:
    # A native thread that returns into an interpreter that is shutting down aborts the process.
    end = time.monotonic() + 2
    for worker in list(_abandoned):
        worker.join(max(0, end - time.monotonic()))
