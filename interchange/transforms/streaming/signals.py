"""What a tensor of the whole-signal model becomes in one step of the stream."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from interchange.builder.value import Value
from interchange.tensors import Array
from interchange.transforms.streaming.lengths import WHOLE, Length
from interchange.transforms.streaming.sizes import Element

Pattern: TypeAlias = Callable[..., Any]
"""A tensor's elements for arrays of positions along its time axes, with NaN where they depend on
anything else. It is how a mask is known to hide the future."""


class ObstacleError(Exception):
    """Why a node cannot be streamed, as the words that follow its name, and what would help.

    It is `certain` if the node looks across time, and not if it merely cannot be followed.
    """

    def __init__(
        self, reason: str, remedy: str = "", *, certain: bool = True, fixes_length: bool = False
    ) -> None:
        self.reason, self.remedy = reason, remedy
        self.certain, self.fixes_length = certain, fixes_length


def unfollowed(reason: str) -> ObstacleError:
    return ObstacleError(reason, certain=False)


class Span(NamedTuple):
    """For each position along time, the first and the last sample that it depends on."""

    first: Length | None
    """None if it depends on all the past."""
    last: Length

    def read(self, first: Length | None, last: Length) -> "Span":
        """The span of a result whose positions read from `first` to `last` of these."""
        return Span(first and self.first and self.first.after(first), self.last.after(last))

    @staticmethod
    def union(spans: Iterable["Span | None"]) -> "Span | None":
        known = list(dict.fromkeys(filter(None, spans)))
        if not known:
            return None
        first, last = known[0]
        for other in known[1:]:
            first = first and other.first and first.joined(other.first, np.minimum)
            last = last.joined(other.last, np.maximum)
        return Span(first, last)


class Padding(NamedTuple):
    """What stands before a signal, and after it as far as anything reads."""

    before: int = 0
    mode: str = "constant"
    fill: Value | None = None
    """A scalar, or None for zero."""


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor with one time axis, of which each step holds the next window.

    The stream's element at position `p` is the whole tensor's at `p - delay`. Those that fall
    outside the whole tensor are junk, which no real element may depend on.
    """

    value: Value
    axis: int
    length: Length = WHOLE
    delay: int = 0
    span: Span | None = None
    """None for a tensor that depends on no sample."""
    fold: tuple[Element, Element] | None = None
    """If the axis is shared with others, as with the batch, the sizes before and after time."""
    pattern: Pattern | None = None
    is_steady: bool = False
    """Whether it is the same at every position, so that a delay costs nothing."""
    table: Array | None = None
    """The stored array that it is the start of."""
    padded: "tuple[Signal, Padding] | None" = None
    """What it is a padded form of. A window that reads that instead need not wait for the pad."""

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    @property
    def rate(self) -> Fraction:
        return self.length.rate


class View(Protocol):
    """The positions along one axis of a `Pairwise`: those of a window, or those of a cache."""

    @property
    def indices(self) -> Value: ...
    @property
    def real(self) -> Value: ...
    def __call__(self, x: Signal) -> Value: ...


@dataclass(frozen=True, eq=False)
class Pairwise:
    """A tensor with two time axes, such as scores of attention. It is computed only once a
    product has shown which axis needs a cache."""

    value: Value
    """It has the type, and no meaningful elements."""
    axes: tuple[int, ...]
    lengths: tuple[Length, ...]
    signals: tuple[frozenset[Signal], ...]
    """For each axis, what lies along it."""
    compute: Callable[[View, View], Value]
    pattern: Pattern
    limit: int | None = None
    """The positions that a stored mask has."""
    normalised: tuple[tuple[int, Callable[[Array, Array], Array]], ...] = ()
    """For each Softmax so far, its time axis (0 or 1) and the pairs that it sees."""


@dataclass(frozen=True, eq=False)
class Final:
    """A tensor without a time axis that is right once the series has ended, as a last state is."""

    value: Value


Traced: TypeAlias = Value | Signal | Pairwise | Final
