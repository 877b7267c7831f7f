"""The child process in which a runtime may crash without harm."""

import os
import pickle
import queue
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from executor.runtimes.base import VERBATIM, Runtime, Settings, describe_runtime
from executor.runtimes.registry import find_backend
from interchange.errors import Error, ExecutionError
from interchange.files.conversion import collector_paused
from interchange.files.reading import from_message, load
from interchange.limits import set_limits


class Request(NamedTuple):
    source: bytes | str | None
    """A serialised model or its path, or None for the model that was kept."""
    keep: bool
    backend: str
    settings: Settings
    limits: dict[str, int]
    feeds: dict[str, Any] | None
    """None only to let go of the model that was kept."""
    verbatim: bool = False
    """The runtime is to get the source as it is, with none of the tidying that a session does."""
    folder: Path | None = None
    """Where the external data of a serialised model lies."""


def serve(backend: str) -> None:
    """Answers each request with a description, the outputs and their times, or an error."""
    # Runtimes print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # So do the requests: on Windows, loading a library can hang while standard input is being read.
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    # Import the runtime while the parent is busy. The first request will report any failure.
    with suppress(Exception):
        find_backend(backend)
    kept: list[tuple[Runtime, tuple[str, ...]]] = []
    while True:
        answer: Any
        try:
            answer = _answer(requests.get(), kept)
        except Error as error:
            answer = type(error)(str(error))
        except Exception as error:
            answer = ExecutionError(f"{type(error).__name__}: {error}")
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del answer


def _listen(pipe: BinaryIO, requests: "queue.SimpleQueue[Request]") -> None:
    """Ends the process as soon as the parent is gone, even in the middle of a run."""
    try:
        while True:
            requests.put(pickle.load(pipe))  # Only the parent writes to this pipe.
    finally:
        os._exit(0)


def _answer(request: Request, kept: list[tuple[Runtime, tuple[str, ...]]]) -> Any:
    if request.feeds is None:
        return kept.clear()
    set_limits(**request.limits)
    asked = time.perf_counter()
    name = request.backend.partition(":")[0]
    if request.source is None:
        runtime, outputs = kept[0]
    else:
        source = request.source
        with collector_paused():
            model = (
                load(source) if isinstance(source, str) else from_message(source, request.folder)
            )
            if request.verbatim:
                model.meta[VERBATIM] = source
            runtime = find_backend(name)(model, request.settings)
        outputs = tuple(value.name or "" for value in model.graph.outputs)
        if request.keep:
            kept[:] = [(runtime, outputs)]
    start = time.perf_counter()
    results = runtime.run(request.feeds, outputs)
    seconds = time.perf_counter() - start
    return (
        describe_runtime(runtime, name),
        dict(zip(outputs, results, strict=True)),
        seconds,
        start - asked,
    )
