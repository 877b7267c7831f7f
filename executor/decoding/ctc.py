"""The labels of a CTC model: each frame scores the labels and a blank, and repeats count once."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import nlargest
from typing import NamedTuple, TypeAlias

import numpy as np

from executor.decoding.constraints import log_softmax
from executor.decoding.sampling import check_score
from interchange.limits import check_deadline
from interchange.tensors import Array

# After each block, all but so many labels of the best prefix are taken as final.
_OPEN_LABELS = 32
# A label that is less likely than its frame's best by this factor is not tried.
_LEAST_RATIO = math.exp(-20)


class Label(NamedTuple):
    token: int
    frame: int


_Prefix: TypeAlias = tuple[int, ...]


class _Paths:
    """The probabilities of the paths that spell one prefix, by whether they end in a blank."""

    def __init__(self) -> None:
        self.blank = self.label = self._most = 0.0
        self.frames: tuple[int, ...] = ()
        """Where each label begins, on the likeliest way to the prefix."""

    @property
    def total(self) -> float:
        return self.blank + self.label

    def add(self, frames: tuple[int, ...], blank: float, label: float) -> None:
        self.blank, self.label = self.blank + blank, self.label + label
        if blank + label >= self._most:
            self.frames, self._most = frames, blank + label


def best_path(blocks: Iterable[Array], blank: int) -> Iterator[Label]:
    """The labels of each frame's likeliest token. A block has the logits [frames, tokens]."""
    last, start = blank, 0
    for logits in blocks:
        check_score(logits.max())
        for frame, token in enumerate(logits.argmax(-1).tolist(), start):
            if token not in (last, blank):
                yield Label(token, frame)
            last = token
        start += len(logits)


def prefix_search(blocks: Iterable[Array], blank: int, beams: int) -> Iterator[Label]:
    """The labels that are likeliest over all their paths, as far as `beams` prefixes show."""
    prefixes: dict[_Prefix, _Paths] = {(): _Paths()}
    prefixes[()].blank, start = 1.0, 0
    for logits in blocks:
        check_deadline()
        check_score(logits.max())
        for frame, chances in enumerate(np.exp(log_softmax(logits.astype(np.float64))), start):
            prefixes = _extended(prefixes, chances, frame, blank, beams)
        start += len(logits)
        best, paths = next(iter(prefixes.items()))
        final = best[:-_OPEN_LABELS]
        yield from map(Label, final, paths.frames)
        count = len(final)
        # The last label of a prefix must stay, since it decides what is a repeat.
        prefixes = {
            p[count:]: x
            for p, x in prefixes.items()
            if not count or (p[:count] == final and p[count:])
        }
        for paths in prefixes.values():
            paths.frames = paths.frames[count:]
    best, paths = next(iter(prefixes.items()))
    yield from map(Label, best, paths.frames)


def _extended(
    prefixes: dict[_Prefix, _Paths], chances: Array, frame: int, blank: int, beams: int
) -> dict[_Prefix, _Paths]:
    """The best prefixes after one more frame, the best first."""
    likeliest = np.argsort(-chances)[: beams + 1]
    likeliest = likeliest[chances[likeliest] >= _LEAST_RATIO * chances[likeliest[0]]]
    # Only ratios matter, so the best is kept near 1.
    chances = chances / next(iter(prefixes.values())).total
    tried = [(int(token), float(chances[token])) for token in likeliest if token != blank]
    found: dict[_Prefix, _Paths] = defaultdict(_Paths)
    for prefix, paths in prefixes.items():
        repeated = paths.label * chances[prefix[-1]] if prefix else 0.0
        found[prefix].add(paths.frames, paths.total * chances[blank], repeated)
        for token, chance in tried:
            before = paths.blank if prefix[-1:] == (token,) else paths.total
            found[*prefix, token].add((*paths.frames, frame), 0.0, before * chance)
    return dict(nlargest(beams, found.items(), key=lambda item: item[1].total))
