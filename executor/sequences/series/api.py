"""Runs series through a stream, and delivers the results."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from executor.data.folders import is_same_place
from executor.data.plots import check_plot_path
from executor.sequences.series.plotting import plot_results
from executor.sequences.series.rows import Rows
from executor.sequences.series.running import SeriesRun
from executor.sequences.series.sinks import Lines, Spool, format_of
from executor.sequences.stream import Stream
from executor.session import Session
from interchange.arguments import typechecked
from interchange.errors import FileError
from interchange.files.storage import PathLike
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
) -> dict[str, Array]:
    """Streams audio or other series through a model, in constant memory.

    Each result has a row for each frame, or for each sample if it follows time, and no axes of
    size 1. What was done to the samples is logged to the `onnxloom` logger, at level INFO.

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
    """
    if isinstance(stream, Session):
        data = {port.name: None for port in stream.inputs if port.name in series}
        stream = Stream(stream, data or None)
    options = {"window": window, "context": context, "rate": rate, "last": last, "raw": raw}
    format = None if output is None else format_of(output)
    return deliver(stream, series, feeds or {}, options, output, format, plot)[0]


def deliver(
    stream: Stream,
    series: Mapping[str, Any],
    feeds: Mapping[str, Any],
    options: Mapping[str, Any],
    output: PathLike | None,
    format: str | None,
    plot: PathLike | None = None,
    on_rows: Callable[[Rows], object] = lambda rows: None,
) -> tuple[dict[str, Array], int]:
    """The results if there is no `format`, and the number of samples that they stand for.

    Lines without an `output` go to standard output.
    """
    target = None if output is None else Path(output)
    picture = None if plot is None else check_plot_path(plot)
    _check_distinct(series, target)
    is_live = any(isinstance(source, str) and source == "-" for source in series.values())
    with ExitStack() as stack:
        run = SeriesRun(stream, series, feeds, stack, **options)
        has_lines = format in ("csv", "jsonl")
        sinks = [on_rows]
        if format and has_lines:
            sinks.append(Lines(target, format, run.rate, stack, is_live=is_live))
        spool = Spool(run.no_rows, stack, target.parent if target and not has_lines else None)
        sinks += [spool] if picture or not has_lines else []
        samples = 0

        def finish() -> None:
            if target is not None and not has_lines:
                spool.write(target)
            if picture is not None:
                plot_results(spool.arrays(), picture, samples, run.rate)

        try:
            for rows in run:
                for sink in sinks:
                    sink(rows)
                samples = rows.end
        except KeyboardInterrupt:
            if samples and is_live:
                finish()  # That is how a live recording ends.
            raise
        finish()
        return {} if format else spool.arrays(mapped=False), samples


def _check_distinct(series: Mapping[str, Any], target: Path | None) -> None:
    paths = [source for source in series.values() if isinstance(source, str | Path)]
    if target and target.exists() and any(is_same_place(path, target) for path in paths):
        raise FileError(f"{target} is an input, so it cannot take the results. Name another file.")
