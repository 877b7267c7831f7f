"""Limits that turn a runaway model or file into a quick refusal."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from math import prod
from numbers import Integral, Real
from typing import Any, NamedTuple

from interchange.errors import InputError, LimitError, suggestion


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits of this process. The defaults lie well above real use."""

    tensor_bytes: int = 16 * 2**30
    """The size of one tensor."""
    loop_trips: int = 1_000_000
    """The trips of one Loop."""
    nesting: int = 64
    """The depth of subgraphs and function calls, counted together."""
    inlined_nodes: int = 10_000_000
    """The nodes that a model's function calls stand for."""
    decompressed_bytes: int = 4 * 2**30
    """What one .gz or .npz file expands to."""


class _Deadline(NamedTuple):
    moment: float
    seconds: float


_limits = Limits()
_deadline: ContextVar[_Deadline | None] = ContextVar("deadline", default=None)


def current_limits() -> Limits:
    """The limits now in force."""
    return _limits


def set_limits(**changes: int) -> AbstractContextManager[Any]:
    """Changes limits for the whole process; as a `with` block, only until the block ends.

    The limits are `tensor_bytes`, `loop_trips`, `nesting`, `inlined_nodes` and
    `decompressed_bytes`.
    """
    known = asdict(_limits)
    for name, value in changes.items():
        if name not in known:
            raise InputError(f"There is no limit {name!r}. {suggestion(name, known)}")
        if not isinstance(value, Integral) or int(value) < 1:
            raise InputError(f"The limit {name} must be a positive integer, not {value!r}.")
    restore = ExitStack()
    restore.callback(_install, _limits)
    _install(replace(_limits, **changes))
    return restore


def _install(limits: Limits) -> None:
    global _limits
    _limits = limits


def exceeded(name: str, subject: str) -> LimitError:
    """The refusal for one limit. `subject` starts the sentence, and says what went past it."""
    limit = getattr(_limits, name)
    amount = describe_bytes(limit) if name.endswith("_bytes") else f"{limit:,}"
    return LimitError(
        f"{subject}, above the limit of {amount}. If that is intended, raise it with "
        f"--limit {name}=N or interchange.set_limits({name}=N)."
    )


def describe_bytes(count: float) -> str:
    """A size as people read it: `512 B`, `86.2 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count = min(count, 2**1000) / 1024
    return f"{count:.3g} EiB"


def check_tensor_size(shape: Iterable[Any], dtype: Any) -> None:
    """Refuses a tensor that is about to be allocated. `dtype` is a NumPy type."""
    # Python's integers, because a product of NumPy's would wrap around.
    sizes = [int(size) for size in shape]
    count = prod(sizes)
    if count * 16 <= _limits.tensor_bytes:
        return
    import numpy as np

    if (size := count * np.dtype(dtype).itemsize) > _limits.tensor_bytes:
        tensor = f"{np.dtype(dtype).name}[{','.join(map(str, sizes))}]"
        raise exceeded("tensor_bytes", f"A tensor of {tensor} would take {describe_bytes(size)}")


def check_trips(count: int) -> None:
    """Refuses a loop that is about to make its `count`-th trip."""
    if count > _limits.loop_trips:
        raise exceeded("loop_trips", f"A loop may never end: it would make {count:,} trips or more")


def check_nesting(depth: int) -> None:
    """Refuses a subgraph or function call that lies `depth` levels below the main graph."""
    if depth > _limits.nesting:
        raise exceeded("nesting", f"Subgraphs and functions are nested {depth} deep or more")


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Makes opening, running or differentiating a model raise `LimitError` after `seconds`.

    It holds on every backend. An enclosing limit that ends sooner stays in force.
    """
    deadline = _deadline.get()
    if seconds is not None:
        if not isinstance(seconds, Real) or not seconds > 0:
            raise InputError(f"A timeout must be a positive number of seconds, not {seconds!r}.")
        # Timers overflow on infinity, and on Windows after 49 days.
        inner = _Deadline(time.monotonic() + min(seconds, 4e6), seconds)
        deadline = min(deadline or inner, inner)
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def seconds_left() -> float | None:
    """The time until the deadline, or None where there is none."""
    deadline = _deadline.get()
    return None if deadline is None else max(0.0, deadline.moment - time.monotonic())


def check_deadline() -> None:
    """Raises once the time is up."""
    deadline = _deadline.get()
    if deadline is not None and time.monotonic() >= deadline.moment:
        raise timed_out(deadline.seconds)


def timed_out(seconds: float) -> LimitError:
    """The refusal for a time limit."""
    return LimitError(
        f"Timed out after {seconds:g} s. The model may hold a loop that never ends; if it only "
        "needs longer, raise the timeout."
    )
