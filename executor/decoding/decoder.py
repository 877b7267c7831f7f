"""A decoder: one file or two, with a key/value cache, recurrent state, or neither."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from executor.data.markers import check_polarity
from executor.decoding.stage import SWITCH, Stage, logits_of
from executor.feeds import unknown_input
from executor.sequences.causality import check_streamable
from executor.sequences.initial import FirstState
from executor.sequences.pairing import pair_state
from executor.session import Session
from interchange.errors import InputError, ModelError, listing
from interchange.graph.constants import is_stored
from interchange.graph.moves import branch_results, unmoved
from interchange.operators import traits
from interchange.signatures import Role
from interchange.signatures.state import names_match
from interchange.tensors import Array

_TRIAL_TOKENS = 4  # Two halves, in each of which a token has another to attend to.


class Step(NamedTuple):
    """How one step is run."""

    stage: Stage
    logits: str
    returns: dict[str, str]
    """For each state input of the next step that this one renews, the output that holds it."""


class Decoder:
    """What is known of a decoder before it reads a token.

    Args:
        session: The decoder, or the file for its first step.
        later: The file for the steps that have a cache, if that is another.
        feeds: Constant inputs, and the first values of state.
        encoded: The inputs that an encoder fills.
        state: As for `Stream`.
        head_size: The last size of a cache, for a file that leaves it open.
    """

    def __init__(
        self,
        session: Session,
        later: Session | None = None,
        *,
        feeds: Mapping[str, Any] | None = None,
        encoded: Collection[str] = (),
        state: Mapping[str, str | None] | None = None,
        head_size: int | None = None,
    ) -> None:
        self._head_size = head_size
        self.feeds = _converted(feeds or {}, session, later or session)
        given = {*self.feeds, *encoded}
        try:
            self._find_steps(session, later, given, state)
        except ModelError:
            if later is not None or any(meaning.source for meaning in session.signature.values()):
                raise
            self._find_steps(session, None, given, {})  # It can still read whole prefixes.
        self.trials: dict[str, Any] = {}
        """What trial runs have shown."""

    def _find_steps(
        self,
        session: Session,
        later: Session | None,
        given: set[str],
        state: Mapping[str, str | None] | None,
    ) -> None:
        model = later or session
        if state != {}:
            inputs = (port.name for port in model.inputs if port.name in given)
            constants = [name for name in inputs if model.signature[name].source is None]
            state = {**dict.fromkeys(constants), **(state or {})} or None
        model, conventions, pairs = pair_state(model, state)
        returns = {pair.input: pair.output for pair in pairs}
        session, first = (session, _handed_on(session, model)) if later else (model, returns)
        if missing := returns.keys() - first.keys():
            raise ModelError(
                f"The decoder for the first step gives nothing for {listing(sorted(missing), 3)} "
                "of the decoder with a cache. The two files are not of one export."
            )
        stage = Stage(session, {*given, *first})
        self.first = Step(stage, logits_of(session, first.values()), first)
        self.later = Step(
            Stage(model, {*given, *first}) if later else stage,
            logits_of(model, returns.values()),
            {name: out for name, out in returns.items() if not _is_dummy(model, out)},
        )
        own = {name: out for name, out in first.items() if name in stage.ports}
        self._first_state = FirstState(session, own, {})
        if conventions.declared.rewritten and pairs:
            data = self._trial_feeds(self.feeds, [0, 0] if stage.takes_many else [0])
            check_streamable(session, pairs, data, self.first_state(data, self.feeds, 1))

    @property
    def has_state(self) -> bool:
        return bool(self.first.returns)

    def batch_axis(self, name: str) -> int | None:
        """The axis on which an input has a value for each row, unless all rows share one."""
        stage = self.later.stage if name in self.later.stage.ports else self.first.stage
        meaning = stage.session.signature[name]
        axis = meaning.batch_axis
        return None if axis is None or (meaning.shape and meaning.shape[axis] == 1) else axis

    @cached_property
    def time_axes(self) -> dict[str, int]:
        """For each state that is a cache, the axis along which it grows."""
        meanings = (self.later.stage.session.signature[name] for name in self.later.returns)
        caches = (meaning for meaning in meanings if meaning.role is Role.CACHE)
        return {cache.name: cache.time_axis for cache in caches if cache.time_axis is not None}

    @property
    def can_rewind(self) -> bool:
        """Recurrent state cannot forget a token."""
        return self.time_axes.keys() == self.later.returns.keys()

    @cached_property
    def updates_in_place(self) -> bool:
        """Whether each cache goes to one node alone, which can write its new steps into it."""
        session = self.later.stage.session
        inputs = {value.name: value for value in session.model.graph.inputs}

        def is_shared(name: str, output: str) -> bool:
            uses = list(inputs[name].uses())
            position = traits(uses[0].node).in_place.get(uses[0].idx) if len(uses) == 1 else None
            is_plain = np.dtype(self.later.stage.ports[name].dtype).isbuiltin == 1
            return (
                is_plain and position is not None and uses[0].node.outputs[position].name == output
            )

        return (
            hasattr(session.runtime, "bind_in_place")
            and self.first == self.later
            and self.has_state
            and self.can_rewind
            and all(is_shared(name, output) for name, output in self.later.returns.items())
        )

    def first_state(
        self, data: Mapping[str, Array], given: Mapping[str, Array], rows: int
    ) -> dict[str, Array]:
        """The state for the first step: as given, or else empty caches, and zeros."""
        stage, known = self.first.stage, dict(given)
        for name in (stage.ports.keys() & self.first.returns.keys()) - given.keys():
            port, is_unread = stage.ports[name], name not in self.later.returns
            if port.shape and not port.has_default and (is_unread or name in self.time_axes):
                sizes = {len(port.shape) - 1: self._head_size, self.batch_axis(name): rows}
                sizes[self.time_axes.get(name)] = 0
                shape: list[Any] = [
                    size if isinstance(size, int) else sizes.get(axis, 0 if is_unread else None)
                    for axis, size in enumerate(port.shape)
                ]
                if None not in shape:
                    known[name] = stage.session.check_feeds.convert(port, np.zeros(shape))
        return self._first_state.converted(self._first_state.values(data, known))

    def check_masks(self, constants: Mapping[str, Array], prompt: list[int]) -> None:
        """Raises if a mask of which only the name is known works the other way round."""
        stage = self.first.stage
        if stage.takes_many and not self.trials.get("masks"):
            trial = self._trial_feeds({}, (prompt * _TRIAL_TOKENS)[:_TRIAL_TOKENS])

            def run(feeds: Mapping[str, Any]) -> dict[str, Any]:
                data = {n: x for n, x in constants.items() if n in stage.ports} | dict(feeds)
                fed = stage.absent | self.first_state(data, {}, 1) | data
                return {"logits": stage.run(fed, (self.first.logits,))[0]}

            check_polarity(stage.session.signature, trial, run)
            self.trials["masks"] = True

    def _trial_feeds(self, constants: Mapping[str, Array], tokens: list[int]) -> dict[str, Array]:
        is_real = np.ones((1, len(tokens)), bool)
        return {
            **constants,
            **self.first.stage.feeds(np.array([tokens]), is_real, kept=len(tokens)),
        }


def _converted(feeds: Mapping[str, Any], *sessions: Session) -> dict[str, Array]:
    ports = {port.name: port for session in sessions for port in session.inputs}
    if unknown := [name for name in feeds if name not in ports]:
        raise unknown_input(unknown[0], ports)
    if SWITCH in feeds:
        raise InputError(f"Decoding sets {SWITCH!r} at each step. Leave it out.")
    return {name: sessions[0].check_feeds.convert(ports[name], x) for name, x in feeds.items()}


def _handed_on(first: Session, later: Session) -> dict[str, str]:
    """For each input of the later steps that the first one computes, the output that holds it."""
    own = {port.name for port in first.inputs}
    return {
        source.name or "": target.name or ""
        for source in later.model.graph.inputs
        for target in first.model.graph.outputs
        if source.name not in own and names_match(source, target)
    }


def _is_dummy(session: Session, output: str) -> bool:
    """A merged export gives the encoder's keys once, and constants in their place from then on."""
    value = next(value for value in session.model.graph.outputs if value.name == output)
    return any(is_stored(unmoved(result)) for result in branch_results(unmoved(value)))
