"""Cuts arrays into shuffled batches, in an order that follows from the seed and the epoch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from executor.conversion import as_array
from executor.ports import Port
from executor.training.checkpoints import digest
from interchange.errors import Error, InputError, listing, suggestion
from interchange.signatures import Evidence, Meaning
from interchange.signatures.axes import free_axes
from interchange.signatures.facts import Fact, remedy
from interchange.tensors import Array

# Summing a loss in another order moves it by a few spacings of its type, and seldom by ten.
_REORDERING_SPACINGS = 32


class Batches:
    """Samples lie along each input's batch axis. An input that has none goes whole to each step."""

    def __init__(
        self,
        data: Mapping[str, Any],
        ports: Sequence[Port],
        meanings: Mapping[str, Meaning],
        size: int,
        seed: int,
    ) -> None:
        by_name = {port.name: port for port in ports}
        for name in data.keys() - by_name.keys():
            raise InputError(f"Training has no input {name!r}. {suggestion(name, by_name)}")
        if missing := [port.name for port in ports if port.is_required and port.name not in data]:
            raise InputError(f"The data has no array {listing(missing)}, which training needs.")
        self.arrays = {n: as_array(data[n], by_name[n].dtype, f"Array {n!r}") for n in sorted(data)}
        axes = {n: _sample_axis(by_name[n], meanings[n], x) for n, x in self.arrays.items()}
        self._axes: dict[str, int] = {n: axis for n, (axis, _) in axes.items() if axis is not None}
        self._guessed = [name for name in self._axes if axes[name].evidence.is_guess]
        # An axis that is called the batch and is the only one that may vary leaves no choice.
        self._is_doubtful = any(
            self.arrays[name].ndim > 1
            and (axes[name].evidence is Evidence.DEFAULT or len(free_axes(by_name[name].shape)) > 1)
            for name in self._guessed
        )
        counts = {name: self.arrays[name].shape[axis] for name, axis in self._axes.items()}
        if len(set(counts.values())) > 1:
            given = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
            raise InputError(
                f"The arrays must hold the same number of samples, but {given}. {self._remedy()}"
            )
        self._count = next(iter(counts.values()), 1)
        if self._count == 0:
            raise InputError("The data holds no samples.")
        self._size, self._seed, self._own = size, seed, np.arange(self._count)

    @property
    def per_epoch(self) -> int:
        return -(-len(self._own) // self._size)

    def epoch(self, number: int) -> Iterator[dict[str, Array]]:
        order = self._order(number)
        return (self._rows(order[at : at + self._size]) for at in range(0, len(order), self._size))

    def split(self, fraction: float) -> "Batches":
        """Gives a share of the samples away."""
        other = copy(self)
        other._own, self._own = held_out(self._count, fraction, self._seed)
        return other

    def identity(self) -> str:
        return digest(self.arrays.items())

    def check_axes(self, loss: Callable[[dict[str, Array]], Array]) -> None:
        """Raises if the loss depends on the order along a guessed axis, as it would along time."""
        if not self._is_doubtful:
            return
        rows = self._order(0)[: max(self._size, 2)]
        try:
            first, turned = loss(self._rows(rows)), loss(self._rows(np.roll(rows, 1)))
        except Error:
            return  # Either the model takes one sample alone, or the first step will say why.
        bound = _REORDERING_SPACINGS * np.spacing(np.abs(first))
        # A model that draws random numbers gives two losses for one order too.
        if np.abs(turned - first) > bound and loss(self._rows(rows)) == first:
            raise InputError(
                f"The loss changes with the order of the samples, so they may not lie along the "
                f"axes that were guessed for {listing(self._guessed)}. {self._remedy()}"
            )

    def _remedy(self) -> str:
        name = max(self._guessed or self._axes, key=lambda name: self.arrays[name].ndim)
        axis = int(not self._axes[name]) if self.arrays[name].ndim > 1 else None
        return f"Say which axis holds the samples, as with {remedy(name, 'batch_axis', axis)}."

    def _rows(self, rows: Array) -> dict[str, Array]:
        return self.arrays | {n: self.arrays[n].take(rows, axis) for n, axis in self._axes.items()}

    def _order(self, epoch: int) -> Array:
        return self._own[np.random.default_rng([self._seed, epoch]).permutation(len(self._own))]


def held_out(count: int, fraction: float, seed: int) -> list[Array]:
    """The numbers of the samples to validate on, and of the others."""
    if not 0 < fraction < 1 or (size := max(round(count * fraction), 1)) >= count:
        raise InputError(
            f"A validation share of {fraction:g} must leave some of the {count} samples on each "
            "side. Give a share between 0 and 1."
        )
    return list(map(np.sort, np.split(np.random.default_rng(seed).permutation(count), [size])))


def _sample_axis(port: Port, meaning: Meaning, array: Array) -> Fact:
    """The batch axis. Where the signature has only a default, it is the first that may vary."""
    axis, evidence = meaning.fact("batch_axis")
    if port.shape is not None and len(port.shape) != array.ndim:
        return Fact(0 if array.ndim else None, Evidence.GIVEN)  # Feeding it reports the wrong rank.
    if array.shape == port.shape or not array.ndim:
        return Fact(None, evidence)
    if evidence is Evidence.DEFAULT or axis not in (None, *range(-array.ndim, array.ndim)):
        declared = port.shape or (None,) * array.ndim
        varying = (a for a, size in enumerate(array.shape) if size != declared[a])
        others = (a for a in varying if a != meaning.known("time_axis"))
        return Fact(next(others, None), Evidence.DEFAULT)
    return Fact(axis, evidence)
