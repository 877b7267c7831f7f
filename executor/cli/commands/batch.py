"""`onnxloom batch`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from executor.cli.options import (
    BackendOption,
    BackendSettingsOption,
    InputsOption,
    ModelArgument,
    PrecisionOption,
    TensorsOption,
    ThreadsOption,
    option,
    parse_pairs,
)
from executor.cli.printing import note, print_json


def command(
    model: ModelArgument,
    samples: Annotated[
        Path,
        typer.Argument(
            metavar="SAMPLES",
            help="JSON lines with a sequence on each, or a folder of .npy, .npz or .csv files.",
        ),
    ],
    inputs: InputsOption = None,
    output: Annotated[
        Path | None, option("--output -o", "FOLDER", "Write an .npz for each sample.")
    ] = None,
    tensors: TensorsOption = None,
    batch_size: Annotated[int, option("--batch-size", "N", "The most samples in one run.", 1)] = 32,
    pad_value: Annotated[float, option("--pad-value", "X", "What sequences are padded with.")] = 0,
    backend: BackendOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    settings: BackendSettingsOption = None,
) -> None:
    """Run sequences of different lengths in padded batches, with each one's own results.

    Lengths and masks are filled in. The results are JSON lines, in the order given.
    """
    from executor.data.reading import read_feeds
    from executor.data.writing import write_results
    from executor.sequences.batching import run_batched
    from executor.sequences.samples import read_samples
    from executor.session import Session
    from interchange.files import atomic_folder

    options = parse_pairs(settings, "--option")
    session = Session(model, backend, precision=precision, threads=threads, options=options)
    named = read_samples(samples, session)

    def results() -> Iterator[tuple[str, dict[str, Any]]]:
        feeds = read_feeds(inputs, session.inputs)
        chosen: dict[str, Any] = {"outputs": tensors or None, "pad_value": pad_value}
        found = run_batched(session, named.values(), feeds, batch_size=batch_size, **chosen)
        return zip(named, found, strict=True)

    if output is None:
        for name, result in results():
            print_json({"sample": name, "outputs": result})
        return
    with atomic_folder(output) as folder:
        for name, result in results():
            write_results(result, folder / f"{name}.npz")
    note(f"Wrote {len(named):,} file{'s' * (len(named) > 1)} to {output}")
