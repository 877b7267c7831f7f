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
    for _ in range(rounds + 1):
        for contender, record in zip(contenders, times, strict=True):
            start = time.perf_counter()
            for _ in range(calls):
                contender()
            record.append((time.perf_counter() - start) / calls)
    return [median(record[1:]) for record in times]


def plain_session(
    model: str | bytes | os.PathLike[str], threads: int, *, spin: bool = True
) -> onnxruntime.InferenceSession:
    """onnxruntime as it is. Without `spin`, its idle threads leave the cores to a contender."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", str(int(not spin)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def in_fresh_process(function: Callable[..., int], *arguments: Any) -> int:
    """Calls a function in a child of the fork server, which has no record of an earlier peak."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(function, arguments)


def peak_bytes() -> int:
    """The most memory that this process has held. Windows has no such call."""
    import resource

    usage = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return usage if sys.platform == "darwin" else usage * 1024
