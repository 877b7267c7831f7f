"""Which axes of a model's inputs are its rows and its steps."""

from collections.abc import Mapping
from typing import NamedTuple

from executor.validation.inputs.dimensions import Shape


class Axes(NamedTuple):
    """An input that holds padded sequences."""

    name: str
    rows: int
    steps: int


def sequence_axes(
    lengths: str, declared: Mapping[str, Shape | None], actual: Mapping[str, tuple[int, ...]]
) -> Axes | None:
    """The input and axes that the input `lengths` measures."""
    count = actual[lengths][0] if actual[lengths] else 1
    own = (declared[lengths] or (None,))[0]
    found: list[tuple[tuple[bool, ...], Axes]] = []
    for name, shape in actual.items():
        keys = declared[name] or shape
        for rows in range(min(len(shape), 2)) if name != lengths else ():
            for steps in range(len(shape)):
                if steps != rows and shape[rows] == count:
                    merits = (
                        isinstance(keys[steps], str),
                        keys[rows] == own,
                        name.split("_")[0] == lengths.split("_")[0],
                    )
                    found.append((merits, Axes(name, rows, steps)))
    return max(found, key=lambda item: item[0])[1] if found else None
