"""The one way to run a model, whatever the backend."""

from collections.abc import Mapping, Sequence
from typing import Any

from executor.feeds import FeedChecker
from executor.reference.program import Hook
from executor.reference.runtime import ReferenceRuntime
from executor.runtimes.base import Settings
from executor.runtimes.registry import find_backend
from executor.signature import Port
from interchange.errors import BackendError, InputError, suggestion
from interchange.files import ModelLike, as_model
from interchange.graphs import named_values


class Session:
    """A model, opened on a backend. One session may be run from several threads.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`. It is never modified.
        backend: `reference`, `cpu`, `cuda`, `cuda:N` or `openvino`.
        precision: `float64` makes the reference compute every float tensor in float64.
        threads: The most threads that one run may use.
        seed: Fixes the draws of random operators: every run then repeats them.
        options: Settings that only this backend knows.
    """

    def __init__(
        self,
        model: ModelLike,
        backend: str = "cpu",
        *,
        precision: str | None = None,
        threads: int | None = None,
        seed: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        name, _, device = backend.partition(":")
        open_runtime = find_backend(name)
        self.backend = backend
        self.model = as_model(model)
        self.inputs = tuple(map(Port.of, self.model.graph.inputs))
        self.outputs = tuple(map(Port.of, self.model.graph.outputs))
        self._output_names = tuple(port.name for port in self.outputs)
        self._tensor_names = named_values(self.model.graph).keys()
        self._check_feeds = FeedChecker(self.inputs, widen=precision == "float64")
        settings = Settings(device or None, precision, threads, seed, options or {})
        self._runtime = open_runtime(self.model, settings)

    def run(
        self,
        feeds: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        *,
        hook: Hook | None = None,
    ) -> dict[str, Any]:
        """Runs the model, and returns its outputs or the tensors named in `outputs`.

        On the reference backend, `hook(node, inputs, outputs)` is called after every node,
        inside subgraphs and functions too.
        """
        names = self._output_names if outputs is None else self._checked_names(outputs)
        checked = self._check_feeds(feeds)
        if hook is None:
            results = self._runtime.run(checked, names)
        elif isinstance(self._runtime, ReferenceRuntime):
            results = self._runtime.run(checked, names, hook)
        else:
            raise BackendError(f"Only the reference backend takes a hook, not {self.backend!r}.")
        return dict(zip(names, results, strict=True))

    def _checked_names(self, outputs: Sequence[str]) -> tuple[str, ...]:
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        for name in names:
            if name not in self._tensor_names:
                hint = suggestion(name, self._tensor_names)
                raise InputError(f"The model's main graph has no tensor {name!r}. {hint}")
        return names
