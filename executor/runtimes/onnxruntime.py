"""Runs models on onnxruntime, with any of its execution providers."""

import ctypes
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnxruntime import OrtValue

from executor.runtimes import narrow, quirks
from executor.runtimes.base import VERBATIM, BoundRun, Description, Lap, Settings
from executor.runtimes.compiled import CompilingRuntime
from executor.runtimes.explanations import explain_onnxruntime
from executor.runtimes.probes import Probe, add_probes, needs_probe
from executor.runtimes.providers import CPU, Provider
from executor.timeouts import stopping
from interchange.errors import Error
from interchange.files import open_with
from interchange.files.storage import scratch_folder
from interchange.limits import seconds_left
from interchange.operators.traits import traits_of
from interchange.tensors import Array, numpy_type, onnx_type

_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"
_NARROW_MARKS = ("bfloat16", "float8", "float6", "float4", "int4", "int2")


class _Opened(NamedTuple):
    session: Any
    has_narrow_types: bool
    can_bind: bool
    """False with strings, sequences, maps or optionals, which I/O binding cannot pass."""
    probes: list[Probe]


class OnnxRuntime(CompilingRuntime[_Opened]):
    def __init__(self, model: ir.Model, settings: Settings, provider: str = CPU) -> None:
        self._provider = Provider(provider, model, settings)
        self.accelerated = self._provider.device[0] != "cpu"
        device = Settings(str(self._provider.device[1]) if self.accelerated else None)
        self._copier = cache(lambda element: OnnxRuntime(_identity(element), device, provider))
        self._trace: str | None = None
        super().__init__(model, settings)

    def describe(self) -> Description:
        session = self._whole.session
        kind, number = self._provider.device
        return Description(
            "onnxruntime",
            onnxruntime.__version__,
            session.get_providers()[0] + (f" on {kind}:{number}" if self.accelerated else ""),
            self._provider.precision,
            self._provider.cpu_nodes(session),
        )

    def _rewrites(self, node: ir.Node) -> bool:
        is_probed = not self._provider.checks_ranges and needs_probe(node)
        return is_probed or quirks.may_abort_onnxruntime(node)

    def _compile(self, model: ir.Model) -> _Opened:
        probes = [] if self._provider.checks_ranges else add_probes(model)
        quirks.guard_onnxruntime(model)
        try:
            session = None
            if source := self._model.meta.get(VERBATIM):
                session = self._provider.open(source, self._provider.session_options())
            if session is None or model is not self._model:
                session = open_with(model, self._open)
        except Exception as error:
            raise self._explained(error) from None
        types = [port.type for port in (*session.get_inputs(), *session.get_outputs())]
        return _Opened(
            session,
            any(mark in text for text in types for mark in _NARROW_MARKS),
            all(text.startswith("tensor(") and text != "tensor(string)" for text in types),
            probes,
        )

    def _open(self, proto: onnx.ModelProto, folder: Path | None) -> Any:
        options = self._provider.session_options()
        if self._trace is not None:
            options.enable_profiling, options.profile_file_prefix = True, self._trace
        if folder is not None:
            options.add_session_config_entry(_EXTERNAL_FOLDER, str(folder))
        with stopping(lambda: options.set_load_cancellation_flag(True)):
            return self._provider.open(proto.SerializeToString(), options)

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        if not outputs:  # To onnxruntime, none means all.
            return ()
        session, has_narrow_types, _, probes = self._compiled_for(feeds, outputs)
        try:
            if not (has_narrow_types or probes) and seconds_left() is None:
                return session.run(outputs, feeds)  # type: ignore[no-any-return]
            names, options = [*outputs, *(p.name for p in probes)], onnxruntime.RunOptions()
            with stopping(lambda: setattr(options, "terminate", True)):
                if has_narrow_types:
                    values = {name: _to_value(feed) for name, feed in feeds.items()}
                    handles = session.run_with_ort_values(names, values, options)
                    return _checked(list(map(self.to_host, handles)), probes)
                return _checked(list(session.run(names, feeds, options)), probes)
        except Exception as error:
            raise self._explained(error) from None

    def profile(self, feeds: Mapping[str, Any], runs: int) -> Iterator[Lap]:
        with scratch_folder() as folder:
            profiled = copy(self)
            profiled._trace = str(folder / "trace")
            overridden = self._defaults.intersection(feeds)
            profiled._whole = profiled._compile_variant(frozenset(), overridden)
            profiled._variant = lru_cache(lambda *_: profiled._whole)
            for _ in range(runs + 1):
                profiled.run(feeds, self._declared)
            events = json.loads(Path(profiled._whole.session.end_profiling()).read_bytes())
        cold = next(event for event in events if event["name"] == "model_run")
        for event in events:
            name = event["name"].removesuffix("_kernel_time")
            is_warm = name != event["name"] and event["ts"] >= cold["ts"] + cold["dur"]
            # The time of a loop or a branch includes that of its body, which is listed too.
            if is_warm and not traits_of(operator := event["args"]["op_name"]).control_flow:
                yield Lap(name, operator, event["dur"] * 1e-6)

    def to_host(self, handle: Any) -> Array:
        dtype = numpy_type(handle.element_type())
        if not narrow.is_narrow(dtype):
            return np.array(handle.numpy())
        if handle.device_name() != "cpu":
            # Only a session is sure to know the way from its device, for a type that NumPy lacks.
            return self._copier(handle.element_type()).run_bound({"x": handle}, ("y",), ())[0]  # type: ignore[no-any-return]
        data = ctypes.string_at(handle.data_ptr(), handle.tensor_size_in_bytes())
        return narrow.from_bytes(data, dtype, handle.shape())

    def run_bound(
        self, feeds: Mapping[str, Any], outputs: tuple[str, ...], keep: Collection[str]
    ) -> Sequence[Any]:
        session, _, can_bind, probes = self._compiled_for(feeds, outputs)
        if not can_bind:
            arrays = {n: self.to_host(x) for n, x in feeds.items() if isinstance(x, OrtValue)}
            return self.run({**feeds, **arrays}, outputs)
        names, options = [*outputs, *(p.name for p in probes)], onnxruntime.RunOptions()
        # A binding that is used again would write over the handles that it returned before.
        binding = session.io_binding()
        try:
            values = {n: f if isinstance(f, OrtValue) else _to_value(f) for n, f in feeds.items()}
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            for name in names:
                binding.bind_output(name, *(self._provider.device if name in keep else ("cpu", 0)))
            with stopping(lambda: setattr(options, "terminate", True)):
                session.run_with_iobinding(binding, options)
        except Exception as error:
            raise self._explained(error) from None
        results = zip(names, binding.get_outputs(), strict=True)
        return _checked([x if name in keep else self.to_host(x) for name, x in results], probes)

    def bind_in_place(
        self, feeds: Mapping[str, Any], pairs: Mapping[str, str], output: str
    ) -> tuple[BoundRun, dict[str, Any]]:
        session, _, _, probes = self._compiled_for(feeds, self._declared)
        kind, number = self._provider.device
        values = {
            name: x if isinstance(x, OrtValue) else OrtValue.ortvalue_from_numpy(x, kind, number)
            for name, x in feeds.items()
        }
        binding, names = session.io_binding(), [output, *(probe.name for probe in probes)]
        for name in names:
            binding.bind_output(name)
        for name, written in pairs.items():
            binding.bind_ortvalue_output(written, values[name])
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)

        def run(fresh: Mapping[str, Array]) -> Array:
            options = onnxruntime.RunOptions()
            values.update((name, _to_value(x)) for name, x in fresh.items())
            try:
                for name in fresh:
                    binding.bind_ortvalue_input(name, values[name])
                for name in names:  # Bound afresh, since its size may change.
                    binding.bind_output(name)
                with stopping(lambda: setattr(options, "terminate", True)):
                    session.run_with_iobinding(binding, options)
            except Exception as error:
                raise self._explained(error) from None
            handles = binding.get_outputs_as_ortvaluevector()
            results = [self.to_host(OrtValue(handles[at])) for at in range(len(names))]
            return _checked(results, probes)[0]  # type: ignore[no-any-return]

        return run, dict(feeds) if kind == "cpu" else dict(values)

    def _explained(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return error
        return self._provider.explain(error) or explain_onnxruntime(
            error, self._model, f"onnxruntime {onnxruntime.__version__}"
        )


def _checked(values: list[Any], probes: list[Probe]) -> list[Any]:
    """The values without those of the probes, which come last."""
    count = len(values) - len(probes)
    for probe, value in zip(probes, values[count:], strict=True):
        probe.check(value)
    return values[:count]


def _identity(element: int) -> ir.Model:
    x, y = (ir.val(name, ir.DataType(element)) for name in "xy")
    nodes = [ir.node("Identity", [x], outputs=[y], name="copy")]
    return ir.Model(ir.Graph([x], [y], nodes=nodes, opset_imports={"": 25}), ir_version=13)


def _to_value(array: Array) -> Any:
    if not narrow.is_narrow(array.dtype):
        return OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    value = OrtValue.ortvalue_from_shape_and_type(array.shape, onnx_type(array.dtype).value)
    data = narrow.to_bytes(array)
    ctypes.memmove(value.data_ptr(), data.ctypes.data, data.nbytes)
    return value
