"""Finds feeds that a model accepts, and that between them take each of its branches."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.feeds import FeedChecker, unknown_input
from executor.signature import Port
from executor.validation.graphs.subject import Subject
from executor.validation.inputs import values
from executor.validation.inputs.dimensions import Dimensions, Sizes
from executor.validation.inputs.layout import sequence_axes
from executor.validation.inputs.roles import Kind, find_roles, tested_sizes
from executor.validation.inputs.values import Style
from executor.validation.judging.tolerance import is_float
from interchange.arguments import check_integers, typechecked
from interchange.errors import ExecutionError, InputError, LimitError, listing
from interchange.files import ModelLike
from interchange.limits import check_deadline, check_tensor_size

_MOST_ATTEMPTS = 400
_MOST_BRANCH_SAMPLES = 8
_HEAVY_BYTES = 2**30  # A model that computes more than this gets one set of sizes, not two.
_TINY_BYTES = 2**16  # A model that computes less than this meets too few values in one sample.
_EXTREME_DRAWS = 8
_LARGEST_GUESS = 2**24  # Elements of one input.


@typechecked
def generate_feeds(
    model: ModelLike,
    *,
    given: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Feeds that the model accepts, derived from its graph and tried on the reference.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`.
        given: Feeds to keep. The others are made to fit them.
        sizes: The size of a named dimension, or the whole shape of an input.
        ranges: The least and the greatest value of an input.
        seed: The same seed gives the same feeds.
    """
    check_integers(0, seed=seed)
    return Generator(Subject(model, seed), given or {}, sizes or {}, ranges or {}, seed).one()


@dataclass(frozen=True)
class _Recipe:
    sizes: Sizes
    style: Style = Style.USUAL
    choices: Mapping[str, float] = field(default_factory=dict)
    rank: int = 2
    """For inputs that declare none."""
    draw: int = 0


@dataclass
class _Attempt:
    recipe: _Recipe
    feeds: dict[str, Any] = field(default_factory=dict)
    progress: int = 0
    bytes_computed: int = 0
    branches: set[tuple[ir.Node, bool]] = field(default_factory=set)
    error: str | None = None
    is_meaningful: bool = False
    """No output is empty or holds NaN."""
    is_heavy: bool = False
    """It stands in for a run that was too heavy."""

    def watch(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        self.progress += 1
        self.bytes_computed += sum(getattr(output, "nbytes", 0) for output in outputs)
        if node.op_type == "If":
            self.branches.add((node, bool(inputs[0].item())))


class Generator:
    def __init__(
        self,
        subject: Subject,
        given: Mapping[str, Any],
        sizes: Mapping[str, Any],
        ranges: Mapping[str, tuple[float, float]],
        seed: int,
    ) -> None:
        self._subject = subject
        ports = {port.name: port for port in subject.inputs}
        for name in (*given, *ranges):
            if name not in ports:
                raise unknown_input(name, ports)
        for name, bounds in ranges.items():
            if np.shape(bounds) != (2,) or not -np.inf < bounds[0] <= bounds[1] < np.inf:
                raise InputError(f"The range of {name!r} must be (low, high), not {bounds!r}.")
        checker = FeedChecker(subject.inputs)
        self._given = {name: checker.convert(ports[name], feed) for name, feed in given.items()}
        wanted = [p for p in ports.values() if p.is_required or p.name in (*given, *ranges)]
        self._ports = [port for port in wanted if port.name not in given]
        self._dimensions = Dimensions(wanted, self._given, sizes)
        self._roles = find_roles(subject.model.graph)
        self._ranges = ranges
        self._seed = seed
        self._tried: list[_Recipe] = []
        self._kept: list[_Attempt] = []
        # The seed of a gradient has the shape of the output that it is named after.
        outputs = subject.reference.outputs
        stems = {port.name: re.sub(r"_grad_?\d*$", "", port.name) for port in self._ports}
        self._seeds = {name: stem for name, stem in stems.items() if name != stem in outputs}

    def one(self) -> dict[str, Any]:
        return self._first().feeds

    def several(self) -> list[dict[str, Any]]:
        """Feeds for every branch that can be reached, each at two sizes where sizes are free."""
        kept = self._kept = [self._lightened(self._first())]
        if not self._ports:
            return [kept[0].feeds]
        count = 2 * sum(node.op_type == "If" for node in self._subject.scopes)
        covered = set(kept[0].branches)
        for known in kept:
            for attempt in self._variations(known.recipe) if len(covered) < count else ():
                if attempt.error is None and not attempt.branches <= covered:
                    covered |= attempt.branches
                    kept.append(attempt)
                if len(covered) == count or len(kept) >= _MOST_BRANCH_SAMPLES:
                    count = 0
                    break
        return [attempt.feeds for known in kept for attempt in (known, *self._resized(known))]

    def extremes(self) -> Iterator[dict[str, Any]]:
        """What `several` gave, with floats far from zero, where thresholds and clipping act."""
        for known in self._kept:
            draws = range(_EXTREME_DRAWS if known.bytes_computed < _TINY_BYTES else 1)
            recipes = (replace(known.recipe, style=Style.WIDE, draw=draw) for draw in draws)
            yield from (a.feeds for a in map(self._attempt, recipes) if a.is_meaningful)

    def _lightened(self, known: _Attempt) -> _Attempt:
        """Less work for a heavy model. Values count too: they set how long a voice speaks."""
        if known.bytes_computed <= _HEAVY_BYTES or not self._dimensions.free:
            return known
        style = Style.QUIET if known.recipe.style is Style.USUAL else known.recipe.style
        sizes = self._dimensions.least(known.recipe.sizes)
        light = self._attempt(replace(known.recipe, sizes=sizes, style=style))
        is_worth_it = light.bytes_computed < known.bytes_computed * 2 / 3
        return replace(light, is_heavy=True) if light.is_meaningful and is_worth_it else known

    def _first(self) -> _Attempt:
        roles = ((port.name, self._roles[port.name]) for port in self._ports)
        choices = {name: r.choices[0] for name, r in roles if r.choices and self._is_single(name)}
        attempt = self._search(_Recipe(self._dimensions.first(), choices=choices))
        if attempt.error is None:
            return attempt
        if not self._ports:
            raise ExecutionError(attempt.error)
        tried = ", ".join(f"{n!r} {values.describe_feed(x)}" for n, x in attempt.feeds.items())
        options = "-i NAME=FILE or --range NAME=LOW:HIGH"
        if self._dimensions.free:
            options = f"--size NAME=N for {listing(self._dimensions.free)}, {options}"
        raise InputError(
            f"No input was found that the model accepts. The best try was {tried}, which failed "
            f"at {attempt.error} Give {options} (in Python: sizes, feeds, ranges)."
        )

    def _is_single(self, name: str) -> bool:
        return all(dim == 1 for dim in self._dimensions.shapes[name] or ())

    def _variations(self, recipe: _Recipe) -> Iterator[_Attempt]:
        for port in self._ports:
            for choice in self._roles[port.name].choices:
                if choice != recipe.choices.get(port.name) and port.name not in self._ranges:
                    choices = {**recipe.choices, port.name: choice}
                    yield self._search(replace(recipe, choices=choices))
        yield from self._attempts(replace(recipe, style=style) for style in Style)
        sizes = dict.fromkeys((1, *tested_sizes(self._subject.model.graph)))
        changes = ({key: size} for size in sizes for key in self._dimensions.free)
        yield from self._attempts(replace(recipe, sizes=recipe.sizes | c) for c in changes)

    def _resized(self, known: _Attempt) -> list[_Attempt]:
        if known.is_heavy or known.bytes_computed > _HEAVY_BYTES:
            return []
        others = self._dimensions.others(known.recipe.sizes)
        recipes = (replace(known.recipe, sizes=sizes, draw=1) for sizes in others)
        good = (attempt for attempt in map(self._attempt, recipes) if attempt.error is None)
        return [attempt] if (attempt := next(good, None)) else []

    def _search(self, recipe: _Recipe) -> _Attempt:
        """Changes one thing at a time, and keeps each change that gets the run further."""
        best = self._attempt(recipe)
        while best.error is not None and self._ports:
            repairs = self._attempts(self._repairs(best.recipe))
            better = next((a for a in repairs if not a.error or a.progress > best.progress), None)
            if better is None:
                break
            best = better
        if best.error is None and not best.is_meaningful and self._ports:
            styles = (replace(best.recipe, style=s) for s in (Style.POSITIVE, Style.BINARY))
            return next((a for a in self._attempts(styles) if a.is_meaningful), best)
        return best

    def _repairs(self, recipe: _Recipe) -> Iterator[_Recipe]:
        if any(self._dimensions.shapes[port.name] is None for port in self._ports):
            yield from (replace(recipe, rank=rank) for rank in (1, 3, 4, 0))
        sizes = self._dimensions.repairs(recipe.sizes, self._subject.model.graph)
        for number, changed in enumerate(sizes):
            yield replace(recipe, sizes=changed)
            if number == 0 and any(p.dtype and p.dtype.kind in "iu" for p in self._ports):
                styles = (Style.BINARY, Style.POSITIVE, Style.ZERO)
                yield from (replace(recipe, style=style) for style in styles)

    def _attempts(self, recipes: Iterable[_Recipe]) -> Iterator[_Attempt]:
        for recipe in recipes:
            if len(self._tried) >= _MOST_ATTEMPTS:
                return
            shapes = self._shapes(recipe).values()
            if recipe not in self._tried and all(
                np.prod(s, dtype=float) <= _LARGEST_GUESS for s in shapes
            ):
                yield self._attempt(recipe)

    def _attempt(self, recipe: _Recipe) -> _Attempt:
        self._tried.append(recipe)
        attempt = _Attempt(recipe)
        try:
            self._fill(attempt)
            results = self._subject.reference.native(attempt.feeds, attempt.watch)
        except (ExecutionError, LimitError) as error:
            check_deadline()
            attempt.error = str(error)
        else:
            floats = filter(is_float, results.values())
            attempt.is_meaningful = all(x.size and not np.isnan(x).any() for x in floats)
        return attempt

    def _shapes(self, recipe: _Recipe) -> dict[str, tuple[int, ...]]:
        names = [*self._given, *(port.name for port in self._ports)]
        return {
            name: self._dimensions.shape(name, recipe.sizes, recipe.rank)
            for name in names
            if self._is_tensor(name)
        }

    def _is_tensor(self, name: str) -> bool:
        return name not in self._given or isinstance(self._given[name], np.ndarray)

    def _fill(self, attempt: _Attempt) -> None:
        recipe, feeds = attempt.recipe, attempt.feeds
        shapes = self._shapes(recipe)
        feeds |= self._given
        feeds |= {
            p.name: None
            for p in self._subject.inputs
            if not p.is_required and not p.has_default and p.name not in feeds
        }
        for port in sorted(self._ports, key=lambda port: port.name in self._seeds):
            if stem := self._seeds.get(port.name):
                shapes[port.name] = self._subject.reference.native(feeds, outputs=[stem])[
                    stem
                ].shape
            rng = np.random.default_rng([self._seed, recipe.draw, zlib.crc32(port.name.encode())])
            feeds[port.name] = self._value(port, shapes, recipe, rng)

    def _value(
        self,
        port: Port,
        shapes: Mapping[str, tuple[int, ...]],
        recipe: _Recipe,
        rng: np.random.Generator,
    ) -> Any:
        if isinstance(port.type, ir.SequenceType):
            return [self._value(port.element(), shapes, recipe, rng) for _ in range(3)]
        if port.dtype is None and port.type is not None:
            raise InputError(
                f"No value can be made for {port.name!r}, a {port.describe()}. Feed it."
            )
        name, dtype, role = port.name, port.dtype or np.dtype(np.float32), self._roles[port.name]
        shape = shapes[name]
        check_tensor_size(shape, dtype)
        if name in self._ranges:
            return values.between(rng, self._ranges[name], dtype, shape)
        if name in recipe.choices:
            return np.full(shape, recipe.choices[name]).astype(dtype)
        if role.kind is Kind.MASK:
            return values.mask(name, dtype, shape)
        if role.kind is Kind.POSITIONS and shape:
            return np.broadcast_to(np.arange(shape[-1]) % (role.bound or 2**31), shape).astype(
                dtype
            )
        if role.kind is Kind.LENGTHS and recipe.style not in (Style.POSITIVE, Style.ZERO):
            axes = sequence_axes(name, self._dimensions.shapes, shapes)
            steps = shapes[axes.name][axes.steps] if axes else 3
            return values.ragged(int(np.prod(shape)), steps).reshape(shape).astype(dtype)
        return values.draw(rng, role, dtype, shape, recipe.style)
