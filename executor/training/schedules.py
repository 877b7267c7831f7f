"""The learning rate of each step, as the schedules of transformers give it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from interchange.errors import InputError, suggestion

_DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda _: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


@dataclass(frozen=True)
class Schedule:
    lr: float
    decay: str
    warmup: float
    """A number of steps, or below 1 a share of them all."""

    def __post_init__(self) -> None:
        if self.decay not in _DECAYS:
            hint = suggestion(self.decay, _DECAYS)
            raise InputError(f"There is no schedule {self.decay!r}. {hint}")
        if not 0 <= self.warmup < math.inf:
            raise InputError(f"warmup is a number of steps, or a share of them, not {self.warmup}.")

    @property
    def needs_total(self) -> bool:
        return self.decay != "constant" or 0 < self.warmup < 1

    def rate(self, done: int, total: int) -> float:
        """For the step that follows `done` others."""
        warmup = math.ceil(self.warmup * total) if self.warmup < 1 else self.warmup
        if done < warmup:
            return self.lr * done / warmup
        return self.lr * _DECAYS[self.decay]((done - warmup) / max(total - warmup, 1))
