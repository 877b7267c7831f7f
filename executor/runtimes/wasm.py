"""Runs models on onnxruntime-web's WebAssembly engine, under Node."""

import re
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.runtimes import narrow
from executor.runtimes.base import Description, Settings
from executor.runtimes.compiled import CompilingRuntime, check_plain, numeric_feed
from executor.runtimes.explanations import explain_onnxruntime
from executor.runtimes.node_process import Message, NodeProcess, node_process
from executor.runtimes.onnxruntime_options import take_session_options
from interchange.files import hand_over
from interchange.tensors import Array


@dataclass(eq=False)
class _Source:
    """What it takes to open a model again, in a process that replaces one that crashed."""

    chunks: list[bytes]
    files: list[str]
    id: int = field(default_factory=count().__next__)


class WasmRuntime(CompilingRuntime[_Source]):
    def __init__(self, model: ir.Model, settings: Settings) -> None:
        options = dict(settings.options)
        level, config = take_session_options(options)
        check_plain("wasm", replace(settings, options=options))
        self._options = {
            "executionProviders": ["wasm"],
            "graphOptimizationLevel": level.replace("none", "disabled"),
            "logSeverityLevel": 4,
            "extra": config,
        }
        self._threads = settings.threads or 1  # As on a page that is not cross-origin isolated.
        self._version = node_process(self._threads).version
        super().__init__(model, settings)

    def describe(self) -> Description:
        return Description("onnxruntime-web", self._version, "WebAssembly under Node")

    def _compile(self, model: ir.Model) -> _Source:
        with hand_over(model, writable=True) as (proto, folder):
            files = list(folder.iterdir()) if folder else []
            chunks = [proto.SerializeToString(), *(file.read_bytes() for file in files)]
        source = _Source(chunks, [file.name for file in files])
        with (process := node_process(self._threads)).lock:
            self._open(process, source)
        return source

    def _open(self, process: NodeProcess, source: _Source) -> None:
        header = {"id": source.id, "options": self._options, "files": source.files}
        self._ask(process, header, source.chunks)
        process.opened.add(source.id)
        weakref.finalize(source, process.released.append, source.id)

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        if not outputs:
            return ()
        source = self._compiled_for(feeds, outputs)
        tensors = [_encoded(name, feed) for name, feed in feeds.items()]
        header = {"id": source.id, "feeds": [tensor for tensor, _ in tensors], "outputs": outputs}
        with (process := node_process(self._threads)).lock:
            if source.id not in process.opened:
                self._open(process, source)
            answer, chunks = self._ask(process, header, [data for _, data in tensors])
        return list(map(_decoded, answer["results"], chunks))

    def _ask(self, process: NodeProcess, header: dict[str, Any], chunks: Sequence[Any]) -> Message:
        answer, results = process.ask(header, chunks)
        if "error" not in answer:
            return answer, results
        if answer["trapped"]:
            process.close()
        text = re.sub(r".*ERROR_MESSAGE: ", "", answer["error"])
        raise explain_onnxruntime(text, self._model, f"onnxruntime-web {self._version}")


def _encoded(name: str, feed: Any) -> tuple[dict[str, Any], bytes]:
    if isinstance(feed, np.ndarray) and feed.dtype.kind in "OU":
        strings = feed.ravel().tolist()
        return {"name": name, "type": "string", "dims": feed.shape, "strings": strings}, b""
    array = numeric_feed("onnxruntime-web", name, feed)
    return {"name": name, "type": array.dtype.name, "dims": array.shape}, array.tobytes()


def _decoded(tensor: Mapping[str, Any], data: bytearray) -> Array:
    if tensor["strings"] is not None:
        return np.array(tensor["strings"], object).reshape(tensor["dims"])
    if tensor["type"].endswith("int4"):
        return narrow.from_bytes(bytes(data), np.dtype(tensor["type"]), tensor["dims"])
    return np.frombuffer(data, tensor["type"]).reshape(tensor["dims"])
