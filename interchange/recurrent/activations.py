"""The activations that ONNX's recurrent operators know, with their slopes.

They are composed of operators that runtimes also have in float64.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from interchange.builder import op
from interchange.builder.value import Value
from interchange.errors import BuildError, suggestion


class _Formula(NamedTuple):
    name: str
    function: Callable[..., Value]
    slope: Callable[..., Value | float]
    """From the input, the output and the parameters."""
    alpha: float | None = None
    beta: float | None = None


def _indicator(condition: Value, like: Value) -> Value:
    return op.cast(condition, to=like.dtype)


def _softplus(x: Value) -> Value:
    # Relu and Abs would have the same value, but not the slope of 1/2 at zero.
    positive = op.where(x > 0, x, 0)
    return positive + op.log(1 + op.exp(x - 2 * positive))


def _elu(x: Value, alpha: float) -> Value:
    positive = x > 0
    return op.where(positive, x, alpha * (op.exp(op.where(positive, 0, x)) - 1))


def _scaled_tanh_slope(x: Value, y: Value, alpha: float, beta: float) -> Value:
    tanh = op.tanh(beta * x)
    return alpha * beta * (1 - tanh * tanh)


def _softsign_slope(x: Value, y: Value) -> Value:
    denominator = op.add(op.abs(x), 1)
    return op.reciprocal(denominator * denominator)


_FORMULAS = {
    formula.name.lower(): formula
    for formula in (
        _Formula("Affine", lambda x, a, b: a * x + b, lambda x, y, a, b: a, 1.0, 0.0),
        _Formula("Elu", _elu, lambda x, y, a: op.where(x > 0, 1, y + a), 1.0),
        _Formula(
            "HardSigmoid",
            lambda x, a, b: op.clip(a * x + b, 0, 1),
            lambda x, y, a, b: a * _indicator((y > 0) & (y < 1), y),
            0.2,
            0.5,
        ),
        _Formula(
            "LeakyRelu",
            lambda x, a: op.where(x > 0, x, a * x),
            lambda x, y, a: a + (1 - a) * _indicator(x > 0, x),
            0.01,
        ),
        _Formula("Relu", op.relu, lambda x, y: _indicator(y > 0, y)),
        _Formula("ScaledTanh", lambda x, a, b: a * op.tanh(b * x), _scaled_tanh_slope, 1.0, 1.0),
        _Formula("Sigmoid", op.sigmoid, lambda x, y: y * (1 - y)),
        _Formula("Softplus", _softplus, lambda x, y: op.sigmoid(x)),
        _Formula("Softsign", lambda x: x / op.add(op.abs(x), 1), _softsign_slope),
        _Formula("Tanh", op.tanh, lambda x, y: 1 - y * y),
        _Formula(
            "ThresholdedRelu",
            lambda x, a: op.where(x > a, x, 0),
            lambda x, y, a: _indicator(x > a, x),
            1.0,
        ),
    )
}


class Activated(NamedTuple):
    """The value and the slope of an activation."""

    y: Value
    slope: Value | float
    name: str | None = None

    def slope_times(self, factor: Value, product: Value) -> Value:
        """`slope * factor`, given `y * factor`, which spares the usual activations a node."""
        if self.name in ("Sigmoid", "Tanh"):
            return (product if self.name == "Sigmoid" else factor) - product * self.y
        return factor * self.slope


class Activation(NamedTuple):
    """An activation under its ONNX name, with None for a parameter that it does not take."""

    name: str
    alpha: float | None = None
    beta: float | None = None

    def __call__(self, x: Value, clip: float | None = None) -> Activated:
        """Activates `x`, which is first bounded by `clip`."""
        if clip is not None:
            y, slope, _ = self(op.clip(x, -clip, clip))
            return Activated(y, slope * _indicator(op.abs(x) <= clip, x))
        formula = _FORMULAS[self.name.lower()]
        parameters = [number for number in (self.alpha, self.beta) if number is not None]
        y = formula.function(x, *parameters)
        return Activated(y, formula.slope(x, y, *parameters), self.name)


def parse_activations(
    names: Sequence[str], alphas: Sequence[float] = (), betas: Sequence[float] = ()
) -> list[Activation]:
    """Alphas and betas are consumed in order, by the activations that take them."""
    alpha, beta = iter(alphas), iter(betas)
    return [
        Activation(
            formula.name,
            None if formula.alpha is None else _single(next(alpha, formula.alpha)),
            None if formula.beta is None else _single(next(beta, formula.beta)),
        )
        for formula in map(_formula, names)
    ]


def _single(number: float) -> float:
    return float(np.float32(number))  # As an attribute holds it, so that both forms agree.


def _formula(name: str) -> _Formula:
    key = str(name).lower().replace("_", "")
    if key not in _FORMULAS:
        raise BuildError(f"There is no activation {name!r}. {suggestion(key, _FORMULAS)}")
    return _FORMULAS[key]
