"""Runs a backend in a child process, so that a crash or a hang is a finding like any other."""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import onnx_ir as ir

from executor.runtimes.base import Description, Settings
from executor.runtimes.compiled import parcel_source
from executor.runtimes.registry import is_onnxruntime
from executor.runtimes.worker import Request
from executor.validation.judging.reference import Feeds
from executor.validation.judging.tolerance import Tolerance
from interchange.errors import BackendError, Error, LimitError
from interchange.files import to_proto
from interchange.files.conversion import serialize
from interchange.files.copying import copy_model
from interchange.files.external import DataWriter
from interchange.files.handover import Parcel
from interchange.files.weights import byte_size, replace_tensors, stored_tensors
from interchange.limits import check_deadline, current_limits, seconds_left

_Work = Callable[[], object]

PATIENCE_SECONDS = 300.0
_MOST_PIPED_BYTES = 2**20
_SERVE = "import sys; from executor.runtimes.worker import serve; serve(sys.argv[1])"
# Threads that spin while they wait for work would take the cores from the reference.
_ONNXRUNTIME: dict[str, Any] = {"session.intra_op.allow_spinning": 0}


class RuntimeFailure(Exception):
    """A runtime gave no result. `cause` is `refusal` or `crash`."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class _Child:
    def __init__(self, backend: str) -> None:
        self.surroundings = _surroundings()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, backend],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Request, patience: float, meanwhile: _Work | None = None) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None and answers is not None  # noqa: PT018
        left = seconds_left()
        timer = threading.Timer(
            patience if left is None else min(left, patience), self._process.kill
        )
        timer.daemon = True
        timer.start()
        try:
            pickle.dump(request, requests, pickle.HIGHEST_PROTOCOL)
            requests.flush()
            if meanwhile is not None:
                meanwhile()
            return pickle.load(answers)  # Only our own child writes to this pipe.
        except (EOFError, OSError, pickle.UnpicklingError):
            hung = timer.finished.wait(0.05)
            ending = f"gave no answer within {patience:.0f} s" if hung else self._ending()
            self.close()
            check_deadline()
            raise RuntimeFailure("crash", f"the runtime {ending}") from None
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()

    def _ending(self) -> str:
        status = self._process.wait()
        how = (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return f"crashed the process ({': '.join([how, *last_words])})"

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._process.stdin, self._process.stdout, self._log):
            with suppress(OSError):
                file and file.close()


def _surroundings() -> tuple[Any, ...]:
    # pytest rewrites one variable for every test.
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    return os.getpid(), tuple(sys.path), environment


# Starting a child takes about a second, so one for each backend waits for the next comparison.
_idle: dict[tuple[int, str], _Child] = {}


@atexit.register
def _close_idle() -> None:
    for key in [key for key in _idle if key[0] == os.getpid()]:
        _idle.pop(key).close()


def _packed(model: ir.Model | str, files: ExitStack) -> bytes | str:
    """A model as bytes or a path. Large weights go to a file, to be mapped and not copied."""
    if isinstance(model, str):
        return model
    if sum(map(byte_size, stored_tensors(model))) < _MOST_PIPED_BYTES:
        return to_proto(model).SerializeToString()
    scratch = tempfile.TemporaryDirectory(prefix="onnxloom-", ignore_cleanup_errors=True)
    folder, copy = Path(files.enter_context(scratch)), copy_model(model)
    with (folder / "weights.data").open("wb") as file:
        replace_tensors(copy, DataWriter(file, "weights.data"))
    return parcel_source(Parcel(serialize(copy), folder))


class Contender:
    """A backend that is being judged, with none of our workarounds."""

    def __init__(self, backend: str, settings: Settings) -> None:
        name, _, device = backend.partition(":")
        self.name = backend
        self.description = Description(backend)
        self.patience = PATIENCE_SECONDS
        self.can_switch_optimizer_off = is_onnxruntime(name)
        options = _ONNXRUNTIME if self.can_switch_optimizer_off else {}
        if self.can_switch_optimizer_off or name == "openvino":
            options = options | {"workarounds": False}
        options = {**options, **settings.options}
        self._settings = replace(settings, device=device or None, options=options)
        self._key = (os.getpid(), name)
        waiting: _Child | None = _idle.pop(self._key, None)
        self._child = waiting or _Child(name)
        if self._child.surroundings != _surroundings():
            self._child.close()
            self._child = _Child(name)
        self._kept: object = None
        self._files = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child.is_alive() and self._kept is not None:
            with suppress(RuntimeFailure, Error):
                self._child.ask(Request(None, False, "", Settings(), {}, None), self.patience)
        if (
            not self._child.is_alive()
            or _idle.setdefault(self._key, self._child) is not self._child
        ):
            self._child.close()
        self._files.close()

    def allowed(self, tolerance: Tolerance) -> Tolerance:
        """A tolerance that allows for the precision in which the backend computes."""
        return tolerance.computed_in(self.description.precision)

    def run(
        self,
        model: ir.Model | str,
        feeds: Feeds,
        *,
        optimize: bool = True,
        whole: bool = False,
        meanwhile: _Work | None = None,
    ) -> dict[str, Any]:
        """A model's outputs. A `whole` model stays open, and the description is taken from it.

        `meanwhile` is called while the backend works.
        """
        if not self._child.is_alive():
            self._child.close()
            self._child, self._kept = _Child(self._key[1]), None
        settings = self._settings
        if not optimize and self.can_switch_optimizer_off:
            settings = replace(settings, options={**settings.options, "optimization": "none"})
        with ExitStack() as stack:
            source: bytes | str | None = None
            if not (whole and model is self._kept):
                # The weights of a model that stays open stay mapped, and so must stay on disk.
                source = _packed(model, self._files if whole else stack)
            limits = asdict(current_limits())
            request = Request(source, whole, self.name, settings, limits, dict(feeds))
            answer = self._child.ask(request, self.patience, meanwhile)
        if whole:
            self._kept = None if isinstance(answer, Error) else model
        if isinstance(answer, BackendError | LimitError):
            raise answer
        if isinstance(answer, Error):
            raise RuntimeFailure("refusal", str(answer))
        description, outputs = answer
        if whole:
            self.description = description
        return dict(outputs)
