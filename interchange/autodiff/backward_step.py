"""One step of the backward pass of a Scan or a Loop."""

from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import compress, islice
from typing import TypeVar

import numpy as np

from interchange.autodiff.activity import active_terms, as_float
from interchange.autodiff.cotangents import add_gradients, or_zeros, zeros_like
from interchange.autodiff.pullback import noise_types, pull_back
from interchange.builder import op
from interchange.builder.bodies import trace
from interchange.builder.calls import assume, record
from interchange.builder.expression import Body, Call, Term
from interchange.builder.leaves import constant
from interchange.builder.types import Type
from interchange.builder.value import Value

Item = TypeVar("Item")
Given = Sequence[Value | None]

in_trial = ContextVar("in_trial", default=False)
"""Whether a backward step is being traced only to see what it reads."""


class BackwardStep:
    """The backward step of a loop body, whose arguments and results start with its carried values.

    Its own state is the gradient of each active carried value, then a running sum for each capture
    whose gradient is wanted. Its residuals are the forward step's arguments, then its noise.
    """

    def __init__(
        self,
        body: Body,
        carried: Sequence[tuple[Term, Term]],
        emitted: Sequence[Term],
        wanted: Iterable[Term],
        masked: bool,
    ) -> None:
        self.body = body
        self._emitted = emitted
        self._masked = masked
        self.wanted = set(wanted)
        # A carried value is active if a wanted one flows into it on any trip.
        while True:
            active = active_terms(body.calls, self.wanted)
            reached = {argument for argument, result in carried if result in active}
            if reached <= self.wanted:
                break
            self.wanted |= reached
        self.is_active = [argument in self.wanted for argument, _ in carried]
        self._carried = list(compress(carried, self.is_active))
        self.captures = [term for term in body.captures if term in self.wanted]
        self.residual_types = [*(term.type for term in body.arguments), *noise_types(body)]

    def initial_state(self, g: Given, y: Sequence[Value]) -> list[Value]:
        finals = compress(zip(g, y, strict=True), self.is_active)
        return [*(or_zeros(*pair) for pair in finals), *map(zeros_like, map(Value, self.captures))]

    def run(
        self, state: Sequence[Value], residuals: Sequence[Value], g_emitted: Given
    ) -> tuple[list[Value], dict[Term, Value]]:
        """The next state, and the gradients of the arguments."""
        arguments, noise = split_at(residuals, len(self.body.arguments))
        g_carried, sums = split_at(state, len(self._carried))
        skipped = len(self.body.results) - len(self.is_active) - len(self._emitted)
        gradients = [*[None] * skipped, *spread(g_carried, self.is_active), *g_emitted]
        found = pull_back(self.body, arguments, noise, gradients, self.wanted, self._masked)
        for formal, argument in zip(self.body.arguments, arguments, strict=True):
            if formal in self.wanted:
                found[formal] = or_zeros(found.get(formal), argument)
        totals = [
            add_gradients(total, found[term]) if term in found else total
            for term, total in zip(self.captures, sums, strict=True)
        ]
        return [*(found[argument] for argument, _ in self._carried), *totals], found

    def used_residuals(self, g_emitted: Given) -> list[bool]:
        """Which residuals the step reads, found by a trial trace, so that no other is saved."""
        is_given = [g is not None for g in g_emitted]
        state = [*(result for _, result in self._carried), *self.captures]
        others = [term.type for term in (*state, *compress(self._emitted, is_given))]

        def trial(*arguments: Value) -> list[Value]:
            residuals, rest = split_at(arguments, len(self.residual_types))
            current, given = split_at(rest, len(state))
            after, found = self.run(current, residuals, spread(given, is_given))
            return [*after, *found.values()]

        token = in_trial.set(True)
        try:
            body = trace(trial, [*self.residual_types, *others])
        finally:
            in_trial.reset(token)
        read = {term for call in body.calls for term in call.operands}.union(body.results)
        return [term in read for term in body.arguments[: len(self.residual_types)]]

    def restored(self, values: Iterable[Value], used: Sequence[bool]) -> list[Value]:
        """All residuals, from those that were saved. What stands in for the others stays dead."""
        pairs = zip(spread(values, used), self.residual_types, strict=True)
        return [assume(placeholder(of) if value is None else value, of) for value, of in pairs]

    def operand_gradients(self, state: Sequence[Value], call: Call) -> tuple[Given, Given]:
        """From the final state, the gradients of the initial values and of the captures."""
        g_carried, sums = split_at(state, len(self._carried))
        totals = dict(zip(self.captures, sums, strict=False))
        return spread(g_carried, self.is_active), [totals.get(term) for term in call.captures]


def trial_gradients(call: Call, g: Given, needed: Sequence[bool]) -> Given:
    """Stand-ins for the gradients of an inner loop, which read all that the true ones may.

    Differentiating it in the trial as well would double the work with each level.
    """
    read = [*call.operands, *(value.term for value in g if value is not None)]
    types = [as_float(term).type for term in compress(call.operands, needed) if term]
    return spread(record("Trial", read, {}, types), needed)


def placeholder(of: Type) -> Value:
    """A value that is never read."""
    if of.container:
        return op.sequence_empty(dtype=of.dtype)
    return op.identity(constant(np.zeros((0,) * len(of.shape or ()), of.dtype)))


def spread(items: Iterable[Item], flags: Iterable[bool]) -> list[Item | None]:
    """The inverse of `compress`: the items where a flag is set, and None elsewhere."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def split_at(items: Sequence[Item], count: int) -> tuple[list[Item], list[Item]]:
    return list(items[:count]), list(items[count:])


def take(items: Iterator[Item], count: int) -> list[Item]:
    return list(islice(items, count))
