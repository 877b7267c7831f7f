"""Finds a backend by name: built in, from an entry point, or one of onnxruntime's providers."""

from functools import partial
from importlib import import_module
from typing import Any, cast

from executor.runtimes.base import Backend
from executor.runtimes.plugins import load_plugin, plugin_names
from interchange.errors import BackendError, suggestion

_BUILT_IN = {
    "reference": "executor.runtimes.reference:ReferenceRuntime",
    "cpu": "executor.runtimes.onnxruntime:OnnxRuntime",
    "openvino": "executor.runtimes.openvino:OpenVinoRuntime",
}
# A plug-in of one of these names comes first, since it may be older than ours.
_UNLESS_PLUGGED = {
    "opencv": "executor.runtimes.opencv:OpenCvRuntime",
    "tract": "executor.runtimes.tract:TractRuntime",
    "wasm": "executor.runtimes.wasm:WasmRuntime",
}
_WITH_OWN_FORMAT = ("openvino", "opencv", "tract")
_SUFFIX = "ExecutionProvider"


def find_backend(name: str) -> Backend:
    """Imports a backend, which is the first moment that its runtime is loaded."""
    if is_plugin(name):
        return load_plugin(name)
    if path := (_BUILT_IN | _UNLESS_PLUGGED).get(name):
        module, attribute = path.split(":")
        return cast(Backend, getattr(_imported(module), attribute))
    for provider in _imported("onnxruntime").get_all_providers():
        if name.lower() in (provider.lower(), _short_name(provider).lower()):
            return partial(
                _imported("executor.runtimes.onnxruntime").OnnxRuntime, provider=provider
            )
    raise BackendError(f"There is no backend {name!r}. {suggestion(name, backend_names())}")


def is_plugin(name: str) -> bool:
    return name not in _BUILT_IN and name in plugin_names()


def is_onnxruntime(name: str) -> bool:
    """Whether a name can only mean one of onnxruntime's providers. This imports no runtime."""
    return name not in ("reference", *_WITH_OWN_FORMAT) and not is_plugin(name)


def lean_options(name: str) -> dict[str, Any]:
    """For a model whose activations are large. onnxruntime's memory pattern would hold them twice:
    where the first run put them, and in one block for the later runs."""
    is_native = is_onnxruntime(name.partition(":")[0]) and name != "wasm"
    return {"memory_pattern": False} if is_native else {}


def converts_models(name: str) -> bool:
    """Whether a backend translates a model into a format of its own, where all branches of an If
    must have one type and shape."""
    return name.partition(":")[0] in _WITH_OWN_FORMAT


def backend_names() -> list[str]:
    """The backends worth trying on this machine. Not all of them need work."""
    try:
        providers = _imported("onnxruntime").get_available_providers()
    except BackendError:
        providers = []
    # Azure's provider runs no standard operator: it calls remote endpoints.
    others = [_short_name(name) for name in providers if name != f"Azure{_SUFFIX}"]
    ours = ["reference", "cpu", "cuda", "openvino", "webgpu", *_UNLESS_PLUGGED]
    return list(dict.fromkeys([*ours, *others, *plugin_names()]))


def _short_name(provider: str) -> str:
    name = provider.removesuffix(_SUFFIX).lower()
    return provider if name == "openvino" else name


def _imported(module: str) -> Any:
    try:
        imported = import_module(module)
    except ImportError as error:
        problem = str(error)
    else:
        # Uninstalling one of the two builds leaves the other's folder behind, but empty.
        if module != "onnxruntime" or hasattr(imported, "InferenceSession"):
            return imported
        problem = "its files are gone"
    raise BackendError(
        f"onnxruntime cannot be imported ({problem}). Uninstall both onnxruntime and "
        "onnxruntime-gpu, which overwrite each other, and install one of them again."
    )
