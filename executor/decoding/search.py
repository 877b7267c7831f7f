"""Greedy and sampled decoding, of several rows at once or of one with proposed tokens."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from executor.decoding.constraints import Constraints
from executor.decoding.rows import Rows
from executor.decoding.sampling import Sampler
from interchange.tensors import Array

Propose: TypeAlias = Callable[[list[int], int], list[int]]
"""Guesses up to so many tokens that follow those which were added."""


class Answer:
    """The tokens that are added to one prompt. `on_token` gets each, and returns True to stop."""

    def __init__(
        self, constraints: Constraints, on_token: Callable[[int], bool | None] | None = None
    ) -> None:
        self.constraints, self._on_token = constraints, on_token
        settings = constraints.settings
        # With a generator for each, an answer does not depend on the others in its batch.
        rng = np.random.default_rng(settings.seed)
        self._sampler = Sampler(
            settings.temperature, settings.top_k, settings.top_p, rng, settings.min_p
        )
        self.tokens: list[int] = []
        self.end: int | None = None
        """The token that ended it, which is not among the others."""
        self.is_stopped = False

    @property
    def room(self) -> int:
        """How many more tokens it may take."""
        return 0 if self.is_stopped else self.constraints.limit - len(self.tokens)

    def choose(self, logits: Array) -> int:
        self.add(token := self._sampler(self.constraints(self.tokens, logits)))
        return token

    def add(self, token: int) -> None:
        if token in self.constraints.settings.end_tokens:
            self.end, self.is_stopped = token, True
        else:
            self.tokens.append(token)
            self.is_stopped = bool(self._on_token and self._on_token(token))


def sample(rows: Rows, logits: Array, answers: Sequence[Answer]) -> None:
    """Completes an answer for each row, from the logits [rows, vocabulary] after its prompt."""
    while True:
        for answer, scores in zip(answers, logits, strict=True):
            if answer.room:
                answer.choose(scores)
        if not (going := [row for row, answer in enumerate(answers) if answer.room]):
            return
        rows.select(going)
        answers = [answers[row] for row in going]
        logits = rows.advance(np.array([answer.tokens[-1:] for answer in answers]))[:, 0]


def speculate(rows: Rows, logits: Array, answer: Answer, propose: Propose) -> None:
    """As `sample` for one row, but each step also reads a proposal.

    Tokens are chosen as ever. While they are the proposed ones, the next logits are there already.
    """
    if answer.room:
        answer.choose(logits[0])
    while answer.room:
        draft = propose(answer.tokens, answer.room - 1)
        fed = np.array([[answer.tokens[-1], *draft]])
        following = rows.advance(fed, kept=len(draft) + 1, at_once=True)[0]
        accepted = 0
        while [answer.choose(following[accepted])] == draft[accepted:][:1] and answer.room:
            accepted += 1
        rows.rewind(len(draft) - accepted)
