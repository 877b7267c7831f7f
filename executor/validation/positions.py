"""Which elements of a tensor are real, and which belong to the padding of a batch."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs.values import SequenceAxes, measured
from interchange.signatures import Role, Signature
from interchange.tensors import Array


def real_steps(
    signature: Signature, arrays: Mapping[str, Array]
) -> Iterator[tuple[Array, SequenceAxes]]:
    """What each mask or input of lengths says, as [rows, steps], and the axes that it speaks of."""
    shapes = {name: array.shape for name, array in arrays.items()}
    for name, array in arrays.items():
        meaning = signature[name]
        if meaning.role is Role.LENGTHS and array.ndim == 1 and array.dtype.kind in "iu":
            if array.size and (axes := measured(name, signature, shapes)):
                yield np.arange(shapes[axes.name][axes.steps]) < array[:, None], axes
        elif meaning.polarity and array.ndim == 2 and array.size:
            time = int(meaning.time_axis != 0)
            is_real = np.moveaxis(meaning.polarity.real_steps(array), time, 1)
            yield is_real, SequenceAxes(name, 1 - time, time)


class RealPositions:
    """For one sample. Each answer broadcasts against its tensor, or is None if all of it counts."""

    def __init__(self, prepared: PreparedModel, feeds: Mapping[str, Any]) -> None:
        self._signature, self._feeds = prepared.signature, feeds
        self._arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}

    @cached_property
    def _paddings(self) -> list[tuple[Array, SequenceAxes]]:
        found = real_steps(self._signature, self._arrays)
        return [(is_real, axes) for is_real, axes in found if is_real.any() and not is_real.all()]

    @cached_property
    def _sequences(self) -> list[str]:
        """With two of these, as for an encoder and a decoder, a size does not tell whose it is."""
        meanings = map(self._signature.__getitem__, self._arrays)
        series = (m for m in meanings if m.role in (Role.IDS, Role.SIGNAL))
        return [m.name for m in series if m.time_axis is not None]

    def of(self, value: ir.Value, tensor: Any) -> Array | None:
        """Inside a model, sizes have to tell. That can hide no fault, since outputs are judged."""
        if value.is_graph_output() and value.name in self._signature:
            return self.of_port(value.name or "", tensor)
        for is_real, _ in self._paddings if isinstance(tensor, np.ndarray) else ():
            (rows, steps), shape = is_real.shape, tensor.shape
            if len(shape) > 1 and shape[0] == rows * steps:
                return is_real.reshape(-1, *[1] * (len(shape) - 1))
            if len(shape) > 2 and shape[:2] == (steps, rows) and rows != steps:
                return _spread(is_real, len(shape), 1, 0)
            if steps in shape[1:] and shape[0] % rows == 0:  # Heads may be folded into the batch.
                time = (
                    len(shape) - 2
                    if len(shape) > 3 and shape[-2] == steps
                    else shape.index(steps, 1)
                )
                return _spread(is_real.repeat(shape[0] // rows, 0), len(shape), 0, time)
        return None

    def of_port(self, name: str, tensor: Any) -> Array | None:
        if not isinstance(tensor, np.ndarray) or name not in self._signature:
            return None
        for is_real, axes in self._paddings:
            if (time := self._time_axis(name, tensor, axes, is_real.shape[1])) is None:
                continue
            batch = self._signature[name].batch_axis
            batch = int(time == 0) if batch is None else batch
            if (
                batch == time
                or max(batch, time) >= tensor.ndim
                or tensor.shape[batch] != len(is_real)
            ):
                continue
            # A decoder's mask covers its cache, and then the new steps.
            has_cache = any(self._signature[each].role is Role.CACHE for each in self._arrays)
            steps = tensor.shape[time]
            if steps == is_real.shape[1] or (has_cache and 0 < steps < is_real.shape[1]):
                return _spread(is_real[:, -steps:], tensor.ndim, batch, time)
        return None

    def _time_axis(self, name: str, tensor: Array, axes: SequenceAxes, steps: int) -> int | None:
        meaning, declared = self._signature[name], self._signature[axes.name].shape
        label = declared[axes.steps] if declared else None
        if isinstance(label, str) and label in (meaning.shape or ()):
            return (meaning.shape or ()).index(label)
        if len(self._sequences) > 1:
            return None
        is_usual = tensor.ndim > 2 and tensor.shape[1] == steps
        return 1 if meaning.time_axis is None and is_usual else meaning.time_axis

    def unpadded(self) -> dict[str, Any] | None:
        """The sample with every position real, if it has padding."""
        feeds = dict(self._feeds)
        for name, array in self._arrays.items() if self._paddings else ():
            meaning = self._signature[name]
            if meaning.polarity:
                feeds[name] = meaning.polarity.mask(np.ones(array.shape, bool)).astype(array.dtype)
            elif meaning.role is Role.LENGTHS:
                feeds[name] = np.full_like(array, self._paddings[0][0].shape[1])
        return feeds if self._paddings else None


def _spread(is_real: Array, rank: int, batch: int, time: int) -> Array:
    return np.moveaxis(is_real.reshape(*is_real.shape, *[1] * (rank - 2)), (0, 1), (batch, time))
