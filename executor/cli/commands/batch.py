"""`onnxloom batch`."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from executor.cli.options import (
    BackendOption,
    BackendSettingsOption,
    ImageOption,
    InputsOption,
    ModelArgument,
    PrecisionOption,
    RateOption,
    SignatureOption,
    TensorsOption,
    ThreadsOption,
    option,
    parse_media,
    parse_pairs,
    parse_signature,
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
    image: ImageOption = None,
    rate: RateOption = None,
    meanings: SignatureOption = None,
) -> None:
    """Run sequences of different lengths in padded batches, with each one's own results.

    Lengths and masks are filled in. The results are JSON lines, in the order given.
    """
    from executor.data.media import Media
    from executor.data.reading import read_feeds
    from executor.data.samples import read_samples
    from executor.data.writing import write_results
    from executor.sequences.batching import batched_results
    from executor.sequences.pairing import data_input
    from executor.session import Session
    from interchange.files import atomic_folder

    options = parse_pairs(settings, "--option")
    session = Session(
        model,
        backend,
        precision=precision,
        threads=threads,
        options=options,
        **parse_signature(meanings),
    )
    main = {port.name: port for port in session.inputs}[data_input(session)]
    media = Media(**parse_media(image, rate), note=note, model=session.model)
    names: deque[str] = deque()

    def noting_names() -> Iterator[Any]:
        for name, sample in read_samples(samples, main, media):
            names.append(name)
            yield sample

    feeds = read_feeds(inputs, session.inputs, media)
    results = batched_results(
        session, noting_names(), feeds, batch_size, tensors or None, pad_value
    )
    if output is None:
        for result in results:
            print_json({"sample": names.popleft(), "outputs": result})
        return
    with atomic_folder(output) as folder:
        for count, result in enumerate(results, 1):  # noqa: B007
            write_results(result, folder / f"{names.popleft()}.npz")
    note(f"Wrote {count:,} file{'s' * (count > 1)} to {output}")
