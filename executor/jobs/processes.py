"""Worker processes on this machine. One that dies costs only the sample that it held."""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from multiprocessing.connection import Connection, wait
from typing import Any

from executor.jobs.job import Item, Job, Outcome, attempt
from interchange.errors import Error, ExecutionError
from interchange.limits import check_deadline, current_limits, set_limits

_MOST_ON_WINDOWS = 60  # It waits for little more than that many pipes at once.
_POLL_SECONDS = 0.1


def in_processes(job: Job, items: Sequence[Item], count: int) -> Generator[Outcome, None, None]:
    count = min(count, _MOST_ON_WINDOWS) if sys.platform == "win32" else count
    threads = job.threads or max(1, (os.cpu_count() or 1) // count)
    waiting = deque(items)
    children: list[_Child] = []
    try:
        while waiting or children:
            while len(children) < count and len(waiting) > sum(not c.item for c in children):
                children.append(_Child(job, threads))
            ready = wait([child.pipe for child in children], _POLL_SECONDS)
            check_deadline()
            for child in [child for child in children if child.pipe in ready]:
                outcome = child.receive()
                if waiting and child.is_alive:
                    child.send(waiting.popleft())
                else:
                    children.remove(child)
                    child.stop()
                if outcome is not None:
                    yield outcome
    finally:
        for child in children:
            child.stop()


class _Child:
    def __init__(self, job: Job, threads: int) -> None:
        # Forking would copy the runtimes' thread pools in a state that they cannot recover from.
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        arguments = (far_end, job, threads, asdict(current_limits()))
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        far_end.close()
        self.item: Item | None = None
        self.is_alive = True

    def send(self, item: Item) -> None:
        self.item = item
        with suppress(OSError):  # If it has just died, the next receive says so.
            self.pipe.send(item)

    def receive(self) -> Outcome | None:
        """The outcome of its sample, or None when it has just opened the models."""
        try:
            outcome: Outcome | Error | None = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            self.is_alive = False
            death = f"A worker process ended with status {self._process.exitcode}"
            if self.item is None:
                raise ExecutionError(f"{death} as it opened the model. Try fewer --jobs.") from None
            return Outcome(self.item.name, error=f"{death}: it crashed or ran out of memory.")
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def stop(self) -> None:
        self._process.terminate()
        self._process.join(1)
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(pipe: Connection, job: Job, threads: int, limits: Mapping[str, Any]) -> None:
    # The parent decides what an interruption means. Unwinding removes a half-written result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    set_limits(**limits)
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        try:
            worker = job.task(*job.models, threads=threads)
        except Error as error:
            pipe.send(error)
            return
        pipe.send(None)
        while True:
            pipe.send(attempt(worker, pipe.recv()))
