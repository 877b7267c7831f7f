"""Follows arithmetic on shapes, in which the length of the series and free sizes take part."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from math import lcm
from typing import Any, TypeAlias

import numpy as np

from interchange.builder.expression import Call, Origin, Term
from interchange.builder.known_values import propagate
from interchange.builder.types import Type
from interchange.operators import traits
from interchange.tensors import Array
from interchange.transforms.streaming.lengths import Length

# Arithmetic on lengths is fitted far out, and checked on all the lengths up to here.
_CHECKED = 4096
_FAR = 1 << 24
_LONGEST_PERIOD = 1 << 16


@dataclass(frozen=True)
class Product:
    """A number or a length, times some free sizes such as the batch."""

    factor: int | Fraction | Length
    powers: frozenset[tuple[str, int]]


class Opaque:
    """Something that depends on the length of the series in a way that is not followed."""


Element: TypeAlias = Any
"""A number, a `Length`, a `Product`, `Opaque`, or None for an unknown that is free of time."""


def symbol(name: str) -> Product:
    return Product(1, frozenset({(name, 1)}))


def factor_of(x: Element) -> Element:
    return x.factor if isinstance(x, Product) else x


def is_timed(x: Element) -> bool:
    return x is Opaque or isinstance(factor_of(x), Length)


def is_whole(x: Element) -> bool:
    """Whether it is sure to be an integer."""
    powers = x.powers if isinstance(x, Product) else ()
    return isinstance(factor_of(x), int) and all(power > 0 for _, power in powers)


def times(a: Element, b: Element, power: int = 1) -> Element:
    """`a * b ** power`, where `power` is 1 or -1. Two lengths divide as their rates do."""
    left, right = factor_of(a), factor_of(b)
    if isinstance(right, Length) and power == 1:
        left, right = right, left
    elif isinstance(right, Length) and isinstance(left, Length):
        left, right = left.rate, right.rate
    if not isinstance(left, int | Fraction | Length) or not isinstance(right, int | Fraction):
        return Opaque if is_timed(a) or is_timed(b) else None
    if not right:
        return 0 if power == 1 else None
    factor: int | Fraction | Length = left * Fraction(right) ** power
    if isinstance(factor, Fraction) and factor.denominator == 1:
        factor = int(factor)
    powers: Counter[str] = Counter()
    for x, sign in ((a, 1), (b, power)):
        powers.update({name: sign * n for name, n in getattr(x, "powers", ())})
    kept = frozenset(item for item in powers.items() if item[1])
    return Product(factor, kept) if kept else factor


def over(a: Element, b: Element) -> Element:
    return times(a, b, -1)


def product(elements: Iterable[Element]) -> Element:
    return reduce(times, elements, 1)


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.minimum,
    "Ceil": np.ceil,
    "Div": np.divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *xs: reduce(np.maximum, xs),
    "Min": lambda *xs: reduce(np.minimum, xs),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": lambda x: 1 - x,
    "Or": np.maximum,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}
_POWERS = {"Mul": 1, "Div": -1}


def arithmetic(call: Call) -> Callable[..., Array] | None:
    """What an elementwise call does to floats that stand for elements of any type."""
    facts, dtype = traits(call), call.outputs[0].type.dtype
    moves = facts.elementwise and facts.moves
    function = (lambda x, *_: x) if moves else ARITHMETIC.get(call.op_type)
    if function is None or call.domain or call.attributes.get("fmod"):
        return None

    def compute(*operands: Any) -> Array:
        with np.errstate(all="ignore"):
            result = np.asarray(function(*operands), np.float64)
        if dtype.kind == "b":
            return np.abs(np.sign(result))
        return np.trunc(result) if dtype.kind in "iu" else result

    return compute


def evaluate(call: Call, operands: Sequence[Array | None], to: Type) -> Array | None:
    """The elements of a call's first output, from those of its inputs, where they are followed."""
    if function := arithmetic(call):
        if any(x is None for x in operands[: 1 if traits(call).moves else None]):
            return None
        read = [x for x in operands if x is not None]
        each = np.frompyfunc(lambda *xs: _element(call, function, xs), len(read), 1)
        return np.array(each(*read), object)
    if not traits(call).moves and not traits(call).sizes:
        return None
    # Moves are followed as the builder does it, on the numbers of the elements.
    found: list[Element] = []
    inputs = list(call.inputs)
    for position, (term, x) in enumerate(zip(call.inputs, operands, strict=True)):
        if term is None:
            continue
        if x is None or (position not in traits(call).moves and not _are_integers(x)):
            return None
        numbers: Any = x
        if position in traits(call).moves:
            numbers = len(found) + np.arange(x.size).reshape(x.shape)
            found += x.flat
        of = Type(np.dtype(np.int64), x.shape)
        inputs[position] = Term(of, Origin.CONSTANT, elements=np.asarray(numbers, np.int64))
    numbers = propagate(replace(call, inputs=tuple(inputs)), Type(np.dtype(np.int64), to.shape))
    if numbers is None or numbers.dtype == object or not found:
        return None
    return np.array(np.fromiter(found, object)[numbers], object)


def _are_integers(x: Array) -> bool:
    return all(isinstance(element, int) for element in x.flat)


def _element(call: Call, function: Callable[..., Array], operands: Sequence[Element]) -> Element:
    facts, is_float = traits(call), call.outputs[0].type.is_float
    if all(isinstance(x, int | float) for x in operands):
        number = function(*map(float, operands)).item()
        if is_float or not np.isfinite(number):
            return number
        return max(min(int(number), 2**63 - 1), -(2**63))
    if facts.moves and not isinstance(operands[0], Length):
        return operands[0]
    if facts.chooses and not facts.orders and isinstance(operands[0], int):
        return operands[1 if operands[0] else 2]
    if all(isinstance(x, int | float | Length) for x in operands):
        return _fitted(function, operands)
    if power := _POWERS.get(call.op_type):
        result = times(*operands, power)  # type: ignore[call-arg]
        if power == 1 or is_whole(result):
            return result
    # Exporters test a shape for -1 before they expand to it.
    if facts.compares and facts.commutative and -1 in operands:
        return 0 if any(isinstance(x, Product) for x in operands) else None
    return Opaque if any(map(is_timed, operands)) else None


def _fitted(function: Callable[..., Array], operands: Sequence[Any]) -> Element:
    """A function of lengths as a `Length` or a number, if it is one for all but tiny series."""
    lengths = [x for x in operands if isinstance(x, Length)]

    def at(t: Array) -> Array:
        return function(*(x(t) if isinstance(x, Length) else float(x) for x in operands))

    base = lcm(*(x.period for x in lengths))
    ratios = [Fraction(x) for x in operands if not isinstance(x, Length) and np.isfinite(x)]
    parts = [abs(part) for ratio in ratios for part in ratio.as_integer_ratio() if part]
    for period in sorted({base * part for part in (1, *parts) if base * part <= _LONGEST_PERIOD}):
        periods = _FAR // period
        far = at(periods * period + np.arange(period + 1))
        growth = np.round(far[-1] - far[0])
        if not np.isfinite(far).all():
            break
        # Rounding far out is not rounding near the start, so fractions are settled there.
        fitted = Length(tuple(np.round(far - periods * growth, 6).tolist()))
        tried = np.arange(_CHECKED + 2 * period)
        tried = tried[np.all([(x(tried) > 1) | (x.growth <= 0) for x in lengths], axis=0)]
        if np.allclose(fitted(tried), at(tried), rtol=0, atol=1e-5):
            result = Length.of(fitted, period)
            is_constant = result.period == 1 and not result.growth
            number = result.values[0]
            return (int(number) if number % 1 == 0 else number) if is_constant else result
    return Opaque
