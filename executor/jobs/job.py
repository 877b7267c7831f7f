"""What a job is, and how one sample of it is attempted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from executor.data.folders import is_same_place, is_test_data, visible_entries, would_collide
from interchange.errors import Error, FileError
from interchange.files.storage import check_input

Worker: TypeAlias = Callable[[Path, Path], Mapping[str, Any]]
"""Reads a sample and writes one file of results. It returns a summary that JSON can hold."""
Task: TypeAlias = partial[Worker]
"""Opens the models, given as paths, once in each process. It is a module's function with plain
keywords, so that it can be sent, and it also gets the keyword `threads`."""


@dataclass(frozen=True)
class Job:
    task: Task
    models: Sequence[Path]
    samples: Path
    results: Path
    suffix: str
    """That of each file of results, such as `.npz`."""
    threads: int | None = None
    task_id: str = ""
    """Stands for the task in the journal, wherever its function lives. It never changes."""


@dataclass(frozen=True)
class Outcome:
    sample: str
    """The sample's path within its folder."""
    summary: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None
    resumed: bool = False
    """True if an earlier run of the job had done it."""


@dataclass(frozen=True)
class Item:
    name: str
    source: Path
    target: Path


def attempt(worker: Worker, item: Item) -> Outcome:
    try:
        return Outcome(item.name, worker(item.source, item.target))
    except Error as error:
        return Outcome(item.name, error=str(error))
    except Exception as error:  # Even a fault of ours must not cost the other samples.
        return Outcome(item.name, error=f"{type(error).__name__}: {error}")


def list_items(job: Job) -> list[Item]:
    """Every file under the samples' folder that is not hidden, with the place for its results."""
    if is_same_place(job.results, job.samples):
        raise FileError(
            f"The results cannot go among the samples in {job.samples}. Name another folder."
        )
    sources = _samples_in(job.samples, job.results)
    if not sources:
        raise FileError(f"{job.samples} holds no samples.")
    for source in sources:
        for file in visible_entries(source) if source.is_dir() else [source]:
            check_input(file)
    paths = [source.relative_to(job.samples) for source in sources]
    targets = [path.with_suffix(job.suffix) for path in paths]
    if would_collide(list(map(str, targets))):
        targets = [path.with_name(path.name + job.suffix) for path in paths]
    return [
        Item(path.as_posix(), source, job.results / target)
        for path, source, target in zip(paths, sources, targets, strict=True)
    ]


def _samples_in(folder: Path, excluded: Path) -> list[Path]:
    samples = []
    for path in visible_entries(folder):
        if not path.is_dir() or is_test_data(path):
            samples.append(path)
        elif not path.is_symlink() and not is_same_place(path, excluded):
            samples += _samples_in(path, excluded)
    return samples
