"""Finds a backend by name."""

from importlib import import_module

from executor.runtimes.base import Backend
from interchange.errors import BackendError, suggestion

_BUILT_IN = {
    "reference": "executor.reference.runtime:ReferenceRuntime",
    "cpu": "executor.runtimes.onnxruntime:OnnxRuntime",
}


def find_backend(name: str) -> Backend:
    """Imports a backend, which is the first moment that its runtime is loaded."""
    if name not in _BUILT_IN:
        raise BackendError(f"There is no backend {name!r}. {suggestion(name, _BUILT_IN)}")
    module, attribute = _BUILT_IN[name].split(":")
    backend: Backend = getattr(import_module(module), attribute)
    return backend
