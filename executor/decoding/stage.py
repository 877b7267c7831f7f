"""One file of a decoder or an encoder: what feeds each of its inputs, and how it is run."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from executor.feeds import describe_ports
from executor.ports import Port
from executor.preflight import Preflight
from executor.runtimes.base import on_device
from executor.session import Session
from executor.timeouts import within_deadline
from interchange.errors import InputError
from interchange.limits import seconds_left
from interchange.signatures import Role
from interchange.tensors import Array

SWITCH = "use_cache_branch"
"""With this input, a merged export picks its branch for the first step or for the others."""
KEPT_LOGITS = ("logits_to_keep", "num_logits_to_keep")
"""Such an input says for how many of the last tokens the logits are wanted."""


class Stage:
    """A model that reads tokens. `given` names the inputs that get their values elsewhere."""

    def __init__(self, session: Session, given: Collection[str]) -> None:
        self.session = session
        self.ports = {port.name: port for port in session.inputs}
        self._preflight, self._device = Preflight(session.model.graph), on_device(session.runtime)
        left = [port for port in session.inputs if port.is_required and port.name not in given]
        self._controls = [port for port in left if port.name in (SWITCH, *KEPT_LOGITS)]
        left = [port for port in left if port not in self._controls]
        self.markers = [port for port in left if session.signature[port.name].is_marker]
        left = [port for port in left if port not in self.markers]
        if len(left) != 1 or left[0].dtype is None or left[0].dtype.kind not in "iu":
            raise InputError(
                "A decoder has one integer input for tokens, but what is left to feed here is "
                f"{describe_ports(left)}. Give the others with -i NAME=VALUE or --state IN=OUT."
            )
        self.tokens = left[0]
        shape = (None, None) if self.tokens.shape is None else self.tokens.shape
        meaning = session.signature[self.tokens.name]
        time = meaning.known("time_axis") if len(shape) == 1 else meaning.time_axis
        self._time = 1 if self.tokens.shape is None and time is None else time
        others = [axis for axis in range(len(shape)) if axis != self._time]
        self._batch = next((axis for axis in others if not isinstance(shape[axis], int)), None)
        self._rank = len(shape)
        self.takes_many = self._time is not None and not isinstance(shape[self._time], int)
        """Whether one run can read several tokens of a row."""
        self.takes_rows = self._batch is not None
        if not self.takes_many and any(size != 1 for size in shape if isinstance(size, int)):
            raise InputError(
                f"The input {describe_ports(left)} has a fixed size, and decoding feeds one token "
                "or any number. Export the model with dynamic axes."
            )

    def feeds(self, tokens: Array, is_real: Array, *, kept: int = 1) -> dict[str, Array]:
        """The inputs for `tokens` [rows, steps], which end the positions of `is_real`."""
        rows, steps = tokens.shape
        shape = [{self._batch: rows, self._time: steps}.get(axis, 1) for axis in range(self._rank)]
        is_time_first = (self._time or 0) < (self._batch or 0)
        values = {self.tokens: (tokens.T if is_time_first else tokens).reshape(shape)}
        values |= {port: self._marker(port, is_real, steps) for port in self.markers}
        for port in self._controls:
            value = is_real.shape[1] > steps if port.name == SWITCH else kept
            values[port] = np.full([1] * len(port.shape or ()), value)
        convert = self.session.check_feeds.convert
        return {port.name: convert(port, value) for port, value in values.items()}

    def _marker(self, port: Port, is_real: Array, steps: int) -> Array:
        meaning = self.session.signature[port.name]
        if meaning.role is Role.LENGTHS:
            lengths: Array = is_real[:, -steps:].sum(1)
            return lengths.reshape([-1, 1][: 1 if port.shape is None else len(port.shape)])
        if meaning.polarity:
            values = meaning.polarity.mask(is_real)
        else:
            positions = np.maximum(is_real.cumsum(1)[:, -steps:] - 1, 0)
            values = positions * (meaning.role is Role.POSITIONS)
        if len(port.shape or ()) == 1:
            return np.ascontiguousarray(values[0], port.dtype)
        return np.ascontiguousarray(values.T if meaning.time_axis == 0 else values, port.dtype)

    def run(
        self, feeds: Mapping[str, Any], outputs: tuple[str, ...], keep: Collection[str] = ()
    ) -> Sequence[Any]:
        """The outputs for feeds that are converted already. Those in `keep` stay on the device."""
        self._preflight.check(feeds, loops=seconds_left() is None)
        if self._device:
            return within_deadline(partial(self._device.run_bound, feeds, outputs, keep))
        return within_deadline(partial(self.session.runtime.run, feeds, outputs))

    def by_row(self, name: str, logits: Array, rows: int) -> Array:
        """An output as [rows, steps, vocabulary], in a type that NumPy computes quickly."""
        logits = logits if logits.dtype.itemsize > 2 else logits.astype(np.float32)
        width = logits.shape[-1]
        if rows > 1 and logits.size > rows * width:
            meaning = self.session.signature[name]
            if (meaning.time_axis or 0) < (meaning.batch_axis or 0):
                return logits.reshape(-1, rows, width).swapaxes(0, 1)
        return logits.reshape(rows, -1, width)

    @cached_property
    def absent(self) -> dict[str, None]:
        """The feeds for optional inputs."""
        ports = self.session.inputs
        return {port.name: None for port in ports if not port.is_required and not port.has_default}


def logits_of(session: Session, state: Collection[str] = ()) -> str:
    """The name of the output that scores the tokens."""
    floats = (p for p in session.outputs if p.dtype is None or "float" in p.dtype.name)
    names = [port.name for port in floats if port.name not in state]
    if not names:
        raise InputError("The model has no float output, so no logits to choose a token by.")
    return next((name for name in names if "logit" in name.lower()), names[0])


def padded(sequences: Sequence[Sequence[int]], side: str = "right") -> tuple[Array, Array]:
    """The tokens as [rows, steps], and where they are real."""
    lengths = np.array([len(sequence) for sequence in sequences])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    is_real = is_real[:, ::-1] if side == "left" else is_real
    tokens = np.zeros(is_real.shape, np.int64)
    tokens[is_real] = np.concatenate(sequences)
    return tokens, is_real
