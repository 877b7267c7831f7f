"""The optimisers of the ai.onnx.preview.training domain."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from executor.reference.kernels.arguments import check_choice
from executor.reference.registry import kernel
from interchange.tensors import Array

training_kernel = partial(kernel, domain="ai.onnx.preview.training")


@training_kernel("Adagrad")
def adagrad(
    rate: Array,
    count: Array,
    *tensors: Array,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    decayed = rate.item() / (1 + count.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        squares = squares + gradient * gradient
        return x - decayed * gradient / (np.sqrt(squares) + epsilon), squares

    return _each_tensor(update, tensors, 3)


@training_kernel("Momentum")
def momentum(
    rate: Array,
    count: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Array, ...]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        velocity = alpha * velocity + (beta if count.item() > 0 else 1) * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate.item() * direction, velocity

    return _each_tensor(update, tensors, 3)


@training_kernel("Adam")
def adam(
    rate: Array,
    count: Array,
    *tensors: Array,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Array, ...]:
    steps = count.item()
    corrected = rate.item() * ((1 - beta**steps) ** 0.5 / (1 - alpha**steps) if steps > 0 else 1)

    def update(x: Array, gradient: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        gradient = norm_coefficient * x + gradient
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - corrected * mean / (np.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _each_tensor(update, tensors, 4)


def _each_tensor(
    update: Callable[..., tuple[Array, ...]], tensors: Sequence[Array], roles: int
) -> tuple[Array, ...]:
    """Inputs and outputs are listed by role: all the weights, then all the gradients, and so on."""
    count, extra = divmod(len(tensors), roles)
    if extra or not count:
        raise ValueError(f"each weight needs {roles} tensors, but there are {len(tensors)} in all")
    results = [update(*tensors[first::count]) for first in range(count)]
    return tuple(result for role in zip(*results, strict=True) for result in role)
