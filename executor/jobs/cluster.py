"""A job on a Dask cluster, whose workers need onnxloom but none of our files."""

import warnings
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from executor.jobs.job import Item, Job, Outcome
from executor.jobs.shipping import Shipment, attempt_shipped, sample_files
from interchange.errors import BackendError, Error
from interchange.extras import require
from interchange.files import atomic
from interchange.limits import check_deadline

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
            shipped = client.submit(_arrived, Shipment(job), pure=False)
        waiting, running = deque(items), dict[Any, Item]()
        while waiting or running:
            most = 2 * _thread_count(client, address) + 2
            while waiting and len(running) < most:
                item = waiting.popleft()
                try:
                    files = sample_files(item.source)
                except Error as error:
                    yield Outcome(item.name, error=str(error))
                else:
                    work = partial(attempt_shipped, item.name, item.source.name, job.suffix, files)
                    running[client.submit(work, shipped, pure=False)] = item
            with suppress(TimeoutError), client.as_current():
                distributed.wait(list(running), timeout=1, return_when="FIRST_COMPLETED")
            check_deadline()
            for future in [future for future in running if future.done()]:
                if outcome := _collected(future, running[future], distributed.KilledWorker):
                    del running[future]
                    yield outcome


def _arrived(shipment: Shipment) -> Shipment:
    return shipment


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
