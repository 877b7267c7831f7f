"""The sequences that a decoder is reading: they advance together, are selected, and rewind."""

from collections.abc import Mapping, Sequence

import numpy as np

from executor.decoding.cache import Cache, InPlaceCache
from executor.decoding.decoder import Decoder
from executor.decoding.stage import padded
from interchange.errors import ExecutionError, InputError
from interchange.limits import check_deadline
from interchange.tensors import Array


class Rows:
    """`count` sequences that have no token yet. `encoded` has an encoder's results for each."""

    def __init__(
        self, decoder: Decoder, count: int = 1, encoded: Mapping[str, Array] | None = None
    ) -> None:
        self.decoder, self.encoded = decoder, dict(encoded or {})
        kind = InPlaceCache if decoder.updates_in_place else Cache
        self._cache = kind(decoder, decoder.feeds)
        if count > 1:
            self._cache.select(decoder.feeds, np.zeros(count, np.int64), 0)
        self._cache.values |= self.encoded
        given = [
            x.shape[a]
            for n, a in decoder.time_axes.items()
            if (x := decoder.feeds.get(n)) is not None
        ]
        self._is_real = np.ones((count, max(given, default=0)), bool)
        self._sources = np.arange(count)
        """For each row, the prompt that it comes from."""
        self.tokens = np.zeros((count, 0), np.int64)

    def start(self, prompts: Sequence[Sequence[int]], side: str = "left") -> Array:
        """Reads a prompt for each row, padded on one side, and gives the logits that follow."""
        tokens, is_real = padded(prompts, side)
        behind = is_real[:, ::-1].argmax(1)
        logits = self.advance(tokens, is_real, kept=int(behind.max()) + 1)
        if logits.shape[1] <= behind.max():
            raise ExecutionError("The decoder gives logits only for its last position.")
        return np.asarray(logits[np.arange(len(logits)), -1 - behind])

    def advance(
        self, tokens: Array, is_real: Array | None = None, *, kept: int = 1, at_once: bool = False
    ) -> Array:
        """Reads `tokens` [rows, steps], and gives the logits after the last `kept` of them.

        An export for a filled cache may have been traced with one token, and then lacks the causal
        mask. So it gets one at a time, unless a trial has shown that it can take them `at_once`.
        """
        is_real = np.ones(tokens.shape, bool) if is_real is None else is_real
        is_first = not self._is_real.shape[1] or not self.decoder.has_state
        stage = (self.decoder.first if is_first else self.decoder.later).stage
        if tokens.shape[1] == 1 or (stage.takes_many and (is_first or at_once)):
            return self._step(tokens, is_real, kept)
        steps = [self._step(tokens[:, [i]], is_real[:, [i]], 1) for i in range(tokens.shape[1])]
        return np.concatenate(steps[-kept:], 1)

    def _step(self, fresh: Array, is_real: Array, kept: int) -> Array:
        check_deadline()
        decoder, cache = self.decoder, self._cache
        step = decoder.later if self._is_real.shape[1] else decoder.first
        tokens = np.concatenate([self.tokens, fresh], 1)
        is_real = np.concatenate([self._is_real, is_real], 1)
        # With no state, the model reads everything again.
        read = fresh if decoder.has_state or not step.stage.takes_many else tokens
        feeds = step.stage.feeds(read, is_real, kept=kept)
        try:
            if not self.tokens.shape[1]:
                if len(tokens) == 1:
                    decoder.check_masks(cache.values, tokens[0].tolist())
                cache.values |= decoder.first_state(cache.values | feeds, cache.values, len(tokens))
            logits = cache.run(step, feeds, is_real.shape[1])
        except ExecutionError as error:
            raise ExecutionError(
                f"Decoding failed after {self.tokens.shape[1]} tokens, on {fresh.shape[1]} more. "
                f"Check that the model takes so many, and that the tokenizer is its own. {error}"
            ) from error
        self.tokens, self._is_real = tokens, is_real
        return step.stage.by_row(step.logits, logits, len(tokens))[:, -kept:]

    def select(self, rows: Sequence[int]) -> None:
        """Goes on with these rows, each as often as it is named."""
        if list(rows) == list(range(len(self.tokens))):
            return
        if not self.decoder.later.stage.takes_rows:
            raise InputError(
                "The decoder takes one row at a time, and beam search needs several. Export it "
                "with a dynamic batch axis."
            )
        chosen, later = np.array(rows, np.int64), self.decoder.later
        names = [name for name in self._cache.values if name in later.stage.ports]
        if np.array_equal(self._sources[chosen], self._sources):  # Beams of a prompt share these.
            names = list(later.returns)
        self._cache.select(names, chosen, self._is_real.shape[1])
        self.tokens, self._is_real = self.tokens[chosen], self._is_real[chosen]
        self._sources = self._sources[chosen]

    def rewind(self, count: int) -> None:
        """Forgets the last tokens, but never the first. The decoder must be one that can."""
        if count:
            self.tokens, self._is_real = self.tokens[:, :-count], self._is_real[:, :-count]
            self._cache.shorten(self._is_real.shape[1])


def shared_length(*sequences: Sequence[int]) -> int:
    """How many tokens the sequences all start with."""
    differing = (
        at for at, tokens in enumerate(zip(*sequences, strict=False)) if len({*tokens}) > 1
    )
    return next(differing, min(map(len, sequences)))
