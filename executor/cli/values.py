"""A run's results as a table. Import it inside a command: it needs NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from executor.cli.printing import print_table
from executor.data.writing import flattened
from interchange.files.arrays import widened
from interchange.tensors import Array, describe_tensor

_SHOWN_WHOLE = 10
_SHOWN_FIRST = 3


def describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return describe_tensor(value.dtype, value.shape)
    kind = "map" if isinstance(value, Mapping) else "sequence"
    return "none" if value is None else f"{kind} of {len(value)}"


def print_values(results: Mapping[str, Any]) -> None:
    """Prints each result's type, range and first values."""
    rows = [
        (name, describe_value(array), *_statistics(array), _first_values(array))
        for name, array in flattened(results).items()
    ]
    rows += [
        (name, describe_value(value), "", "", "", "")
        for name, value in results.items()
        if value is None or (isinstance(value, list) and not value)
    ]
    numbers = ["Min", "Mean", "Max"]
    print_table(["Output", "Type", *numbers, "Values"], rows, right=numbers)


def _statistics(array: Array) -> tuple[str, ...]:
    values = widened(array)
    if values.dtype.kind not in "biuf" or not values.size:
        return "", "", ""
    with np.errstate(all="ignore"):
        return tuple(_shown(x, 4) for x in (values.min(), values.mean(dtype="f8"), values.max()))


def _first_values(array: Array) -> str:
    values = widened(array).reshape(-1)
    if values.size <= _SHOWN_WHOLE:
        return ", ".join(map(_shown, values))
    text = ", ".join(_shown(value, 4) for value in values[:_SHOWN_FIRST]) + ", ..."
    broken = np.count_nonzero(~np.isfinite(values)) if values.dtype.kind == "f" else 0
    return f"{text} ({broken:,} NaN or infinite)" if broken else text


def _shown(value: Any, digits: int = 6) -> str:
    if isinstance(value, str):
        return repr(str(value) if len(value) <= 40 else f"{value[:37]}...")
    return f"{value:.{digits}g}" if isinstance(value, np.floating) else str(value)
