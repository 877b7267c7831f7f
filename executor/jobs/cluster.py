"""A job on a Dask cluster, whose workers need onnxloom but none of our files.

The models travel as one Dask value, which each worker fetches once. Samples go out and results
come back as bytes, a few at a time.
"""

import threading
import warnings
import weakref
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from executor.jobs.job import Item, Job, Outcome, Worker, attempt
from interchange.errors import BackendError, Error
from interchange.extras import require
from interchange.files import atomic, load, save
from interchange.files.storage import opened
from interchange.limits import check_deadline, current_limits, set_limits

Files: TypeAlias = dict[str, bytes]

_CONNECT_SECONDS = 15
_PATIENCE_SECONDS = 120


def on_cluster(job: Job, items: Sequence[Item], address: str) -> Generator[Outcome, None, None]:
    distributed = require("distributed", "cluster")
    if not items:
        return
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BackendError(f"Cannot reach a Dask scheduler at {address}: {error}.") from None
    with client:
        # Unlike scattered data, the result of a task is made again if its holders are lost.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shipped = client.submit(_arrived, _Shipment(job), pure=False)
        waiting, running = deque(items), dict[Any, Item]()
        while waiting or running:
            most = 2 * _thread_count(client, address) + 2
            while waiting and len(running) < most:
                item = waiting.popleft()
                try:
                    files = _sample_files(item.source)
                except Error as error:
                    yield Outcome(item.name, error=str(error))
                else:
                    work = partial(_work, item.name, item.source.name, job.suffix, files)
                    running[client.submit(work, shipped, pure=False)] = item
            with suppress(TimeoutError), client.as_current():
                distributed.wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
            check_deadline()
            for future in [future for future in running if future.done()]:
                if outcome := _collected(future, running[future], distributed.KilledWorker):
                    del running[future]
                    yield outcome


def _thread_count(client: Any, address: str) -> int:
    try:
        if not client.nthreads():
            client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
        return sum(client.nthreads().values())
    except Exception as error:
        raise BackendError(
            f"The Dask cluster at {address} is gone or has no workers ({error}). Run the same "
            "command again to resume."
        ) from None


def _collected(future: Any, item: Item, killed: type[Exception]) -> Outcome | None:
    """None if the result was lost with its worker just now, and Dask is still making it again."""
    try:
        outcome, result = future.result(timeout=_PATIENCE_SECONDS)
    except TimeoutError:
        return None
    except killed:
        return Outcome(item.name, error="Every worker that took this sample died.")
    except Error:
        raise
    except Exception as error:
        raise BackendError(
            f"The cluster failed ({type(error).__name__}: {error}). Its workers need this version "
            "of onnxloom. Run the same command again to resume."
        ) from None
    if outcome.error is None:
        with atomic(item.target) as file:
            file.write(result)
    return outcome  # type: ignore[no-any-return]


def _model_files(path: Path) -> Files:
    """The model, and its external data if it is large enough to need any."""
    with TemporaryDirectory() as folder:
        save(load(path), Path(folder) / "model.onnx")
        return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def _sample_files(source: Path) -> Files:
    files = {}
    for path in sorted(source.glob("input_*.pb")) if source.is_dir() else [source]:
        with opened(path) as file:
            files[path.relative_to(source.parent).as_posix()] = file.read()
    return files


def _unpack(files: Files, folder: Path) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


class _Shipment:
    """Not a dataclass, since Dask would take one apart and search it for tasks."""

    def __init__(self, job: Job) -> None:
        self.task, self.threads = job.task, job.threads
        self.models = list(map(_model_files, job.models))
        self.limits = asdict(current_limits())


# The open models of each shipment live as long as Dask keeps that shipment on this worker.
_opened: dict[int, tuple[Worker, TemporaryDirectory[str]]] = {}
_opening = threading.Lock()


def _arrived(shipment: _Shipment) -> _Shipment:
    return shipment


def _worker_for(shipment: _Shipment) -> Worker:
    with _opening:
        if id(shipment) not in _opened:
            set_limits(**shipment.limits)
            folder = TemporaryDirectory(ignore_cleanup_errors=True)
            paths = [
                _unpack(files, Path(folder.name) / str(number)) / "model.onnx"
                for number, files in enumerate(shipment.models)
            ]
            # Dask already runs a task on each core.
            _opened[id(shipment)] = shipment.task(*paths, threads=shipment.threads or 1), folder
            weakref.finalize(shipment, _close, id(shipment))
        return _opened[id(shipment)][0]


def _close(key: int) -> None:
    _opened.pop(key)[1].cleanup()


def _work(
    name: str, file_name: str, suffix: str, files: Files, shipment: _Shipment
) -> tuple[Outcome, bytes]:
    worker = _worker_for(shipment)
    with TemporaryDirectory() as folder:
        source = _unpack(files, Path(folder) / "sample") / file_name
        target = Path(folder) / f"result{suffix}"
        outcome = attempt(worker, Item(name, source, target))
        if outcome.error is not None:
            return replace(outcome, error=outcome.error.replace(str(source), name)), b""
        return outcome, target.read_bytes()
