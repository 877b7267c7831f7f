"""Finds feeds that a model accepts, and that between them take each of its branches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.inputs import values
from executor.validation.inputs.constraints import is_branching, tested_sizes
from executor.validation.inputs.recipes import FeedMaker, Recipe
from executor.validation.inputs.values import Style
from executor.validation.numerics.tolerance import is_float
from interchange.arguments import check_integers, typechecked
from interchange.errors import ExecutionError, InputError, LimitError, listing
from interchange.files import ModelLike
from interchange.limits import check_deadline
from interchange.signatures import Overrides

_MOST_ATTEMPTS = 400  # Enough for each size in `dimensions` on each of a few axes.
_MOST_BRANCH_SAMPLES = 8  # Each costs a whole comparison.
_HEAVY_BYTES = 2**30  # A model that computes more than this gets one set of sizes, not two.
_TINY_BYTES = 2**16  # A model that computes less than this meets too few values in one sample.
_EXTREME_DRAWS = 8  # What such a tiny model gets, in place of one.
_WORTHWHILE_SHARE = 2 / 3  # A lighter sample must compute less than this share of the heavy one.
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
    prepared = PreparedModel(model, seed, signature=signature)
    maker = FeedMaker(prepared, given or {}, sizes or {}, ranges or {}, seed)
    return FeedSearch(maker).one()


@dataclass
class _Attempt:
    recipe: Recipe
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
        if is_branching(node):
            self.branches.add((node, bool(inputs[0].item())))


class FeedSearch:
    def __init__(self, maker: FeedMaker) -> None:
        self._maker, self._prepared = maker, maker.prepared
        self._ports, self._dimensions = maker.ports, maker.dimensions
        self._choices = {name: c.choices for name, c in maker.constraints.items() if c.choices}
        self._tried: list[Recipe] = []
        self._kept: list[_Attempt] = []

    def one(self) -> dict[str, Any]:
        return self._first().feeds

    def several(self) -> list[dict[str, Any]]:
        """Feeds for every branch that can be reached, each at two sizes where sizes are free."""
        kept = self._kept = [self._lightened(self._first())]
        if not self._ports:
            return [kept[0].feeds]
        self._cover_branches()
        return [attempt.feeds for known in kept for attempt in (known, *self._resized(known))]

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
        is_worth_it = light.bytes_computed < known.bytes_computed * _WORTHWHILE_SHARE
        return replace(light, is_heavy=True) if light.is_meaningful and is_worth_it else known

    def _first(self) -> _Attempt:
        choices = {name: each[0] for name, each in self._choices.items() if self._is_single(name)}
        attempt = self._search(Recipe(self._dimensions.first(), choices=choices))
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

    def _variations(self, recipe: Recipe) -> Iterator[_Attempt]:
        for port in self._ports:
            for choice in self._choices.get(port.name, ()):
                if choice != recipe.choices.get(port.name) and port.name not in self._maker.ranges:
                    choices = {**recipe.choices, port.name: choice}
                    yield self._search(replace(recipe, choices=choices))
        yield from self._attempts(replace(recipe, style=style) for style in Style)
        sizes = dict.fromkeys((1, *tested_sizes(self._prepared.model.graph)))
        changes = ({key: size} for size in sizes for key in self._dimensions.free)
        yield from self._attempts(replace(recipe, sizes=recipe.sizes | c) for c in changes)

    def _resized(self, known: _Attempt) -> list[_Attempt]:
        if known.is_heavy or known.bytes_computed > _HEAVY_BYTES:
            return []
        others = self._dimensions.others(known.recipe.sizes)
        recipes = (replace(known.recipe, sizes=sizes, draw=1) for sizes in others)
        good = (attempt for attempt in map(self._attempt, recipes) if attempt.error is None)
        return [attempt] if (attempt := next(good, None)) else []

    def _search(self, recipe: Recipe) -> _Attempt:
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

    def _attempts(self, recipes: Iterable[Recipe]) -> Iterator[_Attempt]:
        for recipe in recipes:
            if len(self._tried) >= _MOST_ATTEMPTS:
                return
            shapes = self._maker.shapes(recipe).values()
            if recipe not in self._tried and all(prod(shape) <= _LARGEST_GUESS for shape in shapes):
                yield self._attempt(recipe)

    def _attempt(self, recipe: Recipe) -> _Attempt:
        self._tried.append(recipe)
        attempt = _Attempt(recipe)
        try:
            self._maker.fill(attempt.feeds, recipe)
            results = self._prepared.reference.native(attempt.feeds, attempt.watch)
        except (ExecutionError, LimitError) as error:
            check_deadline()
            attempt.error = str(error)
        else:
            floats = filter(is_float, results.values())
            attempt.is_meaningful = all(x.size and not np.isnan(x).any() for x in floats)
        return attempt
