"""Decodes token by token, with a key/value cache, recurrent state, or neither."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from itertools import islice, takewhile
from typing import Any

import numpy as np

from executor.data.markers import check_polarity, filled
from executor.feeds import describe_ports
from executor.ports import Port
from executor.sequences.sampling import Sampler
from executor.sequences.stream import Stream
from executor.sequences.text import Transcript, find_codec
from executor.session import Session
from interchange.arguments import check_integers, typechecked
from interchange.errors import ExecutionError, InputError, ModelError
from interchange.limits import check_deadline
from interchange.signatures import Overrides
from interchange.tensors import Array

_TRIAL_TOKENS = 4  # Two halves, in each of which a token has another to attend to.


@typechecked
def generate(
    session: Session,
    prompt: str | Iterable[int],
    feeds: Mapping[str, Any] | None = None,
    *,
    max_tokens: int = 64,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: Iterable[int | str] | int | str = (),
    tokenizer: Any = None,
    state: Mapping[str, str | None] | None = None,
    on_piece: Callable[[Any], object] | None = None,
    signature: Overrides | None = None,
) -> Any:
    """What a decoder adds to a prompt: text for a text, and a list of tokens for tokens.

    Args:
        session: The opened decoder. Its masks and positions are advanced for it.
        prompt: A text, or its tokens.
        feeds: The inputs that are the same at every step, such as an encoder's result.
        max_tokens: The most tokens to add.
        temperature: 0 takes the likeliest token. That is the default, unless `top_k` or `top_p`
            is given, which make it 1.
        top_k: Draws from only so many of the likeliest tokens.
        top_p: Draws from the fewest tokens whose probabilities add up to this.
        seed: Makes the draws repeat.
        stop: Tokens or texts that end the result, and are left out of it. So is the end token of
            a generation_config.json or config.json beside the tokenizer.
        tokenizer: A tokenizer.json or a `tokenizers.Tokenizer`. A character model needs none.
        state: As for `Stream`.
        on_piece: Gets each new piece of text, or each token, as soon as it is certain.
        signature: What some inputs mean, as for `interchange.signature`.
    """
    check_integers(0, max_tokens=max_tokens, seed=seed)
    if temperature is None:
        temperature = float(top_k is not None or top_p is not None)
    sampler = Sampler(temperature, top_k, top_p, np.random.default_rng(seed))
    codec = find_codec(session, tokenizer)
    ends = codec.end_tokens if codec else ()
    stops = [*ends, *(stop if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop])]
    texts = [item for item in stops if isinstance(item, str) and item]
    if not isinstance(prompt, str):
        if texts:
            raise InputError("A prompt of tokens is stopped by tokens, not by a text.")
        tokens = _checked_tokens(prompt)
    elif codec is None:
        raise InputError("A text needs a tokenizer: give --tokenizer tokenizer.json, or tokens.")
    else:
        tokens = _checked_tokens(codec.encode(prompt) or codec.opening)

    added = _decoded(session.with_signature(signature), feeds or {}, state, tokens, sampler)
    pieces: Iterator[Any] = takewhile(lambda token: token not in stops, islice(added, max_tokens))
    if isinstance(prompt, str) and codec is not None:
        pieces = filter(None, _as_text(pieces, Transcript(codec, tokens, texts)))
    result = []
    for piece in pieces:
        result.append(piece)
        if on_piece is not None:
            on_piece(piece)
    return "".join(result) if isinstance(prompt, str) else result


def _checked_tokens(prompt: Any) -> list[int]:
    tokens = np.asarray(prompt)
    if not tokens.size:
        raise InputError("The prompt is empty, and the model needs a token to start from.")
    if tokens.dtype.kind not in "iu" or tokens.shape[-1:] != (tokens.size,) or tokens.min() < 0:
        raise InputError("A prompt is one text, or one sequence of integers that are 0 or more.")
    return [int(token) for token in tokens.flat]


def _as_text(tokens: Iterator[int], transcript: Transcript) -> Iterator[str]:
    for token in tokens:
        yield transcript.add(token)
        if transcript.has_stopped:
            return
    yield transcript.finish()


def _decoded(
    session: Session,
    feeds: Mapping[str, Any],
    state: Mapping[str, str | None] | None,
    prompt: list[int],
    sampler: Sampler,
) -> Iterator[int]:
    try:
        tokens = _Decoder(session, feeds, state).tokens(prompt, sampler)
        first = next(tokens)
    except ModelError:  # It cannot be streamed, but whole prefixes can be run.
        tokens = _Decoder(session, feeds, {}).tokens(prompt, sampler)
        first = next(tokens)
    yield first
    yield from tokens


class _Decoder:
    def __init__(
        self, session: Session, feeds: Mapping[str, Any], state: Mapping[str, str | None] | None
    ) -> None:
        signature = self._signature = session.signature
        self._feeds = feeds
        floats = [p for p in session.outputs if p.dtype is None or "float" in p.dtype.name]
        if state != {}:
            state = dict.fromkeys(feeds) | dict(state or {}) or None
        stream = Stream(session, state)
        results = [port.name for port in floats if port.name not in stream.pairs.values()]
        if not results:
            raise InputError("The model has no float output, so no logits to choose a token by.")
        self._logits = next((name for name in results if "logit" in name.lower()), results[0])
        if stream.outputs != (self._logits,):
            stream = Stream(stream.session, state if stream.pairs else {}, outputs=self._logits)
        self._stream = stream

        given = (*feeds, *stream.pairs)
        ports = [port for port in session.inputs if port.is_required and port.name not in given]
        self._markers = [port for port in ports if signature[port.name].is_marker]
        # A merged export has one branch for the first step and one for the others.
        self._has_switch = any(port.name == "use_cache_branch" for port in ports)
        ports = [p for p in ports if p not in self._markers and p.name != "use_cache_branch"]
        if len(ports) != 1 or ports[0].dtype is None or ports[0].dtype.kind not in "iu":
            raise InputError(
                "A decoder has one integer input for tokens, but what is left to feed here is "
                f"{describe_ports(ports)}. Give the others with -i NAME=VALUE or --state IN=OUT."
            )
        self._port: Port = ports[0]
        shape = self._port.shape if self._port.shape is not None else (None, None)
        tokens = signature[self._port.name]
        time = tokens.known("time_axis") if len(shape) == 1 else tokens.time_axis
        time = 1 if self._port.shape is None and time is None else time
        self._shape = [-1 if axis == time else 1 for axis in range(len(shape))]
        self._takes_many = time is not None and not isinstance(shape[time], int)
        if not self._takes_many and any(size != 1 for size in shape if isinstance(size, int)):
            raise InputError(
                f"The input {describe_ports(ports)} has a fixed size, and decoding feeds one token "
                "or any number. Export the model with dynamic axes."
            )

    def tokens(self, prompt: list[int], sampler: Sampler) -> Iterator[int]:
        history, seen = list(prompt), 0
        if self._takes_many:
            trial = self._step_feeds((prompt * _TRIAL_TOKENS)[:_TRIAL_TOKENS], 0)
            check_polarity(self._signature, trial, lambda feeds: copy(self._stream).step(feeds))
        while True:
            check_deadline()
            if not self._stream.pairs and self._takes_many:
                seen = 0  # With no state, the model reads everything again.
            while seen < len(history):
                fresh = history[seen : None if self._takes_many else seen + 1]
                logits = self._step(fresh, seen)
                seen += len(fresh)
            history.append(sampler(logits))
            yield history[-1]

    def _step_feeds(self, tokens: list[int], seen: int) -> dict[str, Any]:
        feeds = {**self._feeds, self._port.name: np.array(tokens).reshape(self._shape)}
        for port in self._markers:
            meaning, count = self._signature[port.name], len(tokens)
            feeds[port.name] = filled(port, meaning, np.array([count]), count, start=seen)
        if self._has_switch:
            feeds["use_cache_branch"] = np.array([seen > 0])
        return feeds

    def _step(self, tokens: list[int], seen: int) -> Array:
        """The logits that follow the last of the tokens."""
        try:
            logits: Array = self._stream.step(self._step_feeds(tokens, seen))[self._logits]
        except ExecutionError as error:
            raise ExecutionError(
                f"Decoding failed after {seen} tokens, on {len(tokens)} more. Check that the model "
                f"takes so many, and that the tokenizer is its own. {error}"
            ) from error
        return logits.reshape(-1)[-logits.shape[-1] :]
