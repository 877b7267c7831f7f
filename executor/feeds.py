"""Checks feeds against a model's inputs, and converts them where the meaning is kept."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.conversion import as_array
from executor.ports import Port
from interchange.errors import InputError, suggestion
from interchange.tensors import FLOAT_TYPES, Array, describe_tensor

_FLOAT64 = np.dtype(np.float64)


class FeedChecker:
    """Prepares the feeds of one model.

    With `widen`, float feeds become float64. With `match_dimensions`, dimensions of one name must
    have one size.
    """

    def __init__(
        self, ports: Sequence[Port], *, widen: bool = False, match_dimensions: bool = True
    ) -> None:
        self._ports = {port.name: port for port in ports}
        self._widen = widen
        self._required = {port.name for port in ports if port.is_required}
        self._absent = {p.name: None for p in ports if not p.is_required and not p.has_default}
        self._named_axes = [
            (port, axis, size)
            for port in ports
            if match_dimensions and port.dtype is not None
            for axis, size in enumerate(port.shape or ())
            if isinstance(size, str)
        ]
        self._accepted: list[Any] | None = None

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if type(feeds) is not dict:
            feeds = self._as_dict(feeds)
        # A stream feeds the same layout at every step, so one that needed nothing is remembered.
        layout = layout_of(feeds)
        if layout and layout == self._accepted:
            return feeds.copy()
        self._check_names(feeds)
        checked = {name: self.convert(self._ports[name], feed) for name, feed in feeds.items()}
        self._check_dimensions(checked)
        if not self._absent and all(checked[n] is feeds[n] for n in feeds):
            self._accepted = layout
        return self._absent | checked

    def convert(self, port: Port, feed: Any) -> Any:
        """One feed, as every backend takes it."""
        if port.dtype is not None:
            return self._tensor(port, feed)
        if isinstance(port.type, ir.OptionalType):
            return None if feed is None else self.convert(port.element(), feed)
        if isinstance(port.type, ir.SequenceType):
            if not isinstance(feed, list | tuple) and not np.ndim(feed):
                raise _wrong_kind(port, feed, "a list")
            return [self.convert(port.element(f"{port.name}[{i}]"), x) for i, x in enumerate(feed)]
        if parts := port.map_ports():
            if not isinstance(feed, Mapping):
                raise _wrong_kind(port, feed, "a dict")
            return self._map(*parts, feed)
        if feed is None or isinstance(feed, list | Mapping):
            return feed
        return as_array(feed, None, f"Input {port.name!r}")

    def _tensor(self, port: Port, feed: Any) -> Array:
        dtype = _FLOAT64 if self._widen and port.dtype in FLOAT_TYPES else port.dtype
        array = as_array(feed, dtype, f"Input {port.name!r}")
        if not fits(port, array.shape):
            typed = type(feed) is np.ndarray and feed.dtype.kind in "biufc"
            given = describe_tensor(feed.dtype if typed else dtype, array.shape)
            raise InputError(
                f"Input {port.name!r} must be {port.describe()}, but is {given}. "
                + _misfit(port, array.shape)
            )
        return array

    def _map(self, keys: Port, values: Port, feed: Mapping[Any, Any]) -> dict[Any, Any]:
        names = as_array(list(feed), keys.dtype, f"Each key of input {keys.name!r}").tolist()
        items = [self.convert(values, item) for item in feed.values()]
        scalars = [x.item() if isinstance(x, np.ndarray) and not x.ndim else x for x in items]
        return dict(zip(names, scalars, strict=True))

    def _as_dict(self, feeds: Any) -> dict[str, Any]:
        if not isinstance(feeds, Mapping):
            raise InputError(
                f"Feeds map input names to arrays, so they cannot be {type(feeds).__name__}. "
                f"The model takes {describe_ports(self._ports.values())}."
            )
        return dict(feeds)

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        for name in feeds:
            if name not in self._ports:
                raise unknown_input(name, self._ports)
        if not self._required <= feeds.keys():
            missing = [p for p in self._ports.values() if p.is_required and p.name not in feeds]
            noun = "input" if len(missing) == 1 else "inputs"
            raise InputError(f"No value was given for the {noun} {describe_ports(missing)}.")

    def _check_dimensions(self, feeds: Mapping[str, Array]) -> None:
        seen: dict[str, tuple[Port, int]] = {}
        for port, axis, name in self._named_axes:
            if port.name in feeds:
                size = feeds[port.name].shape[axis]
                other, expected = seen.setdefault(name, (port, size))
                if size != expected:
                    first, second = (
                        f"{p.name!r} is {describe_tensor(p.dtype, feeds[p.name].shape)} "
                        f"(declared {p.describe()})"
                        for p in (other, port)
                    )
                    both = first if other is port else f"{first}, and {second}"
                    raise InputError(
                        f"The dimension {name!r} is both {expected} and {size}: {both}. If the "
                        "model gives one name to unrelated sizes, pass match_dimensions=False "
                        "(--ignore-dimension-names)."
                    )


def layout_of(feeds: Mapping[str, Any], by_value: str | None = None) -> list[Any] | None:
    """All that checking feeds depends on, or None unless they are plain arrays.

    For the input `by_value`, that includes its content.
    """
    layout: list[Any] = []
    for name, x in feeds.items():
        if type(x) is not np.ndarray:
            return None
        layout += name, x.dtype, x.shape, x.tobytes() if name == by_value else x.strides
    return layout


def fits(port: Port, shape: Sequence[int]) -> bool:
    """Whether a shape has the rank and the fixed sizes that a port declares."""
    if port.shape is None:
        return True
    if len(port.shape) != len(shape):
        return False
    for declared, size in zip(port.shape, shape, strict=True):
        if declared != size and type(declared) is int:
            return False
    return True


def describe_ports(ports: Iterable[Port]) -> str:
    """Names and types for a message: `'x' (float32[batch,8]), 'n' (int32[batch])`."""
    described = [f"{port.name!r} ({port.describe()})" for port in ports]
    rest = f" and {len(described) - 12} more" if len(described) > 12 else ""
    return (", ".join(described[:12]) or "no input") + rest


def unknown_input(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"The model has no input {name!r}. {suggestion(name, known)}")


def _misfit(port: Port, shape: tuple[int, ...]) -> str:
    declared = port.shape or ()
    if fits(port, (1, *shape)):
        return "Add a first axis of size 1, if this is a single sample."
    if len(declared) != len(shape):
        return f"It needs rank {len(declared)}, not {len(shape)}."
    axis = next(i for i, size in enumerate(declared) if type(size) is int and size != shape[i])
    return f"Axis {axis} needs size {declared[axis]}, not {shape[axis]}."


def _wrong_kind(port: Port, feed: Any, wanted: str) -> InputError:
    return InputError(
        f"Input {port.name!r} is a {port.describe()}, so it takes {wanted}, not "
        f"{type(feed).__name__}."
    )
