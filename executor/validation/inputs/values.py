"""Draws the values of one input."""

from collections.abc import Mapping
from enum import Enum, auto
from math import ceil, floor, inf, prod
from typing import Any, NamedTuple

import numpy as np

from executor.validation.inputs.constraints import Constraints
from executor.validation.numerics.casting import is_whole
from interchange.files.arrays import widened
from interchange.operators import Domain
from interchange.signatures import Meaning, Role, Signature
from interchange.tensors import Array, DType, describe_tensor

_WORDS = np.array(["the", "quick", "brown", "fox", "Monday", "café", "42", "a b"], object)


class Style(Enum):
    """A way to draw the inputs that have no special role."""

    USUAL = auto()
    POSITIVE = auto()
    BINARY = auto()
    NEGATIVE = auto()
    LARGE = auto()
    ZERO = auto()
    QUIET = auto()
    WIDE = auto()


class SequenceAxes(NamedTuple):
    """An input that holds padded sequences."""

    name: str
    rows: int
    steps: int


_FLOAT_RANGES = {
    Style.POSITIVE: (0.1, 0.9),
    Style.BINARY: (1.1, 2.0),
    Style.NEGATIVE: (-1.5, -0.5),
    Style.LARGE: (50, 150),
}
_INTEGER_RANGES = {
    Style.POSITIVE: (1, 1),
    Style.BINARY: (0, 1),
    Style.LARGE: (50, 120),
    Style.ZERO: (0, 0),
}
# Well inside each domain, where results are of a moderate size.
_DOMAIN_RANGES = {
    Domain.POSITIVE: (0.7, 1.3),
    Domain.NONZERO: (0.7, 1.3),
    Domain.UNIT: (-0.9, 0.9),
    Domain.PROBABILITY: (0.1, 0.9),
}
_USUAL_RATE = 16000  # That of most speech models.
_USUAL_COUNT = 3  # A first trip of a loop, a last one, and one between.


def draw(
    rng: np.random.Generator,
    role: Role,
    limits: Constraints,
    dtype: DType,
    shape: tuple[int, ...],
    style: Style,
) -> Array:
    if dtype.kind == "O":
        return np.asarray(rng.choice(_WORDS, shape), object)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype.name:
        return between(rng, _integer_range(role, limits.vocabulary, dtype, style), dtype, shape)
    if domain := Domain.POSITIVE if role is Role.SETTING else limits.domain:
        return between(rng, _DOMAIN_RANGES[domain], dtype, shape)
    if style in _FLOAT_RANGES:
        return between(rng, _FLOAT_RANGES[style], dtype, shape)
    if style is Style.WIDE:
        return np.asarray(np.clip(3 * rng.standard_cauchy(shape), -200, 200)).astype(dtype)
    return np.asarray(rng.normal(0, 0.1 if style is Style.QUIET else 0.5, shape)).astype(dtype)


def _integer_range(
    role: Role, vocabulary: int | None, dtype: DType, style: Style
) -> tuple[int, int]:
    if role is Role.RATE:
        return _USUAL_RATE, _USUAL_RATE
    largest = min(vocabulary or inf, np.iinfo(np.int8).max + 1 if dtype.itemsize == 1 else inf) - 1
    if style in _INTEGER_RANGES and not (vocabulary and style is Style.LARGE):
        low, high = _INTEGER_RANGES[style]
        return int(min(low, largest)), int(min(high, largest))
    if vocabulary or role in (Role.IDS, Role.SEGMENTS):
        return 0, int(largest) if vocabulary else 1
    if role is Role.SHAPE:
        return _USUAL_COUNT, _USUAL_COUNT
    if dtype in (np.uint8, np.int8):
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (-7, -1) if style is Style.NEGATIVE and dtype.kind == "i" else (1, 7)


def between(
    rng: np.random.Generator, bounds: tuple[Any, Any], dtype: DType, shape: tuple[int, ...]
) -> Array:
    """Uniform values. For integers, both bounds can be drawn."""
    if is_whole(dtype):
        low, high = ceil(bounds[0]), floor(bounds[1])
        wide = np.uint64 if high >= 2**63 else np.int64
        return np.asarray(rng.integers(low, high, shape, wide, endpoint=True)).astype(dtype)
    return np.asarray(rng.uniform(*bounds, shape)).astype(dtype)


def ragged(rows: int, steps: int) -> Array:
    """Lengths that fall from `steps` to about a third of it."""
    return np.maximum(np.linspace(steps, steps / 3, rows).round(), min(steps, 1)).astype(np.int64)


def mask(meaning: Meaning, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Each row is real up to a length of its own."""
    assert meaning.polarity is not None
    time = (-1 if meaning.time_axis is None else meaning.time_axis) % len(shape)
    batch = next((a for a in (meaning.batch_axis, 0) if a not in (None, time)), None)
    index = np.indices(shape, sparse=True)
    lengths = shape[time] if batch is None else ragged(shape[batch], shape[time])[index[batch]]
    return np.broadcast_to(meaning.polarity.mask(index[time] < lengths), shape).astype(dtype)


def measured(
    lengths: str, signature: Signature, shapes: Mapping[str, tuple[int, ...]]
) -> SequenceAxes | None:
    """The input whose rows the input `lengths` measures: one of a like name, or else the first."""
    rows, found = prod(shapes[lengths]), []
    for name, shape in shapes.items():
        batch, time = signature[name].batch_axis or 0, signature[name].time_axis
        is_carried = signature[name].role in (Role.STATE, Role.CACHE)
        if len(shape) > 1 and shape[batch] == rows and name != lengths and not is_carried:
            rank = time is None, name.split("_")[0] != lengths.split("_")[0]
            found.append(
                (rank, SequenceAxes(name, batch, int(not batch) if time is None else time))
            )
    return min(found, key=lambda item: item[0])[1] if found else None


def describe_feed(feed: Any) -> str:
    """A feed's type and shape, with its values or their range."""
    if not isinstance(feed, np.ndarray):
        return "none" if feed is None else f"{type(feed).__name__} of {len(feed)}"
    text, values = describe_tensor(feed.dtype, feed.shape), widened(feed)
    if values.dtype.kind not in "biuf" or not values.size:
        return text
    spell = "{:.3g}".format if values.dtype.kind == "f" else str
    if values.size <= 4:
        return f"{text} = {', '.join(map(spell, values.flat))}"
    return f"{text} from {spell(values.min())} to {spell(values.max())}"
