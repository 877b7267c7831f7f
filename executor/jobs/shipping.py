"""How a job reaches a machine that has none of our files, and runs there.

The models travel as one value. Samples go out and results come back as bytes.
"""

import threading
import time
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias
from uuid import uuid4
from weakref import WeakSet

from executor.jobs.job import Item, Job, Outcome, Worker, attempt
from interchange.files import load, save
from interchange.files.storage import opened
from interchange.limits import current_limits, set_limits

Files: TypeAlias = dict[str, bytes]

_IDLE_SECONDS = 30.0


class Shipment:
    """Not a dataclass, since Dask would take one apart and search it for tasks."""

    def __init__(self, job: Job) -> None:
        self.key = uuid4()
        self.task, self.threads = job.task, job.threads
        self.models = list(map(_model_files, job.models))
        self.limits = asdict(current_limits())


def _model_files(path: Path) -> Files:
    """The model, and its external data if it is large enough to need any."""
    with TemporaryDirectory() as folder:
        save(load(path), Path(folder) / "model.onnx")
        return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def sample_files(source: Path) -> Files:
    files = {}
    for path in sorted(source.glob("input_*.pb")) if source.is_dir() else [source]:
        with opened(path) as file:
            files[path.relative_to(source.parent).as_posix()] = file.read()
    return files


def attempt_shipped(
    name: str, file_name: str, suffix: str, files: Files, shipment: Shipment
) -> tuple[Outcome, bytes]:
    """The outcome of one sample, and the content of its file of results."""
    worker = _worker_for(shipment)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source = _unpack(files, Path(folder) / "sample") / file_name
        target = Path(folder) / f"result{suffix}"
        outcome = attempt(worker, Item(name, source, target))
        if outcome.error is not None:
            return replace(outcome, error=outcome.error.replace(str(source), name)), b""
        return outcome, target.read_bytes()


def _unpack(files: Files, folder: Path) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class _OpenJob:
    """A job's models on this machine.

    They outlast their shipment for a while, because Dask drops a worker's copy of a value whenever
    that worker has no task for it, and sends another with the next task.
    """

    def __init__(self, shipment: Shipment) -> None:
        self.folder = TemporaryDirectory(ignore_cleanup_errors=True)
        paths = [
            _unpack(files, Path(self.folder.name, str(number))) / "model.onnx"
            for number, files in enumerate(shipment.models)
        ]
        # Dask already runs a task on each core.
        self.worker = shipment.task(*paths, threads=shipment.threads or 1)
        self.shipments: WeakSet[Shipment] = WeakSet()
        self.was_used = True


_open_jobs: dict[object, _OpenJob] = {}
_lock = threading.Lock()


def _worker_for(shipment: Shipment) -> Worker:
    with _lock:
        set_limits(**shipment.limits)
        if shipment.key not in _open_jobs:
            _open_jobs[shipment.key] = _OpenJob(shipment)
            threading.Thread(target=_close_when_idle, args=(shipment.key,), daemon=True).start()
        job = _open_jobs[shipment.key]
        job.shipments.add(shipment)
        job.was_used = True
        return job.worker


def _close_when_idle(key: object) -> None:
    while key in _open_jobs:
        time.sleep(_IDLE_SECONDS)
        close_if_idle(key)


def close_if_idle(key: object) -> None:
    """Closes a job whose shipment is gone, unless it had a sample since the last call."""
    with _lock:
        if (job := _open_jobs.get(key)) is None:
            return
        if not job.shipments and not job.was_used:
            del _open_jobs[key], job.worker  # Windows removes no file that is still mapped.
            job.folder.cleanup()
        job.was_used = False
