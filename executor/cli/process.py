"""How the command ends: on time, and quietly, even while a runtime will not give control back."""

import errno
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import NoReturn

from executor.cli.printing import print_error
from executor.interruption import rescue_all
from interchange.limits import timed_out

# How long the main thread has to end by itself, before the process is ended for it.
_GRACE_SECONDS = 1.0


class Status(IntEnum):
    """Exit statuses. The last is what a shell shows for a death by that signal."""

    SUCCESS = 0
    DISAGREEMENT = 1
    BAD_INPUT = 2
    INTERNAL_FAULT = 3
    CLOSED_PIPE = 141


def prepare() -> None:
    """Sets up a process that does nothing but run one command."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Results that go to a file or a pipe are UTF-8, like those of -o, in any locale.
            is_data = stream is sys.stdout and not stream.isatty()
            encoding = "utf-8" if is_data and not os.environ.get("PYTHONIOENCODING") else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    _watch_signals()


def _watch_signals() -> None:
    """Python handles a signal only between bytecodes, so never during a runtime's endless loop."""
    handled = threading.Event()

    def handle(number: int, _: object) -> None:
        handled.set()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def watch() -> None:
        with receiver, sender:
            while number := receiver.recv(1)[0]:
                if number in watched:
                    _wake_main_thread()
                    if not handled.wait(_GRACE_SECONDS):
                        _end_now(128 + number)
                    handled.clear()

    wanted = (signal.SIGINT, signal.SIGTERM)
    watched = [number for number in wanted if signal.getsignal(number) != signal.SIG_IGN]
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    for number in watched:
        signal.signal(number, handle)
    if sys.platform != "win32":
        signal.signal(signal.SIGURG, lambda *_: None)
    threading.Thread(target=watch, daemon=True).start()


def _wake_main_thread() -> None:
    """A signal that comes just before a blocking read does not end it, so another one must."""
    if sys.platform != "win32":
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)


@contextmanager
def watchdog(seconds: float | None) -> Iterator[None]:
    """Ends the process if the block outlasts its time limit in work that never checks it."""
    if seconds is None:
        yield
        return

    def expire() -> None:
        print_error(str(timed_out(seconds)))
        _end_now(Status.BAD_INPUT)

    timer = threading.Timer(min(seconds + _GRACE_SECONDS, threading.TIMEOUT_MAX), expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _end_now(status: int) -> NoReturn:
    try:
        rescue_all()
    except Exception as error:
        print_error(str(error))
    # Only what is already imported can have left anything behind.
    with suppress(Exception):
        if storage := sys.modules.get("interchange.files.storage"):
            storage.discard_drafts()
        if multiprocessing := sys.modules.get("multiprocessing"):
            for child in multiprocessing.active_children():
                child.kill()
    os._exit(status)


def is_closed_pipe(error: Exception) -> bool:
    """Whether an error says that nobody reads the output. Windows calls that a bad argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def flush_output() -> None:
    """Makes a closed pipe or a full disk show now, while it can still be handled."""
    if sys.stdout is not None:
        try:
            sys.stdout.flush()
        except OSError:
            silence_output()
            raise


def silence_output() -> None:
    """Keeps Python from complaining at exit about output that nobody reads."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
