"""`onnxloom generate`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from executor.cli.options import (
    BackendOption,
    BackendSettingsOption,
    InputsOption,
    JsonOption,
    ModelArgument,
    PrecisionOption,
    SeedOption,
    SignatureOption,
    ThreadsOption,
    option,
    parse_pairs,
    parse_signature,
    parse_state,
)
from executor.cli.printing import print_json
from interchange.errors import InputError
from interchange.plain_text import inert


def command(
    model: ModelArgument,
    text: Annotated[
        str | None, typer.Argument(metavar="[PROMPT]", help="The text to go on from.")
    ] = None,
    prompt: Annotated[str | None, option("--prompt -p", "TEXT", "The same as PROMPT.")] = None,
    tokens: Annotated[
        str | None, option("--tokens", "1,2,3", "A prompt of tokens. The result is tokens too.")
    ] = None,
    tokenizer: Annotated[
        Path | None, option("--tokenizer", "FILE", "By default a tokenizer.json beside the model.")
    ] = None,
    max_tokens: Annotated[int, option("--max-tokens -n", "N", "The most tokens to add.")] = 64,
    temperature: Annotated[
        float | None, option("--temperature", "T", "Draw tokens; 0, the default, is greedy.")
    ] = None,
    top_k: Annotated[int | None, option("--top-k", "K", "Draw from the K likeliest.")] = None,
    top_p: Annotated[
        float | None, option("--top-p", "P", "Draw from the likeliest that add up to P.")
    ] = None,
    seed: SeedOption = None,
    stop_texts: Annotated[
        list[str] | None, option("--stop", "TEXT", "End before this text. Repeatable.")
    ] = None,
    stop_tokens: Annotated[
        list[int] | None, option("--stop-token", "ID", "End before this token. Repeatable.")
    ] = None,
    inputs: InputsOption = None,
    pairs: Annotated[
        list[str] | None, option("--state", "IN=OUT", "A state pair. Repeatable.")
    ] = None,
    backend: BackendOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    settings: BackendSettingsOption = None,
    meanings: SignatureOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a prompt with a decoder. Try: onnxloom generate example:characters"""
    from executor.data.reading import read_feeds
    from executor.sequences.generation import generate
    from executor.sequences.text import find_codec
    from executor.session import Session

    if sum(given is not None for given in (text, prompt, tokens)) > 1:
        raise InputError("Give one prompt: a text, or --tokens.")
    options = parse_pairs(settings, "--option")
    session = Session(
        model,
        backend,
        precision=precision,
        threads=threads,
        options=options,
        **parse_signature(meanings),
    )
    start: str | list[int] = _parse_tokens(tokens) if tokens is not None else text or prompt or ""
    if tokenizer is None and isinstance(start, str) and not find_codec(session, None):
        tokenizer = _tokenizer_near(model)
    shown = [start] if isinstance(start, str) and start else []

    def show(piece: str | int) -> None:
        # The prompt waits for the first piece, so that bad input prints only its error.
        _write("".join(shown) + (piece if isinstance(piece, str) else f"{piece} "))
        shown.clear()

    result = generate(
        session,
        start,
        read_feeds(inputs, session.inputs),
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        stop=[*(stop_texts or ()), *(stop_tokens or ())],
        tokenizer=tokenizer,
        state=parse_state(pairs),
        on_piece=None if as_json else show,
    )
    if as_json:
        print_json({"prompt": start, "text" if isinstance(start, str) else "tokens": result})
    else:
        show("\n")


def _write(text: str) -> None:
    sys.stdout.write("".join(c if c in "\n\t" else inert(c) for c in text))
    sys.stdout.flush()


def _parse_tokens(text: str) -> list[int]:
    words = re.split(r"[\s,]+", text.strip("[] \t\n,"))
    if not all(re.fullmatch(r"[0-9]{1,18}", word) for word in words):
        raise InputError(f"--tokens takes integers such as 464,3290, not {text!r}.")
    return list(map(int, words))


def _tokenizer_near(model: str) -> Path | None:
    """Hugging Face keeps it beside the model, or one folder up from `onnx/`."""
    folder = Path(model).absolute().parent
    places = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    return next((p / "tokenizer.json" for p in places if (p / "tokenizer.json").is_file()), None)
