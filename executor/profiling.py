"""Where the time of a run on the reference backend goes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from executor.reference.program import Stopwatch
from executor.session import Session
from interchange.errors import BackendError


@dataclass(frozen=True)
class Timing:
    """The time of a node or of an operator in one run, without that of the bodies it calls."""

    name: str
    operator: str
    calls: int
    seconds: float


@dataclass(frozen=True)
class Profile:
    """Timings, slowest first. Nodes that run as one step count as one, joined by `+`."""

    by_node: tuple[Timing, ...]
    by_operator: tuple[Timing, ...]

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.by_node)


def profile(session: Session, feeds: Mapping[str, Any]) -> Profile:
    """Runs a model twice, and times each node of the second run, when all is planned."""
    if session.backend != "reference":
        raise BackendError(f"Only the reference backend can be profiled, not {session.backend!r}.")
    session.run(feeds)
    stopwatch = Stopwatch()
    session.run(feeds, hook=stopwatch)
    nodes = [Timing(*key, len(laps), sum(laps)) for key, laps in stopwatch.laps.items()]
    groups = defaultdict(list)
    for timing in nodes:
        groups[timing.operator].append(timing)
    operators = (
        Timing(name, name, sum(t.calls for t in group), sum(t.seconds for t in group))
        for name, group in groups.items()
    )
    return Profile(_slowest_first(nodes), _slowest_first(operators))


def _slowest_first(timings: Iterable[Timing]) -> tuple[Timing, ...]:
    return tuple(sorted(timings, key=lambda timing: -timing.seconds))
