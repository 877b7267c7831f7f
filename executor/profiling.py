"""Where the time of a run goes, by the runtime's own profiler."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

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


def profile(session: Session, feeds: Mapping[str, Any], runs: int = 5) -> Profile:
    """The mean time of each node over some warm runs."""
    if (measure := getattr(session.runtime, "profile", None)) is None:
        raise BackendError(
            f"The backend {session.backend!r} has no profiler. Profile on 'cpu' or 'reference'."
        )
    session.run(feeds)  # It checks the feeds, and says what is wrong with them.
    laps = defaultdict(list)
    for name, operator, seconds in measure(session.check_feeds(feeds), runs):
        laps[name, operator].append(seconds)
    nodes = [Timing(*key, round(len(own) / runs), sum(own) / runs) for key, own in laps.items()]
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
