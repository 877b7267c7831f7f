"""Cuts a data set into shuffled batches, any of which can be found again from its number."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from executor.data.conversion import as_array
from executor.ports import Port
from interchange.errors import InputError, listing, suggestion
from interchange.tensors import Array


class Batches:
    """Samples lie along each input's batch axis. An input that has none goes whole to each step."""

    def __init__(
        self, data: Mapping[str, Any], ports: Sequence[Port], size: int, seed: int
    ) -> None:
        by_name = {port.name: port for port in ports}
        for name in data.keys() - by_name.keys():
            raise InputError(f"Training has no input {name!r}. {suggestion(name, by_name)}")
        if missing := [port.name for port in ports if port.is_required and port.name not in data]:
            raise InputError(f"The data has no array {listing(missing)}, which training needs.")
        self.arrays = {n: as_array(data[n], by_name[n].dtype, f"Array {n!r}") for n in sorted(data)}
        axes = {name: _batch_axis(by_name[name], array) for name, array in self.arrays.items()}
        self._axes = {name: axis for name, axis in axes.items() if axis is not None}
        counts = {name: self.arrays[name].shape[axis] for name, axis in self._axes.items()}
        if len(set(counts.values())) > 1:
            given = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise InputError(f"The arrays must hold the same number of samples, but {given}.")
        self._count = next(iter(counts.values()), 1)
        if self._count == 0:
            raise InputError("The data holds no samples.")
        self._size = size
        self._seed = seed
        self._order = lru_cache(maxsize=1)(self._shuffled)
        self.per_epoch = -(-self._count // size)

    def __getitem__(self, step: int) -> dict[str, Array]:
        epoch, batch = divmod(step, self.per_epoch)
        rows = self._order(epoch)[batch * self._size : (batch + 1) * self._size]
        return self.arrays | {n: self.arrays[n].take(rows, axis) for n, axis in self._axes.items()}

    def _shuffled(self, epoch: int) -> Array:
        return np.random.default_rng([self._seed, epoch]).permutation(self._count)


def _batch_axis(port: Port, array: Array) -> int | None:
    """The axis that is named for the batch, or else the first whose size is free."""
    if port.shape is None or len(port.shape) != array.ndim:
        return 0 if array.ndim else None  # A wrong rank is reported when the batch is fed.
    free = [axis for axis, size in enumerate(port.shape) if not isinstance(size, int)]
    named = [axis for axis in free if "batch" in str(port.shape[axis]).lower()]
    if free:
        return (named or free)[0]
    return None if array.shape == port.shape else 0
