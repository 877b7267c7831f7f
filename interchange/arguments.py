"""Refuses an argument of the wrong type at the door, going by the function's own annotations."""

import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from interchange.errors import InputError
from interchange.files import ModelLike

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_PLAIN: dict[Any, tuple[Any, str]] = {
    NoneType: (NoneType, "None"),
    bool: (Integral | np.bool_, "True or False"),
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    str: (str, "a string"),
    os.PathLike: (os.PathLike, "a path"),
    np.ndarray: (np.ndarray, "an array"),
    Callable: (Callable, "a function"),
    Iterable: (Iterable, "a list"),
}


def typechecked(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Makes a public function raise `InputError` for an argument that its annotation rules out.

    A model is left to `as_model`, which can say more. The check takes some microseconds, so it
    is not for what runs at every step of a stream.
    """
    signature = inspect.signature(function)
    hints = cache(lambda: get_type_hints(function))

    @wraps(function)
    def checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError:
            arguments = {}  # The call fails too, and its message names the function.
        for name, value in arguments.items():
            if (hint := hints().get(name, Any)) != ModelLike:
                check_type(name, value, hint)
        return function(*args, **kwargs)

    return checked


def check_type(name: str, value: object, hint: Any) -> None:
    """Raises unless the value suits the annotation."""
    if not _fits(value, hint):
        raise InputError(f"`{name}` must be {_described(hint)}, not {reprlib.repr(value)}.")


def check_integers(least: int, /, **values: object) -> None:
    """Raises unless each value is None, or an integer of at least `least`."""
    for name, value in values.items():
        if value is not None and (not isinstance(value, Integral) or int(value) < least):
            raise InputError(f"{name} must be an integer of at least {least}, not {value!r}.")


def _parsed(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """An annotation's class and arguments. NumPy's NDArray may be an alias made with `type`."""
    kind = get_origin(hint) or hint
    return _parsed(kind.__value__) if hasattr(kind, "__value__") else (kind, get_args(hint))


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = _parsed(hint)
    if kind in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if kind in _PLAIN:
        return isinstance(value, _PLAIN[kind][0])
    if kind is Mapping:
        keys, values = parts
        return (
            isinstance(value, Mapping)
            and all(_fits(key, keys) for key in value)
            and (values is Any or all(_fits(item, values) for item in value.values()))
        )
    if kind in (Sequence, tuple):  # Arrays, sets and a mapping's keys serve as well.
        if not isinstance(value, Collection) or getattr(value, "ndim", 1) == 0:
            return False
        items = parts if kind is tuple else parts * len(value)
        return len(items) == len(value) and all(map(_fits, value, items))
    return kind is Any or isinstance(value, kind)


def _described(hint: Any) -> str:
    kind, parts = _parsed(hint)
    if kind in (Union, UnionType):
        return " or ".join(map(_described, parts))
    if kind in _PLAIN:
        return _PLAIN[kind][1]
    if kind is Mapping:
        return "a dict by name" + ("" if parts[1] is Any else f" (each {_described(parts[1])})")
    if kind is Sequence:
        return f"a list (each {_described(parts[0])})"
    if kind is tuple:
        return f"({', '.join(map(_described, parts))})"
    return f"a {kind.__name__}"
