"""Which of a graph's branches, thresholds and leaves the samples reach."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interchange.tensors import Array

_KINDS = ("branches", "thresholds", "leaves")
_MISSED_KEPT = 20


@dataclass(frozen=True)
class Coverage:
    """How many of the graph's `branches`, `thresholds` or `leaves` the samples reached."""

    kind: str
    reached: int
    total: int
    missed: tuple[str, ...] = ()
    """The first few of the others."""

    def __str__(self) -> str:
        return f"{self.reached:,} of {self.total:,} {self.kind}"


class Tally(NamedTuple):
    """What has been seen of one place in the graph, or of all the splits or leaves of a forest."""

    kind: str
    name: str
    seen: Array
    """A row for each place, which is reached once all its ways are seen, by whichever samples."""
    is_plural: bool = False

    def to_plain(self) -> dict[str, Any]:
        bits = b64encode(zlib.compress(np.packbits(self.seen).tobytes())).decode()
        return self._asdict() | {"seen": bits, "shape": self.seen.shape}

    @classmethod
    def from_plain(cls, row: Mapping[str, Any]) -> "Tally":
        bits = np.unpackbits(np.frombuffer(zlib.decompress(b64decode(row["seen"])), np.uint8))
        seen = np.resize(bits, row["shape"]).astype(bool)
        return cls(row["kind"], row["name"], seen, row["is_plural"])


Tallies: TypeAlias = dict[str, Tally]
"""By a key that is the same in every comparison of one model."""


def joined(first: Tallies, second: Tallies) -> Tallies:
    both = first.keys() & second.keys()
    return (
        first | second | {k: first[k]._replace(seen=first[k].seen | second[k].seen) for k in both}
    )


def coverage_of(tallies: Tallies) -> tuple[Coverage, ...]:
    found = (_summed(kind, [t for t in tallies.values() if t.kind == kind]) for kind in _KINDS)
    return tuple(each for each in found if each.total)


def _summed(kind: str, tallies: list[Tally]) -> Coverage:
    reached = [int(tally.seen.all(1).sum()) for tally in tallies]

    def missed() -> Iterator[str]:
        for tally, count in zip(tallies, reached, strict=True):
            if left := len(tally.seen) - count:
                yield f"{left:,} {tally.name}" if tally.is_plural else tally.name

    total = sum(len(tally.seen) for tally in tallies)
    return Coverage(kind, sum(reached), total, tuple(islice(missed(), _MISSED_KEPT)))
