"""`onnxloom bench`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from executor.cli.options import (
    BackendSettingsOption,
    BackendsOption,
    InputsOption,
    JsonOption,
    ModelArgument,
    PrecisionOption,
    SeedOption,
    SizesOption,
    ThreadsOption,
    option,
    parse_pairs,
    parse_sizes,
)
from executor.cli.printing import echo, note, print_error, print_json, print_table
from executor.cli.process import Status
from executor.cli.timings import print_profile
from interchange.errors import InputError
from interchange.limits import describe_bytes
from interchange.plain_text import inert

if TYPE_CHECKING:
    from executor.benchmarking import Measurement


def command(
    model: ModelArgument,
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A second model, for the same inputs.")
    ] = None,
    inputs: InputsOption = None,
    backends: BackendsOption = None,
    sizes: SizesOption = None,
    seconds: Annotated[float, option("--seconds", "S", "How long to time each.")] = 2.0,
    profile: Annotated[
        bool, typer.Option("--profile", help="Rank nodes, by the backend's own profiler.")
    ] = False,
    seed: SeedOption = None,
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    settings: BackendSettingsOption = None,
    as_json: JsonOption = False,
) -> int:
    """Time a model, or two in turns: warm latency, throughput, load time and peak memory.

    Inputs that are not given are derived from the graph, at small sizes unless --size says.
    """
    from executor.benchmarking import bench
    from executor.data.reading import read_feeds
    from executor.ports import Port
    from executor.validation.comparison import chosen_backends
    from executor.validation.inputs import generate_feeds
    from executor.validation.inputs.values import describe_feed
    from interchange.files import load

    if not 0 < seconds < float("inf"):
        raise InputError(f"--seconds must be above 0, not {seconds}.")
    first = load(model)
    given = read_feeds(inputs, [*map(Port.of, first.graph.inputs)])
    is_complete = all(v.name in given or v.is_initializer() for v in first.graph.inputs)
    feeds = given
    if not is_complete:
        feeds = generate_feeds(first, given=given, sizes=parse_sizes(sizes), seed=seed or 0)
    elif sizes:
        raise InputError("--size is for inputs that are derived, but -i gives all of them.")
    described = {name: describe_feed(feed).split(" ")[0] for name, feed in feeds.items()}
    note(f"Inputs: {', '.join(f'{name} {text}' for name, text in described.items())}")
    setup = {
        "precision": precision,
        "threads": threads,
        "options": parse_pairs(settings, "--option"),
    }
    models = [(name, feeds) for name in filter(None, (model, other))]
    results = bench(
        models, chosen_backends(backends or "cpu"), setup, seconds=seconds, profiled=profile
    )
    if as_json:
        print_json({"inputs": described, "results": list(map(asdict, results))})
    else:
        _print(results)
    for failed in (result for result in results if result.error):
        print_error(f"{failed.model} on {failed.backend}: {failed.error}")
    return Status.BAD_INPUT if any(result.error for result in results) else Status.SUCCESS


def _print(results: Sequence["Measurement"]) -> None:
    timed = [result for result in results if result.median]
    numbers = ["Median ms", "95% ms", "Runs/s", "Load ms", "Peak memory", "Ratio"]
    rows = [
        (
            *(each.model, each.backend),
            *(f"{(time or 0) * 1e3:,.3f}" for time in (each.median, each.percentile_95)),
            f"{each.runs_per_second:,.1f}",
            f"{(each.load or 0) * 1e3:,.0f}",
            "" if each.peak_bytes is None else describe_bytes(each.peak_bytes),
            f"{(each.median or 0) / (timed[0].median or 1):.2f}",
        )
        for each in timed
    ]
    if rows:
        print_table(["Model", "Backend", *numbers], rows, right=numbers)
    for each in timed:
        if each.profile:
            echo(f"\n{inert(each.model)} on {inert(each.backend)}", "bold")
            print_profile(each.profile)
