"""The process that a backend runs in. Nothing heavy is imported here, so it can start early."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from executor.validation.kinds import Cause
from interchange.limits import check_deadline, seconds_left

if TYPE_CHECKING:
    from executor.runtimes.worker import Request

# pytest rewrites the first for every test, and threadpoolctl sets the second when it is imported.
_IGNORED_VARIABLES = ("PYTEST_CURRENT_TEST", "KMP_DUPLICATE_LIB_OK")
_QUIET = {"RUST_BACKTRACE": "0"}  # Writing one takes seconds at each crash, and nobody reads it.
_SERVE = "import sys; from executor.runtimes.worker import serve; serve(sys.argv[1])"


class RuntimeFailure(Exception):
    """A runtime gave no result: it refused, or crashed."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Child:
    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.surroundings = _surroundings()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, backend],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ
            | _QUIET
            | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: "Request", patience: float) -> None:
        assert self._process.stdin is not None
        with self._watched(patience):
            pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()

    def receive(self, patience: float) -> Any:
        assert self._process.stdout is not None
        with self._watched(patience):
            return pickle.load(self._process.stdout)  # Only our own child writes to this pipe.

    @contextmanager
    def _watched(self, patience: float) -> Iterator[None]:
        """Turns the death of the process, or too long a wait for it, into a `RuntimeFailure`."""
        left = seconds_left()
        timer = threading.Timer(
            patience if left is None else min(left, patience), self._process.kill
        )
        timer.daemon = True
        timer.start()
        try:
            yield
        except (EOFError, OSError, pickle.UnpicklingError):
            hung = timer.finished.wait(0.05)
            ending = f"gave no answer within {patience:.0f} s" if hung else self._ending()
            self.close()
            check_deadline()
            raise RuntimeFailure(Cause.CRASH, f"the runtime {ending}") from None
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()

    def _ending(self) -> str:
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return f"crashed the process ({': '.join([describe_status(status), *last_words])})"

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._process.stdin, self._process.stdout, self._log):
            with suppress(OSError):
                file and file.close()


def describe_status(status: int) -> str:
    if status > 0xFF:  # On Windows, a crash is a code such as 0xC0000005.
        return f"exit status 0x{status:X}"
    return (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"


def _surroundings() -> tuple[Any, ...]:
    environment = {k: v for k, v in os.environ.items() if k not in _IGNORED_VARIABLES}
    return os.getpid(), tuple(sys.path), environment


# Starting a child takes about a second, so one for each backend waits for the next comparison.
_idle: dict[tuple[int, str], Child] = {}


def borrow(backend: str) -> Child:
    """The child that waits, if it would still import what a new one does, or else a new one."""
    if child := _idle.pop((os.getpid(), backend), None):
        if child.surroundings == _surroundings():
            return child
        child.close()
    return Child(backend)


def give_back(child: Child) -> None:
    if not child.is_alive() or _idle.setdefault((os.getpid(), child.backend), child) is not child:
        child.close()


def start_early(backends: Iterable[str]) -> None:
    """Lets the children of a coming comparison start while this process imports onnx."""
    for backend in backends:
        give_back(borrow(backend.partition(":")[0]))


@atexit.register
def _close_idle() -> None:
    for key in [key for key in _idle if key[0] == os.getpid()]:
        _idle.pop(key).close()
