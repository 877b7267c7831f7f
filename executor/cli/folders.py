"""The options and the report of commands that take a folder of samples."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from executor.cli.printing import echo, note, print_json
from executor.cli.process import Status
from executor.data.folders import is_test_data
from executor.terminal import progress
from interchange.errors import InputError
from interchange.plain_text import inert

if TYPE_CHECKING:
    from executor.jobs import Job, Outcome, Task

JobsOption = Annotated[
    int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Processes for a folder of samples.")
]
ClusterOption = Annotated[
    str | None,
    typer.Option("--cluster", metavar="ADDRESS", help="A Dask scheduler for a folder of samples."),
]


class Samples(NamedTuple):
    """The `-i` argument that names a folder, and the other ones."""

    folder: Path
    prefix: str
    """`NAME=`, or nothing. Put it before a sample's path to get an `-i` argument."""
    others: list[str]


def find_samples(arguments: Sequence[str] | None, jobs: int, cluster: str | None) -> Samples | None:
    """The folder of samples among the `-i` arguments, if there is one."""
    found = []
    for argument in arguments or ():
        name, equals, value = argument.partition("=")
        prefix, text = ("", argument) if os.path.isdir(argument) else (name + equals, value)  # noqa: PTH112
        folder = Path(os.path.expanduser(text))  # noqa: PTH111
        if text and os.path.isdir(folder) and not is_test_data(folder):  # noqa: PTH112
            found.append(Samples(folder, prefix, [a for a in arguments or () if a != argument]))
    if len(found) > 1:
        raise InputError("Give one folder of samples. Put each sample's inputs in one .npz file.")
    if not found and (jobs > 1 or cluster):
        raise InputError(
            "--jobs and --cluster need a folder of samples: -i FOLDER or -i NAME=FOLDER."
        )
    return found[0] if found else None


def shared_feeds(
    model: str, samples: Samples, preparation: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What the other `-i` arguments give. It is read here, since workers may lack the files."""
    from executor.data.media import Media
    from executor.data.reading import read_feeds
    from executor.feeds import unknown_input
    from executor.ports import Port
    from interchange.files import load

    loaded = load(model)
    ports = list(map(Port.of, loaded.graph.inputs))
    if samples.prefix and samples.prefix[:-1] not in (names := [port.name for port in ports]):
        raise unknown_input(samples.prefix[:-1], names)
    media = None if preparation is None else Media(**preparation, note=note, model=loaded)
    return read_feeds(samples.others, ports, media)


def refuse_with_folder(options: Mapping[str, object]) -> None:
    """Raises if any of these options, which suit only one sample, was given."""
    for option, value in options.items():
        if value:
            raise InputError(f"{option} is for one sample, so it cannot go with a folder of them.")


def job_for(
    task_id: str,
    task: "Task",
    models: Sequence[str],
    samples: Samples,
    results: Path | None,
    suffix: str,
    threads: int | None,
) -> "Job":
    from executor.jobs import Job
    from interchange.examples import model_path

    if results is None:
        raise InputError("A folder of samples needs a folder for the results: add -o FOLDER.")
    paths = list(map(model_path, models))
    return Job(task, paths, samples.folder, results, suffix, threads, task_id)


def watch_job(job: "Job", jobs: int, cluster: str | None) -> list["Outcome"]:
    """Runs a job under a progress bar, and notes each sample that fails."""
    from executor.jobs import run_job

    count, running = run_job(job, processes=jobs, cluster=cluster)
    outcomes = []
    with closing(running), progress("Samples", count) as show:
        for outcome in running:
            outcomes.append(outcome)
            if outcome.error is not None:
                note(f"{inert(outcome.sample)}: {outcome.error}", "red")
            show()
    return outcomes


def run_folder(job: "Job", jobs: int, cluster: str | None, *, as_json: bool) -> Status:
    """Runs a job and reports it."""
    outcomes = watch_job(job, jobs, cluster)
    count, failed = len(outcomes), sum(outcome.error is not None for outcome in outcomes)
    if as_json:
        print_json({"samples": sorted(outcomes, key=lambda outcome: outcome.sample)})
    else:
        counts = {"by an earlier run": sum(o.resumed for o in outcomes), "failed": failed}
        details = "".join(f", {number} {label}" for label, number in counts.items() if number)
        where = f"The results are in {job.results}."
        echo(f"{count - failed} of {count} samples done{details}. {where}")
    return Status.BAD_INPUT if failed else Status.SUCCESS
