"""Text to tokens and back, through a tokenizer.json or a model's own alphabet."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, cast

from executor.pipelines.folder import Folder, read_documents
from executor.session import Session
from interchange.errors import FileError, InputError
from interchange.extras import require
from interchange.files.content import read_text_file
from interchange.files.storage import read_errors
from interchange.signatures.streaming import read_declaration

_Step: TypeAlias = Callable[[int], str | None]
"""Gives the text that one more token completes, if any."""


@dataclass(frozen=True)
class Codec:
    encode: Callable[[str], list[int]]
    encode_as_is: Callable[[str], list[int]]
    """Adds no special token."""
    decode: Callable[[Sequence[int]], str]
    stream: Callable[[list[int]], _Step]
    """Starts to decode what follows some tokens."""
    end_tokens: tuple[int, ...] = ()
    opening: tuple[int, ...] = ()
    """What stands for an empty prompt: the end of an earlier text, or of a line."""


def find_codec(session: Session, tokenizer: Any) -> Codec | None:
    """The codec of a path, of a `tokenizers.Tokenizer`, or else of the model's alphabet."""
    if isinstance(tokenizer, str | os.PathLike):
        path = Path(tokenizer)
        with read_errors(path):
            path = path / "tokenizer.json" if path.is_dir() else path
        beside = Folder(str(path.parent), {}, read_documents(path.parent))
        return _of_tokenizer(_parse(read_text_file(path), path), _end_tokens(beside))
    if tokenizer is not None:
        tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
        tokenizer = _ready(tokenizer)
        if not hasattr(tokenizer, "token_to_id"):
            raise InputError(
                f"`tokenizer` is a path or a Tokenizer, not {type(tokenizer).__name__}."
            )
        return _of_tokenizer(tokenizer, ())
    declared = read_declaration(session.model)
    return _of_alphabet(declared.alphabet) if declared and declared.alphabet else None


def folder_codec(folder: Folder, vocabulary: int | None) -> Codec:
    """The codec of a folder whose model scores `vocabulary` tokens."""
    path = folder.path("tokenizer.json")
    tokenizer = _parse(folder.text("tokenizer.json", "text"), path)
    ends = _end_tokens(folder)
    if vocabulary and not folder.is_one_file:
        size = tokenizer.get_vocab_size(with_added_tokens=False)
        if size > vocabulary or any(
            size <= e < vocabulary and not tokenizer.id_to_token(e) for e in ends
        ):
            raise FileError(
                f"{path} is not the model's own: it has {size:,} tokens, and the model has "
                f"{vocabulary:,}. Copy the one of the model that was exported."
            )
        if not ends and (end := special_tokens(folder).get("eos_token")):
            ends = tuple({tokenizer.token_to_id(end)} - {None})
    return _of_tokenizer(tokenizer, ends)


def _end_tokens(folder: Folder) -> tuple[int, ...]:
    config, source = folder.generation()
    given = config.get("eos_token_id")
    ends = () if given is None else tuple(given) if isinstance(given, list) else (given,)
    if not all(isinstance(end, int) for end in ends):
        raise FileError(f"Cannot read the end token from {source}: it is {given!r}.")
    return ends


def special_tokens(folder: Folder) -> dict[str, str]:
    """The text of `bos_token`, `eos_token` and the like."""
    config = folder.config("special_tokens_map.json") | folder.config("tokenizer_config.json")
    named = {k: v.get("content") if isinstance(v, dict) else v for k, v in config.items()}
    return {k: v for k, v in named.items() if k.endswith("_token") and isinstance(v, str)}


def _parse(content: str, path: str | Path) -> Any:
    tokenizers = require("tokenizers", "text")
    try:
        tokenizer = tokenizers.Tokenizer.from_str(content)
    except Exception as error:  # The library raises plain Exceptions.
        raise FileError(f"{path} is not a valid tokenizer.json: {error}.") from None
    if hasattr(tokenizer, "no_padding"):
        tokenizer.no_padding()
        tokenizer.no_truncation()
    else:
        tokenizer.padding = tokenizer.truncation = None
    return _ready(tokenizer)


def _ready(tokenizer: Any) -> Any:
    """From tokenizers 1.0 on, a Tokenizer only describes one, and must be compiled to encode."""
    is_description = hasattr(tokenizer, "to_str") and not hasattr(tokenizer, "encode")
    return tokenizer.compile() if is_description else tokenizer


def _of_tokenizer(tokenizer: Any, end_tokens: tuple[int, ...]) -> Codec:
    def encode(text: str, *, special: bool = True) -> list[int]:
        if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
            raise InputError("The prompt holds bytes that are not UTF-8 text.")
        return list(tokenizer.encode(text, add_special_tokens=special).ids)

    def stream(earlier: list[int]) -> _Step:
        stream_type = require("tokenizers.decoders", "text").DecodeStream
        if hasattr(tokenizer, "decode_stream"):  # From 1.0 on, it is bound to its tokenizer.
            return cast(_Step, stream_type(tokenizer, earlier, skip_special_tokens=True).step)
        return partial(stream_type(earlier, skip_special_tokens=True).step, tokenizer)

    return Codec(
        encode, partial(encode, special=False), tokenizer.decode, stream, end_tokens, end_tokens[:1]
    )


def _of_alphabet(alphabet: str) -> Codec:
    def encode(text: str) -> list[int]:
        if unknown := [character for character in text if character not in alphabet]:
            raise InputError(f"The model has no character {unknown[0]!r}, only {alphabet!r}.")
        return list(map(alphabet.index, text))

    def decode(tokens: Sequence[int]) -> str:
        return "".join(alphabet[t] if 0 <= t < len(alphabet) else "\ufffd" for t in tokens)

    opening = (max(alphabet.find("\n"), 0),)
    return Codec(encode, encode, decode, lambda _: lambda token: decode([token]), opening=opening)


class TextStream:
    """The text that tokens add to a prompt, released once later tokens cannot change it."""

    def __init__(self, codec: Codec, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._codec, self._stops = codec, stops
        self._settled, self._open = list(prompt), list[int]()
        # A stream would take U+FFFD for half a character, and give the prompt's text again.
        while codec.decode(self._settled).endswith("\ufffd"):
            self._settled.pop()
        self._step = codec.stream(self._settled)
        self._held = ""
        self.has_stopped = False

    def add(self, token: int) -> str:
        self._open.append(token)
        try:
            text = self._step(token)
        except Exception:  # The library's plain error for a token that changes earlier text.
            text, self._step = self._open_text(), self._codec.stream(self._settled + self._open)
        if text is None:
            return ""
        self._settled += self._open
        self._open = []
        return self._release(self._held + text)

    def finish(self) -> str:
        """What is left: the start of a stop text, and U+FFFD for a character that is cut short."""
        text = "" if self.has_stopped else self._release(self._held + self._open_text())
        return text if self.has_stopped else text + self._held

    def _open_text(self) -> str:
        decode = self._codec.decode
        before, after = decode(self._settled), decode(self._settled + self._open)
        # One bad byte makes byte fallback give up on the whole characters before it. We keep them.
        return after[len(before) :] if after.startswith(before) else decode(self._open)

    def _release(self, text: str) -> str:
        if ends := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped = True
            return text[: min(ends)]
        starts = (i for i in range(len(text)) if any(s.startswith(text[i:]) for s in self._stops))
        safe = next(starts, len(text))
        self._held = text[safe:]
        return text[:safe]
