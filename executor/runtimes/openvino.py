"""Runs models on OpenVINO."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.runtimes import narrow, openvino_rewrites, quirks
from executor.runtimes.base import Description, Lap, Settings
from executor.runtimes.compiled import CompilingRuntime, bytes_or_path, take_flag
from executor.runtimes.explanations import explain_openvino
from executor.runtimes.probes import Probe, add_probes
from executor.timeouts import stopping
from interchange.errors import BackendError, Error, suggestion
from interchange.extras import require
from interchange.files import hand_over
from interchange.limits import seconds_left
from interchange.tensors import Array

ov = require("openvino", "openvino")

_PRECISIONS = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_NARROW_TYPES = {
    "bf16": ir.DataType.BFLOAT16,
    "f8e4m3": ir.DataType.FLOAT8E4M3FN,
    "f8e5m2": ir.DataType.FLOAT8E5M2,
    "f8e8m0": ir.DataType.FLOAT8E8M0,
    "f4e2m1": ir.DataType.FLOAT4E2M1,
    "i4": ir.DataType.INT4,
    "u4": ir.DataType.UINT4,
    "u2": ir.DataType.UINT2,
}


@dataclass
class _Compiled:
    model: Any
    inputs: dict[str, int]
    outputs: dict[str, int]
    probes: list[Probe]
    idle_requests: list[Any] = field(default_factory=list)
    """A request serves one run at a time, so each thread takes its own from here."""


@cache
def _core() -> Any:
    return ov.Core()


class OpenVinoRuntime(CompilingRuntime[_Compiled]):
    def __init__(self, model: ir.Model, settings: Settings) -> None:
        self._device = (settings.device or "CPU").upper()
        self._precision = settings.precision or "float32"
        if self._precision not in _PRECISIONS:
            hint = suggestion(self._precision, _PRECISIONS)
            raise BackendError(f"OpenVINO has no precision {self._precision!r}. {hint}")
        self._config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": _PRECISIONS[self._precision]}
        if settings.precision is None and self._device == "CPU":
            # Otherwise it quantises activations and attention caches of its own accord.
            self._config["EXECUTION_MODE_HINT"] = "ACCURACY"
        if settings.threads:
            self._config["INFERENCE_NUM_THREADS"] = settings.threads
        self._config |= settings.options
        self._workarounds = take_flag(self._config, "workarounds", True)
        self._settings = settings
        super().__init__(model, settings)
        if settings.precision and (used := self.describe().precision) != settings.precision:
            raise BackendError(
                f"OpenVINO's device {self._device} cannot compute in {settings.precision} here, "
                f"and would use {used}."
            )

    def describe(self) -> Description:
        compiled = self._whole.model
        hint = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        precision = next((name for name, code in _PRECISIONS.items() if code == hint), hint)
        devices = compiled.get_property("EXECUTION_DEVICES")
        provider = devices if isinstance(devices, str) else ", ".join(devices)
        return Description("OpenVINO", _version(), provider, precision)

    def _rewrites(self, node: ir.Node) -> bool:
        return True

    def _compile(self, model: ir.Model) -> _Compiled:
        quirks.guard_openvino(model)
        probes = add_probes(model)
        ragged = self._workarounds and openvino_rewrites.split_ragged_recurrences(model)
        if self._workarounds:
            openvino_rewrites.unshare_square_weights(model)
        try:
            with hand_over(model, writable=True) as serialized:
                read = _core().read_model(bytes_or_path(serialized))
                if ragged:
                    passes = require("openvino._offline_transformations", "openvino")
                    passes.convert_sequence_to_tensor_iterator_transformation(read)
                compiled = _core().compile_model(read, self._device, self._config)
        except Exception as error:
            raise self._explained(error) from None
        # By position, because tensors that it merges lose their names.
        fed = [value.name or "" for value in model.graph.inputs if not value.is_initializer()]
        if len(fed) != len(compiled.inputs):
            fed = [next(iter(port.names.intersection(fed))) for port in compiled.inputs]
        return _Compiled(
            compiled,
            {name: index for index, name in enumerate(fed)},
            {value.name or "": index for index, value in enumerate(model.graph.outputs)},
            probes,
        )

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        compiled = self._compiled_for(feeds, outputs)
        try:
            request = compiled.idle_requests.pop()
        except IndexError:
            request = compiled.model.create_infer_request()
        try:
            for name, index in compiled.inputs.items():
                if self._workarounds and feeds[name].dtype == np.int64:
                    quirks.check_openvino_integers(name, feeds[name])
                request.set_input_tensor(index, _to_tensor(feeds[name], compiled.model, index))
            if seconds_left() is None:
                request.infer(share_outputs=True)
            else:
                with stopping(request.cancel):
                    request.start_async()
                    request.wait()
            for name, check in compiled.probes:
                check(request.get_output_tensor(compiled.outputs[name]).data)
            results = [_to_array(request.get_output_tensor(compiled.outputs[n])) for n in outputs]
        except Exception as error:
            raise self._explained(error) from None
        compiled.idle_requests.append(request)
        return results

    def profile(self, feeds: Mapping[str, Any], runs: int) -> Iterator[Lap]:
        options = {**self._settings.options, "PERF_COUNT": True}
        counting = OpenVinoRuntime(self._model, replace(self._settings, options=options))
        for _ in range(runs + 1):
            counting.run(feeds, self._declared)
        request = counting._compiled_for(feeds, self._declared).idle_requests[-1]
        for node in request.profiling_info:  # Each time is the mean over all runs.
            if seconds := node.real_time.total_seconds():
                yield from [Lap(node.node_name, node.node_type, seconds)] * runs

    def _explained(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return error
        return explain_openvino(error, self._model, _version())


def _version() -> str:
    return str(ov.__version__).partition("-")[0]


def _to_tensor(feed: Array, compiled: Any, index: int) -> Any:
    if narrow.is_narrow(feed.dtype):
        tensor = ov.Tensor(compiled.input(index).element_type, ov.Shape(feed.shape))
        tensor.data.reshape(-1).view(np.uint8)[:] = narrow.to_bytes(feed)
        return tensor
    # A copy: it may compute in place, in memory that is lent to it.
    return ov.Tensor(np.asarray(feed, order="C"))


def _to_array(tensor: Any) -> Array:
    if element := _NARROW_TYPES.get(tensor.element_type.get_type_name()):
        return narrow.from_bytes(tensor.data.tobytes(), element.numpy(), tuple(tensor.shape))
    return np.array(tensor.data)
