"""Timing and reporting that all benchmarks share.

A benchmark is a module of this package with a function `measure(threads)` that yields `Figure`s.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

import onnxruntime

_SHORT_SECONDS = 0.1


@dataclass(frozen=True)
class Figure:
    """Our cost beside a peer's. `target` is the largest ratio that we accept with one thread."""

    name: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def race(*contenders: Callable[[], object], rounds: int = 7, calls: int = 1) -> list[float]:
    """Each contender's median seconds for one call, after a warm-up.

    They take turns, so that a slow moment of the machine hits all of them.
    """
    times: list[list[float]] = [[] for _ in contenders]
    has_rested = False
    for _ in range(rounds + 1):
        for contender, record in zip(contenders, times, strict=True):
            if has_rested and record and record[-1] < _SHORT_SECONDS:
                wake_threads(contender)
            start, processor_start = time.perf_counter(), time.process_time()
            for _ in range(calls):
                contender()
            seconds = time.perf_counter() - start
            record.append(seconds / calls)
            if has_rested := time.process_time() - processor_start > 1.1 * seconds:
                wait_for_idle_threads()
    return [median(record[1:]) for record in times]


def wait_for_idle_threads(nap: float = 0.02) -> None:
    """Thread pools spin for a while after their work, which would slow the next contender."""
    for _ in range(100):
        start = time.process_time()
        time.sleep(nap)
        if time.process_time() - start < nap / 10:
            return


def wake_threads(contender: Callable[[], object]) -> None:
    """Threads that have slept take a while to spread over the cores, which a short call shows."""
    end = time.perf_counter() + _SHORT_SECONDS
    while time.perf_counter() < end:
        contender()


def plain_session(
    model: str | bytes | os.PathLike[str], threads: int, *, profile: str | None = None
) -> onnxruntime.InferenceSession:
    """onnxruntime as it is. `profile` is the prefix of a file for the times of its nodes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a child of the fork server, which has no record of an earlier peak."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        result = pool.apply(function, arguments)
        pool.close()
        pool.join()  # Or what it has made, such as semaphores, would be left behind.
        return result


def peak_bytes() -> int:
    """The most memory that this process has held. Windows has no such call."""
    import resource

    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return usage if sys.platform == "darwin" else usage * 1024
