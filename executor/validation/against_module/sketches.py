"""A few hundred numbers that stand for a tensor, so that no run has to keep its tensors."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf
from typing import Any, Generic, TypeVar

import numpy as np

from interchange.files.arrays import widened
from interchange.tensors import Array

Item = TypeVar("Item")

_WIDTH = 509  # A prime, so that no usual row length falls in step with it.
# Masks put -1e4, the lowest number or -inf into scores. All say the same, and would drown the rest.
_MASKED = -9e3


@dataclass(frozen=True, eq=False)
class Sketch:
    """A random projection, which keeps distances and to which every element contributes."""

    shape: tuple[int, ...]
    numbers: Array
    is_distinctive: bool
    """It holds floats that an unrelated tensor will not equal by chance."""

    @property
    def key(self) -> tuple[int, ...]:
        return squeezed(self.shape)

    def distance(self, other: "Sketch") -> float:
        """The length of the difference, as a share of the longer tensor's."""
        if self.key != other.key:
            return inf
        length = max(np.linalg.norm(self.numbers), np.linalg.norm(other.numbers))
        return float(np.linalg.norm(self.numbers - other.numbers) / length) if length else 0.0

    def likeness(self, other: "Sketch") -> float:
        """The absolute cosine, which a wrong factor leaves at 1."""
        lengths = np.linalg.norm(self.numbers) * np.linalg.norm(other.numbers)
        return float(abs(self.numbers @ other.numbers) / lengths) if lengths else 0.0


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


@np.errstate(all="ignore")
def sketch(tensor: Any) -> Sketch | None:
    """None for what is no tensor of real numbers, or is empty."""
    if not isinstance(tensor, np.ndarray) or not tensor.size:
        return None
    if (kind := (array := widened(tensor)).dtype.kind) not in "biuf":
        return None
    flat = np.asarray(array, np.promote_types(array.dtype, np.float32)).ravel()
    low, high = flat.min(), flat.max()
    is_distinctive = kind == "f" and (low != high if flat.size > 1 else low not in (0, 1))
    if not (low > _MASKED and high < inf):
        flat = np.nan_to_num(np.where(flat > _MASKED, flat, -1), posinf=1)
    rows, rest = divmod(flat.size, _WIDTH)
    numbers = np.zeros(min(flat.size, _WIDTH))
    numbers[:rest] = flat[flat.size - rest :]
    if rows:
        draws = np.random.default_rng(0).uniform(-0.5, 0.5, rows)
        weights = (draws + np.copysign(0.75, draws)).astype(flat.dtype)
        numbers += weights @ flat[: rows * _WIDTH].reshape(rows, _WIDTH)
    return Sketch(tensor.shape, numbers, bool(is_distinctive))


class SketchIndex(Generic[Item]):
    """Items, to be looked up by the values of their tensors."""

    def __init__(self, sketches: dict[Item, Sketch]) -> None:
        self._items: defaultdict[tuple[int, ...], list[Item]] = defaultdict(list)
        for item, own in sketches.items():
            self._items[own.key].append(item)
        self._numbers = {
            key: np.stack([sketches[item].numbers for item in items])
            for key, items in self._items.items()
        }

    def has_shape(self, shape: tuple[int, ...]) -> bool:
        return squeezed(shape) in self._numbers

    def distances(self, wanted: Sketch) -> dict[Item, float]:
        """`Sketch.distance` from each item of the same shape, in their order."""
        if (numbers := self._numbers.get(wanted.key)) is None:
            return {}
        lengths = np.maximum(np.linalg.norm(numbers, axis=1), np.linalg.norm(wanted.numbers))
        found = np.linalg.norm(numbers - wanted.numbers, axis=1) / np.where(lengths, lengths, 1)
        return dict(zip(self._items[wanted.key], found.tolist(), strict=True))

    def within(self, wanted: Sketch, bound: float) -> list[Item]:
        return [item for item, distance in self.distances(wanted).items() if distance <= bound]
