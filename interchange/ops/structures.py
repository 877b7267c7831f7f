"""Nested tuples, lists and dicts of values, as the flat lists that ONNX's bodies pass."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from interchange.errors import BuildError


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure, with `function` applied to each leaf. None holds no leaf."""
    if tree is None:
        return None
    if isinstance(tree, Mapping):
        results = {key: mapped(function, tree[key]) for key in sorted(tree, key=str)}
        return {key: results[key] for key in tree}
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))(mapped(function, item) for item in tree)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def rebuilt(like: Any, items: Iterable[Any]) -> Any:
    """The structure of `like` with other leaves."""
    remaining = iter(items)
    return mapped(lambda _: next(remaining), like)


def check_same_structure(problem: str, a: Any, b: Any) -> None:
    if _outline(a) != _outline(b):
        raise BuildError(f"{problem}, but {_outline(a)} differs from {_outline(b)}.")


def _outline(tree: Any) -> str:
    if isinstance(tree, Mapping):
        return f"{{{', '.join(f'{k!r}: {_outline(tree[k])}' for k in sorted(tree, key=str))}}}"
    if isinstance(tree, list | tuple):
        return f"({', '.join(map(_outline, tree))})"
    return "None" if tree is None else "value"
