"""Follows time through a model, and builds the step that streams it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil, lcm
from typing import Any

import numpy as np

from interchange.builder import marks, op
from interchange.builder.calls import assume
from interchange.builder.expression import Call, Term, ancestors
from interchange.builder.leaves import constant
from interchange.builder.lifting import NODE_FAULTS, explained
from interchange.builder.value import Value
from interchange.errors import ModelError
from interchange.graph.queries import operator_name
from interchange.limits import check_deadline
from interchange.operators import ML, traits
from interchange.signatures.timing import LengthRule, OutputTiming
from interchange.transforms.streaming.lengths import WHOLE, Length
from interchange.transforms.streaming.rules import local
from interchange.transforms.streaming.signals import (
    Final,
    ObstacleError,
    Pairwise,
    Signal,
    Span,
    Traced,
    unfollowed,
)
from interchange.transforms.streaming.site import RULES, Knowledge, Site, is_in_time, value_of
from interchange.transforms.streaming.sizes import evaluate, is_timed
from interchange.transforms.streaming.step import State, Step

FRAMES_ALONE = "treat each frame alone with --no-state (state={})"


class NotStreamableError(ModelError):
    """It is `certain` if a node looks across time, and not if time merely could not be followed."""

    certain = True
    takes_one_length = False
    """Whether the model only works on one length, so that it has no longer run."""


def refusal(call: Call, obstacle: ObstacleError) -> NotStreamableError:
    remedy = f"{obstacle.remedy}, run" if obstacle.remedy else "Run"
    error = NotStreamableError(
        f"The model cannot be streamed: its {call.op_type} {call.label!r} {obstacle.reason}. "
        f"{remedy} whole sequences, cut the model before that node with `extract`, or "
        f"{FRAMES_ALONE}."
    )
    error.certain, error.takes_one_length = obstacle.certain, obstacle.fixes_length
    return error


class Conversion:
    """The step for some `outputs`. `series` has the time axis of each input that takes one."""

    def __init__(
        self,
        series: Mapping[Term, int],
        outputs: Mapping[str, Value],
        fixed: int | None,
        *,
        sees_end: bool = True,
    ) -> None:
        self.series, self.fixed = series, fixed
        lead, axis = next(iter(series.items()))
        self.step = Step(op.gather(op.shape(Value(lead)), axis), sees_end=sees_end)
        self.known = Knowledge(fixed)
        for term, axis in series.items():
            self.known.traced[term] = Signal(Value(term), axis, span=Span(WHOLE, WHOLE))
        self._walk(ancestors(y.term for y in outputs.values())[1])
        self.outputs = {name: self._output(y.term) for name, y in outputs.items()}

    def _walk(self, calls: Iterable[Call]) -> None:
        for call in calls:
            check_deadline()
            self.step.call = call
            try:
                results = self._convert(Site(call, self.step, self.known))
                for term, y in zip(call.outputs, results, strict=False):
                    self.known.traced[term] = self._settled(term, y)
            except ObstacleError as obstacle:
                raise refusal(call, obstacle) from None
            except NODE_FAULTS as error:
                raise refusal(call, unfollowed(f"is not followed ({explained(error)})")) from error

    def _convert(self, site: Site) -> Sequence[Traced]:
        call, facts = site.call, traits(site.call)
        if call.is_alias or call.domain == marks.DOMAIN:
            self._share_elements(call.inputs, call.outputs)
            return site.operands
        if (branch := self._taken_branch(call)) is not None:
            self._walk(branch.calls)
            self._share_elements(branch.results, call.outputs)
            return [self.known.traced.get(term, Value(term)) for term in branch.results]
        captured = [self.known.traced.get(term) for term in call.captures]
        if any(map(is_in_time, captured)):
            raise unfollowed("has a body that reads the series")
        if facts.elementwise:  # As for CastLike, of whose second input only the type counts.
            for position in facts.unread:
                site.operands[position] = constant(0, value_of(site.operands[position]).dtype)
                site.unread.discard(position)
        read = [x for at, x in enumerate(site.operands) if at not in facts.unread] + captured
        is_final = any(isinstance(x, Final) for x in read)
        if not any(map(is_in_time, site.operands)):
            results = self._static(site)
            if not site.unread:
                return list(map(Final, results)) if is_final else results
        if is_final:
            raise ObstacleError(
                "mixes the series with what is only known at its end",
                "Use a form that looks only at the past",
            )
        results = self._rule(call)(site, *site.operands)
        if site.unread:
            raise ObstacleError("computes with the length of the whole series")
        return results if isinstance(results, list | tuple) else [results]

    def _rule(self, call: Call) -> Any:
        facts = traits(call)
        if rule := RULES.get(operator_name(call)):
            return rule
        if facts.elementwise:
            return local.elementwise
        if facts.reduces:
            return local.reduction
        if facts.random:
            raise ObstacleError("draws random numbers", "Make them an input")
        if call.domain == ML:
            return local.by_rows
        raise unfollowed("is an operator through which time cannot be followed")

    def _static(self, site: Site) -> Sequence[Value]:
        """A node that reads no signal. It may compute with the length of one."""
        call, known = site.call, self.known
        results: Sequence[Value] = [Value(term) for term in call.outputs]
        if any(term in known.traced for term in call.operands):
            results = site.run(*(x if x is None else value_of(x) for x in site.operands))
        read = (
            None if isinstance(x, Final) else t
            for t, x in zip(call.inputs, site.operands, strict=True)
        )
        elements = evaluate(call, list(map(known.elements_of, read)), results[0].type)
        if elements is None:
            return results if site.unread or results[0].term is not call.outputs[0] else []
        known.elements[call.outputs[0]] = elements
        is_exact = site.unread or not results[0].type.is_float
        site.unread.clear()
        if is_exact and all(isinstance(x, int | float) for x in elements.flat):
            return [constant(elements.astype(results[0].dtype))]
        return results if results[0].term is not call.outputs[0] else []

    def _taken_branch(self, call: Call) -> Any:
        """Exporters write an If for a Squeeze, whose condition is known."""
        if "then_branch" not in call.attributes:
            return None
        condition = self.known.elements_of(call.inputs[0])
        if condition is None or not isinstance(condition.item(), int):
            return None
        return call.attributes["then_branch" if condition.item() else "else_branch"]

    def _share_elements(self, old: Sequence[Term | None], new: Sequence[Term]) -> None:
        pairs = zip(old, new, strict=False)
        self.known.elements |= {
            b: self.known.elements[a] for a, b in pairs if a in self.known.elements
        }

    def _settled(self, term: Term, y: Traced) -> Traced:
        """A signal that never runs ahead of its length, with all the sizes that are known."""
        if not isinstance(y, Signal):
            return y
        if (shape := y.value.type.shape) is None:
            raise unfollowed("gives a tensor whose rank is not known")
        whole = known if (known := term.type.shape) and len(known) == len(shape) else shape
        sizes = [
            old if isinstance(old, int) else new for old, new in zip(whole, shape, strict=True)
        ]
        sizes[y.axis] = f"?{y.rate} of a window in {y.fold}"
        y = replace(y, value=assume(y.value, y.value.type.with_shape(sizes)))
        return self.step.settled(y)

    def _output(self, term: Term) -> Signal | Value:
        y = self.known.traced.get(term, Value(term))
        elements = self.known.elements.get(term, np.zeros(0))
        if isinstance(y, Pairwise) or getattr(y, "fold", None) or any(map(is_timed, elements.flat)):
            assert term.call is not None
            obstacle = unfollowed("gives an output that does not lie along one axis of time")
            raise refusal(term.call, obstacle)
        return y if isinstance(y, Signal) else value_of(y)

    @cached_property
    def states(self) -> list[State]:
        """Those that the outputs need, at this step or a later one."""
        step, found = self.step, set[Term]()
        pending = [value_of(y).term for y in self.outputs.values()]
        states = [step.clock, step.end, *step.states]
        while pending:
            fresh = set(ancestors(pending, stop=found.__contains__)[0]) - found
            found |= fresh
            pending = [s.following.term for s in states if s.input.term in fresh]
        return [state for state in states if state.input.term in found]

    @property
    def signals(self) -> dict[str, Signal]:
        return {name: y for name, y in self.outputs.items() if isinstance(y, Signal)}

    @property
    def stride(self) -> int:
        return lcm(*self.step.periods)

    @cached_property
    def _awaited(self) -> list[Signal]:
        has_finals = len(self.signals) < len(self.outputs)
        return [*self.signals.values(), *(self.known.awaited if has_finals else ())]

    @cached_property
    def flush(self) -> int:
        """The samples after the end of a series by which all its results are out."""
        lengths = np.arange(self.stride)
        due = [
            -(-(x.length(lengths) + x.delay) * x.rate.denominator // x.rate.numerator)
            for x in self._awaited
        ]
        return max(int(np.max(np.array(due) - lengths)), 0)

    @property
    def needs_end(self) -> bool:
        """Whether any result comes after the last whole stride of a series."""
        return any(x.length(self.stride - 1) + x.delay > 0 for x in self._awaited)

    @property
    def latency(self) -> int:
        return max((ceil(x.delay / x.rate) for x in self._awaited), default=0)

    @property
    def receptive_field(self) -> int | None:
        """The most samples that one result spans, or None if that is all the past."""
        spans = [x.span for x in self._awaited if x.span]
        widths = [(span.last - span.first).most + 1 for span in spans if span.first is not None]
        return max(widths, default=0) if len(widths) == len(spans) else None

    def timings(self) -> dict[str, OutputTiming]:
        return {
            name: OutputTiming(y.axis, y.delay, _integers(y.length))
            for name, y in self.signals.items()
        }

    def length_rules(self) -> list[LengthRule]:
        rules: dict[Any, LengthRule] = {}
        for excess, call in self.known.conditions:
            rests = np.flatnonzero(excess.table[:-1] == 0).tolist()
            rule = LengthRule(f"{call.op_type} {call.label!r}", excess.period, rests)
            rules.setdefault((excess.period, *rests), rule)
        return list(rules.values())


def _integers(length: Length) -> list[int]:
    return [int(count) for count in length.table]
