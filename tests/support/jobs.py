"""Tasks for testing the job runner. Worker processes must be able to import them."""

import os
import time
from pathlib import Path

from interchange.errors import BackendError


def open_copier(model, *, log, threads):
    """Copies each sample, and notes in `log` which process opened the model."""
    assert model.stat().st_size
    with Path(log).open("a") as file:
        print(os.getpid(), file=file)

    def copy(sample, target):
        content = sample.read_text()
        if content == "crash":
            os._exit(9)
        time.sleep(0.05 * content.startswith("slow"))
        target.write_text(content)
        return {"process": os.getpid()}

    return copy


def open_without_threads(model, *, threads):
    if threads:
        raise BackendError("This backend takes no threads.")
