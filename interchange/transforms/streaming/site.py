"""One node while it is being converted, and the table of rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interchange.builder import op
from interchange.builder.expression import Call, Term
from interchange.builder.leaves import as_value
from interchange.builder.replay import replay_call
from interchange.builder.sizes import Size, size_of
from interchange.builder.value import Value
from interchange.operators import traits
from interchange.tensors import Array, Dim, to_array
from interchange.transforms.streaming.lengths import Length
from interchange.transforms.streaming.patterns import combined
from interchange.transforms.streaming.signals import (
    ObstacleError,
    Pairwise,
    Pattern,
    Signal,
    Span,
    Traced,
    View,
    unfollowed,
)
from interchange.transforms.streaming.sizes import Element, Product, is_timed, symbol, times
from interchange.transforms.streaming.step import Step

Place: TypeAlias = Callable[[int, int], int | None]
"""For an input's position and one of its axes, the axis of the result that runs along it, if each
element there depends only on the same index. Axes may all count from the end."""
Rule: TypeAlias = Callable[..., Any]

RULES: dict[str, Rule] = {}


def streams(operators: str) -> Callable[[Rule], Rule]:
    """Makes a function the rule for the operators that are named, with spaces between.

    It takes a `Site` and the node's operands, and returns one `Traced` or several.
    """

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators.split(), rule))
        return rule

    return register


class Condition(NamedTuple):
    """The series must have a length at which `excess` is 0."""

    excess: Length
    call: Call


@dataclass
class Knowledge:
    """What the conversion has found out so far."""

    fixed: int | None
    """The length that the model was exported for, if it takes no other."""
    has_tables: bool = False
    """Whether it stores something for each position of that length."""
    traced: dict[Term, Traced] = field(default_factory=dict)
    elements: dict[Term, Array] = field(default_factory=dict)
    """Those of small tensors. Where one depends on the length, the traced value holds junk."""
    sizes: dict[str, Size] = field(default_factory=dict)
    products: dict[str, Product] = field(default_factory=dict)
    """The symbols that stand for products of others."""
    conditions: list[Condition] = field(default_factory=list)
    awaited: list[Signal] = field(default_factory=list)
    """The signals from whose ends final values are taken."""

    def elements_of(self, term: Term | None) -> Array | None:
        if term is None or term in self.elements:
            return term and self.elements[term]
        if isinstance(x := self.traced.get(term, Value(term)), Value) and x.term.known is not None:
            each = np.frompyfunc(self.element, 1, 1)
            return np.array(each(x.term.known.astype(object)), object)
        return None

    def element(self, size: Dim) -> Element:
        return self.products.get(size) or symbol(size) if isinstance(size, str) else size

    def dimension(self, size: Element) -> Dim:
        """What a type holds for a size."""
        if not isinstance(size, Product) or is_timed(size):
            return size if isinstance(size, int) else None
        (first, power), *others = sorted(size.powers)
        name = f"?{size.factor}*{sorted(size.powers)}"
        if (size.factor, power, others) == (1, 1, []):
            return first
        self.products[name] = size
        return name

    def shape(self, x: Traced) -> list[Element]:
        """The shape of the whole tensor."""
        value = value_of(x)
        if value.type.shape is None:
            raise unfollowed("reads a tensor whose rank is not known")
        shape = list(map(self.element, value.type.shape))
        if isinstance(x, Signal):
            shape[x.axis] = reduce(times, x.fold or (), x.length)
        elif isinstance(x, Pairwise):
            shape[x.axes[0]], shape[x.axes[1]] = x.lengths
        for axis, size in enumerate(value.type.shape):
            if isinstance(size, str) and not is_timed(shape[axis]) and size not in self.sizes:
                self.sizes[size] = size_of(value, axis)
        return shape


def value_of(x: Traced) -> Value:
    return x if isinstance(x, Value) else x.value


def is_in_time(x: object) -> bool:
    return isinstance(x, Signal | Pairwise)


class Site:
    def __init__(self, call: Call, step: Step, known: Knowledge) -> None:
        self.call, self.step, self.known = call, step, known
        self.operands: list[Any] = [t and known.traced.get(t, Value(t)) for t in call.inputs]
        self.unread = {
            position
            for position, term in enumerate(call.operands)
            if term in known.elements and any(map(is_timed, known.elements[term].flat))
        }
        """The inputs that depend on the length of the series, until a rule has dealt with them."""

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.call.attributes.get(attribute, default)

    def elements(self, position: int, default: Any = None) -> Any:
        """The elements of a small input as a list, with None for each that is unknown."""
        term = self.call.inputs[position] if position < len(self.call.inputs) else None
        if term is None:
            return default
        self.unread.discard(position)
        if (found := self.known.elements_of(term)) is not None:
            return list(found.flat)
        x = self.operands[position]
        shape = x.type.shape if isinstance(x, Value) else None
        if shape is None or not all(isinstance(size, int) for size in shape):
            raise unfollowed(f"has a setting (input {position}) that is computed as the model runs")
        return [None] * prod(size for size in shape if isinstance(size, int))

    def numbers(self, position: int, default: Any = None) -> Any:
        """The elements of a small input, which must be constant."""
        found = self.elements(position, default)
        if found is not None and not all(isinstance(x, int | float) for x in found):
            raise unfollowed(f"has a setting (input {position}) that is not constant")
        return found

    def size(self, position: int, index: int) -> Size:
        """One element of an integer input, which does not depend on the length of the series."""
        element = self.elements(position)[index]
        if is_timed(element):
            raise ObstacleError("uses the length of the whole series on another axis")
        if isinstance(element, int):
            return element
        return op.cast(op.gather(self.operands[position], [index]), to=np.int64)

    def computed(self, size: Element) -> Size:
        """A product as a value. A length in it stands for the elements of one step."""
        factor = size.factor if isinstance(size, Product) else size
        result = self.step.count(factor.rate) if isinstance(factor, Length) else factor
        powers = sorted(getattr(size, "powers", ()))
        if not isinstance(result, int | Value) or any(
            power < 0 or name not in self.known.sizes for name, power in powers
        ):
            raise unfollowed("computes a size in a way that cannot be followed")
        factors = [self.known.sizes[name] for name, power in powers for _ in range(power)]
        return reduce(op.mul, factors, result)

    def as_length(self, size: Element, like: Length) -> Element:
        """In a model of a fixed length, a number along time is that much off the length there."""
        if isinstance(size, int) and self.known.fixed:
            return like + (size - int(like(self.known.fixed)))
        return size

    def require_equal(self, a: Length, b: Length) -> None:
        """Notes that the whole model only works, or streams, where two lengths are equal."""
        if a == b:
            return
        if (excess := a - b).growth or 0 not in excess.values:
            raise unfollowed("needs two lengths to be equal that never are")
        self.known.conditions.append(Condition(excess, self.call))

    def run(self, *inputs: Any, **changes: Any) -> Sequence[Value]:
        """The operator on other inputs, with some attributes changed or, by None, removed."""
        attributes = {k: v for k, v in {**self.call.attributes, **changes}.items() if v is not None}
        terms = tuple(None if x is None else as_value(x).term for x in inputs)
        traced = ((term, self.known.traced.get(term)) for term in self.call.captures)
        captures = {term: value_of(x).term for term, x in traced if x is not None}
        return replay_call(replace(self.call, inputs=terms, attributes=attributes), captures)

    def stored(self, position: int) -> Array | None:
        """The array of an input that is a weight or a constant."""
        x = self.operands[position]
        found = x.term.stored if isinstance(x, Value) else None
        return found if found is None or isinstance(found, np.ndarray) else to_array(found)

    def local(
        self,
        place: Place,
        function: Callable[..., Any] | None = None,
        operands: Sequence[Any] | None = None,
        *,
        pattern: Pattern | None = None,
        later: Mapping[int, int] | None = None,
    ) -> list[Any]:
        """The results of a `function`, by default the operator, that takes each position alone.

        `later` has the time axis of each result for which that is not the first result's.
        """
        operands = self.operands if operands is None else operands
        places = {
            position: [place(position, axis) for axis in x.axes]
            for position, x in enumerate(operands)
            if is_in_time(x)
        }
        if any(None in axes for axes in places.values()):
            if traits(self.call).contracts and len(places) == 1:
                raise ObstacleError("has a weight for each sample of one length", fixes_length=True)
            raise ObstacleError(
                "mixes all of time, so each result depends on samples outside any window",
                "Use a form that looks only at the past, such as a running mean",
            )
        axes = sorted({axis for found in places.values() for axis in found if axis is not None})
        if len(axes) > 2 or any(len(set(found)) < len(found) for found in places.values()):
            raise unfollowed("has more axes of time than attention does")
        sides = {at: [axes.index(axis) for axis in found] for at, found in places.items()}  # type: ignore[arg-type]

        def compute(*values: Any) -> Sequence[Value]:
            results = (function or self.run)(*values)
            return [results] if isinstance(results, Value) else results

        if pattern is None:
            known = [self.known.elements_of(term) for term in self.call.inputs]
            pattern = combined(self.call, operands, known, sides)
        if len(axes) == 2:
            return self._pairwise(compute, operands, sides, axes, pattern)
        signals = dict(zip(places, self.joined([operands[at] for at in places]), strict=True))
        results = compute(
            *(signals[at].value if at in signals else x for at, x in enumerate(operands))
        )
        like = replace(
            next(iter(signals.values())),
            pattern=pattern,
            is_steady=all(x.is_steady for x in signals.values()),
            table=None,
            padded=None,
        )
        found = [(later or {}).get(at, axes[0]) for at in range(len(results))]
        if any(y.type.shape is None for y in results):
            raise unfollowed("gives a tensor whose rank is not known")
        return [
            replace(like, value=y, axis=a % y.ndim) for y, a in zip(results, found, strict=True)
        ]

    def joined(self, signals: Sequence[Signal]) -> list[Signal]:
        """Signals that meet, all with the same timing."""
        folds = {x.fold for x in signals if not x.is_steady} or {signals[0].fold}
        lead = next(x for x in signals if x.fold in folds)
        whole = [self.known.shape(x)[x.axis] for x in (lead, *signals)]
        if len(folds) > 1 or any(
            x.fold != lead.fold and size != whole[0]
            for x, size in zip(signals, whole[1:], strict=True)
        ):
            raise unfollowed("joins tensors in which time shares an axis in different ways")
        signals = [x if x.fold == lead.fold else replace(x, length=lead.length) for x in signals]
        length = self.common([x.length for x in signals])
        span = Span.union(x.span for x in signals)
        return [
            replace(x, length=length, span=span, fold=lead.fold) for x in self.step.aligned(signals)
        ]

    def common(self, lengths: Sequence[Length]) -> Length:
        for other in lengths[1:]:
            self.require_equal(lengths[0], other)
        return reduce(lambda a, b: a.joined(b, np.minimum), dict.fromkeys(lengths))

    def _pairwise(
        self,
        compute: Callable[..., Sequence[Value]],
        operands: Sequence[Any],
        sides: Mapping[int, Sequence[int]],
        axes: Sequence[int],
        pattern: Pattern | None,
    ) -> list[Pairwise]:
        lengths: list[list[Length]] = [[], []]
        signals: list[set[Signal]] = [set(), set()]
        normalised: list[Any] = []
        for position, own in sides.items():
            x = operands[position]
            if isinstance(x, Signal):
                lengths[own[0]].append(x.length)
                signals[own[0]].add(x)
                continue
            for side, length, found in zip(own, x.lengths, x.signals, strict=True):
                lengths[side].append(length)
                signals[side] |= found
            normalised += [
                (own[side], sees if own[0] == 0 else lambda a, b, sees=sees: sees(b, a))
                for side, sees in x.normalised
            ]

        @cache
        def results(*views: View) -> Sequence[Value]:
            values = list(operands)
            for at, own in sides.items():
                x, seen = operands[at], [views[side] for side in own]
                values[at] = seen[0](x) if isinstance(x, Signal) else x.compute(*seen)
            return compute(*values)

        limits = [x.limit for x in operands if isinstance(x, Pairwise) and x.limit]
        return [
            Pairwise(
                y,
                tuple(axis % y.ndim for axis in axes),
                tuple(map(self.common, lengths)),
                tuple(map(frozenset, signals)),
                lambda a, b, at=at: results(a, b)[at],  # type: ignore[misc]
                pattern or (lambda *_: np.nan),
                min(limits, default=None),
                tuple(dict.fromkeys(normalised)),
            )
            for at, y in enumerate(compute(*(x if x is None else value_of(x) for x in operands)))
        ]
