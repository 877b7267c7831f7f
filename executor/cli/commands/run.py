"""`onnxloom run`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from executor.cli import folders
from executor.cli.options import (
    BackendSettingsOption,
    ImageOption,
    InputsOption,
    JsonOption,
    ModelArgument,
    OutputOption,
    PrecisionOption,
    RateOption,
    SeedOption,
    SignatureOption,
    TensorsOption,
    ThreadsOption,
    parse_media,
    parse_pairs,
    parse_signature,
)
from executor.cli.printing import echo, note, print_json, print_table
from interchange.errors import InputError, listing

if TYPE_CHECKING:
    from executor.data.media import Media
    from executor.profiling import Profile
    from executor.session import Session

_SLOWEST = 12


def command(
    model: ModelArgument,
    inputs: InputsOption = None,
    backend: Annotated[
        str | None,
        typer.Option(
            "--backend",
            "-b",
            metavar="NAME",
            help="cpu (the default), reference, cuda, cuda:N, openvino, or another of "
            "`onnxloom backends`.",
        ),
    ] = None,
    output: OutputOption = None,
    tensors: TensorsOption = None,
    random: Annotated[
        bool, typer.Option("--random", help="Generate the inputs that are not given.")
    ] = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Time operators and nodes, on the reference backend.")
    ] = False,
    ignore_names: Annotated[
        bool,
        typer.Option("--ignore-dimension-names", help="Let dimensions of one name differ in size."),
    ] = False,
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    seed: SeedOption = None,
    settings: BackendSettingsOption = None,
    jobs: folders.JobsOption = 1,
    cluster: folders.ClusterOption = None,
    image: ImageOption = None,
    rate: RateOption = None,
    meanings: SignatureOption = None,
    as_json: JsonOption = False,
) -> int | None:
    """Run a model, and show its outputs or write them (.npz, .npy, .pb, .json, .csv, .wav).

    With a folder of samples for -i, each sample's outputs go to the folder that -o names.
    """
    from executor.data.media import Media
    from executor.data.writing import check_results_path, write_results
    from executor.profiling import profile as profile_run
    from executor.session import Session

    setup: dict[str, Any] = {
        "backend": backend or ("reference" if profile else "cpu"),
        "precision": precision,
        "seed": seed,
        "options": parse_pairs(settings, "--option"),
        "match_dimensions": not ignore_names,
        **parse_signature(meanings),
    }
    preparation = parse_media(image, rate)
    if samples := folders.find_samples(inputs, jobs, cluster):
        from executor.jobs.running import open_runner

        folders.refuse_with_folder({"--random": random, "--profile": profile})
        shared = folders.shared_feeds(model, samples)
        setup |= {"media": preparation} if preparation else {}
        task = partial(
            open_runner, prefix=samples.prefix, shared=shared, tensors=tensors or None, **setup
        )
        job = folders.job_for("run", task, [model], samples, output, ".npz", threads)
        return folders.run_folder(job, jobs, cluster, as_json=as_json)

    if output is not None:
        check_results_path(output)
    session = Session(model, threads=threads, **setup)
    media = Media(**preparation, note=note, model=session.model)
    feeds = _feeds(session, inputs, media, random, seed)
    timings = profile_run(session, feeds) if profile else None
    results = session.run(feeds, tensors or None)
    if output is not None:
        write_results(results, output, media.stated_rate)
    if as_json:
        _print_document(session, results, timings)
    else:
        _print_report(results, timings, output)
    return None


def _feeds(
    session: "Session", arguments: list[str] | None, media: "Media", random: bool, seed: int | None
) -> dict[str, Any]:
    from executor.cli.values import describe_value
    from executor.data.markers import with_markers
    from executor.data.reading import read_feeds
    from executor.feeds import describe_ports

    given = read_feeds(arguments, session.inputs, media)
    feeds = with_markers(session, given, media.rate)
    if added := [name for name in feeds if name not in given]:
        note(f"Filled in {listing(added)}, for a sample without padding.")
    missing = [port for port in session.inputs if port.is_required and port.name not in feeds]
    if missing and not random:
        raise InputError(
            f"The model needs {describe_ports(missing)}. Give each with -i NAME=FILE or "
            "-i NAME=LITERAL, all with -i FEEDS.npz, or add --random to generate them."
        )
    if missing:
        from executor.validation.inputs import generate_feeds

        feeds = generate_feeds(
            session.model, given=feeds, seed=seed or 0, signature=session.signature.given
        )
        generated = ", ".join(f"{p.name!r} {describe_value(feeds[p.name])}" for p in missing)
        note(f"Generated with seed {seed or 0}: {generated}")
    return feeds


def _print_document(
    session: "Session", results: Mapping[str, Any], timings: "Profile | None"
) -> None:
    from executor.data.writing import as_objects

    document = {"backend": session.describe(), "outputs": as_objects(results)}
    print_json(document | ({"profile": timings} if timings else {}))


def _print_report(
    results: Mapping[str, Any], timings: "Profile | None", output: Path | None
) -> None:
    from executor.cli.values import print_values

    print_values(results)
    if timings is not None:
        _print_profile(timings)
    if output is not None:
        note(f"Wrote {output}")


def _print_profile(profile: "Profile") -> None:
    numbers = ["Calls", "ms", "Share"]
    for titles, timings in (
        (["Operator"], profile.by_operator),
        (["Node", "Operator"], profile.by_node),
    ):
        rows = [
            (
                *(timing.name, timing.operator)[: len(titles)],
                timing.calls,
                f"{timing.seconds * 1e3:.3f}",
                f"{timing.seconds / (profile.seconds or 1):.1%}",
            )
            for timing in timings[:_SLOWEST]
        ]
        echo()
        print_table([*titles, *numbers], rows, right=numbers)
        if len(timings) > _SLOWEST:
            echo(f"and {len(timings) - _SLOWEST:,} more, which --json lists", "dim")
    echo(f"\n{profile.seconds * 1e3:.3f} ms in all")
