"""Checks feeds against a model's inputs, and converts them where the meaning is kept."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from executor.signature import Port
from interchange.errors import InputError, listing, suggestion
from interchange.tensors import FLOAT_TYPES, describe_tensor


class FeedChecker:
    """Prepares the feeds of one model. With `widen`, float feeds become float64."""

    def __init__(self, ports: Sequence[Port], *, widen: bool = False) -> None:
        self._ports = {port.name: port for port in ports}
        self._widen = widen

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        for name in feeds:
            if name not in self._ports:
                raise InputError(
                    f"The model has no input {name!r}. {suggestion(name, self._ports)}"
                )
        missing = [n for n, port in self._ports.items() if n not in feeds and not port.has_default]
        if missing:
            raise InputError(f"No value was given for the input {listing(missing)}.")
        return {name: self._convert(self._ports[name], feed) for name, feed in feeds.items()}

    def _convert(self, port: Port, feed: Any) -> Any:
        if port.dtype is None:
            return feed
        dtype = np.float64 if self._widen and port.dtype in FLOAT_TYPES else port.dtype
        array = np.asarray(feed, dtype)
        if port.shape is not None and (
            len(port.shape) != array.ndim
            or any(
                isinstance(a, int) and a != b for a, b in zip(port.shape, array.shape, strict=True)
            )
        ):
            given = describe_tensor(array.dtype, array.shape)
            raise InputError(f"Input {port.name!r} must be {port.describe()}, but is {given}.")
        return array
