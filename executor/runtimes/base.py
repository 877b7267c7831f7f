"""What a backend must provide, and what it may."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import onnx_ir as ir

from interchange.arguments import check_integers
from interchange.errors import InputError
from interchange.tensors import Array

VERBATIM = "onnxloom.verbatim"
"""In a model's `meta`: the bytes or the path that it was read from, to be opened as they are."""
_MOST_THREADS = 4096


@dataclass(frozen=True)
class Settings:
    """How a session was asked to run. A backend honours each field or refuses it."""

    device: str | None = None
    """What follows the colon in a backend's name, such as the `1` of `cuda:1`."""
    precision: str | None = None
    threads: int | None = None
    seed: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_integers(1, threads=self.threads)
        check_integers(0, seed=self.seed)
        if (self.threads or 0) > _MOST_THREADS:
            raise InputError(
                f"threads must be an integer of at most {_MOST_THREADS}, not {self.threads}."
            )


@dataclass(frozen=True)
class Description:
    """What really runs a model, as the runtime reports it."""

    runtime: str
    version: str = ""
    provider: str = ""
    precision: str = "as declared"
    """`as declared` for the model's own types, or the one float type that is computed in."""
    cpu_nodes: tuple[str, ...] = ()
    """The nodes that an accelerator left to the CPU."""

    def __str__(self) -> str:
        parts = [f"{self.runtime} {self.version}".strip(), self.provider]
        parts.append(f"precision {self.precision}")
        if self.cpu_nodes:
            parts.append(f"{len(self.cpu_nodes)} nodes on the CPU")
        return ", ".join(filter(None, parts))


class Lap(NamedTuple):
    """One execution of one node, as a runtime's own profiler timed it."""

    name: str
    operator: str
    seconds: float


class Runtime(Protocol):
    """A model, opened on one backend.

    It may also have `describe() -> Description`, and `profile(feeds, runs) -> Iterable[Lap]` for
    that many warm runs.
    """

    def run(self, feeds: Mapping[str, Any], outputs: tuple[str, ...]) -> Sequence[Any]:
        """The values of `outputs`, in order, from feeds that are already checked."""


class DeviceRuntime(Runtime, Protocol):
    """A runtime that can leave results on its device, to be fed back without a copy."""

    accelerated: bool
    """False where the device is the CPU: binding then works, but plain `run` is quicker."""

    def to_host(self, handle: Any) -> Array:
        """A copy of what a handle holds."""

    def run_bound(
        self, feeds: Mapping[str, Any], outputs: tuple[str, ...], keep: Collection[str]
    ) -> Sequence[Any]:
        """As `run`, but feeds may be handles, and the outputs in `keep` come back as new handles.

        A handle that is fed is never written to, so it is still good after a failed run. What
        the device cannot hold may come back as `run` gives it.
        """


BoundRun: TypeAlias = Callable[[Mapping[str, Array]], Array]
"""Runs on the feeds that change, and gives the one output."""


class InPlaceRuntime(DeviceRuntime, Protocol):
    """A runtime that can write an output over an input."""

    def bind_in_place(
        self, feeds: Mapping[str, Any], pairs: Mapping[str, str], output: str
    ) -> tuple[BoundRun, dict[str, Any]]:
        """Fixes some feeds for many runs. `pairs` names the output that overwrites an input.

        It also gives what is written to: on the CPU the arrays themselves, or else handles.
        """


Backend: TypeAlias = Callable[[ir.Model, Settings], Runtime]


def on_device(runtime: Runtime) -> DeviceRuntime | None:
    """The runtime, if it is quicker to leave results on its device."""
    is_worth_it = hasattr(runtime, "run_bound") and getattr(runtime, "accelerated", False)
    return cast(DeviceRuntime, runtime) if is_worth_it else None


def describe_runtime(runtime: Runtime, backend: str) -> Description:
    """A runtime's account of itself, or just its backend's name if it gives none."""
    describe: Callable[[], Description] | None = getattr(runtime, "describe", None)
    return describe() if describe else Description(backend)
