"""Chooses the next token from its logits."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from interchange.errors import ExecutionError, InputError
from interchange.tensors import Array


@dataclass(frozen=True)
class Sampler:
    """Greedy at temperature 0. Otherwise `top_k`, then `top_p`, narrow the draw."""

    temperature: float
    top_k: int | None
    top_p: float | None
    rng: np.random.Generator

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < np.inf):
            raise InputError(f"The temperature must be 0 or more, not {self.temperature!r}.")
        if self.top_k is not None and not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise InputError(f"top_k must be an integer of at least 1, not {self.top_k!r}.")
        if self.top_p is not None and not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p!r}.")

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())  # NaN, if there is one
        if not np.isfinite(logits[best]):
            raise ExecutionError(f"The model gave a logit of {logits[best]}, so no token follows.")
        if not self.temperature:
            return best
        tokens = np.arange(len(logits))
        if self.top_k is not None and self.top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self.top_k)[-self.top_k :])
        weights = np.exp(
            (logits[tokens].astype(np.float64) - float(logits[best])) / self.temperature
        )
        if self.top_p is not None:
            # The fewest of the likeliest tokens that together reach top_p.
            order = np.argsort(-weights)
            sums = np.cumsum(weights[order])
            order = order[: np.searchsorted(sums, self.top_p * sums[-1]) + 1]
            tokens, weights = tokens[order], weights[order]
        sums = np.cumsum(weights)
        return int(tokens[np.searchsorted(sums, self.rng.random() * sums[-1], side="right")])
