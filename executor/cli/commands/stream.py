"""`onnxloom stream`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from executor.cli import folders
from executor.cli.folders import ClusterOption, JobsOption
from executor.cli.options import (
    MODEL_FILE,
    BackendOption,
    BackendSettingsOption,
    ModelArgument,
    OutputOption,
    PrecisionOption,
    SeedOption,
    SignatureOption,
    TensorsOption,
    ThreadsOption,
    option,
    parse_pairs,
    parse_signature,
    parse_state,
)
from executor.cli.printing import note
from executor.terminal import progress
from interchange.errors import InputError

Names = list[str] | None


def command(
    model: ModelArgument,
    inputs: Annotated[
        Names,
        option(
            "--input -i",
            "NAME=VALUE",
            "The series: audio, .npy, CSV, - for PCM on standard input, or a folder of files. "
            "Also a constant, or a first state. Repeatable.",
        ),
    ] = None,
    series: Annotated[
        Names, option("--series", "NAME", "An input whose file is a series. Repeatable.")
    ] = None,
    window: Annotated[int | None, option("--window", "N", "New samples in a frame.", 1)] = None,
    context: Annotated[
        int | None, option("--context", "N", "Earlier samples before them.", 0)
    ] = None,
    rate: Annotated[
        int | None, option("--rate", "HZ", "The model's rate, to resample audio to.", 1)
    ] = None,
    last: Annotated[
        str | None, option("--last", "HOW", "A partial last frame: pad, short, drop or keep.")
    ] = None,
    raw: Annotated[
        str | None, option("--raw", "FORMAT:HZ:CHANNELS", "Raw PCM, such as s16le:16000:1.")
    ] = None,
    pairs: Annotated[
        Names, option("--state", "IN=OUT", "A state pair, or IN= for no state. Repeatable.")
    ] = None,
    no_state: Annotated[bool, typer.Option("--no-state", help="Treat each frame alone.")] = False,
    framed: Annotated[
        bool, typer.Option("--framed", help="Carry the state, but do not convert or check.")
    ] = False,
    save_model: Annotated[
        Path | None, option("--save-model", MODEL_FILE, "Keep the model in its streaming form.")
    ] = None,
    restore: Annotated[
        Path | None, option("--restore-state", "FILE", "Go on from a saved state.")
    ] = None,
    save: Annotated[
        Path | None, option("--save-state", "FILE", "Save the state, with any partial frame.")
    ] = None,
    tensors: TensorsOption = None,
    output: OutputOption = None,
    format: Annotated[
        str | None, option("--format", "NAME", "npz, csv or jsonl, for a folder of results.")
    ] = None,
    plot: Annotated[Path | None, option("--plot", "FILE", "Draw the results.")] = None,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    backend: BackendOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    seed: SeedOption = None,
    settings: BackendSettingsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON lines, not CSV.")] = False,
    meanings: SignatureOption = None,
) -> int | None:
    """Run a model over audio or another series, frame by frame, carrying its state.

    A model of whole series is converted to give the same results, or refused.
    The results go to an .npz, .csv or .jsonl file, or as CSV to standard output.
    """
    from executor.sequences.series import arguments, sinks
    from executor.sequences.series.api import deliver
    from executor.session import Session
    from interchange.files import save as write_model

    if no_state and pairs:
        raise InputError("Give --state or --no-state, not both.")
    if format not in (None, *sinks.FORMATS):
        raise InputError(f"--format is npz, csv or jsonl, not {format!r}.")
    state = {} if no_state else parse_state(pairs)
    last = last or ("keep" if save else None)
    framing = {"window": window, "context": context, "rate": rate, "last": last, "raw": raw}
    opening: dict[str, Any] = {"backend": backend, "precision": precision, "seed": seed}
    opening |= {"options": parse_pairs(settings, "--option"), **parse_signature(meanings)}

    if samples := folders.find_samples(inputs, jobs, cluster):
        single = {"--plot": plot, "--save-state": save, "--restore-state": restore}
        folders.refuse_with_folder(single | {"--series": series, "--save-model": save_model})
        task = partial(
            arguments.open_streamer,
            prefix=samples.prefix,
            shared=folders.shared_feeds(model, samples),
            state=state,
            tensors=tensors or None,
            framing=framing,
            framed=framed or None,
            **opening,
        )
        job = folders.job_for(
            "stream", task, [model], samples, output, f".{format or 'npz'}", threads
        )
        return folders.run_folder(job, jobs, cluster, as_json=as_json)

    format = _single_format(output, format, as_json)
    session = Session(model, threads=threads, **opening)
    files, given = arguments.split_arguments(session, inputs or [], series or [])
    stream, feeds = arguments.open_stream(
        session, list(files), given, state, tensors or None, context, framed
    )
    if stream.session.model is not session.model:
        note(
            "The model looks across time, so it was rewritten to keep what it needs as state."
            if stream.timing
            else "The model hides its recurrent state, so it was rewritten to expose it."
        )
    note(f"State: {stream}")
    if restore is not None:
        stream.restore(restore)

    def finish(count: int) -> None:
        if save is not None:
            stream.save(save)
        if save_model is not None:
            write_model(stream.session.model, save_model)
        paths = (output, plot, save, save_model)
        if written := [str(path) for path in paths if path and path.exists()]:
            note(f"Ran {count:,} samples. Wrote {', '.join(written)}")

    # A bar would get in the way of results on the same terminal.
    with progress("Steps", hidden=output is None) as show:
        options = {**framing, "note": note}
        deliver(stream, files, feeds, options, output, format, plot, lambda _: show(), finish)
    return None


def _single_format(output: Path | None, format: str | None, as_json: bool) -> str:
    from executor.sequences.series.sinks import format_of

    named = format_of(output) if output else format or ("jsonl" if as_json else "csv")
    if format not in (None, named) or (named == "npz" and output is None):
        raise InputError(f"For --format {format}, give -o a file that ends with .{format}.")
    return named
