"""Runs a backend in a child process, so that a crash or a hang is a finding like any other."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from executor.runtimes.base import Description, Settings
from executor.runtimes.registry import is_onnxruntime, is_plugin
from executor.runtimes.worker import Request
from executor.validation.against_runtimes.child import Child, RuntimeFailure, borrow, give_back
from executor.validation.kinds import Cause
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.tolerance import Tolerance
from interchange.errors import BackendError, Error, LimitError
from interchange.files.conversion import collector_paused, serialize
from interchange.files.copying import copy_model
from interchange.files.external import DataWriter
from interchange.files.handover import hand_over, unmapped_bytes
from interchange.files.storage import scratch_folder
from interchange.files.weights import replace_tensors
from interchange.limits import current_limits

# A backend has hung once it takes this long, plus a multiple of the reference's time.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 300.0, 50
# A few nodes alone get this long, plus a multiple of the slowest answer so far.
_PIECE_SECONDS, _PIECE_FACTOR = 10.0, 100
_MOST_PIPED_BYTES = 2**20
_MOST_TIMINGS, _TIMING_SECONDS = 16, 1
# Threads that spin while they wait for work would take the cores from the reference.
_ONNXRUNTIME: dict[str, Any] = {"session.intra_op.allow_spinning": 0}


class Candidate:
    """A backend that is being checked, with none of our workarounds."""

    def __init__(self, backend: str, settings: Settings) -> None:
        name, _, device = backend.partition(":")
        self.name = backend
        self.description = Description(backend)
        self._slowest = 0.0
        self.seconds = 0.0
        """How long the last run took, without opening its model."""
        self.patience = _PATIENCE_SECONDS
        self.can_switch_optimizer_off = is_onnxruntime(name)
        options = _ONNXRUNTIME if self.can_switch_optimizer_off else {}
        if name != "reference" and not is_plugin(name):
            options = options | {"workarounds": False}
        options = {**options, **settings.options}
        self._settings = replace(settings, device=device or None, options=options)
        self._child = borrow(name)
        self._kept: object = None
        self._files = ExitStack()
        self._folders: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child.is_alive() and self._kept is not None:
            with suppress(RuntimeFailure, Error):
                self._ask(Request(None, False, "", Settings(), {}, None))
        self._files.close()
        # Windows cannot delete a file that is still mapped, which ends for sure with the process.
        if left := [folder for folder in self._folders if folder.exists()]:
            self._child.close()
            for folder in left:
                shutil.rmtree(folder, ignore_errors=True)
        give_back(self._child)

    def restart(self) -> None:
        self._child.close()
        self._child, self._kept = Child(self._child.backend), None

    def wait_longer_than(self, reference_seconds: float) -> None:
        self.patience = _PATIENCE_SECONDS + _PATIENCE_FACTOR * reference_seconds

    def allowed(self, tolerance: Tolerance) -> Tolerance:
        """A tolerance that allows for the precision in which the backend computes."""
        return tolerance.computed_in(self.description.precision)

    def version_problem(self, opsets: Mapping[str, int], ir_version: int) -> RuntimeFailure | None:
        """Why it does not run one Identity at these versions, if it does not."""
        x, y = (ir.val(name, ir.DataType.FLOAT, [1]) for name in "xy")
        nodes = [ir.node("Identity", [x], outputs=[y])]
        graph = ir.Graph([x], [y], nodes=nodes, opset_imports={"": 1, **opsets}, name="trial")
        try:
            self.run(ir.Model(graph, ir_version=ir_version), {"x": np.ones(1, "f")}, whole=True)
        except RuntimeFailure as failure:
            return failure
        return None

    def warm_seconds(self, model: ir.Model, feeds: Feeds) -> float:
        """The median of a few runs after the first, or of fewer where they are slow."""
        times: list[float] = []
        while len(times) < 2 or (len(times) < _MOST_TIMINGS and sum(times) < _TIMING_SECONDS):
            self.run(model, feeds, whole=True)
            times.append(self.seconds)
        return float(np.median(times[1:]))

    def run(
        self,
        model: ir.Model | str | bytes,
        feeds: Feeds,
        *,
        optimize: bool = True,
        whole: bool = False,
        verbatim: bool = False,
        meanwhile: Callable[[], object] | None = None,
    ) -> dict[str, Any]:
        """A model's outputs. A `whole` model stays open, and the description is taken from it.

        A `verbatim` one is not even tidied. `meanwhile` is called while the backend works.
        """
        if not self._child.is_alive():
            self.restart()
        settings = self._settings
        if not optimize and self.can_switch_optimizer_off:
            settings = replace(settings, options={**settings.options, "optimization": "none"})
        with ExitStack() as stack:
            source, folder = None, None
            if not (whole and (model, verbatim) == self._kept):
                # The weights of a model that stays open stay mapped, and so must stay on disk.
                with collector_paused():
                    source, folder = self._packed(model, self._files if whole else stack)
            limits = asdict(current_limits())
            request = Request(
                source, whole, self.name, settings, limits, dict(feeds), verbatim, folder
            )
            answer = self._ask(request, meanwhile)
        if whole:
            self._kept = None if isinstance(answer, Error) else (model, verbatim)
        if isinstance(answer, BackendError | LimitError):
            raise answer
        if isinstance(answer, Error):
            raise RuntimeFailure(Cause.REFUSAL, str(answer))
        description, outputs, self.seconds, opening = answer
        self._slowest = max(self._slowest, opening + self.seconds)
        if whole:
            self.description = description
        return dict(outputs)

    def _ask(self, request: Request, meanwhile: Callable[[], object] | None = None) -> Any:
        patience = self.patience
        if not request.keep and self._slowest:
            patience = min(
                patience,
                _PIECE_SECONDS
                + _PIECE_FACTOR * self._slowest
                + max(self.patience - _PATIENCE_SECONDS, 0),
            )
        self._child.send(request, patience)
        try:
            if meanwhile is not None:
                meanwhile()
        except BaseException:
            self._child.close()  # Its answer would be taken for that of the next request.
            raise
        return self._child.receive(patience)

    def _packed(
        self, model: ir.Model | str | bytes, files: ExitStack
    ) -> tuple[bytes | str, Path | None]:
        """A model, and the folder of its large weights, which are to be mapped and not copied."""
        if isinstance(model, str | bytes):
            return model, None
        if unmapped_bytes(model) < _MOST_PIPED_BYTES:
            proto, folder = files.enter_context(hand_over(model))
            return proto.SerializeToString(), folder
        folder, copy = files.enter_context(scratch_folder()), copy_model(model)
        self._folders.append(folder)
        with (folder / "weights.data").open("wb") as file:
            replace_tensors(copy, DataWriter(file, "weights.data"))
        return serialize(copy).SerializeToString(), folder
