"""Finds feeds that a model accepts, and that between them take each of its branches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import inf, prod
from typing import Any

import numpy as np

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs import values
from executor.validation.inputs.attempts import HEAVY_BYTES, TINY_BYTES, Attempt, TooCostly
from executor.validation.inputs.constraints import is_branching, tested_sizes
from executor.validation.inputs.dimensions import Sizes
from executor.validation.inputs.recipes import FeedMaker, Recipe
from executor.validation.inputs.values import Style
from executor.validation.numerics.tolerance import is_float
from interchange.arguments import check_integers, typechecked
from interchange.errors import ExecutionError, InputError, LimitError, listing
from interchange.files import ModelLike
from interchange.limits import check_deadline
from interchange.operators import traits
from interchange.signatures import Overrides

_MOST_ATTEMPTS = 400  # Enough for each size in `dimensions` on each of a few axes.
_MOST_BRANCH_SAMPLES = 8  # Each costs a whole comparison.
_EXTREME_DRAWS = 8  # What such a tiny model gets, in place of one.
_FEW_STEPS, _ENOUGH_STEPS = 3, 8  # With a few, every step is at an edge of the sequence.
_LARGEST_GUESS = 2**24  # Elements of one input.


@typechecked
def generate_feeds(
    model: ModelLike,
    *,
    given: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    seed: int = 0,
    signature: Overrides | None = None,
) -> dict[str, Any]:
    """Feeds that the model accepts, derived from its graph and tried on the reference.

    Args:
        model: A path, an `onnx.ModelProto` or an `onnx_ir.Model`.
        given: Feeds to keep. The others are made to fit them.
        sizes: The size of a named dimension, or the whole shape of an input.
        ranges: The least and the greatest value of an input.
        seed: The same seed gives the same feeds.
        signature: What some inputs mean, as for `interchange.signature`.
    """
    check_integers(0, seed=seed)
    # What stands in for a random node may take values that the node itself refuses.
    prepared = PreparedModel(model, seed, signature=signature, pins_draws=False)
    maker = FeedMaker(prepared, given or {}, sizes or {}, ranges or {}, seed)
    return FeedSearch(maker).one()


class FeedSearch:
    def __init__(self, maker: FeedMaker) -> None:
        self.maker, self._prepared = maker, maker.prepared
        self._ports, self._dimensions = maker.ports, maker.dimensions
        self._choices = {name: c.choices for name, c in maker.constraints.items() if c.choices}
        self._tried: list[Recipe] = []
        self._kept: list[Attempt] = []
        self._most_bytes = inf
        self._by_sizes: dict[object, Attempt] = {}
        self.worked: list[Sizes] = []
        self.refused: list[Attempt] = []
        """Those that differ from the tame sample in their sizes alone, and fail."""

    @property
    def tame(self) -> Attempt:
        """The first of `several`."""
        return self._kept[0]

    def one(self) -> dict[str, Any]:
        return self._first().feeds

    def several(self) -> list[dict[str, Any]]:
        """Feeds for every branch that can be reached, each at two sizes where sizes are free."""
        kept = self._kept = [self._lengthened(self._lightened(self._first(HEAVY_BYTES)))]
        if not self._ports:
            return [kept[0].feeds]
        self._cover_branches()
        return [attempt.feeds for known in kept for attempt in (known, *self._resized(known))]

    def at_sizes(self, sizes: Sizes) -> Attempt:
        if (key := tuple(sorted(sizes.items()))) not in self._by_sizes:
            recipe = replace(self.tame.recipe, sizes=sizes, draw=1)
            attempt = self._by_sizes[key] = self._attempt(recipe)
            self.refused += [attempt] if attempt.error else []
        return self._by_sizes[key]

    def at_size_one(self) -> Iterator[Attempt]:
        """A tiny model gets each dimension at 1 in turn, and any other the first that works."""
        ones = self._dimensions.ones(self.tame.recipe.sizes)
        distinct = {tuple(sizes.items()): sizes for sizes in ones}.values()
        good = (attempt for attempt in map(self.at_sizes, distinct) if attempt.is_meaningful)
        return islice(good, 4 if self.tame.bytes_computed < TINY_BYTES else 1)

    def _lengthened(self, known: Attempt) -> Attempt:
        """Longer inputs for a network that strides, which makes one frame of the least it takes."""
        best, steps = known, self._fewest_steps(known)
        is_short = steps <= _FEW_STEPS
        while is_short and steps < _ENOUGH_STEPS:
            recipe = replace(known.recipe, sizes=self._dimensions.doubled(known.recipe.sizes))
            if recipe == known.recipe or 2 * known.bytes_computed > HEAVY_BYTES:
                break
            if not self._is_affordable(recipe):  # A kernel of a free size grows along for ever.
                break
            longer = self._attempt(recipe)
            # The first doublings may still give one frame, but they must reach the strides.
            if not longer.is_meaningful or self._strided(longer) == self._strided(known):
                break
            known = longer
            if (found := self._fewest_steps(longer)) > steps:
                best, steps = longer, found
        return best

    def _is_affordable(self, recipe: Recipe) -> bool:
        return all(prod(shape) <= _LARGEST_GUESS for shape in self.maker.shapes(recipe).values())

    def _strided(self, attempt: Attempt) -> list[tuple[int, int]]:
        """For each convolution or pool that shortens a signal, its steps before and after."""
        nodes = (
            n for n in self._prepared.scopes if traits(n).convolves or "strides" in n.attributes
        )
        shapes = (
            [attempt.shapes.get(v, ())[2:] for v in (n.inputs[0], n.outputs[0])] for n in nodes
        )
        return [(prod(a), prod(b)) for a, b in shapes if a and b and prod(b) < prod(a)]

    def _fewest_steps(self, attempt: Attempt) -> float:
        return min((after for _, after in self._strided(attempt)), default=inf)

    def _cover_branches(self) -> None:
        """Varies each attempt that is kept, and keeps the variations that take a new branch."""
        count = 2 * sum(is_branching(node) for node in self._prepared.scopes)
        covered = set(self._kept[0].branches)
        attempts = (attempt for known in self._kept for attempt in self._variations(known.recipe))
        while len(covered) < count and len(self._kept) < _MOST_BRANCH_SAMPLES:
            if (attempt := next(attempts, None)) is None:
                return
            if attempt.error is None and not attempt.branches <= covered:
                covered |= attempt.branches
                self._kept.append(attempt)

    def extremes(self) -> Iterator[dict[str, Any]]:
        """What `several` gave, with floats far from zero, where thresholds and clipping act."""
        for known in self._kept:
            draws = range(_EXTREME_DRAWS if known.bytes_computed < TINY_BYTES else 1)
            recipes = (replace(known.recipe, style=Style.WIDE, draw=draw) for draw in draws)
            yield from (a.feeds for a in map(self._attempt, recipes) if a.is_meaningful)

    def _lightened(self, known: Attempt) -> Attempt:
        """Less work for a heavy model. Values count too: they set how long a voice speaks."""
        if known.bytes_computed <= HEAVY_BYTES:
            return known
        style = Style.QUIET if known.recipe.style is Style.USUAL else known.recipe.style
        light = replace(known.recipe, sizes=self._dimensions.least(known.recipe.sizes), style=style)
        attempt = self._attempt(light) if self._dimensions.free else None
        # The heavy run was cut short, so it may yet fail.
        return replace(
            attempt if attempt and attempt.is_meaningful else self._first(), is_heavy=True
        )

    def _first(self, most_bytes: float = inf) -> Attempt:
        """A run that gets as far as `most_bytes` counts as a success."""
        choices = {name: each[0] for name, each in self._choices.items() if self._is_single(name)}
        self._tried, self._most_bytes = [], most_bytes
        attempt = self._search(Recipe(self._dimensions.first(), choices=choices))
        self._most_bytes = inf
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

    def _variations(self, recipe: Recipe) -> Iterator[Attempt]:
        for port in self._ports:
            for choice in self._choices.get(port.name, ()):
                if choice != recipe.choices.get(port.name) and port.name not in self.maker.ranges:
                    choices = {**recipe.choices, port.name: choice}
                    yield self._search(replace(recipe, choices=choices))
        yield from self._attempts(replace(recipe, style=style) for style in Style)
        sizes = dict.fromkeys((1, *tested_sizes(self._prepared.model.graph)))
        changes = ({key: size} for size in sizes for key in self._dimensions.free)
        yield from self._attempts(replace(recipe, sizes=recipe.sizes | c) for c in changes)

    def _resized(self, known: Attempt) -> list[Attempt]:
        if known.is_heavy or known.bytes_computed > HEAVY_BYTES:
            return []
        others = self._dimensions.others(known.recipe.sizes)
        recipes = (replace(known.recipe, sizes=sizes, draw=1) for sizes in others)
        attempts = map(self.at_sizes, others) if known is self.tame else map(self._attempt, recipes)
        good = (attempt for attempt in attempts if attempt.error is None)
        return [attempt] if (attempt := next(good, None)) else []

    def _search(self, recipe: Recipe) -> Attempt:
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

    def _repairs(self, recipe: Recipe) -> Iterator[Recipe]:
        if any(self._dimensions.shapes[port.name] is None for port in self._ports):
            yield from (replace(recipe, rank=rank) for rank in (1, 3, 4, 0))
        sizes = self._dimensions.repairs(recipe.sizes, self._prepared.model.graph)
        for number, changed in enumerate(sizes):
            yield replace(recipe, sizes=changed)
            if number == 0 and any(p.dtype and p.dtype.kind in "iu" for p in self._ports):
                styles = (Style.BINARY, Style.POSITIVE, Style.ZERO)
                yield from (replace(recipe, style=style) for style in styles)

    def _attempts(self, recipes: Iterable[Recipe]) -> Iterator[Attempt]:
        for recipe in recipes:
            if len(self._tried) >= _MOST_ATTEMPTS:
                return
            if recipe not in self._tried and self._is_affordable(recipe):
                yield self._attempt(recipe)

    def _attempt(self, recipe: Recipe) -> Attempt:
        self._tried.append(recipe)
        attempt = Attempt(recipe, self._most_bytes)
        try:
            self.maker.fill(attempt.feeds, recipe)
            results = self._prepared.reference.native(attempt.feeds, attempt.watch)
        except TooCostly:
            attempt.is_meaningful = True
        except (ExecutionError, LimitError) as error:
            check_deadline()
            attempt.error = str(error)
        else:
            self.worked.append(recipe.sizes)
            floats = filter(is_float, results.values())
            attempt.is_meaningful = all(x.size and not np.isnan(x).any() for x in floats)
        return attempt
