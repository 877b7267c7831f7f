"""The reference executor as a backend."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.reference.kernels.arguments import CACHE_LINE
from executor.reference.planner import Planner
from executor.reference.process import BlasThreads, keep_freed_memory
from executor.reference.program import Hook, Program, RunState, Stopwatch
from executor.runtimes.base import Lap, Settings
from interchange.errors import BackendError, listing
from interchange.graph.queries import named_values
from interchange.limits import seconds_left
from interchange.tensors import Array


class ReferenceRuntime:
    def __init__(
        self, model: ir.Model, settings: Settings, *, lazy: bool = False, frugal: bool = False
    ) -> None:
        if settings.precision not in (None, "float64"):
            raise BackendError(
                f"The reference backend has no precision {settings.precision!r}. It computes in "
                "the model's own types, or with precision='float64' in float64."
            )
        if settings.device or settings.options:
            given = listing([settings.device] if settings.device else settings.options)
            raise BackendError(f"The reference backend takes no device or option, but got {given}.")
        keep_freed_memory()
        self._seed = settings.seed
        self._threads = BlasThreads(settings.threads) if settings.threads else nullcontext()
        self._has_untyped_inputs = any(value.dtype is None for value in model.graph.inputs)
        self._values = named_values(model.graph)
        self._planner = Planner(model, float64=settings.precision == "float64", frugal=frugal)
        self._program = lru_cache(maxsize=8)(self._plan)
        self._declared = tuple(value.name or "" for value in model.graph.outputs)
        if not lazy:  # Planning now reports an unknown operator before the first run.
            required = [v.name for v in model.graph.inputs if v.name and not v.is_initializer()]
            self._program(tuple(sorted(required)), self._declared, True)

    def _plan(self, inputs: tuple[str, ...], outputs: tuple[str, ...], optimize: bool) -> Program:
        with self._threads, np.errstate(all="ignore"):
            return self._planner.plan(
                [self._values[name] for name in inputs],
                [self._values[name] for name in outputs],
                optimize=optimize,
            )

    def run(
        self, feeds: Mapping[str, Any], outputs: tuple[str, ...], hook: Hook | None = None
    ) -> Sequence[Any]:
        names = tuple(sorted(feeds))
        program = self._program(names, outputs, hook is None or isinstance(hook, Stopwatch))
        arguments = [feeds[name] for name in names]
        state = RunState(self._seed, hook, seconds_left() is not None, self._has_untyped_inputs)
        # Infinities and NaN are results like any other.
        with self._threads, np.errstate(all="ignore"):
            if isinstance(hook, Stopwatch):
                hook.restart()
            results = program.run(state, arguments)
        taken = {id(_memory(array)) for argument in arguments for array in _arrays(argument)}
        return [_owned(result, taken) for result in results]

    def profile(self, feeds: Mapping[str, Any], runs: int) -> Iterator[Lap]:
        self.run(feeds, self._declared)
        stopwatch = Stopwatch()
        for _ in range(runs):
            self.run(feeds, self._declared, stopwatch)
        return (Lap(*key, lap) for key, laps in stopwatch.laps.items() for lap in laps)


def _arrays(value: Any) -> list[Array]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, np.ndarray)]


def _memory(array: Array) -> Any:
    return array if array.base is None else array.base


def _owned(value: Any, taken: set[int]) -> Any:
    """A result that the caller may write to without touching a feed, weight or other result."""
    if isinstance(value, list):
        return [item.copy() if isinstance(item, np.ndarray | dict) else item for item in value]
    if isinstance(value, np.ndarray):
        memory, flags = _memory(value), value.flags
        is_own = isinstance(memory, np.ndarray) and memory.flags.owndata
        is_whole = is_own and memory.nbytes - value.nbytes in (0, CACHE_LINE)  # See `allocate`.
        if id(memory) in taken or not (is_whole and flags.writeable and flags.c_contiguous):
            return value.copy()
        taken.add(id(memory))
    return value
