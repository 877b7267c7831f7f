"""One step of a stream while it is being built: its clock, its state, and windows over both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any, TypeVar, cast

import numpy as np

from interchange.autodiff.axes import END
from interchange.builder import op
from interchange.builder.calls import assume
from interchange.builder.expression import Call, Origin, Term
from interchange.builder.leaves import constant
from interchange.builder.sizes import as_shape, shape_of, size_of
from interchange.builder.types import Type, is_anonymous
from interchange.builder.value import Value
from interchange.transforms.streaming.lengths import WHOLE, Length
from interchange.transforms.streaming.signals import (
    ObstacleError,
    Padding,
    Signal,
    Span,
    unfollowed,
)

_COUNTER = Type(np.dtype(np.int64), (1,))

T = TypeVar("T")


@dataclass(eq=False)
class State:
    """An input that starts at zero, and what feeds it at the next step."""

    input: Value
    call: Call | None
    """The node that needs it. The clock has none."""
    following: Value = field(init=False)
    growing_axis: int | None = None


def _leaf(label: object, of: Type) -> Value:
    """It gets its name once it is known which states are needed."""
    return Value(Term(of.with_symbols(), Origin.INPUT, f"?state {label}"))


def cut(x: Value, axis: int, start: Any, end: Any = END) -> Value:
    if isinstance(start, int) and isinstance(end, int) and (start, end) == (0, END):
        return x
    return op.slice(x, as_shape([start]), as_shape([end]), [axis])


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector that broadcasts along one axis of a tensor."""
    trailing = list(range(1, rank - axis))
    return op.unsqueeze(vector, trailing) if trailing else vector


def select(condition: Value, x: Value, otherwise: Value | None = None) -> Value:
    """`where`, through int32 for the types in which runtimes lack it. The default is zero."""
    if x.dtype.kind in "biu" and x.dtype.itemsize < 4:
        wide = (v if v is None else op.cast(v, to=np.int32) for v in (x, otherwise))
        return op.cast(select(condition, *wide), to=x.dtype)  # type: ignore[arg-type]
    return op.where(condition, x, constant(0, x.dtype) if otherwise is None else otherwise)


class Step:
    """Makes what the rules need, each thing once. What no output needs is never written.

    Without `sees_end`, the step takes the series to go on for ever, which spares the masks that
    only matter while it is flushed.
    """

    def __init__(self, window: Value, *, sees_end: bool) -> None:
        self.window, self.sees_end = window, sees_end
        self.periods = {1}
        """A window must be a multiple of each."""
        self._made: dict[Any, Any] = {}
        self.call: Call | None = None
        """The node that is being converted."""
        self.states: list[State] = []
        self.counts = False
        """Whether the model itself counts positions."""
        self.clock, self.end = (State(_leaf(name, _COUNTER), None) for name in ("clock", "end"))
        self.clock.following = op.add(self.clock.input, window)
        self.end.following = op.identity(self.end.input)

    def once(self, key: Any, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])

    # The clock. All of these are int64 scalars or vectors.

    @cached_property
    def _position(self) -> Value:
        return op.squeeze(self.clock.input)

    @cached_property
    def _total(self) -> Value:
        """The length of the series. Until that is told, the samples so far stand in for it: no
        signal runs ahead of the length that it would have if the series ended here."""
        so_far, told = op.add(self._position, self.window), op.squeeze(self.end.input)
        return op.where(op.greater(told, 0), told, so_far) if self.sees_end else so_far

    def _scaled(self, x: Value, rate: Fraction) -> Value:
        def make() -> Value:
            whole = x if rate.denominator == 1 else op.div(x, rate.denominator)
            return whole if rate.numerator == 1 else op.mul(whole, rate.numerator)

        return self.once((x.term, rate), make)

    def count(self, rate: Fraction) -> Value:
        """The elements that a signal has at this step."""
        return self._scaled(self.window, rate)

    def start(self, x: Signal) -> Value:
        """The index in the whole tensor of this step's first element."""
        position = self._scaled(self._position, x.rate)
        return self.once(("start", x.rate, x.delay), lambda: shifted(position, -x.delay))

    def size(self, length: Length) -> Value:
        def make() -> Value:
            scaled = self._scaled(self._total, Fraction(1, length.period))
            scaled = self._scaled(scaled, Fraction(length.growth))
            offsets = length.table[:-1].astype(np.int64)
            if not np.ptp(offsets):
                return shifted(scaled, length.start)
            return op.add(scaled, op.gather(offsets, op.mod(self._total, length.period)))

        return self.once(length, make)

    def indices(self, x: Signal, earlier: int | Value = 0) -> Value:
        """The indices of this step's elements, and of so many before them."""

        def make() -> Value:
            start = self.start(x)
            first = shifted(start, -earlier) if isinstance(earlier, int) else op.sub(start, earlier)
            return op.range(first, op.add(start, self.count(x.rate)), 1)

        return self.once(("indices", x.rate, x.delay, getattr(earlier, "term", earlier)), make)

    def positions(self, length: Length) -> Signal:
        """A signal that counts from 0. Even its junk is a valid index."""
        self.counts = True
        blank = Signal(self.window, 0, length, max(-length.start, 0), pattern=lambda at: at)
        capped = op.min(self.indices(blank), op.sub(self.size(length), 1))
        return self.settled(replace(blank, value=op.max(capped, 0)))

    def masked(
        self,
        x: Signal,
        *,
        before: bool = True,
        after: bool = True,
        fill: Value | None = None,
        earlier: int = 0,
    ) -> Value:
        """The signal, with so many `earlier` elements, and `fill` for its junk on either side."""
        # The state starts at zero, so only another fill has to be written over it.
        covered = 0 if fill is None else earlier
        before, after = before and x.delay + covered > 0, after and self.sees_end
        value = self.history(x, covered)
        if before or after:
            key = x.length, x.delay, covered, before, after, x.value.ndim - x.axis

            def real() -> Value:
                at = self.indices(x, covered)
                tests = [op.greater_or_equal(at, 0)] * before
                tests += [op.less(at, self.size(x.length))] * after
                return along(reduce(op.and_, tests), x.axis, x.value.ndim)

            masking = value.term, key, fill is None or fill.term
            value = self.once(masking, lambda: select(self.once(key, real), value, fill))
        return self.history(replace(x, value=value), earlier - covered)

    # State

    def state(self, like: Value, sizes: dict[int, int | None] | None = None) -> tuple[Value, State]:
        """A new state of the type of `like`, but for some `sizes`, and its value at this step."""
        if (shape := like.type.shape) is None:
            raise unfollowed("needs a state whose rank is not known")
        sizes = sizes or {}
        of = like.type.with_shape(sizes.get(axis, size) for axis, size in enumerate(shape))
        state = State(_leaf(len(self.states), of), self.call)
        self.states.append(state)
        if any(is_anonymous(size) for axis, size in enumerate(shape) if axis not in sizes):
            # No caller can know such a size, so it starts as 1.
            full = [1 if axis in sizes else size_of(like, axis) for axis in range(len(shape))]
            target = as_shape(full) if sizes else shape_of(like)
            return assume(op.expand(state.input, target), state.input.type), state
        return state.input, state

    def history(self, x: Signal, count: int | None) -> Value:
        """This step's elements after the `count` before them, or after all if that is None."""

        def make() -> Value:
            if x.fold:
                raise unfollowed("has to wait for a tensor in which time shares an axis")
            past, state = self.state(x.value, {x.axis: count})
            joined = op.concat(past, x.value, axis=x.axis)
            kept = joined if count is None else cut(joined, x.axis, -count)
            state.following, state.growing_axis = kept, x.axis if count is None else None
            return joined

        return x.value if count == 0 else self.once((x.value.term, x.axis, count), make)

    def delayed(self, x: Signal, delay: int) -> Signal:
        """The signal with a delay of at least this."""
        if (more := delay - x.delay) <= 0:
            return x

        def make() -> Value:
            return assume(cut(self.history(x, more), x.axis, 0, -more), x.value.type)

        value = x.value if x.is_steady else self.once(("delayed", x.value.term, x.axis, more), make)
        return replace(x, value=value, delay=delay)

    def settled(self, x: Signal) -> Signal:
        """The signal, late enough that each element is sure to exist when it shows."""
        self.periods.add(x.length.period)
        return self.delayed(x, -x.length.start)

    def aligned(self, signals: Sequence[Signal]) -> list[Signal]:
        return [self.delayed(x, max(x.delay for x in signals)) for x in signals]

    def frames(
        self,
        x: Signal,
        length: Length,
        extent: int = 1,
        stride: int = 1,
        padding: Padding = Padding(),  # noqa: B008
        *,
        exact: bool = True,
    ) -> Signal:
        """What `length` windows over a padded signal read, with the timing of their results.

        Unpadded windows over its value give one step's results. Unless it is to be `exact`, the
        value may go on for less than a stride after the last window.
        """
        if x.fold:
            raise unfollowed("slides along an axis that time shares with another")
        if length.growth <= 0:
            raise ObstacleError("keeps a fixed part of the series")

        def overhang() -> int:
            return ((length - 1) * stride + (extent - padding.before) - x.length).most

        if x.padded:
            source, inner = x.padded
            are_zeros = all(own.mode == "constant" and own.fill is None for own in (padding, inner))
            if are_zeros or (not padding.before and overhang() <= 0):
                x, padding = source, inner._replace(before=inner.before + padding.before)
        before, after = padding.before, max(overhang(), 0)
        # A window in the padding may not reach the elements that are copied there.
        copies, mirrors = padding.mode != "constant", padding.mode == "reflect"
        ahead = max(before * (1 + mirrors) - extent + 1, 0) if copies else 0
        behind = max(after * (1 + mirrors) - extent + 1, 0) if copies else 0
        delay = -((stride + before - extent - ahead - x.delay) // stride)
        delay = max(delay, -length.start, 0)
        earlier = delay * stride + before - x.delay
        slack = earlier - (extent - stride)
        if copies and (before or after):
            kept = max(earlier + behind, 0)
            at = cut(self.indices(x, earlier), 0, 0, -slack or END)
            if mirrors:
                at = op.abs(at)
            if self.sees_end:
                last = op.sub(self.size(x.length), 1)
                at = op.min(at, op.sub(op.add(last, last), at) if mirrors else last)
            places = op.sub(op.max(at, 0), shifted(self.start(x), -kept))
            places = op.min(op.max(places, 0), shifted(self.count(x.rate), kept - 1))
            value = op.gather(self.history(x, kept), places, axis=x.axis)
        else:
            sides = {"before": before > 0, "after": after > 0}
            value = self.masked(x, **sides, fill=padding.fill, earlier=max(earlier, 0))
            end = -slack if slack >= (1 if exact else stride) else END
            value = cut(value, x.axis, max(-earlier, 0), end)
        first = WHOLE * stride - before
        span = x.span and x.span.read(first, first + (extent - 1))
        return self.settled(Signal(value, x.axis, length, delay, span))


def shifted(x: Value, offset: int) -> Value:
    return op.add(x, offset) if offset else x


def remembering(span: Span | None) -> Span | None:
    """The span of a result that depends on all the elements so far."""
    return span and span._replace(first=None)
