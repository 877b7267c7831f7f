"""Gives the rows and columns of a table to a model's inputs."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from executor.data.tables import Table
from executor.feeds import fits
from executor.ports import Port
from interchange.tensors import Array

_FLOAT64 = np.dtype(np.float64)


def table_feeds(
    lines: Iterable[str], source: str, only: Port | None, ports: Sequence[Port]
) -> dict[str, Array]:
    """Its columns for each input that the header names, or else all of the table under ""."""
    typical = only or next((port for port in ports if port.is_text), None)
    dtype = _FLOAT64 if typical is None or typical.dtype is None else typical.dtype
    table = Table(lines, source, dtype, names=[port.name for port in ports], width=_width(only))
    rows = list(chain.from_iterable(table.blocks()))
    named = [(port, columns) for port in ports if (columns := table.columns_of(port.name))]
    if not named or (len(named) == 1 and _takes_all(named[0][0], table)):
        values = table.values(rows, table.columns, dtype)
        return {"": fitted(values, only) if only else values}
    feeds = {}
    for port, columns in named:
        values = table.values(rows, columns, _FLOAT64 if port.dtype is None else port.dtype)
        # For an input such as [batch, time], a column is one series, and not a batch of steps.
        is_series = len(columns) == 1 and isinstance((port.shape or (1,))[-1], str)
        feeds[port.name] = fitted(values.T if is_series else values, port)
    return feeds


def _takes_all(port: Port, table: Table) -> bool:
    """A table for a lone input `x` may well have the columns x, y and z."""
    if (width := _width(port)) is not None:
        return width == len(table.columns) > 1
    return len(port.shape or ()) > 1 and {"x", "y"} <= set(map(str.lower, table.header.values()))


def fitted(table: Array, port: Port) -> Array:
    """Rows and columns in the shape that a port declares: only axes of size 1 are added or dropped.

    A single column or row may be a vector, and a table may be one sample of a batch.
    """
    if port.shape is None:
        return table.reshape(()) if table.size == 1 else table
    rank = len(port.shape)
    shapes = [(1,) * (rank - 2) + table.shape]
    if 1 in table.shape:
        ones = (1,) * (rank - 1)
        shapes += [(*ones[:axis], table.size, *ones[axis:]) for axis in reversed(range(rank))]
    if table.size == 1:
        shapes.append(())
    return next((table.reshape(shape) for shape in shapes if fits(port, shape)), table)


def _width(port: Port | None) -> int | None:
    if port is None or port.shape is None:
        return None
    last = port.shape[-1] if port.shape else 1
    return last if isinstance(last, int) else 1 if len(port.shape) == 1 else None
