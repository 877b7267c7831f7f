"""Text to tokens and back, through a tokenizer.json or a model's own alphabet."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, cast

from executor.session import Session
from interchange.errors import FileError, InputError
from interchange.extras import require
from interchange.files.storage import opened, read_errors
from interchange.signatures.streaming import read_declaration

_Step: TypeAlias = Callable[[int], str | None]
"""Gives the text that one more token completes, if any."""


@dataclass(frozen=True)
class Codec:
    encode: Callable[[str], list[int]]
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
        return _of_tokenizer(_load(path), _end_tokens(path.parent))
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


def _load(path: Path) -> Any:
    tokenizers = require("tokenizers", "text")
    with opened(path) as file:
        content = file.read()
    try:
        tokenizer = tokenizers.Tokenizer.from_str(content.decode("utf-8-sig"))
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


def _end_tokens(folder: Path) -> tuple[int, ...]:
    """The tokens that end a text, which Hugging Face keeps beside the tokenizer."""
    for path in (folder / "generation_config.json", folder / "config.json"):
        if path.is_file():
            try:
                ends = json.loads(path.read_bytes()).get("eos_token_id")
                if ends is not None:
                    return tuple(map(int, ends if isinstance(ends, list) else [ends]))
            except (OSError, ValueError, TypeError, AttributeError) as error:
                raise FileError(f"Cannot read the end token from {path}: {error}.") from None
    return ()


def _of_tokenizer(tokenizer: Any, end_tokens: tuple[int, ...]) -> Codec:
    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text).ids)

    def stream(earlier: list[int]) -> _Step:
        stream_type = require("tokenizers.decoders", "text").DecodeStream
        if hasattr(tokenizer, "decode_stream"):  # From 1.0 on, it is bound to its tokenizer.
            return cast(_Step, stream_type(tokenizer, earlier, skip_special_tokens=True).step)
        return partial(stream_type(earlier, skip_special_tokens=True).step, tokenizer)

    return Codec(encode, tokenizer.decode, stream, end_tokens, end_tokens[:1])


def _of_alphabet(alphabet: str) -> Codec:
    def encode(text: str) -> list[int]:
        if unknown := [character for character in text if character not in alphabet]:
            raise InputError(f"The model has no character {unknown[0]!r}, only {alphabet!r}.")
        return list(map(alphabet.index, text))

    def decode(tokens: Sequence[int]) -> str:
        return "".join(alphabet[t] if 0 <= t < len(alphabet) else "\ufffd" for t in tokens)

    opening = (max(alphabet.find("\n"), 0),)
    return Codec(encode, decode, lambda _: lambda token: decode([token]), opening=opening)


class Transcript:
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
