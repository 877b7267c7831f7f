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
from executor.cli.printing import note, print_json
from executor.cli.samples import one_sample
from executor.cli.timings import print_profile

if TYPE_CHECKING:
    from executor.profiling import Profile
    from executor.session import Session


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
        bool, typer.Option("--profile", help="Time operators and nodes, by the backend's profiler.")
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
        shared = folders.shared_feeds(model, samples, preparation)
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
    feeds = one_sample(session, inputs, media, random, seed)
    timings = profile_run(session, feeds) if profile else None
    if profile and backend is None:
        note("These times are the reference's. Choose a runtime with -b, or use `bench --profile`.")
    results = session.run(feeds, tensors or None)
    if output is not None:
        write_results(results, output, media.stated_rate)
    if as_json:
        _print_document(session, results, timings)
    else:
        _print_report(results, timings, output)
    return None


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
        print_profile(timings)
    if output is not None:
        note(f"Wrote {output}")
