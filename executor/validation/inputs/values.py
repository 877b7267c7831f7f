"""Draws the values of one input."""

from enum import Enum, auto
from math import ceil, floor
from typing import Any

import numpy as np

from executor.validation.inputs.roles import Kind, Role
from interchange.files.arrays import widened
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


def draw(
    rng: np.random.Generator, role: Role, dtype: DType, shape: tuple[int, ...], style: Style
) -> Array:
    if dtype.kind == "O":
        return np.asarray(rng.choice(_WORDS, shape), object)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if "int" in dtype.name:
        return between(rng, _integer_range(role, dtype, style), dtype, shape)
    if role.kind not in (Kind.POSITIVE, Kind.UNIT) and style not in _FLOAT_RANGES:
        if style is Style.WIDE:
            return np.asarray(np.clip(3 * rng.standard_cauchy(shape), -200, 200)).astype(dtype)
        return np.asarray(rng.normal(0, 0.1 if style is Style.QUIET else 0.5, shape)).astype(dtype)
    ranges = {Kind.POSITIVE: (0.7, 1.3), Kind.UNIT: (-0.9, 0.9)}
    return between(rng, ranges.get(role.kind) or _FLOAT_RANGES[style], dtype, shape)


def _integer_range(role: Role, dtype: DType, style: Style) -> tuple[int, int]:
    if role.kind is Kind.RATE:
        return 16000, 16000
    if style in _INTEGER_RANGES and not (role.bound and style is Style.LARGE):
        low, high = _INTEGER_RANGES[style]
        return min(low, (role.bound or 2**31) - 1), min(high, (role.bound or 2**31) - 1)
    if role.kind is Kind.INDEX:
        return 0, min((role.bound or 2) - 1, 127 if dtype.itemsize == 1 else 2**31)
    if role.kind is Kind.COUNT:
        return 3, 3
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


def is_whole(dtype: DType) -> bool:
    return dtype.kind == "b" or "int" in dtype.name


def ragged(rows: int, steps: int) -> Array:
    """Lengths that fall from `steps` to about a third of it."""
    return np.maximum(np.linspace(steps, steps / 3, rows).round(), min(steps, 1)).astype(np.int64)


def mask(name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Each row is valid up to a length of its own, along the last axis."""
    lengths = ragged(shape[0], shape[-1]) if len(shape) > 1 else np.array([shape[-1]])
    valid = np.arange(shape[-1]) < lengths.reshape(-1, *[1] * (len(shape) - 1))
    return np.broadcast_to(valid != marks_padding(name), shape).astype(dtype)


def marks_padding(name: str) -> bool:
    """Whether a mask is true at the padding, as PyTorch's `key_padding_mask` is."""
    return "padding_mask" in name.lower()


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
