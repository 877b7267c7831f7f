"""Where batches come from: arrays, texts, or any iterable of the user's."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, NoReturn, Protocol, cast

from executor.data.reading import UnnamedValueError, read_bundle
from executor.ports import Port
from interchange.errors import InputError, listing


class Source(Protocol):
    @property
    def per_epoch(self) -> int | None:
        """The number of batches. None for a stream that is read only once."""

    def epoch(self, number: int) -> Iterator[Mapping[str, Any]]: ...

    def split(self, fraction: float) -> "Source":
        """Gives a share of the samples away."""

    def identity(self) -> str | None:
        """A digest of the data, if that can be had without using it up."""


class GivenBatches:
    """Each is a mapping by name, or a sequence in the order of the required inputs."""

    def __init__(self, data: Iterable[Any], ports: Sequence[Port], *, is_read_once: bool) -> None:
        self._names = [port.name for port in ports if port.is_required]
        if isinstance(data, Iterator) and not is_read_once:
            data = list(data)
        self._data = data
        self.per_epoch: int | None
        try:
            self.per_epoch = len(cast(Sized, data))
        except TypeError:  # A DataLoader has the method even where its data set has no length.
            self.per_epoch = None if is_read_once else sum(1 for _ in data)

    def epoch(self, number: int) -> Iterator[Mapping[str, Any]]:
        for batch in self._data:
            if isinstance(batch, Mapping):
                yield batch
            elif isinstance(batch, list | tuple) and len(batch) == len(self._names):
                yield dict(zip(self._names, batch, strict=True))
            else:
                raise InputError(
                    f"A batch is a dict or a tuple of {listing(self._names)}, but the data gave "
                    f"{type(batch).__name__}."
                )

    def split(self, fraction: float) -> NoReturn:
        raise InputError(
            "Ready-made batches cannot be split. Give `validation` batches of its own."
        )

    def identity(self) -> None:
        return None


def read_arrays(data: Any, ports: Sequence[Port]) -> Mapping[str, Any] | None:
    """The arrays by name, unless the data is of another kind."""
    if not isinstance(data, str | os.PathLike):
        return data if isinstance(data, Mapping) else None
    try:
        return read_bundle(data, ports)
    except UnnamedValueError:
        needed = listing(port.name for port in ports if port.is_required)
        raise InputError(
            f"Training needs {needed}, but {data} holds one array without a name. Save them all "
            "in one .npz file, under those names."
        ) from None
