"""Timing and reporting that all benchmarks share.

A benchmark is a module of this package with a function `measure(threads)` that yields `Figure`s.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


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
