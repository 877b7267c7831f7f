"""Penalises repetition, and rules tokens out or forces them, before one is chosen."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from executor.decoding.settings import Settings
from interchange.errors import InputError
from interchange.tensors import Array

Rule: TypeAlias = Callable[[Sequence[int], Array], None]
"""Changes the scores of the next token in place, given those that were added so far."""


class Constraints:
    """What may follow one prompt, of which at most `limit` tokens are added."""

    def __init__(
        self, settings: Settings, prompt: Sequence[int], limit: int, rule: Rule | None = None
    ) -> None:
        self.settings, self.prompt, self.limit, self._rule = settings, list(prompt), limit, rule
        forced = {at - len(prompt): [token] for at, token in settings.forced_positions.items()}
        self._begin = int(0 in forced and len(prompt) == 1)
        forced |= {at: [token] for at, token in enumerate(settings.forced_tokens)}
        self._forced = forced | (
            {limit - 1: list(settings.forced_end)} if settings.forced_end else {}
        )
        self._least = settings.min_length - len(prompt)
        if settings.min_tokens is not None:
            self._least = settings.min_tokens
        self._suppressed = np.fromiter(settings.suppress_tokens, np.int64)
        ends = [[token] for token in settings.end_tokens]
        self._sequences = [
            list(s) for s in settings.suppress_sequences if s and list(s) not in ends
        ]

    def __call__(self, added: Sequence[int], scores: Array) -> Array:
        """The scores of the token that follows `added`."""
        settings, scores = self.settings, scores.copy()
        try:
            if settings.repetition_penalty != 1 or settings.no_repeat_ngram or self._sequences:
                self._discourage([*self.prompt, *added], scores)
            if len(added) < self._least:
                scores[[token for token in settings.end_tokens if token < len(scores)]] = -np.inf
            scores[self._suppressed[self._suppressed < len(scores)]] = -np.inf
            if len(added) == self._begin:
                scores[[t for t in settings.begin_suppress_tokens if t < len(scores)]] = -np.inf
            if len(added) in self._forced:
                scores[:] = -np.inf
                scores[self._forced[len(added)]] = 0
        except IndexError as error:
            raise InputError(
                f"The prompt or a setting names a token beyond the model's {len(scores)}: {error}."
            ) from None
        if self._rule is not None:
            self._rule(added, scores)
        return scores

    def _discourage(self, history: list[int], scores: Array) -> None:
        penalty, size = self.settings.repetition_penalty, self.settings.no_repeat_ngram
        tokens = np.array(history)
        seen = scores[tokens]
        scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        if 0 < size <= len(tokens):
            ngrams = sliding_window_view(tokens, size)
            scores[ngrams[(ngrams[:, :-1] == ngrams[-1, 1:]).all(1), -1]] = -np.inf
        for *start, last in self._sequences:
            if not start or history[-len(start) :] == start:
                scores[last] = -np.inf


def log_softmax(scores: Array) -> Array:
    """Along the last axis. SciPy's takes half a second to import, and three times as long."""
    with np.errstate(invalid="ignore"):  # The search reports scores that are not finite.
        shifted: Array = scores - scores.max(-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted
