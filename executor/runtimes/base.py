"""What a backend must provide."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import onnx_ir as ir


@dataclass(frozen=True)
class Settings:
    """How a session was asked to run. A backend honours each field or refuses it."""

    device: str | None = None
    """What follows the colon in a backend's name, such as the `1` of `cuda:1`."""
    precision: str | None = None
    threads: int | None = None
    seed: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)


class Runtime(Protocol):
    """A model, opened on one backend."""

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        """Computes the named tensors of the main graph from feeds that are already checked."""


Backend: TypeAlias = Callable[[ir.Model, Settings], Runtime]
