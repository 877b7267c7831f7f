"""Turns a session's settings into what onnxruntime takes."""

import os
from typing import Any

import onnx_ir as ir
import onnxruntime

from executor.runtimes import cuda, quirks
from executor.runtimes.base import Settings
from executor.runtimes.compiled import take_flag
from executor.runtimes.onnxruntime_options import LEVELS, as_text, take_session_options
from executor.runtimes.webgpu import NO_ADAPTER, WEBGPU, webgpu_device
from interchange.errors import BackendError, listing

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_ON_CUDA = (CUDA, "TensorrtExecutionProvider")
_DEVICES = {WEBGPU: "webgpu"} | dict.fromkeys(_ON_CUDA, "cuda")


class Provider:
    """One execution provider, with every setting checked."""

    def __init__(self, name: str, model: ir.Model, settings: Settings) -> None:
        self.name = name
        self.checks_ranges = name == CPU
        """CUDA's Gather, for one, reads zeros for an index out of range."""
        options = dict(settings.options)
        self._level, self._config = take_session_options(options)
        self._library = options.pop("custom_ops_library", None)
        self._has_memory_pattern = take_flag(options, "memory_pattern", True)
        self._threads = settings.threads or 0
        if take_flag(options, "workarounds", True) and quirks.needs_one_thread(model):
            self._threads = 1
        if name == CPU and (options or settings.device):
            raise BackendError(
                f"The cpu backend does not take {listing(options or [settings.device or ''])}. It "
                "has no devices, and its options are 'optimization', 'workarounds', "
                "'memory_pattern', 'custom_ops_library' and onnxruntime's session.* entries."
            )
        self._options = options
        if settings.device is not None:
            options["device_id"] = settings.device
        if not str(options.get("device_id", 0)).isdecimal():
            raise BackendError(f"A device is a number, as in cuda:1, not {options['device_id']!r}.")
        self.device = (_DEVICES.get(name, "cpu"), int(options.get("device_id", 0)))
        if name == WEBGPU and self.device[1]:
            raise BackendError("The webgpu backend has one device, the adapter that WebGPU picks.")
        self._plugin = webgpu_device() if name == WEBGPU else None
        if name == CUDA:
            options.setdefault("use_tf32", int(settings.precision == "tf32"))
        self.precision = "tf32" if take_flag(dict(options), "use_tf32", False) else "as declared"
        self._check_precision(model, settings.precision)
        if name in _ON_CUDA:
            cuda.prepare_cuda(self.device[1])
        if not self._plugin and name not in (available := onnxruntime.get_available_providers()):
            raise BackendError(
                f"This build of onnxruntime has no {name}, only {listing(available)}. Install the "
                "build that includes it."
            )

    def _check_precision(self, model: ir.Model, precision: str | None) -> None:
        values = (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values())
        floats = {v.dtype.numpy().name for v in values if v.dtype and v.dtype.is_floating_point()}
        if precision is not None and precision != self.precision and not floats <= {precision}:
            raise BackendError(
                f"onnxruntime computes in the model's own types, so it has no precision "
                f"{precision!r} here. 'tf32' is for cuda, and 'float64' for the reference backend."
            )

    def session_options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors arrive as exceptions.
        options.intra_op_num_threads = self._threads
        options.enable_mem_pattern = self._has_memory_pattern
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = getattr(levels, LEVELS[self._level])
        if self.name != CPU:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key, value in self._config.items():
            options.add_session_config_entry(key, value)
        if self._library is not None:
            try:
                options.register_custom_ops_library(os.fspath(self._library))
            except Exception as error:
                raise BackendError(f"Cannot load custom operators: {error}") from error
        return options

    def open(self, source: bytes | str, options: Any) -> Any:
        """A session that is on this provider, and will stay there."""
        own = {key: as_text(value) for key, value in self._options.items()}
        providers = None if self._plugin else [(self.name, own)]
        if self._plugin:
            options.add_provider_for_devices([self._plugin], own)
        session = onnxruntime.InferenceSession(source, options, providers, enable_fallback=0)
        session.disable_fallback()
        # A provider that fails to load is only logged, and the session is then the CPU's.
        if self.name not in session.get_providers():
            cause = cuda.missing_libraries() if self.name in _ON_CUDA else ""
            raise BackendError(
                f"onnxruntime could not load {self.name}, and would have run on the CPU. "
                + (cause or "Check that its libraries and driver suit this version of onnxruntime.")
            )
        return session

    def explain(self, error: Exception) -> BackendError | None:
        """cuDNN and WebGPU's adapter are loaded late, so their absence looks like a refusal."""
        if "WebGPU adapter" in str(error):
            return BackendError(NO_ADAPTER)
        if self.name in _ON_CUDA and "cudnn" in str(error).lower():
            missing = cuda.missing_libraries()
            if "cudnn" in missing.partition(". ")[0]:
                return BackendError(f"This model needs cuDNN on CUDA. {missing}")
        return None

    def cpu_nodes(self, session: Any) -> tuple[str, ...]:
        if self.name == CPU:
            return ()
        parts = session.get_provider_graph_assignment_info()
        nodes = (node for part in parts if part.ep_name == CPU for node in part.get_nodes())
        return tuple(f"{node.name} ({node.op_type})" for node in nodes)
