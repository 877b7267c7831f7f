"""Defers a package's imports until one of its names is used: onnx alone takes about a second."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from interchange.errors import UnknownNameError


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
        raise unknown_name(f"module {package!r}", name, names)

    return lookup, names


def unknown_names(namespace: dict[str, Any]) -> Callable[[str], Any]:
    """A module's `__getattr__`, which only says what to use instead."""

    def lookup(name: str) -> Any:
        names = namespace.get("__all__", namespace)
        raise unknown_name(f"module {namespace['__name__']!r}", name, lambda: names)

    return lookup


def unknown_name(owner: str, name: str, names: Callable[[], Iterable[str]]) -> UnknownNameError:
    """The error that points to the same name among the functions, layers or operators, or else to
    the nearest of the owner's `names` or of the operators."""
    problem = f"{owner} has no attribute {name!r}"
    if name.startswith("_"):  # Python and its tools probe for these.
        return UnknownNameError(problem)
    own = {each: each for each in names() if not each.startswith("_")}
    others: dict[str, str] = {}
    if "executor" not in owner:
        for path in ("ix.op.", "ix.nn.init.", "ix.nn.", "ix."):
            module = import_module(path.replace("ix", "interchange", 1)[:-1])
            others |= {each: path + each for each in module.__all__}
    plain = {each.replace("_", "").lower(): path for each, path in (others | own).items()}
    known = {each: path for each, path in others.items() if path.startswith("ix.op.")} | own
    near = [known[each] for each in get_close_matches(name, known, n=1)]
    meant = others.get(name) or plain.get(name.replace("_", "").lower()) or next(iter(near), None)
    return UnknownNameError(f"{problem}. Did you mean {meant!r}?" if meant else f"{problem}.")
