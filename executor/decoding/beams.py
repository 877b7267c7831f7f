"""Beam search, which scores and ends its hypotheses as transformers does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from executor.decoding.constraints import log_softmax
from executor.decoding.rows import Rows, shared_length
from executor.decoding.sampling import check_score
from executor.decoding.search import Answer
from interchange.tensors import Array


class _Hypothesis(NamedTuple):
    score: float
    tokens: list[int]
    parent: int = 0
    """Which of the last step's hypotheses it extends."""


def beam_search(rows: Rows, logits: Array, answers: Sequence[Answer]) -> None:
    """Completes an answer for each row, from the logits [rows, vocabulary] after its prompt."""
    searches = [_Search(answer) for answer in answers]
    while True:
        scores, parents, start = log_softmax(logits), [], 0
        for search in searches:
            count = len(search.running)
            search.extend(scores[start : start + count])
            parents += [start + hypothesis.parent for hypothesis in search.running]
            start += count
        if not (searches := [search for search in searches if search.running]):
            return
        rows.select(parents)
        last = [hypothesis.tokens[-1:] for search in searches for hypothesis in search.running]
        logits = rows.advance(np.array(last))[:, 0]


class _Search:
    """The hypotheses for one prompt. Both lists have the best first."""

    def __init__(self, answer: Answer) -> None:
        self._answer, self._settings = answer, answer.constraints.settings
        self.running = [_Hypothesis(0.0, [])]
        self._finished: list[_Hypothesis] = []

    def extend(self, scores: Array) -> None:
        """Takes the log-probabilities after each running hypothesis."""
        settings, answer = self._settings, self._answer
        length, candidates = len(self.running[0].tokens) + 1, self._candidates(scores)
        self.running = []
        for rank, candidate in enumerate(candidates if answer.room else ()):
            if (
                candidate.tokens[-1] not in settings.end_tokens
                and length < answer.constraints.limit
            ):
                self.running.append(candidate)
            elif rank < settings.beams:
                score = candidate.score / length**settings.length_penalty
                self._finished.append(candidate._replace(score=score))
        self._finished.sort(key=lambda hypothesis: -hypothesis.score)
        del self.running[settings.beams :], self._finished[settings.beams :]
        if self.running and self._is_settled(length):
            self.running = []
        # What all the possible winners start with is certain.
        winners = [hypothesis.tokens for hypothesis in (*self.running, *self._finished[:1])]
        for token in winners[0][len(answer.tokens) : shared_length(*winners)] if winners else ():
            if answer.room:
                answer.add(token)
        if not answer.room:
            self.running = []

    def _candidates(self, scores: Array) -> list[_Hypothesis]:
        """So many of the best extensions that enough go on, however many of them end."""
        settings, constrain = self._settings, self._answer.constraints
        scores = np.stack(
            [constrain(h.tokens, s) for h, s in zip(self.running, scores, strict=True)]
        )
        scores = log_softmax(scores) if settings.renormalize else scores
        scores += np.array([[hypothesis.score] for hypothesis in self.running], scores.dtype)
        flat = scores.ravel()
        check_score(flat.max())
        count = min(max(2, 1 + len(settings.end_tokens)) * settings.beams, len(flat))
        best = np.flatnonzero((flat >= np.partition(flat, -count)[-count]) & (flat > -np.inf))
        best = best[np.argsort(-flat[best], kind="stable")[:count]]
        places = (divmod(int(index), scores.shape[1]) for index in best)
        return [
            _Hypothesis(float(scores[parent, token]), [*self.running[parent].tokens, token], parent)
            for parent, token in places
        ]

    def _is_settled(self, length: int) -> bool:
        """Whether no running hypothesis is expected to beat the worst finished one."""
        settings = self._settings
        if len(self._finished) < settings.beams:
            return False
        if settings.early_stopping == "never":
            length = self._answer.constraints.limit if settings.length_penalty > 0 else length
        elif settings.early_stopping:
            return True
        hope: float = self.running[0].score / length**settings.length_penalty
        return hope <= self._finished[-1].score
