"""From the arguments of `onnxloom stream` to a stream and its series, for one file or a folder."""

import os
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from executor.data.reading import input_name, read_feeds
from executor.feeds import describe_ports
from executor.jobs.job import Worker
from executor.sequences.pairing import data_input, find_pairs
from executor.sequences.series.api import deliver, stream_for
from executor.sequences.series.sources import STANDARD_INPUT, is_audio
from executor.sequences.stream import Stream
from executor.session import Session
from executor.shell import quoted
from interchange.errors import InputError


def split_arguments(
    session: Session, arguments: Sequence[str], named: Sequence[str]
) -> tuple[dict[str, str], dict[str, Any]]:
    """The series among some `-i` arguments, and the values of the others.

    The series are the audio and those that are `named`, or else the first file.
    """
    names = [port.name for port in session.inputs]
    values = {}
    for argument in arguments:
        name = input_name(argument, names)
        text = argument if name is None else argument[len(name) + 1 :]
        values[argument] = name or data_input(session), os.path.expanduser(text)  # noqa: PTH111
    chosen = [a for a, (name, text) in values.items() if name in named or is_audio(text)]
    if not chosen:
        files = [a for a, (_, text) in values.items() if _names_a_file(text)]
        chosen = sorted(files, key=lambda a: values[a][0] != data_input(session))[:1]
    if not chosen and len(values) == 1:
        chosen = [*values]  # Opening it says that there is no such file.
    series = dict(values[argument] for argument in chosen)
    if not series:
        raise InputError(
            "Give the series with -i NAME=FILE, or -i NAME=- for standard input. The model takes "
            f"{describe_ports(session.inputs)}."
        )
    if len(series) < len(chosen) or list(series.values()).count(STANDARD_INPUT) > 1:
        raise InputError("Give each input one series, and standard input to one of them at most.")
    return series, read_feeds([a for a in arguments if a not in chosen], session.inputs)


def _names_a_file(text: str) -> bool:
    return os.path.exists(text) or Path(text).suffix[1:2].isalpha()  # noqa: PTH110


def open_stream(
    session: Session,
    series: Sequence[str],
    given: Mapping[str, Any],
    state: Mapping[str, str | None] | None,
    tensors: Sequence[str] | None,
    context: int | None,
    framed: bool,
) -> tuple[Stream, dict[str, Any]]:
    """The stream, and those of the `given` values that are not its first state."""
    if state != {}:
        state = dict.fromkeys(series) | dict(state or {})
    stream = stream_for(session, state, context, outputs=tensors, framed=framed)
    if initial := {name: value for name, value in given.items() if name in stream.pairs}:
        pairs = find_pairs(stream.session, state or {})
        for name, output, reason in pairs:
            if name in initial and reason == "by shape":
                raise InputError(
                    f"The value of {name!r} could be a constant, or the first of a state. Say "
                    f"which with --state {quoted(f'{name}=')} or "
                    f"--state {quoted(f'{name}={output}')}."
                )
        stream = stream_for(
            stream.session, state, context, initial=initial, outputs=tensors, framed=framed
        )
    return stream, {name: value for name, value in given.items() if name not in initial}


def open_streamer(
    model: Path,
    *,
    prefix: str,
    shared: Mapping[str, Any],
    state: Mapping[str, str | None] | None,
    tensors: Sequence[str] | None,
    framing: Mapping[str, Any],
    framed: bool | None = None,
    **settings: Any,
) -> Worker:
    """A worker that streams a sample. `settings` are those of `Session`."""
    session = Session(model, **settings)
    name = prefix[:-1] or data_input(session)
    stream, feeds = open_stream(
        session, [name], shared, state, tensors, framing["context"], bool(framed)
    )

    def run(sample: Path, target: Path) -> dict[str, Any]:
        notes: list[str] = []
        options = {**framing, "note": notes.append}
        # The stream itself never steps, so each copy of it is a fresh one.
        count = deliver(copy(stream), {name: sample}, feeds, options, target, target.suffix[1:])[1]
        return {"samples": count, "notes": [n.removeprefix(f"{sample}: ") for n in notes]}

    return run
