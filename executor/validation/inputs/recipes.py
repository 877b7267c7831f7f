"""Makes the feeds that a recipe describes, around what the user has fixed."""

import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil, floor, prod
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.conversion import as_array
from executor.feeds import FeedChecker, unknown_input
from executor.ports import Port
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs import values
from executor.validation.inputs.constraints import Constraints
from executor.validation.inputs.dimensions import Dimensions, Sizes
from executor.validation.inputs.fitting import Fit, Use, fit_for
from executor.validation.inputs.values import Style
from executor.validation.numerics.casting import is_whole
from interchange.errors import InputError
from interchange.graph.queries import node_attributes
from interchange.limits import check_tensor_size
from interchange.signatures import Role

_SEQUENCE_LENGTH = 3  # Where nothing else tells: a first element, a last, and one between.


@dataclass(frozen=True)
class Recipe:
    sizes: Sizes
    style: Style = Style.USUAL
    choices: Mapping[str, float] = field(default_factory=dict)
    rank: int = 2
    """For inputs that declare none."""
    draw: int = 0


class FeedMaker:
    def __init__(
        self,
        prepared: PreparedModel,
        given: Mapping[str, Any],
        sizes: Mapping[str, Any],
        ranges: Mapping[str, tuple[float, float]],
        seed: int,
    ) -> None:
        self.prepared = prepared
        ports = {port.name: port for port in prepared.inputs}
        for name in (*given, *ranges):
            if name not in ports:
                raise unknown_input(name, ports)
        for name, bounds in ranges.items():
            _check_range(ports[name], bounds)
        checker = FeedChecker(prepared.inputs)
        self._given = {name: checker.convert(ports[name], feed) for name, feed in given.items()}
        wanted = [p for p in ports.values() if p.is_required or p.name in (*given, *ranges)]
        self.ports = [port for port in wanted if port.name not in given]
        """The inputs that need a value."""
        self.dimensions = Dimensions(wanted, prepared.signature, self._given, sizes)
        inputs = {value.name: value for value in prepared.model.graph.inputs}
        self.constraints = {port.name: Constraints.of(inputs[port.name]) for port in self.ports}
        self.ranges = ranges
        self.seed = seed
        free = (port.name for port in self.ports if port.name not in ranges)
        fits = [(name, fit) for name in free if (fit := fit_for(inputs[name]))]
        self.fits = dict(sorted(fits, key=lambda item: prepared.positions[item[1].node]))
        """The inputs that are shapes, sizes or axes, in the order of the nodes that read them."""
        # The seed of a gradient has the shape of the output that it is named after.
        outputs = prepared.reference.outputs
        stems = {port.name: re.sub(r"_grad_?\d*$", "", port.name) for port in self.ports}
        self._seeds = {name: stem for name, stem in stems.items() if name != stem in outputs}

    def shapes(self, recipe: Recipe) -> dict[str, tuple[int, ...]]:
        names = [*self._given, *(port.name for port in self.ports)]
        return {
            name: self.dimensions.shape(name, recipe.sizes, recipe.rank)
            for name in names
            if self._is_tensor(name)
        }

    def _is_tensor(self, name: str) -> bool:
        return name not in self._given or isinstance(self._given[name], np.ndarray)

    def fill(self, feeds: dict[str, Any], recipe: Recipe) -> None:
        """Adds one feed after another, so that an error can tell of those that were made."""
        shapes = self.shapes(recipe)
        feeds |= self._given
        feeds |= {
            p.name: None
            for p in self.prepared.inputs
            if not p.is_required and not p.has_default and p.name not in feeds
        }
        for port in sorted(self.ports, key=lambda port: port.name in self._seeds):
            if stem := self._seeds.get(port.name):
                results = self.prepared.reference.native(feeds, outputs=[stem])
                shapes[port.name] = results[stem].shape
            rng = np.random.default_rng([self.seed, recipe.draw, zlib.crc32(port.name.encode())])
            feeds[port.name] = self._value(port, shapes, recipe, rng)
        for name, fit in self.fits.items():
            if recipe.style is not Style.POSITIVE and name not in recipe.choices:
                self._fit(feeds, name, fit)

    def _fit(self, feeds: dict[str, Any], name: str, fit: Fit) -> None:
        """Where a rule does not suit, the value stays as it was drawn."""
        model, feed, data = self.prepared.model, feeds[name], fit.node.inputs[0]
        if data is None or data.graph is not model.graph or not np.size(feed):
            return
        (tensor,) = self.prepared.reference.native(feeds, outputs=[data.name or ""]).values()
        use = Use(np.shape(tensor), feed.size, node_attributes(fit.node, model.opset_imports))
        with suppress(ValueError, IndexError, ZeroDivisionError):
            feeds[name] = np.array(fit.numbers(use)).reshape(feed.shape).astype(feed.dtype)

    def _value(
        self,
        port: Port,
        shapes: Mapping[str, tuple[int, ...]],
        recipe: Recipe,
        rng: np.random.Generator,
    ) -> Any:
        if isinstance(port.type, ir.SequenceType):
            return [
                self._value(port.element(), shapes, recipe, rng) for _ in range(_SEQUENCE_LENGTH)
            ]
        if port.dtype is None and port.type is not None:
            raise InputError(
                f"No value can be made for {port.name!r}, a {port.describe()}. Feed it."
            )
        name, dtype = port.name, port.dtype or np.dtype(np.float32)
        shape, signature, limits = shapes[name], self.prepared.signature, self.constraints[name]
        meaning = signature[name]
        check_tensor_size(shape, dtype)
        if name in self.ranges:
            return values.between(rng, self.ranges[name], dtype, shape)
        if name in recipe.choices:
            return np.full(shape, recipe.choices[name]).astype(dtype)
        if meaning.role is Role.MASK and shape:
            return values.mask(meaning, dtype, shape)
        if meaning.role is Role.POSITIONS and shape:
            steps = np.indices(shape)[-1 if meaning.time_axis is None else meaning.time_axis]
            return (steps % limits.vocabulary if limits.vocabulary else steps).astype(dtype)
        is_ragged = is_whole(dtype) and recipe.style not in (Style.POSITIVE, Style.ZERO)
        if meaning.role is Role.LENGTHS and is_ragged:
            axes = values.measured(name, signature, shapes)
            longest = shapes[axes.name][axes.steps] if axes else _SEQUENCE_LENGTH
            return values.ragged(prod(shape), longest).reshape(shape).astype(dtype)
        return values.draw(rng, meaning.role, limits, dtype, shape, recipe.style)


def _check_range(port: Port, bounds: tuple[float, float]) -> None:
    label = f"The range of {port.name!r}"
    if np.shape(bounds) != (2,) or not 0 <= bounds[1] - bounds[0] < np.inf:
        raise InputError(f"{label} must be (low, high), not {bounds!r}.")
    dtype = (port.element() if isinstance(port.type, ir.SequenceType) else port).dtype
    if dtype is None:
        return
    if dtype.kind == "O":
        raise InputError(f"{port.name!r} takes strings, which have no range. Feed it.")
    if is_whole(dtype):
        low, high = ceil(bounds[0]), floor(bounds[1])
        if low > high:
            raise InputError(f"{label} holds no whole number, and the input is {dtype.name}.")
        bounds = low, high
    as_array(list(bounds), dtype, label)  # It refuses what the type cannot hold.
