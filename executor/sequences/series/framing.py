"""Cuts blocks of samples into frames."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interchange.tensors import Array

ENDINGS = ("pad", "short", "drop", "keep")


class Frames(NamedTuple):
    samples: Array
    """The context, then the new samples of one or more frames."""
    fresh: int
    """How many of the new samples are real, not padding."""


def stacked(samples: Array, window: int, context: int) -> Array:
    """Several frames, one in each row, each with its own context."""
    return sliding_window_view(samples.ravel(), window + context)[::window].copy()


class Framer:
    """Frames of `window` new samples, each after the `context` samples before it.

    The samples that do not fill a last frame are padded with zeros, run as a short frame, dropped,
    or kept in `held` for a series that will go on.
    """

    def __init__(self, window: int, context: int, ending: str, held: Array | None = None) -> None:
        self.window, self.context, self.ending = window, context, ending
        self.held = held
        self.left_over = 0

    def __call__(self, blocks: Iterable[Array], most: int = 1) -> Iterator[Frames]:
        """Yields at most `most` frames at once."""
        window, context = self.window, self.context
        for block in blocks:
            if self.held is None:
                self.held = np.zeros((context, *block.shape[1:]), block.dtype)
            self.held = np.concatenate([self.held, block])
            while fresh := min((len(self.held) - context) // window, most) * window:
                yield Frames(self.held[: context + fresh], fresh)
                self.held = self.held[fresh:]
        if self.held is None:
            return
        self.left_over = len(self.held) - context
        if self.left_over and self.ending in ("pad", "short"):
            padding = (window - self.left_over) * (self.ending == "pad")
            sizes = [(0, padding)] + [(0, 0)] * (self.held.ndim - 1)
            yield Frames(np.pad(self.held, sizes), self.left_over)
        if self.ending != "keep":
            self.held = self.held[self.left_over :]
