"""Chooses the next token from its logits."""

from dataclasses import dataclass

import numpy as np

from interchange.errors import ExecutionError
from interchange.tensors import Array


@dataclass(frozen=True)
class Sampler:
    """Greedy at temperature 0. Otherwise `top_k`, `top_p` and `min_p` narrow it in turn."""

    temperature: float
    top_k: int | None
    top_p: float | None
    rng: np.random.Generator
    min_p: float | None = None

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())  # NaN, if there is one
        check_score(logits[best])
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
        sums = np.cumsum(weights * (weights >= (self.min_p or 0)))
        return int(tokens[np.searchsorted(sums, self.rng.random() * sums[-1], side="right")])


def check_score(best: float) -> None:
    if best == -np.inf:
        raise ExecutionError("The model and the settings rule out every token, so none follows.")
    if not np.isfinite(best):
        raise ExecutionError(f"The model gave a logit of {best}, so no token follows.")
