"""Gives the rows and columns of a table to a model's inputs."""

import io
from collections.abc import Sequence

import numpy as np

from executor.data.tables import Row, Table
from executor.feeds import fits
from executor.ports import Port
from interchange.errors import FileError
from interchange.tensors import Array

_FLOAT64 = np.dtype(np.float64)


def table_feeds(
    text: str, source: str, only: Port | None, ports: Sequence[Port]
) -> dict[str, Array]:
    """A column for each input that the header names, or else all of the table under ""."""
    if any(port.is_text for port in ports):
        table = Table(io.StringIO(text), source, text=True)
        if feeds := _named_columns(table, ports):
            return feeds
        if only and only.is_text:
            cells = [row.cells for row in table.rows()]
            return {"": fitted(np.array([table.header, *cells], object), only)}
    dtype = only.dtype if only and only.dtype is not None else _FLOAT64
    table = Table(io.StringIO(text), source, width=_width(only), integers=dtype.kind in "biu")
    if feeds := _named_columns(table, ports):
        return feeds
    values = np.concatenate(list(table.blocks(dtype)))
    return {"": fitted(values, only) if only else values}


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


def _named_columns(table: Table, ports: Sequence[Port]) -> dict[str, Array]:
    header = table.header or []
    named = [port for port in ports if port.name in header]
    # A table for a lone input `x` may well have the columns x, y and z.
    if not named or (len(named) == 1 and len(header) > 1 and _width(named[0]) == len(header)):
        return {}
    if len(ports) == 1 and len(header) > 1 and len(ports[0].shape or ()) > 1:
        return {}
    rows = list(table.rows())
    feeds = {}
    for port in named:
        if header.count(port.name) > 1:
            raise FileError(f"The table has two columns named {port.name!r}. Remove one.")
        index = header.index(port.name)
        column = [Row(line, cells[index : index + 1]) for line, cells in rows]
        if port.is_text:
            values = np.array([row.cells for row in column], object)
        else:
            values = table.numbers(column, port.dtype or _FLOAT64, first_column=index)
        feeds[port.name] = fitted(values.reshape(-1, 1), port)
    return feeds
