"""The tensors that a decoder keeps between steps: on the host, on the device, or in place."""

from collections.abc import Collection, Mapping
from functools import cache, partial
from typing import Any, cast

import numpy as np
import onnx_ir as ir

from executor.decoding.decoder import Decoder, Step
from executor.runtimes.base import BoundRun, DeviceRuntime, InPlaceRuntime
from executor.timeouts import within_deadline
from interchange.limits import check_tensor_size
from interchange.tensors import Array, DType, onnx_type

_SPARE_STEPS = 256  # A buffer that is full is copied to a longer one, so not more often than this.


class Cache:
    """State and constants by input. Each step gives new tensors, which stay on its device."""

    def __init__(self, decoder: Decoder, values: Mapping[str, Any]) -> None:
        self._decoder, self.values = decoder, dict(values)
        session = decoder.later.stage.session
        self._gatherer = cache(lambda *kind: session.with_model(_gather(*kind)).runtime)

    def run(self, step: Step, feeds: dict[str, Array], length: int) -> Array:
        """The logits of a step, after which the caches hold `length` positions."""
        stage, outputs = step.stage, tuple(step.returns.values())
        held = {name: x for name, x in self.values.items() if name in stage.ports}
        logits, *state = stage.run(stage.absent | held | feeds, (step.logits, *outputs), outputs)
        self.values.update(zip(step.returns, state, strict=True))
        return cast(Array, logits)

    def select(self, names: Collection[str], rows: Array, length: int) -> None:
        for name in names:
            if (axis := self._decoder.batch_axis(name)) is not None:
                self._take(name, rows, axis)

    def shorten(self, length: int) -> None:
        for name, axis in self._decoder.time_axes.items():
            self._take(name, np.arange(length), axis)

    def _take(self, name: str, indices: Array, axis: int) -> None:
        if isinstance(value := self.values[name], np.ndarray):
            self.values[name] = value.take(indices, axis)
        else:
            ports = self._decoder.later.stage.ports
            device = cast(DeviceRuntime, self._gatherer(axis, np.dtype(ports[name].dtype)))
            (self.values[name],) = device.run_bound({"x": value, "at": indices}, ("y",), ("y",))


class InPlaceCache(Cache):
    """Caches with room to spare, into which each step writes. The mask says how much is filled."""

    def __init__(self, decoder: Decoder, values: Mapping[str, Any]) -> None:
        super().__init__(decoder, values)
        self._runtime = cast(InPlaceRuntime, decoder.later.stage.session.runtime)
        self._capacity = 0
        self._bound: BoundRun | None = None

    def run(self, step: Step, feeds: dict[str, Array], length: int) -> Array:
        if length > self._capacity:
            self._grow(length + max(_SPARE_STEPS, length // 4))
        if self._bound is None:
            held = {name: x for name, x in self.values.items() if name in step.stage.ports}
            self._bound, buffers = self._runtime.bind_in_place(held, step.returns, step.logits)
            self.values.update(buffers)
        return within_deadline(partial(self._bound, feeds))

    def _grow(self, capacity: int) -> None:
        for name, axis in self._decoder.time_axes.items():
            old = self.values[name]
            old = old if isinstance(old, np.ndarray) else self._runtime.to_host(old)
            shape = (*old.shape[:axis], capacity, *old.shape[axis + 1 :])
            check_tensor_size(shape, old.dtype)
            self.values[name] = np.zeros(shape, old.dtype)
            self.values[name][tuple(map(slice, old.shape))] = old
        self._capacity, self._bound = capacity, None

    def select(self, names: Collection[str], rows: Array, length: int) -> None:
        moved = np.flatnonzero(rows != np.arange(len(rows)))
        for name in names:
            value, batch = self.values[name], self._decoder.batch_axis(name)
            time = self._decoder.time_axes.get(name)
            if isinstance(value, np.ndarray) and batch == 0 and time and len(value) == len(rows):
                filled = value.swapaxes(1, time)[:, :length]
                filled[moved] = filled[rows[moved]]
            else:
                super().select([name], rows, length)
                self._bound = None

    def shorten(self, length: int) -> None:
        """Nothing to do: the next step writes over what lies beyond."""


def _gather(axis: int, dtype: DType) -> ir.Model:
    x, y = (ir.val(name, onnx_type(dtype)) for name in "xy")
    indices = ir.val("at", ir.DataType.INT64)
    nodes = [ir.node("Gather", [x, indices], {"axis": axis}, outputs=[y], name="select")]
    return ir.Model(ir.Graph([x, indices], [y], nodes=nodes, opset_imports={"": 18}), ir_version=8)
