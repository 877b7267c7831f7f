"""Times models on backends. Each pair has a process of its own, and they take turns."""

import multiprocessing
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from executor.profiling import Profile, profile
from executor.runtimes.registry import find_backend
from executor.session import Session
from interchange.errors import Error

_TURNS = 5  # A slow moment of the machine then hits every side alike.
_WARM_UP_RUNS = 3


@dataclass
class Measurement:
    """One model on one backend. Times are in seconds, and `error` tells why there are none."""

    model: str
    backend: str
    error: str | None = None
    load: float | None = None
    peak_bytes: int | None = None
    """What opening and running add to a process that has imported the runtime. Linux only."""
    runs: int = 0
    median: float | None = None
    percentile_95: float | None = None
    runs_per_second: float | None = None
    profile: Profile | None = None


@dataclass
class _Side:
    measurement: Measurement
    process: ProcessPoolExecutor
    times: list[float] = field(default_factory=list)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """None from a side that has failed, now or before."""
        try:
            return (
                None
                if self.measurement.error
                else self.process.submit(function, *arguments).result()
            )
        except Error as error:
            self.measurement.error = str(error)
        except BrokenExecutor:
            self.measurement.error = "The runtime crashed the process. `compare` finds the node."
        return None


def bench(
    models: Sequence[tuple[str, Mapping[str, Any]]],
    backends: Sequence[str],
    settings: Mapping[str, Any],
    *,
    seconds: float,
    profiled: bool,
) -> list[Measurement]:
    """Runs each model on its feeds, for about so many seconds on each backend."""
    context, sides = multiprocessing.get_context("spawn"), []
    with ExitStack() as stack:
        for backend in backends:
            for model, feeds in models:
                process = stack.enter_context(ProcessPoolExecutor(1, context))
                sides.append(side := _Side(Measurement(model, backend), process))
                side.measurement.load = side.call(
                    _open, model, backend, dict(settings), dict(feeds)
                )
        for _ in range(_TURNS):
            for side in sides:
                side.times += side.call(_time, seconds / _TURNS) or ()
        for side in sides:
            own = side.measurement
            own.peak_bytes = side.call(_peak)
            if not own.error:
                own.median, own.percentile_95 = map(float, np.percentile(side.times, [50, 95]))
                own.runs, own.runs_per_second = len(side.times), len(side.times) / sum(side.times)
            own.profile = side.call(_profile) if profiled else None
    return [side.measurement for side in sides]


_opened: dict[str, Any] = {}
"""In a side's own process."""


def _open(model: str, backend: str, settings: dict[str, Any], feeds: dict[str, Any]) -> float:
    find_backend(backend.partition(":")[0])
    _opened["before"] = _memory("self", "VmRSS")
    start = time.perf_counter()
    session = Session(model, backend, **settings)
    load = time.perf_counter() - start
    _opened.update(session=session, feeds=feeds)
    for _ in range(_WARM_UP_RUNS):
        session.run(feeds)
    return load


def _time(seconds: float) -> list[float]:
    session, feeds, times = _opened["session"], _opened["feeds"], list[float]()
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        session.run(feeds)
        times.append(time.perf_counter() - start)
    return times


def _profile() -> Profile:
    return profile(_opened["session"], _opened["feeds"])


def _peak() -> int | None:
    """A runtime that has a process of its own counts with all of that."""
    if (own := _memory("self", "VmHWM")) is None:
        return None
    lists = Path("/proc/self/task").glob("*/children")
    children = (child for path in lists for child in path.read_text().split())
    return own - int(_opened["before"]) + sum(_memory(child, "VmHWM") or 0 for child in children)


def _memory(process: str, key: str) -> int | None:
    with suppress(OSError):
        if found := re.search(rf"{key}:\s*(\d+)", Path("/proc", process, "status").read_text()):
            return int(found[1]) * 1024
    return None
