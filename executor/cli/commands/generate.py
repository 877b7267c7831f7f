"""`onnxloom generate`."""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from executor.cli.options import (
    BackendOption,
    BackendSettingsOption,
    BeamsOption,
    InputsOption,
    JsonOption,
    PrecisionOption,
    SeedOption,
    SignatureOption,
    ThreadsOption,
    VariantOption,
    option,
    parse_pairs,
    parse_signature,
    parse_state,
)
from executor.cli.printing import print_json, write
from interchange.errors import InputError


def command(
    model: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER", help="An exported folder, a Hugging Face repository, or one model."
        ),
    ],
    texts: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT]...", help="Several share a batch.")
    ] = None,
    chat: Annotated[
        bool,
        typer.Option("--chat", help="Use the chat template. With no PROMPT, each line is a turn."),
    ] = False,
    system: Annotated[str | None, option("--system", "TEXT", "A chat's system message.")] = None,
    variant: VariantOption = None,
    prompt: Annotated[str | None, option("--prompt -p", "TEXT", "The same as PROMPT.")] = None,
    tokens: Annotated[
        str | None, option("--tokens", "1,2,3", "A prompt of tokens. The result is tokens too.")
    ] = None,
    tokenizer: Annotated[
        Path | None, option("--tokenizer", "FILE", "By default a tokenizer.json beside the model.")
    ] = None,
    max_tokens: Annotated[
        int | None, option("--max-tokens -n", "N", "The most to add: 64, or 512 for an answer.")
    ] = None,
    min_tokens: Annotated[int | None, option("--min-tokens", "N", "The fewest to add.")] = None,
    beams: BeamsOption = None,
    length_penalty: Annotated[
        float | None, option("--length-penalty", "X", "More favours longer hypotheses.")
    ] = None,
    temperature: Annotated[
        float | None, option("--temperature", "T", "Draw tokens; 0 is greedy.")
    ] = None,
    top_k: Annotated[int | None, option("--top-k", "K", "Draw from the K likeliest.")] = None,
    top_p: Annotated[
        float | None, option("--top-p", "P", "Draw from the likeliest that add up to P.")
    ] = None,
    min_p: Annotated[
        float | None, option("--min-p", "P", "Draw from those with P of the best one's chance.")
    ] = None,
    seed: SeedOption = None,
    repetition_penalty: Annotated[
        float | None, option("--repetition-penalty", "X", "Above 1 lowers tokens that occurred.")
    ] = None,
    no_repeat_ngram: Annotated[
        int | None, option("--no-repeat-ngram", "N", "No run of N tokens occurs twice.")
    ] = None,
    suppressed: Annotated[
        list[int] | None, option("--suppress-token", "ID", "Never choose this. Repeatable.")
    ] = None,
    forced: Annotated[
        list[int] | None, option("--force-token", "ID", "Start with this. Repeatable.")
    ] = None,
    draft: Annotated[
        str | None,
        option("--draft", "FOLDER", "A smaller model that proposes tokens, or `prompt` to copy."),
    ] = None,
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
    """Continue or answer a prompt. Try: onnxloom generate example:characters

    A setting that is left out is as the folder declares it. Otherwise decoding is greedy.
    """
    from executor.data.reading import read_feeds
    from executor.pipelines.chat import Chat
    from executor.pipelines.generation import LOOKUP, generate
    from executor.pipelines.pipeline import load_pipeline

    if sum(given is not None for given in (texts or None, prompt, tokens)) > 1:
        raise InputError("Give one prompt: a text, or --tokens.")
    options = parse_pairs(settings, "--option")
    open_folder = partial(
        load_pipeline, backend=backend, precision=precision, threads=threads, options=options
    )
    pipeline = open_folder(model, variant=variant)
    ports = {port.name: port for session in pipeline.decoders for port in session.inputs}
    arguments: dict[str, Any] = {
        "feeds": read_feeds(inputs, list(ports.values())),
        "max_tokens": max_tokens,
        "min_tokens": min_tokens,
        "beams": beams,
        "length_penalty": length_penalty,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "min_p": min_p,
        "seed": seed,
        "repetition_penalty": repetition_penalty,
        "no_repeat_ngram": no_repeat_ngram,
        "suppress_tokens": suppressed,
        "forced_tokens": forced,
        "stop": [*(stop_texts or ()), *(stop_tokens or ())],
        "draft": draft if draft in (None, LOOKUP) else open_folder(str(draft)),
        "tokenizer": tokenizer,
        "state": parse_state(pairs),
        **parse_signature(meanings),
    }
    texts = texts or ([] if prompt is None else [prompt])
    is_chat = chat or system is not None
    if is_chat and tokens is not None:
        raise InputError("A chat takes text, not --tokens.")
    if len(texts) > 1:
        opening = [] if system is None else [{"role": "system", "content": system}]
        prompts = [[*opening, {"role": "user", "content": t}] for t in texts] if is_chat else texts
        results = generate(pipeline, prompts, **arguments)
        if as_json:
            print_json({"prompts": texts, "texts": results})
        for text, result in zip(texts, () if as_json else results, strict=False):
            write(f"{'' if is_chat or pipeline.encoder else text}{result}\n")
    elif is_chat:
        conversation = Chat(pipeline, system)
        for text in texts or _typed_lines():
            _show(partial(conversation.say, text, **arguments), text, False, as_json)
    else:
        start = _parse_tokens(tokens) if tokens is not None else "".join(texts)
        _show(partial(generate, pipeline, start, **arguments), start, not pipeline.encoder, as_json)


def _show(run: Callable[..., Any], prompt: str | list[int], echoes: bool, as_json: bool) -> None:
    if as_json:
        print_json({"prompt": prompt, "text" if isinstance(prompt, str) else "tokens": run()})
        return
    shown = [prompt] if echoes and isinstance(prompt, str) else []

    def show(piece: str | int) -> None:
        # The prompt waits for the first piece, so that bad input prints only its error.
        write("".join(shown) + (piece if isinstance(piece, str) else f"{piece} "))
        shown.clear()

    run(on_piece=show)
    show("\n")


def _typed_lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


def _parse_tokens(text: str) -> list[int]:
    words = re.split(r"[\s,]+", text.strip("[] \t\n,"))
    if not all(re.fullmatch(r"[0-9]{1,18}", word) for word in words):
        raise InputError(f"--tokens takes integers such as 464,3290, not {text!r}.")
    return list(map(int, words))
