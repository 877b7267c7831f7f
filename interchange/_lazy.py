"""Defers a package's imports until one of its names is used: onnx alone takes about a second."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def lazy_exports(namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, serving the names that its `_api` module lists."""
    package = namespace["__name__"]

    def names() -> list[str]:
        return list(import_module(f"{package}._api").__all__)

    def lookup(name: str) -> Any:
        if name == "__all__":
            return names()
        if name == "__version__":
            return import_module("importlib.metadata").version("onnxloom")
        if name.isidentifier() and not name.startswith("__"):
            # Submodules come first: they are asked for while `_api` itself is being imported.
            if find_spec(f"{package}.{name}"):
                return import_module(f"{package}.{name}")
            if name in names():
                return namespace.setdefault(name, getattr(import_module(f"{package}._api"), name))
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return lookup, names
