"""Cheap guesses at the next tokens, which the decoder then verifies in one step."""

from collections.abc import Sequence

import numpy as np

from executor.decoding.rows import Rows, shared_length
from executor.decoding.trials import reads_ahead

# A token that is verified with others costs a fraction of a step, whether it is right or not.
_MOST_COPIED, _MOST_DRAFTED = 32, 8
_LEAST_MATCH = 2  # What follows a single common token is seldom the same again.
_LEAST_CHANCE = 0.4  # Below this, a draft model's own token is more likely to waste a step.


class PromptLookup:
    """Proposes what followed the last tokens where they occurred before.

    The longer the match, the more it proposes, so a quotation is taken in ever larger steps.
    """

    def __init__(self, prompt: Sequence[int]) -> None:
        self._prompt = list(prompt)

    def __call__(self, added: list[int], most: int) -> list[int]:
        tokens = np.array(self._prompt + added)
        ends, matched = np.arange(len(tokens) - 1), 0
        while matched < _MOST_COPIED:
            longer = ends[ends >= matched]
            longer = longer[tokens[longer - matched] == tokens[-1 - matched]]
            if not len(longer):
                break
            ends, matched = longer, matched + 1
        if matched < _LEAST_MATCH:
            return []
        return [int(token) for token in tokens[ends[-1] + 1 :][: min(most, matched)]]


class DraftModel:
    """Proposes the greedy tokens of a smaller decoder, as long as that is sure of them.

    `rows` have read the prompt. Tokens from `vocabulary` on are not the other decoder's.
    """

    def __init__(self, rows: Rows, vocabulary: int) -> None:
        self._rows, self._vocabulary = rows, vocabulary
        self._start = rows.tokens.shape[1]

    def __call__(self, added: list[int], most: int) -> list[int]:
        rows = self._rows
        read = rows.tokens[0, self._start :].tolist()
        shared = shared_length(read, added[:-1])
        rows.rewind(len(read) - shared)
        fresh, draft = added[shared:], list[int]()
        while len(draft) < min(most, _MOST_DRAFTED):
            logits = rows.advance(np.array([fresh]), at_once=reads_ahead(rows))[0, -1]
            fresh = [int(logits[: self._vocabulary].argmax())]
            if 1 / np.exp(logits - logits.max()).sum() < _LEAST_CHANCE:
                break
            draft += fresh
        return draft
