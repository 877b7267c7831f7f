"""Follows masks that are made from positions, to see which pairs attention may look at."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from interchange.builder.expression import Call
from interchange.operators import traits
from interchange.signatures.facts import HIDDEN_SCORE
from interchange.tensors import Array
from interchange.transforms.streaming.signals import ObstacleError, Pattern
from interchange.transforms.streaming.sizes import ARITHMETIC, arithmetic

# A mask is tried on this many positions. One that reaches further back gets a growing cache.
_TRIED = 1 << 16
# For some functions, a test for the operands that decide the result whatever the others are.
_DECIDING: dict[Any, Callable[[Any], Any]] = {
    np.add: lambda x: x <= HIDDEN_SCORE,
    np.multiply: lambda x: x == 0,
    np.minimum: lambda x: x == 0,
    np.maximum: lambda x: x == 1,
}


def combined(
    call: Call,
    operands: Sequence[Any],
    elements: Sequence[Array | None],
    sides: Mapping[int, Sequence[int]],
) -> Pattern | None:
    """The pattern of a call's result. `sides` has its time axes for those of each operand."""
    is_pairwise = any(1 in own for own in sides.values())
    if not is_pairwise and not all(operands[position].pattern for position in sides):
        return None

    def part(position: int, at: Sequence[Array]) -> Any:
        if position not in sides:
            return uniform(elements[position])
        own = operands[position].pattern
        return own(*(at[side] for side in sides[position])) if own else np.nan

    facts = traits(call)
    passes_on = list(facts.moves[:2]) == [0] or facts.random_if is not None  # type: ignore[index]
    if passes_on and not facts.converts:
        return (lambda *at: part(0, at)) if list(sides) == [0] else None
    if (function := arithmetic(call)) is None:
        return None
    plain = ARITHMETIC.get(call.op_type)

    def pattern(*at: Array) -> Any:
        parts = [part(position, at) for position in range(1 if facts.moves else len(operands))]
        result = function(*parts)
        if plain is np.where:
            condition, a, b = parts
            agree = (a == b) | (np.maximum(a, b) <= HIDDEN_SCORE)
            return np.where(np.isnan(condition), np.where(agree, a, np.nan), result)
        result = np.where(np.isnan(sum(0.0 * np.sign(x) for x in parts)), np.nan, result)
        for x in parts if plain in _DECIDING else ():
            result = np.where(np.isnan(result) & _DECIDING[plain](x), x, result)
        return result

    return pattern


def uniform(elements: Array | None) -> float:
    """The number that a tensor holds everywhere, or NaN."""
    found = set() if elements is None else set(elements.flat)
    number = found.pop() if len(found) == 1 else None
    return float(number) if isinstance(number, int | float) else np.nan


class Band(NamedTuple):
    """How far a query looks."""

    back: int | None
    """None if there is no bound."""
    ahead: int


def band(sees: Callable[[Array, Array], Any], limit: int | None) -> Band:
    """The band that holds all the pairs of a query and a key that attention `sees`."""
    size = min(limit or _TRIED, _TRIED)
    marks = (start + np.arange(4) for start in (0, size // 3, size // 2 - 2, size - 4))
    rows = np.unique(np.clip(np.concatenate([*marks]), 0, size - 1))
    seen = np.broadcast_to(sees(rows[:, None] + 0.0, np.arange(size) + 0.0), (len(rows), size))
    first, last = seen.argmax(1), size - 1 - seen[:, ::-1].argmax(1)
    ahead = max(int((last - rows).max()), 0)
    # A query that sees nothing gets an even share of everything.
    if ahead > max((last - rows)[:4].max(), 0) or 0 < ahead >= size - 4 or not seen.any(1).all():
        raise ObstacleError(
            "attends to later samples without a bound",
            "Give the attention a causal mask, or one that looks a fixed number of steps ahead",
        )
    back = max(int((rows - first).max()), 0)
    is_bounded = back < size - 1 and np.array_equal(first, np.maximum(rows - back, 0))
    return Band(back if is_bounded else None, ahead)
