"""Backends that other packages install, held to the contract that the built-in ones keep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.metadata import entry_points
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.runtimes.base import Backend, Description, Runtime, Settings, describe_runtime
from interchange.errors import BackendError, Error, ExecutionError, listing
from interchange.files.copying import copy_model
from interchange.graph.exposure import expose

_GROUP = "onnxloom.backends"


def plugin_names() -> list[str]:
    return sorted(entry_points(group=_GROUP).names)


def load_plugin(name: str) -> Backend:
    plugins = {plugin.value: plugin for plugin in entry_points(group=_GROUP, name=name)}
    if len(plugins) > 1:
        raise BackendError(
            f"Several packages install a backend {name!r}: {listing(sorted(plugins))}. Uninstall "
            "all but one."
        )
    (plugin,) = plugins.values()
    try:
        return partial(PluginRuntime, name, plugin.load())
    except Exception as error:
        raise BackendError(
            f"The backend {name!r} ({plugin.value}) cannot be loaded: {error}"
        ) from error


class PluginRuntime:
    """Asks a plug-in only for its model's outputs, checks its answers, and names it in errors."""

    def __init__(self, name: str, backend: Backend, model: ir.Model, settings: Settings) -> None:
        self._name, self._backend, self._model, self._settings = name, backend, model, settings
        self._declared = {value.name: value.type for value in model.graph.outputs}
        self._variant = lru_cache(maxsize=4)(self._open)
        self._whole = self._open(())

    def _open(self, outputs: tuple[str, ...]) -> Runtime:
        model = copy_model(self._model)
        if outputs:
            expose(model, outputs)
        with self._blamed("open the model"):
            return self._backend(model, self._settings)

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        if not outputs:
            return ()
        runtime = self._whole if self._declared.keys() >= set(outputs) else self._variant(outputs)
        with self._blamed("run the model"):
            values = runtime.run(feeds, outputs)
            if isinstance(values, Mapping | np.ndarray) or not hasattr(values, "__iter__"):
                raise self._breach(f"one {type(values).__name__}")
            if len(values := list(values)) != len(outputs):
                raise self._breach(f"{len(values)} values for {listing(outputs)}")
            return list(map(self._checked, outputs, values))

    def _checked(self, name: str, value: Any) -> Any:
        if hasattr(value, "__array__"):
            return np.asarray(value)
        if isinstance(self._declared.get(name), ir.TensorType):
            raise self._breach(f"a {type(value).__name__} for the tensor {name!r}")
        return value

    def describe(self) -> Description:
        with self._blamed("describe itself"):
            return describe_runtime(self._whole, self._name)

    def __getattr__(self, name: str) -> Any:
        """What else the plug-in has, such as the members of a `DeviceRuntime`."""
        return getattr(super().__getattribute__("_whole"), name)

    @contextmanager
    def _blamed(self, action: str) -> Iterator[None]:
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as error:
            raise ExecutionError(
                f"The backend {self._name!r} failed to {action}: {type(error).__name__}: {error}"
            ) from error

    def _breach(self, returned: str) -> ExecutionError:
        return ExecutionError(
            f"The backend {self._name!r} returned {returned}. Its `run` must return a list, with "
            "an array for each name in `outputs`."
        )
