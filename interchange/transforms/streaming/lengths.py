"""Numbers that follow from the length of the whole series."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import gcd, lcm
from typing import Any

import numpy as np

from interchange.tensors import Array


@dataclass(frozen=True)
class Length:
    """A function of the series' length that grows by the same amount in each period.

    Sums, multiples and rounded quotients of such functions are such functions, so they hold the
    length after any chain of windows exactly, and two that are equal compare equal.
    """

    values: tuple[float, ...]
    """Those at the lengths from 0 to the period, both included."""

    @classmethod
    def of(cls, function: Callable[[Array], Any], period: int) -> "Length":
        """The function with its shortest period, which must divide `period`."""
        values = np.asarray(function(np.arange(period + 1)), np.float64)
        for short in np.flatnonzero(period % np.arange(1, period + 1) == 0) + 1:
            growth = values[short:] - values[:-short]
            if growth[0] % 1 == 0 and np.ptp(growth) == 0:
                return cls(tuple(values[: short + 1].tolist()))
        return cls(tuple(values.tolist()))

    @property
    def period(self) -> int:
        return len(self.values) - 1

    @property
    def growth(self) -> int:
        return round(self.values[-1] - self.values[0])

    @property
    def rate(self) -> Fraction:
        """How much it grows with each sample of the series."""
        return Fraction(self.growth, self.period)

    @property
    def start(self) -> int:
        return int(self.values[0])

    @property
    def most(self) -> int:
        """The greatest value of a function that does not grow."""
        return int(max(self.values))

    @cached_property
    def table(self) -> Array:
        return np.array(self.values)

    def __call__(self, length: Any) -> Any:
        periods, rest = np.divmod(length, self.period)
        return self.table[rest] + periods * self.growth

    def joined(self, other: "Length | int", function: Callable[[Any, Any], Any]) -> "Length":
        """A sum or difference of the two, or the lesser or greater if they grow alike."""
        right = other if isinstance(other, Length) else Length((other, other))
        return Length.of(lambda t: function(self(t), right(t)), lcm(self.period, right.period))

    def __add__(self, other: "Length | int") -> "Length":
        return self.joined(other, np.add)

    def __sub__(self, other: "Length | int") -> "Length":
        return self.joined(other, np.subtract)

    def __mul__(self, factor: int | Fraction) -> "Length":
        """The product, rounded down."""
        top, bottom = factor.numerator, factor.denominator
        period = self.period * bottom // gcd(self.growth, bottom)
        return Length.of(lambda t: self(t) * top // bottom, period)

    def __floordiv__(self, divisor: int) -> "Length":
        return self * Fraction(1, divisor)

    def after(self, inner: "Length") -> "Length":
        """This function of the values of another."""
        period = inner.period * self.period // gcd(self.period, inner.growth)
        return Length.of(lambda t: self(inner(t).astype(np.int64)), period)


WHOLE = Length((0.0, 1.0))
"""The length of the series itself."""
