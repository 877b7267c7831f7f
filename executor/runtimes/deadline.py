"""Stops a call into a runtime when the time limit is reached."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from interchange.limits import check_deadline, seconds_left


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
