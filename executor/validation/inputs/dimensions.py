"""The dynamic dimensions of a model's inputs, and sizes worth trying for them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, cycle
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.ports import Port
from interchange.errors import InputError, suggestion
from interchange.graph.constants import stored_tensor
from interchange.signatures import Role, Signature

Sizes = dict[str, int]
Shape = tuple[int | str, ...]

# Small, and all different, so that mixing two axes up cannot go unseen.
_BATCH_SIZE = 3
_FIRST_SIZES = (7, 5, 11, 4, 6, 9)
# What strided networks need, up to a second of speech; then the sizes of well-known inputs.
_COARSE = (16, 32, 64, 128, 256, 512, 1024, 4096, 16000)
_FINE = (2, 4, 8, 10, 12, 28, 80, 96, 100, 160, 224, 288, 299, 320, 384, 400, 576, 640, 768, 3000)
_HEAD_SIZES = (64, 128, 256, 96, 80, 32, 16, 8)
_PICTURE_SIZE = 32  # Five halvings leave one pixel.
_MOST_AXES = 8  # A longer int64 constant is no shape.
_MOST_MENTIONED = 24  # The first layers are those that fit the input.


class Dimensions:
    """Each dynamic dimension has a key: its name, or else its input and axis, as in `x[1]`."""

    def __init__(
        self,
        ports: Sequence[Port],
        signature: Signature,
        given: Mapping[str, Any],
        wanted: Mapping[str, Any],
    ) -> None:
        self.shapes: dict[str, Shape | None] = {port.name: keyed(port) for port in ports}
        self._ordinals: dict[str, int] = {}
        self._pictorial: set[str] = set()
        self._batches: set[str] = set()
        self._widths: set[str] = set()
        """What a cache leaves open beside its batch and its length, such as the size of a head."""
        for name, shape in self.shapes.items():
            if not (shape and (keys := [dim for dim in shape if isinstance(dim, str)])):
                continue
            meaning = signature[name]
            batch = None if meaning.batch_axis is None else shape[meaning.batch_axis]
            if isinstance(batch, str):
                self._batches.add(batch)
            # The batch comes first, wherever it stands, and time never takes its place.
            start = batch not in keys and meaning.known("time_axis") is not None
            for ordinal, key in enumerate(sorted(keys, key=lambda key: key != batch), start):
                self._ordinals.setdefault(key, ordinal)
            if meaning.role is Role.CACHE and meaning.time_axis is not None:
                self._widths.update(set(keys) - {batch, shape[meaning.time_axis]})
            elif len(shape) == 4 and shape[1] in (1, 3):
                self._pictorial.update(dim for dim in shape[2:] if isinstance(dim, str))
        self.fixed: Sizes = {}
        for name, feed in given.items():
            if isinstance(feed, np.ndarray):
                self._fix_shape(name, feed.shape)
        for name, size in wanted.items():
            self._fix(name, size)
        self.free = [key for key in self._ordinals if key not in self.fixed]

    def _fix(self, name: str, size: Any) -> None:
        numbers = np.atleast_1d(size)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or (numbers < 0).any():
            raise InputError(f"The size of {name!r} must be whole numbers, not {size!r}.")
        if name in self._ordinals and len(numbers) == 1:
            self.fixed[name] = int(numbers[0])
        elif name in self.shapes:
            declared = self.shapes[name]
            pairs = zip(declared or (), numbers, strict=False)
            if declared is not None and (
                len(declared) != len(numbers) or any(type(d) is int and d != n for d, n in pairs)
            ):
                raise InputError(
                    f"The input {name!r} is {list(declared)}, so not {numbers.tolist()}."
                )
            self._fix_shape(name, numbers.tolist())
        else:
            hint = suggestion(name, [*self._ordinals, *self.shapes])
            raise InputError(f"The model has no dynamic dimension or input {name!r}. {hint}")

    def _fix_shape(self, name: str, shape: Sequence[int]) -> None:
        if (declared := self.shapes.get(name)) is None:
            self.shapes[name] = tuple(shape)
        else:
            pairs = zip(declared, shape, strict=True)
            self.fixed.update({dim: size for dim, size in pairs if isinstance(dim, str)})

    def is_batch(self, key: str) -> bool:
        return key in self._batches

    def shape(self, name: str, sizes: Sizes, rank: int) -> tuple[int, ...]:
        """`rank` is for an input that declares none."""
        declared = self.shapes[name]
        if declared is None:
            return (_BATCH_SIZE, *_FIRST_SIZES)[:rank]
        return tuple(dim if isinstance(dim, int) else sizes[dim] for dim in declared)

    def first(self) -> Sizes:
        fresh = cycle(_FIRST_SIZES)
        sizes = self._by_position()
        for key in self.free:
            if key in self._pictorial:
                sizes[key] = _PICTURE_SIZE * (1 + self._ordinals[key] % 2)
            elif not key.endswith("]") and not self.is_batch(key):
                sizes[key] = next(fresh)
        return self.with_totals(sizes)

    def _by_position(self) -> Sizes:
        """Dimensions that come in the same place among those of their input get the same size."""
        usual = dict(enumerate((_BATCH_SIZE, *_FIRST_SIZES)))
        usual |= {self._ordinals[key]: size for key, size in self.fixed.items()}
        places = {key: 0 if self.is_batch(key) else self._ordinals[key] for key in self.free}
        return {key: usual.get(place, 2) for key, place in places.items()} | self.fixed

    def with_totals(self, sizes: Sizes) -> Sizes:
        """A decoder's mask covers the cached tokens and the new ones."""
        totals = [key for key in self.free if re.search(r"total|\+", key)]
        parts = [key for key in sizes if key not in {*totals, *self._batches, *self._widths}]
        for key in totals:
            terms = [term.strip() for term in key.split("+")]
            if any("past" in part for part in parts) and len(parts) == 2:
                sizes[key] = sum(sizes[part] for part in parts)
            elif all(term.isdecimal() or term in parts for term in terms):
                sizes[key] = sum(int(term) if term.isdecimal() else sizes[term] for term in terms)
        return sizes

    def others(self, sizes: Sizes) -> Iterator[Sizes]:
        """Sizes unlike ones that worked, the most unlike first."""
        batch = {key: 2 for key in self.free if self.is_batch(key) and sizes[key] == _BATCH_SIZE}
        rest = [k for k in self.free if k not in self._batches | self._widths and sizes[k] > 1]
        changes = [{key: sizes[key] * quarters // 4 for key in rest} for quarters in (9, 8, 2)]
        if self._pictorial:  # Networks that halve a picture again and again need round sizes.
            changes = changes[1:]
        for change in (*changes, {}):
            if (changed := self.with_totals(sizes | batch | change)) != sizes:
                yield changed

    def changes(self, sizes: Sizes, key: str) -> Iterator[Sizes]:
        """Sizes that differ in one dimension: alone, or with others that may be tied to it."""
        size, others = sizes[key], [k for k in self.free if k != key and k not in self._widths]
        tried = [sizes]
        for new in (2 * size, size + 1, size - 1, size // 2, 3 * size):
            equal = {other: new for other in others if sizes[other] == size}
            scaled = {k: sizes[k] * new // max(size, 1) for k in others if not self.is_batch(k)}
            shifted = ({other: sizes[other] + new - size} for other in others[:_MOST_AXES])
            for tied in ({}, equal, scaled, *shifted, dict.fromkeys(others, 1)):
                changed = self.with_totals(sizes | tied | {key: new}) | {key: new}
                if new > 1 and min(changed.values()) >= 0 and changed not in tried:
                    tried.append(changed)
                    yield changed

    def ones(self, sizes: Sizes) -> Iterator[Sizes]:
        """Sizes of 1, at which axes get squeezed and broadcast by mistake: all, and then each."""
        free = [key for key in self.free if key not in self._widths]
        for keys in (free, *([key] for key in free)):
            if any(sizes[key] != 1 and "+" not in key and "total" not in key for key in keys):
                yield self.with_totals(sizes | dict.fromkeys(keys, 1))

    def doubled(self, sizes: Sizes) -> Sizes:
        inner = {key: 2 * sizes[key] for key in self.free if not self.is_batch(key)}
        return self.with_totals(sizes | inner)

    def least(self, sizes: Sizes) -> Sizes:
        """Shrinks the sizes that were a free choice, keeping them distinct and above 1."""
        chosen = {key: sizes[key] for key in self.free if sizes[key] in _FIRST_SIZES}
        order = sorted({sizes[key] for key in self.free if sizes[key] > 1})
        shrunk = {key: min(size, _BATCH_SIZE + order.index(size)) for key, size in chosen.items()}
        batch = {key: min(sizes[key], 2) for key in self.free if self.is_batch(key)}
        return self.with_totals(sizes | shrunk | batch)

    def repairs(self, sizes: Sizes, graph: ir.Graph) -> Iterator[Sizes]:
        """What to try when `sizes` failed, the likeliest first."""
        free = self.free
        inner = [key for key in free if not self.is_batch(key)]
        one_row = dict.fromkeys(set(free).difference(inner), 1)
        if widths := self._widths.intersection(free):
            for size in dict.fromkeys((*_HEAD_SIZES, *_sizes_in(graph))):
                yield from (sizes | dict.fromkeys(widths, size) | rows for rows in ({}, one_row))
        yield self._by_position()
        for size in _COARSE:
            yield self.with_totals(sizes | dict.fromkeys(inner, size))
        for key in free:
            rest = [size for other, size in sizes.items() if other != key]
            related = [*rest, *(a + b for a, b in combinations(dict.fromkeys(rest), 2))]
            yield from (sizes | {key: size} for size in dict.fromkeys(related))
        yield sizes | dict.fromkeys(free, _FIRST_SIZES[0])
        yield sizes | one_row
        for size in dict.fromkeys((*_sizes_in(graph), *_FINE)):
            yield sizes | dict.fromkeys(inner or free, size)
            yield from (sizes | {key: size} for key in free)
        yield from (sizes | {key: 1} for key in free)
        yield sizes | dict.fromkeys(free, 1)


def keyed(port: Port) -> Shape | None:
    if port.shape is None:
        return None
    return tuple(f"{port.name}[{i}]" if dim is None else dim for i, dim in enumerate(port.shape))


def _sizes_in(graph: ir.Graph) -> list[int]:
    """The first sizes that the graph's weights and shape constants mention."""
    found: dict[int, None] = {}
    for node in graph.all_nodes():
        for value in filter(None, node.inputs):
            if (tensor := stored_tensor(value)) is not None:
                is_shape = tensor.dtype == ir.DataType.INT64 and tensor.size <= _MOST_AXES
                numbers = tensor.numpy().reshape(-1).tolist() if is_shape else tensor.shape.numpy()
                found.update(
                    dict.fromkeys(number for number in numbers if 1 < number <= _COARSE[-1])
                )
    return list(found)[:_MOST_MENTIONED]
