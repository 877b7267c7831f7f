"""Runs models on onnxruntime."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
import onnxruntime

from executor.runtimes.base import Settings
from interchange.errors import ExecutionError
from interchange.files import to_proto


class OnnxRuntime:
    def __init__(self, model: ir.Model, settings: Settings) -> None:
        self._model = model
        self._settings = settings
        self._declared = {value.name for value in model.graph.outputs}
        self._sessions = {frozenset[str](): self._open(frozenset())}

    def _open(self, exposed: frozenset[str]) -> Any:
        proto = to_proto(self._model)
        for name in sorted(exposed):
            proto.graph.output.add().name = name
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self._settings.threads or 0
        try:
            return onnxruntime.InferenceSession(
                proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise ExecutionError(f"onnxruntime refused the model: {error}") from error

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        exposed = frozenset(outputs) - self._declared
        if exposed not in self._sessions:
            self._sessions[exposed] = self._open(exposed)
        try:
            return list(self._sessions[exposed].run(outputs, feeds))
        except Exception as error:
            raise ExecutionError(f"onnxruntime failed: {error}") from error
