"""Checks the dimensions and sizes that tensor functions are given."""

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import Size, rank_of, size_of
from interchange.builder.value import NamedSize, Operand, Value
from interchange.errors import BuildError
from interchange.ops.promotion import INT64, to

Dims: TypeAlias = int | Sequence[int] | None
SizeLike: TypeAlias = int | str | Value | None
"""A number, an integer value, or an entry of some value's `shape`."""
Sizes: TypeAlias = Sequence[SizeLike] | SizeLike
Steps: TypeAlias = int | Sequence[int]
"""One number for all the spatial dimensions, or one for each."""
Option = TypeVar("Option")
Function = TypeVar("Function", bound=Callable[..., Any])


def integer(number: Any, what: str) -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise BuildError(f"{what} must be an integer, not {number!r}.") from None


def positive(number: Any, what: str, least: int = 1) -> int:
    if (whole := integer(number, what)) < least:
        raise BuildError(f"{what} must be at least {least}, not {number}.")
    return whole


def choice(given: Option, what: str, options: Collection[Option]) -> Option:
    if not isinstance(given, Hashable) or given not in options:
        raise BuildError(f"{what} must be one of {', '.join(map(repr, options))}, not {given!r}.")
    return given


def flag(given: Any, what: str) -> int:
    """A bool as the 0 or 1 that an attribute holds."""
    if not isinstance(given, int | np.integer | np.bool_) or given not in (0, 1):
        raise BuildError(f"{what} must be True or False, not {given!r}.")
    return int(given)


def check_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise BuildError(f"{name} must be a Python function, not {type(function).__name__}.")


def axis_of(x: Value, dim: int, added: int = 0) -> int:
    """A dimension of `x`, or of a result with `added` more. It is negative only if the rank is
    unknown. As in PyTorch, a scalar accepts 0 and -1."""
    axis, rank = integer(dim, "A dimension"), rank_of(x)
    if rank is None:
        return axis
    count = max(rank + added, 1)
    if not -count <= axis < count:
        raise BuildError(f"{x.type} has no dimension {dim}: use {-count} to {count - 1}.")
    return axis % count


def axes_of(x: Value, dims: int | Sequence[int]) -> list[int]:
    axes = [axis_of(x, dim) for dim in (dims if isinstance(dims, Sequence) else [dims])]
    if len(set(axes)) < len(axes):
        raise BuildError(f"{dims} names a dimension of {x.type} twice.")
    return axes


def scalar_size(x: Value, axis: int) -> Size:
    """The size of one axis: an int if it is known, else an int64 value of rank 0."""
    size = size_of(x, axis)
    return size if isinstance(size, int) else op.squeeze(size, [0])


def spread(function: str, positional: Sequence[Any], **keyword: Any) -> Sequence[Any]:
    """The items of `f(1, 2)`, `f([1, 2])` and `f(keyword=[1, 2])` alike."""
    if (named := one_of(function, **keyword)) is not None:
        one_of(function, positional=positional or None, **keyword)
        positional = [named]
    is_list = len(positional) == 1 and isinstance(positional[0], list | tuple)
    return positional[0] if is_list else positional


def sizes_from(sizes: Sequence[Any], like: Value | None = None) -> list[Size]:
    """Sizes as ints and int64 values. A plain name is looked up in the shape of `like`."""
    return [as_size(size, like) for size in sizes]


def as_size(size: Any, like: Value | None = None) -> Size:
    if isinstance(size, NamedSize):
        return scalar_size(Value(size.term), size.axis)
    if isinstance(size, str) and like is not None and size in (like.type.shape or ()):
        return scalar_size(like, like.shape.index(size))
    if size is None or isinstance(size, str):
        raise BuildError(f"{size!r} does not say whose size it is. Use `value.size(dim)` instead.")
    if isinstance(size, Value) or (isinstance(size, np.ndarray) and size.ndim):
        return integers(size, "A size")
    return integer(size, "A size")


def integers(operand: Operand, what: str) -> Value:
    """Indices or sizes of any integer type, as int64."""
    is_empty_list = isinstance(operand, list | tuple) and not operand
    value = as_value(operand, INT64 if is_empty_list else None)
    if value.dtype.kind not in "iu":
        raise BuildError(f"{what} must hold integers, but is {value.type}.")
    return to(value, INT64)


def one_of(function: str, **spellings: Any) -> Any:
    """The one argument that was given under any of its names, or None."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise BuildError(f"{function} takes only one of {' and '.join(spellings)}.")
    return given[0] if given else None


def per_axis(name: str, given: Any, count: int, least: int) -> list[int]:
    listed = given if isinstance(given, list | tuple) else [given]
    steps = [integer(step, name) for step in listed]
    if len(steps) not in (1, count) or min(steps) < least:
        raise BuildError(f"{name} must be 1 or {count} integers from {least} up, not {given!r}.")
    return steps * (count // len(steps))


def in_dimensions(count: int, make: Callable[[int], Function]) -> Function:
    """The function that `make` gives for a number of dimensions, named `f1d`, `f2d` or `f3d`."""
    function = make(count)
    function.__name__ = function.__qualname__ = f"{function.__name__}{count}d"
    return function


def returned(result: Value, input: Operand, inplace: bool) -> Value:
    """A function's result, to which with `inplace` the handle `input` is repointed."""
    return input.copy_(result) if flag(inplace, "inplace") and isinstance(input, Value) else result
