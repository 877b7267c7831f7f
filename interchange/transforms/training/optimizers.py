"""Update rules, with the settings and defaults of their namesakes in `torch.optim`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, get_type_hints

from interchange.arguments import check_type
from interchange.builder import op
from interchange.builder.value import Value
from interchange.errors import InputError, suggestion
from interchange.ops import expm1


class Optimizer(Protocol):
    @property
    def slots(self) -> tuple[str, ...]:
        """The tensors that it keeps for each weight. They start at zero."""

    def update(self, weight: Value, g: Value, lr: Value, step: Value, *slots: Value) -> list[Value]:
        """The next weight, then the next slots. `step` counts from 1."""


@dataclass(frozen=True)
class Sgd:
    momentum: float = 0.0
    weight_decay: float = 0.0

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum",) if self.momentum else ()

    def update(self, weight: Value, g: Value, lr: Value, step: Value, *slots: Value) -> list[Value]:
        if self.weight_decay:
            g = g + self.weight_decay * weight
        if not slots:
            return [weight - lr * g]
        velocity = self.momentum * slots[0] + g
        return [weight - lr * velocity, velocity]


@dataclass(frozen=True)
class AdamW:
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01

    slots = ("exp_avg", "exp_avg_sq")

    def __post_init__(self) -> None:
        if not all(0 <= beta < 1 for beta in self.betas):
            raise InputError(f"betas must be two numbers from 0 to below 1, not {self.betas!r}.")

    def update(self, weight: Value, g: Value, lr: Value, step: Value, *slots: Value) -> list[Value]:
        first, second = self.betas
        mean = first * slots[0] + (1 - first) * g
        square = second * slots[1] + (1 - second) * g * g
        spread = op.sqrt(square / _bias_correction(second, step)) + self.eps
        decayed = weight * (1 - lr * self.weight_decay) if self.weight_decay else weight
        return [decayed - lr / _bias_correction(first, step) * mean / spread, mean, square]


def _bias_correction(beta: float, step: Value) -> Value | float:
    # 1 - beta**step would lose four digits of a float32 on the first steps.
    return -expm1(step * math.log(beta)) if beta else 1.0


_OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": Sgd,
    "momentum": partial(Sgd, momentum=0.9),
    "adamw": AdamW,
}


def make_optimizer(name: str, settings: dict[str, Any]) -> Optimizer:
    if name not in _OPTIMIZERS:
        raise InputError(f"There is no optimizer {name!r}. {suggestion(name, _OPTIMIZERS)}")
    known = get_type_hints(type(_OPTIMIZERS[name]()))
    for key, value in settings.items():
        if key not in known:
            raise InputError(
                f"The optimizer {name!r} has no setting {key!r}. {suggestion(key, known)}"
            )
        check_type(key, value, known[key])
        if key != "betas" and not 0 <= value < math.inf:
            raise InputError(f"{key} must be finite and 0 or more, not {value!r}.")
    optimizer: Optimizer = _OPTIMIZERS[name](**settings)
    return optimizer
