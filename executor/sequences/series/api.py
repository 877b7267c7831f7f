"""Runs series through a stream, and delivers the results."""

import os
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from executor.data.folders import is_same_place
from executor.data.plots import check_plot_path
from executor.interruption import Interruption
from executor.sequences.series.plotting import plot_results
from executor.sequences.series.rows import Rows
from executor.sequences.series.running import SeriesRun
from executor.sequences.series.sinks import Lines, Spool, format_of
from executor.sequences.stream import Stream
from executor.session import Session
from interchange.arguments import check_integers, typechecked
from interchange.errors import FileError, InputError, ModelError
from interchange.files.storage import PathLike
from interchange.signatures import Overrides
from interchange.tensors import Array


@typechecked
def run_series(
    stream: Stream | Session,
    series: Mapping[str, Any],
    feeds: Mapping[str, Any] | None = None,
    *,
    window: int | None = None,
    context: int | None = None,
    rate: int | None = None,
    last: str | None = None,
    raw: str | None = None,
    output: PathLike | None = None,
    plot: PathLike | None = None,
    signature: Overrides | None = None,
) -> dict[str, Array]:
    """Streams audio or other series through a model, in constant memory.

    Each result has a row for each frame, or for each sample if it follows time, and no axes of
    size 1. A delay is trimmed and the end is flushed. What was done to the samples is logged to the
    `onnxloom` logger, at level INFO.

    Args:
        stream: A `Stream`, which goes on from its state, or a `Session`, which starts afresh.
        series: For each input that takes a series: an audio, .npy or CSV file, or an array.
        feeds: The inputs that are the same at every step.
        window: The new samples of a frame. It and the next two default to what the model declares.
        context: The earlier samples that come before them.
        rate: The model's sample rate, to which audio is resampled.
        last: What becomes of a partial last frame: `pad`, `short`, `drop`, or `keep` for the
            next call.
        raw: The layout of audio without a header, such as `s16le:16000:1`.
        output: An .npz, .csv or .jsonl file that gets the results. None are then returned.
        plot: A .png, .svg or .pdf file that gets a picture of them.
        signature: What some inputs mean, as for `interchange.signature`.
    """
    if isinstance(stream, Session):
        data = {port.name: None for port in stream.inputs if port.name in series}
        stream = stream_for(stream.with_signature(signature), data or None, context)
    elif signature is not None:
        raise InputError("A stream is past taking a signature. Give that to `Stream`.")
    options = {"window": window, "context": context, "rate": rate, "last": last, "raw": raw}
    format = None if output is None else format_of(output)
    return deliver(stream, series, feeds or {}, options, output, format, plot)[0]


def stream_for(
    session: Session, state: Mapping[str, str | None] | None, context: int | None, **settings: Any
) -> Stream:
    """A `context` says that the model is meant for frames, unless it is shown to be too short."""
    if context is None or settings.get("framed"):
        return Stream(session, state, **settings)
    check_integers(0, context=context)
    with suppress(ModelError):
        if timing := (stream := Stream(session, state, **settings)).timing:
            field = timing.receptive_field
            if field is None or field - timing.stride > context or timing.length_input:
                return stream
    settings["framed"] = True
    return Stream(session, state, **settings)


def deliver(
    stream: Stream,
    series: Mapping[str, Any],
    feeds: Mapping[str, Any],
    options: Mapping[str, Any],
    output: PathLike | None,
    format: str | None,
    plot: PathLike | None = None,
    on_rows: Callable[[Rows], object] = lambda rows: None,
    on_end: Callable[[int], object] = lambda samples: None,
) -> tuple[dict[str, Array], int]:
    """The results if there is no `format`, and the number of samples that they stand for.

    Lines without an `output` go to standard output. `on_end` is called once the results are
    whole. A signal is how a live series ends, so it is raised only after that.
    """
    target = None if output is None else Path(output)
    picture = None if plot is None else check_plot_path(plot)
    _check_distinct(series, target)
    is_live, has_lines = any(map(_is_live, series.values())), format in ("csv", "jsonl")
    interruption, samples = Interruption(), 0
    with stream.lock, ExitStack() as sources, ExitStack() as stack:
        run = SeriesRun(stream, series, feeds, sources, interruption, **options)
        opened = sources.pop_all()
        stack.callback(opened.close)
        steps = stack.enter_context(closing(_reading(run, opened)))
        if is_live:
            stack.enter_context(interruption)
        with ExitStack() as files:
            sinks = [on_rows]
            if format and has_lines:
                sinks.append(Lines(target, format, run.rate, files, is_live=is_live))
            spool = Spool(run.no_rows, files, target if not has_lines else None)
            sinks += [spool] if picture or not has_lines else []
            for rows in steps:
                for sink in sinks:
                    try:
                        sink(rows)
                    except BrokenPipeError:
                        if not interruption.pending:  # Ctrl-C ends a pipeline's reader too.
                            raise
                samples = rows.end
            if samples or not interruption.pending:
                if target is not None and not has_lines:
                    spool.write(target)
                if picture is not None:
                    plot_results(spool.arrays(), picture, samples, run.rate)
            results = {} if format else spool.arrays(mapped=False)
        on_end(samples)
    return results, samples


def _reading(run: SeriesRun, sources: ExitStack) -> Generator[Rows, None, None]:
    """The sources see only what fails in here, so that they never take the blame for a write."""
    with sources:
        yield from run


def _is_live(source: object) -> bool:
    """Standard input, a pipe or a device: what has been read from it cannot be read again."""
    return isinstance(source, str | Path) and (source == "-" or not os.path.isfile(source))  # noqa: PTH113


def _check_distinct(series: Mapping[str, Any], target: Path | None) -> None:
    paths = [source for source in series.values() if isinstance(source, str | Path)]
    if target and target.exists() and any(is_same_place(path, target) for path in paths):
        raise FileError(f"{target} is an input, so it cannot take the results. Name another file.")
