"""`onnxloom compare`."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from executor.cli.folders import (
    ClusterOption,
    JobsOption,
    Samples,
    find_samples,
    job_for,
    refuse_with_folder,
    shared_feeds,
    watch_job,
)
from executor.cli.options import (
    BackendSettingsOption,
    BackendsOption,
    InputsOption,
    JsonOption,
    PrecisionOption,
    SeedOption,
    SignatureOption,
    SizesOption,
    ThreadsOption,
    VariantOption,
    option,
    parse_numbers,
    parse_pairs,
    parse_signature,
    parse_sizes,
)
from executor.cli.printing import echo, note, print_json
from executor.cli.process import Status
from executor.cli.samples import given_samples
from executor.terminal import progress
from interchange.errors import InputError

if TYPE_CHECKING:
    from executor.validation.report import Report


def command(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model, an exported folder, or test data.")
    ],
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A model that should equal the first.")
    ] = None,
    inputs: InputsOption = None,
    backends: BackendsOption = None,
    expected: Annotated[
        Path | None, option("--expected", "FILE", "Saved outputs for the given inputs.")
    ] = None,
    sizes: SizesOption = None,
    ranges: Annotated[
        list[str] | None, option("--range", "NAME=LOW:HIGH", "The values of an input.")
    ] = None,
    rtol: Annotated[float | None, option("--rtol", "X", "A fixed relative tolerance.")] = None,
    atol: Annotated[float | None, option("--atol", "X", "A fixed absolute tolerance.")] = None,
    html: Annotated[
        Path | None, option("--html", "FILE", "Write the whole report as a page.")
    ] = None,
    repro: Annotated[
        Path | None, option("--repro", "DIR", "Write the smallest failing model.")
    ] = None,
    output: Annotated[
        Path | None,
        option("--output -o", "DIR", "Keep each sample's report, to resume."),
    ] = None,
    prompt: Annotated[
        str | None, option("--prompt -p", "TEXT", "What an exported folder decodes.")
    ] = None,
    variant: VariantOption = None,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    seed: SeedOption = None,
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    settings: BackendSettingsOption = None,
    meanings: SignatureOption = None,
    as_json: JsonOption = False,
) -> int:
    """Check backends, or a second model, against the float64 reference, and name the faulty node.

    Inputs that are not given are derived from the graph. -i also takes a folder of samples.
    """
    from executor.validation.against_runtimes.child import start_early

    samples = find_samples(inputs, jobs, cluster)
    if samples is None:
        start_early(name for name in backends or ["cpu"] if name != "all")
    if repro is not None:
        # Only now, since this loads onnx, and the backends' processes start meanwhile.
        from interchange.files.storage import check_new_folder

        check_new_folder(repro)
    arguments: dict[str, Any] = {
        "backends": backends or ["cpu"],
        "expected": expected,
        "sizes": parse_sizes(sizes),
        "ranges": {
            k: parse_numbers(v, float, "--range") for k, v in parse_pairs(ranges, "--range").items()
        },
        "seed": seed or 0,
        "rtol": rtol,
        "atol": atol,
        "precision": precision,
        "threads": threads,
        "options": parse_pairs(settings, "--option"),
        **parse_signature(meanings),
    }
    arguments |= {key: x for key, x in (("prompt", prompt), ("variant", variant)) if x is not None}
    models = [model] if other is None else [model, other]
    failed = 0
    if samples is None or (samples.folder / "model.onnx").exists():
        if output is not None:
            raise InputError("-o is for a folder of samples. Use --json or --html for one report.")
        report = _compare(models, inputs, arguments)
    else:
        refuse_with_folder({"--expected": expected, "--repro": repro})
        with TemporaryDirectory(prefix="onnxloom-") as scratch:
            folder = output or Path(scratch)
            report, failed = _compare_folder(models, samples, folder, jobs, cluster, arguments)
    _deliver(report, html, repro, as_json)
    return Status.BAD_INPUT if failed else Status.SUCCESS if report.ok else Status.DISAGREEMENT


def _compare(models: list[str], inputs: list[str] | None, arguments: dict[str, Any]) -> "Report":
    from executor.pipelines.folder import is_folder
    from executor.pipelines.recordings import is_recording
    from executor.validation.comparison import compare, prepare

    with progress("Reading") as show:
        # Inputs are read by the model's ports, and the model is read only once.
        model: Any = models[0]
        feeds = None
        if inputs and len(inputs) == 1 and is_folder(model) and is_recording(inputs[0]):
            feeds = inputs[0]
        elif inputs:
            model = prepare(model, seed=arguments["seed"], signature=arguments.get("signature"))[0]
            feeds = given_samples(model.model, inputs)
        return compare(
            model,
            *models[1:],
            feeds=feeds,
            progress=lambda stage, done, total: show(done, total, stage),
            **arguments,
        )


def _compare_folder(
    models: list[str],
    samples: Samples,
    results: Path,
    jobs: int,
    cluster: str | None,
    arguments: dict[str, Any],
) -> tuple["Report", int]:
    """One report for all the samples, and the number of those that could not be compared."""
    from executor.jobs.job import list_items
    from executor.validation.many import merged, open_comparer

    threads = arguments.pop("threads")
    shared = shared_feeds(models[0], samples)
    task = partial(open_comparer, prefix=samples.prefix, shared=shared, **arguments)
    job = job_for("compare", task, models, samples, results, ".json", threads)
    outcomes = watch_job(job, jobs, cluster)
    done = {outcome.sample for outcome in outcomes if outcome.error is None}
    if not done:
        raise InputError(f"No sample in {samples.folder} could be compared.")
    if failed := len(outcomes) - len(done):
        note(f"{failed} of {len(outcomes)} samples could not be compared.", "red")
    report = merged(item.target for item in list_items(job) if item.name in done)
    report.model, report.other = models[0], models[1] if len(models) > 1 else None
    return report, failed


def _deliver(report: "Report", html: Path | None, repro: Path | None, as_json: bool) -> None:
    from executor.validation.rendering.terminal import verdict

    if as_json:
        print_json(report.to_dict())
    else:
        for line in verdict(report):
            echo(*line)
    if html is not None:
        report.write_html(html)
        note(f"Wrote {html}")
    if repro is not None:
        lack = (
            "There is no fault to reproduce." if report.ok else "No sample reproduces this fault."
        )
        note(f"Wrote {repro}" if report.write_repro(repro) else lack)
