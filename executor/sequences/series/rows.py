"""Turns each step's results into rows: one for a frame, or one for each sample."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from executor.sequences.series.framing import Frames
from executor.sequences.series.planning import Plan
from interchange.errors import Error, InputError, LimitError, ModelError, listing
from interchange.tensors import Array


class Rows(NamedTuple):
    """The results of one step. Each has a row for a frame or, if it follows time, a sample."""

    results: dict[str, Array]
    start: int
    """The index of the step's first new sample."""
    span: int
    """The samples that the rows stand for, which for whole frames includes any padding."""
    end: int
    """The number of real samples so far."""


class RowMaker:
    """Learns the layout of the results from `trial`, a step on so many new samples."""

    def __init__(self, plan: Plan, trial: Callable[[int], Mapping[str, Any]]) -> None:
        window, context = plan.window or 1, plan.context
        self._context, self._stacked = context, plan.stacked
        results = _first_results(trial, window, context)
        self.time_axes: dict[str, int] = {}
        """For each result that has a value for each of several samples, their axis."""
        if not plan.stacked:
            longer = _results_if_any(trial, 2 * window) if plan.can_vary else {}
            for name, x in results.items():
                if len(found := _time_axes(x, longer.get(name), window, context)) == 1:
                    self.time_axes[name] = found[0]
        frames = Frames(np.zeros(context + window), window)
        self.no_rows = {name: x[:0] for name, x in self(results, frames).items()}
        """The results of a run that is too short for any step."""

    def __call__(self, results: Mapping[str, Array], frames: Frames) -> dict[str, Array]:
        return {name: self._rows(name, value, frames) for name, value in results.items()}

    def _rows(self, name: str, value: Array, frames: Frames) -> Array:
        """A result with time first."""
        axis, context = self.time_axes.get(name), self._context
        if axis is not None:
            value = np.moveaxis(value, axis, 0)
            value = value[context:] if len(value) == len(frames.samples) else value
            value = value[: -(-len(value) * frames.fresh // (len(frames.samples) - context))]
        elif not self._stacked:
            value = value[None]
        return flattened(value)


def flattened(rows: Array) -> Array:
    """Rows without their axes of size 1."""
    return rows.reshape(len(rows), *(size for size in rows.shape[1:] if size != 1))


def _first_results(
    trial: Callable[[int], Mapping[str, Any]], window: int, context: int
) -> Mapping[str, Array]:
    try:
        results = trial(window)
    except (ModelError, LimitError):
        raise
    except Error as error:
        raise InputError(
            f"The model rejects a window of {window} with a context of {context}. Check "
            f"--window, --context and --state. {error}"
        ) from error
    if odd := [name for name, x in results.items() if not isinstance(x, np.ndarray)]:
        raise InputError(f"Only tensors can be streamed, and {listing(odd)} is none.")
    return results


def _results_if_any(trial: Callable[[int], Mapping[str, Any]], window: int) -> Mapping[str, Array]:
    try:
        return trial(window)
    except LimitError:
        raise
    except Error:
        return {}


def _time_axes(result: Array, longer: Array | None, window: int, context: int) -> list[int]:
    """The axes that grow with the window, or failing that a leading one of its size."""
    if longer is not None and longer.ndim == result.ndim:
        return [axis for axis, size in enumerate(result.shape) if size != longer.shape[axis]]
    lead = [axis for axis, size in enumerate(result.shape) if size > 1][:1]
    return [a for a in lead if result.shape[a] in (window, window + context) and window > 1]
