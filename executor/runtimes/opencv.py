"""Runs models on OpenCV's dnn module."""

import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.runtimes.base import Description, Lap, Settings
from executor.runtimes.compiled import CompilingRuntime, bytes_or_path, check_plain, numeric_feed
from executor.runtimes.explanations import unknown_operator
from executor.runtimes.quirks import takes_lengths
from interchange.errors import Error, ExecutionError
from interchange.extras import require
from interchange.files import hand_over
from interchange.graph.queries import all_nodes, node_label

cv2 = require("cv2", "opencv")

_NAME = f"OpenCV {cv2.__version__}"
# A network holds its inputs between calls, and the number of threads is the whole process's.
_lock = threading.Lock()


class OpenCvRuntime(CompilingRuntime[Any]):
    def __init__(self, model: ir.Model, settings: Settings) -> None:
        workarounds = check_plain("opencv", settings)
        if workarounds and (node := next(filter(takes_lengths, all_nodes(model)), None)):
            raise ExecutionError(
                f"{node_label(node)} ({node.op_type}): {_NAME} would ignore its sequence_lens. "
                "`onnxloom repair -b opencv` writes a model that it gets right."
            )
        self._threads = settings.threads
        super().__init__(model, settings)

    def describe(self) -> Description:
        return Description("OpenCV", cv2.__version__, "dnn")

    def _compile(self, model: ir.Model) -> Any:
        with self._alone(), hand_over(model, writable=True) as serialized:
            source = bytes_or_path(serialized)
            return cv2.dnn.readNetFromONNX(
                source if isinstance(source, str) else np.frombuffer(source, np.uint8)
            )

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        network = self._compiled_for(feeds, outputs)
        with self._alone():
            return _forward(network, feeds, outputs) if outputs else ()

    def profile(self, feeds: Mapping[str, Any], runs: int) -> Iterator[Lap]:
        network = self._compile_variant(frozenset(), self._defaults.intersection(feeds))
        network.setProfilingMode(cv2.dnn.DNN_PROFILE_DETAILED)
        with self._alone():
            _forward(network, feeds, self._declared)
            for _ in range(runs):
                _forward(network, feeds, self._declared)
                ticks = np.ravel(network.getPerfProfile()[1])
                for name, count in zip(network.getLayerNames(), ticks, strict=True):
                    operator = network.getLayer(network.getLayerId(name)).type
                    seconds = float(count) / cv2.getTickFrequency()
                    yield Lap(name.removeprefix("onnx_node!"), operator, seconds)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Lends OpenCV's global settings to this session, and explains its errors."""
        logging = cv2.utils.logging
        with _lock:
            threads, level = cv2.getNumThreads(), logging.getLogLevel()
            cv2.setNumThreads(self._threads or threads)
            logging.setLogLevel(logging.LOG_LEVEL_SILENT)  # Errors arrive as exceptions.
            try:
                yield
            except cv2.error as error:
                raise self._explained(str(error)) from None
            finally:
                cv2.setNumThreads(threads)
                logging.setLogLevel(level)

    def _explained(self, text: str) -> Error:
        if found := re.search(r"Unsupported operations:[\s>]*(?:\S*\.)?(\w+)", text):
            return unknown_operator(self._model, found[1], _NAME)
        cause = re.sub(r"OpenCV\([^)]*\) \S+ error: \([^)]*\)|(?m:^>)", "", text)
        return ExecutionError(f"{_NAME} cannot run the model: {' '.join(cause.split())[:600]}.")


def _forward(network: Any, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> list[Any]:
    for name, feed in feeds.items():
        network.setInput(numeric_feed(_NAME, name, feed).copy(), name)  # It may compute in place.
    results = network.forward(list(outputs))
    for name, result in zip(outputs, results, strict=True):
        if result is None:
            raise ExecutionError(f"{_NAME} gave no value for {name!r}.")
    return [np.array(result) for result in results]
