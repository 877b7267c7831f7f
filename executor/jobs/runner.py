"""Hands out the samples that are not done yet, and records each as it comes back."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from executor.jobs.job import Item, Job, Outcome, attempt, list_items
from executor.jobs.journal import Journal
from interchange.errors import FileError, InputError
from interchange.limits import check_deadline


def run_job(
    job: Job, *, processes: int = 1, cluster: str | None = None
) -> tuple[int, Generator[Outcome, None, None]]:
    """The number of samples, and their outcomes in the order in which they finish.

    A sample that fails has an `error`, and is tried again by the next run. What keeps every
    sample from running, such as a model that cannot be opened, is raised.
    """
    if cluster and processes > 1:
        raise InputError("Give --jobs for this machine or --cluster for others, not both.")
    items = list_items(job)
    # Opening the models here first reports their faults once, and before anything is written.
    worker = job.task(*job.models, threads=job.threads)
    _make_folder(job.results)
    journal = Journal(job, items)

    def fresh(pending: list[Item]) -> Generator[Outcome, None, None]:
        nonlocal worker
        if not cluster and min(processes, len(pending)) <= 1:
            return (attempt(worker, item) for item in pending)
        del worker
        if cluster:
            from executor.jobs.cluster import on_cluster

            return on_cluster(job, pending, cluster)
        from executor.jobs.processes import in_processes

        return in_processes(job, pending, min(processes, len(pending)))

    def outcomes() -> Generator[Outcome, None, None]:
        pending = []
        for item in items:
            if earlier := journal.earlier(item):
                yield earlier
            else:
                _make_folder(item.target.parent)
                pending.append(item)
        with closing(fresh(pending)) as finished:
            for outcome in finished:
                if outcome.error is None:
                    journal.record(outcome)
                check_deadline()
                yield outcome

    return len(items), outcomes()


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(f"Cannot make the folder {path}: {error.strerror or error}.") from error
