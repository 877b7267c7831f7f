"""`generate`: from prompts of text, tokens or messages to what a model adds to them."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from executor.decoding.beams import beam_search
from executor.decoding.constraints import Constraints
from executor.decoding.decoder import Decoder
from executor.decoding.drafts import DraftModel, PromptLookup
from executor.decoding.rows import Rows
from executor.decoding.search import Answer, Propose, sample, speculate
from executor.decoding.settings import Settings
from executor.decoding.trials import padding_side, reads_ahead
from executor.pipelines.pipeline import Pipeline, as_pipeline, check_reads_text, load_pipeline
from executor.pipelines.templates import render_chat
from executor.pipelines.text import Codec, TextStream, find_codec
from executor.session import Session
from interchange.arguments import check_integers, typechecked
from interchange.errors import DecodingWarning, InputError
from interchange.files.storage import PathLike
from interchange.signatures import Overrides

LOOKUP = "prompt"
# The most tokens where nothing says: for a text that could go on for ever, and for an answer.
_CONTINUATION, _ANSWER = 64, 512


@typechecked
def generate(
    session: Session | Pipeline | PathLike,
    prompt: str | Iterable[Any],
    feeds: Mapping[str, Any] | None = None,
    *,
    max_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: Iterable[int | str] | int | str = (),
    tokenizer: Any = None,
    state: Mapping[str, str | None] | None = None,
    on_piece: Callable[..., object] | None = None,
    signature: Overrides | None = None,
    chat: bool = False,
    beams: int | None = None,
    length_penalty: float | None = None,
    early_stopping: bool | str | None = None,
    min_tokens: int | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    no_repeat_ngram: int | None = None,
    suppress_tokens: Sequence[int] | None = None,
    forced_tokens: Sequence[int] | None = None,
    draft: Pipeline | PathLike | None = None,
    batch_size: int = 16,
) -> Any:
    """What a model adds to a prompt: text for a text, tokens for tokens, and a list for several.

    A setting that is left out is as the folder declares it. Otherwise decoding is greedy.

    Args:
        session: An exported folder, a pipeline, or an opened decoder.
        prompt: A text, its tokens, a list of messages, or a list of texts or of lists of tokens.
        feeds: The inputs that are the same at every step, and the first values of state.
        max_tokens: The most tokens to add. If no folder says, that is 64, or 512 for a chat or
            a model with an encoder.
        temperature: 0 takes the likeliest token. `top_k`, `top_p` and `min_p` make it 1.
        top_k: Draws from only so many of the likeliest tokens.
        top_p: Draws from the fewest tokens whose probabilities add up to this.
        seed: Makes the draws repeat.
        stop: Tokens or texts that end the result, and are left out of it, as is the end token.
        tokenizer: A tokenizer.json or a `tokenizers.Tokenizer`, in place of a folder's own.
        state: As for `Stream`.
        on_piece: Gets each new piece of text, or each token, as soon as it is certain. With
            several prompts it gets the number of the prompt first.
        signature: What some of the decoder's inputs mean, as for `interchange.signature`.
        chat: Makes each text a user's message, through the folder's chat template.
        beams: How many hypotheses beam search keeps.
        length_penalty: A finished hypothesis scores its log-probability over its length to
            this power, so more favours longer ones.
        early_stopping: True ends beam search once `beams` hypotheses have finished, False once a
            better one is unlikely, and "never" once it is impossible.
        min_tokens: No end token comes before so many others.
        min_p: Draws from the tokens with at least this share of the best one's probability.
        repetition_penalty: Above 1, it lowers the score of each token that has occurred.
        no_repeat_ngram: No run of so many tokens occurs twice.
        suppress_tokens: These are never chosen.
        forced_tokens: The result starts with these.
        draft: "prompt" proposes tokens by copying from the prompt, and a smaller model's folder
            or pipeline by running that. One step verifies several, and the result is the same.
        batch_size: The most prompts that are decoded together.
    """
    check_integers(1, batch_size=batch_size)
    pipeline = as_pipeline(session)
    if signature is not None:
        sessions = {**pipeline.sessions, "model": pipeline.decoders[0].with_signature(signature)}
        if later := sessions.get("later"):
            own = {name: facts for name, facts in signature.items() if name in later.signature}
            sessions["later"] = later.with_signature(own)
        pipeline = Pipeline(pipeline.folder, sessions)
    check_reads_text(pipeline, "use transcribe")
    settings = pipeline.settings().updated(
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        beams=beams,
        length_penalty=length_penalty,
        early_stopping=early_stopping,
        min_tokens=min_tokens,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        no_repeat_ngram=no_repeat_ngram,
        suppress_tokens=suppress_tokens,
        forced_tokens=forced_tokens,
    )
    prompts, is_several = _listed(prompt, is_session=isinstance(session, Session))
    if chat:
        prompts = [[{"role": "user", "content": p}] if isinstance(p, str) else p for p in prompts]
    is_chat = chat or any(map(_is_messages, prompts))
    is_text = is_chat or any(isinstance(item, str) for item in prompts)
    codec = pipeline.codec if tokenizer is None and is_text else None
    codec = codec if tokenizer is None else find_codec(pipeline.decoders[0], tokenizer)
    if is_text and codec is None:
        raise InputError("A text needs a tokenizer: give --tokenizer tokenizer.json, or tokens.")
    settings = _with_stops(settings, stop, codec, is_text=is_text)
    tokens = [_tokens(pipeline, codec if is_text else None, item) for item in prompts]

    decoder = pipeline.decoder_with(feeds or {}, state) if feeds or state is not None else None
    request = Request(pipeline, settings, decoder, is_answer=is_chat)
    results: list[list[Any]] = [[] for _ in tokens]

    def release(number: int, piece: Any) -> None:
        if piece != "":
            results[number].append(piece)
            if on_piece is not None:
                on_piece(*(number, piece) if is_several else (piece,))

    request.run(tokens, codec if is_text else None, release, draft, batch_size)
    joined = ["".join(pieces) for pieces in results] if is_text else results
    return joined if is_several else joined[0]


class Request:
    """One way of decoding with a pipeline."""

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        decoder: Decoder | None = None,
        *,
        is_answer: bool = False,
    ) -> None:
        self._pipeline, self._settings = pipeline, settings
        self._decoder = decoder or pipeline.decoder
        self._is_answer = is_answer or pipeline.encoder is not None

    def run(
        self,
        prompts: Sequence[list[int]],
        codec: Codec | None = None,
        release: Callable[[int, Any], None] = lambda *_: None,
        draft: Pipeline | PathLike | None = None,
        batch_size: int = 1,
    ) -> list[Answer]:
        """Decodes, and gives `release` the number of a prompt with each token or piece of text."""
        settings, start = self._settings, partial(self._pipeline.start, self._decoder)
        answers = [self._answer(p, codec, partial(release, n)) for n, p in enumerate(prompts)]
        propose = None if draft is None else self._proposer(draft, codec)
        is_batched = min(len(prompts), batch_size) > 1 and propose is None
        side = padding_side(self._decoder, start) if is_batched else None
        order, size = list(range(len(prompts))), batch_size if side else 1
        if len(prompts) > size > 1:
            order.sort(key=lambda number: len(prompts[number]))
        for at in range(0, len(order), size):
            batch = [prompts[number] for number in order[at : at + size]]
            own = [answers[number] for number in order[at : at + size]]
            rows, logits = start(batch, side or "left")
            if propose:
                speculate(rows, logits, own[0][0], propose(rows, batch[0], logits.shape[-1]))
            else:
                (beam_search if settings.beams > 1 else sample)(rows, logits, [a for a, _ in own])
            for _, finish in own:
                finish()
        return [answer for answer, _ in answers]

    def _answer(
        self, prompt: list[int], codec: Codec | None, release: Callable[[Any], None]
    ) -> tuple[Answer, Callable[[], None]]:
        """An answer that releases its pieces, and what to call once it is complete."""
        opening = self._pipeline.opening(prompt)
        limit, complaint = self._limit(len(opening))
        earlier = [] if self._pipeline.encoder else prompt
        text = codec and TextStream(codec, earlier, self._settings.stop_texts)

        def on_token(token: int) -> bool:
            release(text.add(token) if text else token)
            return bool(text and text.has_stopped)

        def finish() -> None:
            if text:
                release(text.finish())
            if complaint and not answer.is_stopped:
                warnings.warn(complaint, DecodingWarning, stacklevel=5)

        answer = Answer(Constraints(self._settings, opening, limit), on_token)
        return answer, finish

    def _limit(self, length: int) -> tuple[int, str | None]:
        """The most tokens to add to so many, and what to say if they are reached."""
        limit, complaint = self._settings.most_tokens(length), None
        if limit is None:
            limit = _ANSWER if self._is_answer else _CONTINUATION
        if self._is_answer and self._settings.max_tokens is None:
            complaint = f"The answer was cut off at {limit} tokens. Allow more with --max-tokens."
        context = self._pipeline.context_length
        if context is None or length + limit <= context + 1:  # The last token is never read.
            return limit, complaint
        if length > context:
            raise InputError(f"The prompt has {length} tokens, and the model takes {context}.")
        return context + 1 - length, f"The text was cut off at the model's {context} positions."

    def _proposer(
        self, draft: Pipeline | PathLike, codec: Codec | None
    ) -> Callable[[Rows, list[int], int], Propose]:
        if self._settings.beams > 1:
            raise InputError("A draft speeds up one hypothesis. Give it with --beams 1.")
        backend = self._pipeline.decoders[0].backend
        if not isinstance(draft, Pipeline) and draft != LOOKUP:
            draft = load_pipeline(draft, backend)
        if isinstance(draft, Pipeline) and not draft.decoder.can_rewind:
            raise InputError("The draft has recurrent state, which cannot forget a wrong guess.")

        def propose(rows: Rows, prompt: list[int], vocabulary: int) -> Propose:
            if not (rows.decoder.can_rewind and reads_ahead(rows)):
                raise InputError(
                    "This decoder cannot verify a draft: it has recurrent state, or several tokens "
                    "in one step do not give what one at a time gives. Leave the draft out."
                )
            if not isinstance(draft, Pipeline):
                return PromptLookup(prompt)
            if codec and draft.codec and draft.codec.decode(prompt) != codec.decode(prompt):
                raise InputError(f"The draft {draft.folder.name} has another tokenizer.")
            return DraftModel(draft.start(draft.decoder, [prompt])[0], vocabulary)

        return propose


def _is_messages(prompt: Any) -> bool:
    return isinstance(prompt, list | tuple) and any(isinstance(item, Mapping) for item in prompt)


def _listed(prompt: str | Iterable[Any], *, is_session: bool) -> tuple[list[Any], bool]:
    """The prompts, and whether they were given as several."""
    if isinstance(prompt, str) or _is_messages(prompt) or not getattr(prompt, "ndim", 1):
        return [prompt], False
    items = list(prompt)
    if not items or not all(isinstance(x, Iterable) and getattr(x, "ndim", 1) for x in items):
        return [items], False
    # A session has always taken tokens of the shape [1, steps] for one prompt.
    return items, not (is_session and len(items) == 1 and not isinstance(items[0], str))


def _tokens(pipeline: Pipeline, codec: Codec | None, prompt: Any) -> list[int]:
    if codec and _is_messages(prompt):
        prompt = codec.encode_as_is(render_chat(pipeline.folder, prompt))
    elif codec and isinstance(prompt, str):
        prompt = codec.encode(prompt) or codec.opening
    elif codec:
        raise InputError("Give texts or tokens, not both. A chat takes texts or messages.")
    try:
        tokens = np.asarray(prompt)
    except ValueError:
        tokens = np.array([None])
    if not tokens.size:
        raise InputError("The prompt is empty, and the model needs a token to start from.")
    if tokens.dtype.kind not in "iu" or tokens.shape[-1:] != (tokens.size,) or tokens.min() < 0:
        raise InputError("A prompt is one text, or one sequence of integers that are 0 or more.")
    return [int(token) for token in tokens.flat]


def _with_stops(settings: Settings, stop: Any, codec: Codec | None, *, is_text: bool) -> Settings:
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop]
    texts = [item for item in stops if isinstance(item, str) and item]
    if texts and not is_text:
        raise InputError("A prompt of tokens is stopped by tokens, not by a text.")
    ends = settings.end_tokens or (codec.end_tokens if codec else ())
    ends = [*ends, *(item for item in stops if not isinstance(item, str))]
    return replace(settings, end_tokens=ends, stop_texts=[*settings.stop_texts, *texts])
