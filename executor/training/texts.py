"""Texts as batches of tokens, bucketed by length so that little is padding."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, Protocol

import numpy as np

from executor.decoding.stage import Stage, padded
from executor.pipelines.pipeline import Pipeline
from executor.pipelines.templates import render_chat
from executor.pipelines.text import Codec, special_tokens
from executor.training.batches import held_out
from executor.training.checkpoints import digest
from executor.training.records import Record
from interchange.errors import InputError, suggestion
from interchange.tensors import Array
from interchange.transforms.training.losses import IGNORED_CLASS

_BUCKET = 50  # Batches that are sorted together. More would leave too little to chance.


class Example(NamedTuple):
    tokens: list[int]
    target: list[int]
    """A class, or for each token itself or -100."""
    encoded: Any = ()
    """What an encoder reads: tokens, or a recording."""


class Preparation(Protocol):
    def example(self, record: Record) -> Example: ...
    def batch(self, examples: Sequence[Example]) -> dict[str, Array]: ...


class Tokenizing:
    """Turns records into the feeds of one model."""

    def __init__(
        self, pipeline: Pipeline, codec: Codec, labels: Sequence[str], max_tokens: int | None
    ) -> None:
        self._pipeline, self._codec, self._most = pipeline, codec, max_tokens
        self._classes = {label: number for number, label in enumerate(labels)}
        self._limit = pipeline.folder.size("context_length", "max_position_embeddings")
        end = special_tokens(pipeline.folder).get("eos_token")
        self._end = codec.encode_as_is(end)[-1:] if end else list(codec.end_tokens[:1])
        self.loss = "cross_entropy" if labels else "next_token"
        # Not the pipeline's own decoder, which warns of a cache that training has no use for.
        self._decoder = None if labels else pipeline.decoder_with({}, None)
        self._stage = (
            self._decoder.first.stage if self._decoder else Stage(pipeline.decoders[0], ())
        )

    def example(self, record: Record) -> Example:
        if record.audio is not None:
            raise InputError(f'{record.place} has "audio", and the other samples have none.')
        found = self._classified(record) if self._classes else self._continued(record)
        if not found.tokens:
            raise InputError(f"{record.place} has no tokens.")
        if self._limit and len(found.tokens) > self._limit:
            raise InputError(
                f"{record.place} has {len(found.tokens)} tokens, and the model takes "
                f"{self._limit}. Cut long texts with max_tokens (--max-tokens)."
            )
        return found

    def _classified(self, record: Record) -> Example:
        if (label := str(record.label)) not in self._classes:
            hint = suggestion(label, self._classes)
            raise InputError(f"{record.place} has the unknown label {record.label!r}. {hint}")
        tokens = self._codec.encode(str(record.prompt))
        if self._most and len(tokens) > self._most:  # The last is usually a separator.
            tokens[self._most - 1 : -1] = []
        return Example(tokens, [self._classes[label]])

    def _continued(self, record: Record) -> Example:
        codec, prompt, answer = self._codec, record.prompt, record.answer
        if prompt is None:
            given, learnt = [], codec.encode(answer or "")
        elif isinstance(prompt, str):
            given, learnt = codec.encode(prompt), codec.encode_as_is(answer or "")
        else:
            given = codec.encode_as_is(render_chat(self._pipeline.folder, prompt))
            learnt = codec.encode_as_is(answer or "")
        learnt += self._end if learnt[-1:] != self._end else []
        if self._pipeline.encoder and not given:
            raise InputError(f"{record.place} needs a prompt for the model's encoder.")
        opening = self._pipeline.opening(given)
        if self._most and len(opening) >= self._most:
            raise InputError(f"{record.place} has no answer within max_tokens. Raise that.")
        tokens, target = opening + learnt, [IGNORED_CLASS] * len(opening) + learnt
        return Example(tokens[: self._most], target[: self._most], given[: self._most])

    def batch(self, examples: Sequence[Example]) -> dict[str, Array]:
        tokens, is_real = padded([example.tokens for example in examples])
        feeds = self._stage.feeds(tokens, is_real, kept=tokens.shape[1])
        if self._decoder is None:
            return feeds | {"target": np.array([example.target[0] for example in examples])}
        feeds |= self._encoded(examples)
        feeds |= self._decoder.first_state(feeds, {}, len(examples))
        target = padded([example.target for example in examples])[0]
        return feeds | {"target": np.where(is_real, target, IGNORED_CLASS)}

    def _encoded(self, examples: Sequence[Example]) -> dict[str, Array]:
        encoder = self._pipeline.encoder
        return encoder.of_tokens([example.encoded for example in examples]) if encoder else {}


class TextBatches:
    def __init__(
        self, records: Sequence[Record], preparation: Preparation, size: int, seed: int
    ) -> None:
        self._examples = list(map(preparation.example, records))
        self._preparation, self._size, self._seed = preparation, size, seed

    @property
    def per_epoch(self) -> int:
        return -(-len(self._examples) // self._size)

    def epoch(self, number: int) -> Iterator[dict[str, Array]]:
        rng, size = np.random.default_rng([self._seed, number]), self._size
        order = [self._examples[at] for at in rng.permutation(len(self._examples))]
        for start in range(0, len(order), _BUCKET * size):
            bucket = slice(start, start + _BUCKET * size)
            order[bucket] = sorted(order[bucket], key=lambda e: len(e.tokens) + len(e.encoded))
        for at in rng.permutation(self.per_epoch):
            yield self._preparation.batch(order[at * size : (at + 1) * size])

    def split(self, fraction: float) -> "TextBatches":
        other, parts = copy(self), held_out(len(self._examples), fraction, self._seed)
        other._examples, self._examples = ([self._examples[at] for at in own] for own in parts)
        return other

    def identity(self) -> str:
        return digest([("texts", np.array([repr(self._examples)], object))])
