"""`torch.nn.init`: each function gives a parameter new elements at once, and returns it."""

import math
from typing import Any

import numpy as np

from interchange.builder.value import Value
from interchange.errors import BuildError
from interchange.nn.tensors import Buffer, Parameter, generator, is_parameter, store
from interchange.ops.arguments import choice, positive
from interchange.tensors import Array

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR = ["linear", "sigmoid", *(f"conv{k}{n}d" for k in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def filled(value: float, *sizes: int) -> Parameter:
    """A new parameter with one value everywhere."""
    shape = [positive(size, "The size of a layer", least=0) for size in sizes]
    return Parameter(np.broadcast_to(np.float32(value), shape))


def for_inputs(count: int, *sizes: int) -> Value:
    """A new parameter with PyTorch's usual start for a layer that sums `count` inputs."""
    bound = count**-0.5 if count > 0 else 0
    return uniform_(filled(0, *sizes), -bound, bound)


def _shape(tensor: Value, least: int = 0) -> Any:
    if not (is_parameter(tensor) or isinstance(tensor, Buffer)) or tensor.ndim < least:
        raise BuildError(
            f"This initialises a whole parameter or buffer of {least} or more dimensions, not "
            f"{tensor!r}. To set a part, change the array from state_dict and pass it to copy_."
        )
    return tensor.shape


def _set(tensor: Value, array: Array) -> Value:
    store(tensor, np.asarray(array, tensor.dtype, order="C"))
    return tensor


def constant_(tensor: Value, val: float) -> Value:
    """Sets every element to `val`."""
    return _set(tensor, np.full(_shape(tensor), val, tensor.dtype))


def zeros_(tensor: Value) -> Value:
    """Sets every element to 0."""
    return constant_(tensor, 0)


def ones_(tensor: Value) -> Value:
    """Sets every element to 1."""
    return constant_(tensor, 1)


def eye_(tensor: Value) -> Value:
    """Makes a matrix the identity."""
    rows, *rest = _shape(tensor, 2)
    return _set(tensor, np.eye(rows, math.prod(rest)).reshape(rows, *rest))


def uniform_(tensor: Value, a: float = 0.0, b: float = 1.0) -> Value:
    """Draws evenly from `a` to `b`."""
    draws = generator.random(_shape(tensor), np.float32)
    draws *= b - a
    draws += a
    return _set(tensor, draws)


def normal_(tensor: Value, mean: float = 0.0, std: float = 1.0) -> Value:
    """Draws from a normal distribution."""
    draws = generator.standard_normal(_shape(tensor), np.float32)
    draws *= std
    draws += mean
    return _set(tensor, draws)


def trunc_normal_(
    tensor: Value, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Value:
    """Draws from the part of a normal distribution that lies from `a` to `b`."""
    from scipy.special import ndtr, ndtri  # Slow to import, and seldom needed.

    shares = generator.uniform(ndtr((a - mean) / std), ndtr((b - mean) / std), _shape(tensor))
    return _set(tensor, np.clip(mean + std * ndtri(shares), a, b))


def orthogonal_(tensor: Value, gain: float = 1) -> Value:
    """Draws orthonormal rows, or columns if those are fewer, times `gain`."""
    rows, *rest = _shape(tensor, 2)
    columns = math.prod(rest)
    q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
    q = q * np.sign(np.diag(r)) * gain
    return _set(tensor, (q.T if rows < columns else q).reshape(rows, *rest))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a non-linearity. `param` is the leaky slope."""
    if choice(nonlinearity, "nonlinearity", [*_GAINS, "leaky_relu"]) in _GAINS:
        return _GAINS[nonlinearity]
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _fans(tensor: Value) -> dict[str, int]:
    outputs, inputs, *kernel = _shape(tensor, 2)
    return {"fan_in": inputs * math.prod(kernel), "fan_out": outputs * math.prod(kernel)}


def _glorot(tensor: Value, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(tensor).values()), 1))


def _he(tensor: Value, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans[choice(mode, "mode", fans)], 1))


def _evenly(tensor: Value, std: float) -> Value:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Value, gain: float = 1.0) -> Value:
    """Draws evenly, with a variance of `2 * gain**2 / (fan_in + fan_out)`."""
    return _evenly(tensor, _glorot(tensor, gain))


def xavier_normal_(tensor: Value, gain: float = 1.0) -> Value:
    """Draws normally, with a variance of `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0, _glorot(tensor, gain))


def kaiming_uniform_(
    tensor: Value, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Value:
    """Draws evenly, with a variance of `gain**2 / fan`."""
    return _evenly(tensor, _he(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Value, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Value:
    """Draws normally, with a variance of `gain**2 / fan`."""
    return normal_(tensor, 0, _he(tensor, a, mode, nonlinearity))
