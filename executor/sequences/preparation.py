"""Makes sure that a stream equals a run on the whole series, by converting the model if need be."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from executor.sequences.pairing import find_pairs, pair_state
from executor.session import Session
from interchange.errors import InputError, ModelError
from interchange.graph.queries import all_nodes
from interchange.operators import traits
from interchange.signatures import Role
from interchange.signatures.axes import free_axes
from interchange.signatures.recognition import Conventions
from interchange.signatures.state import StatePair
from interchange.transforms.streaming.conversion import NotStreamableError
from interchange.transforms.streaming.model import StreamingPlan, plan_streaming

State = Mapping[str, str | None] | None


class Proof(Enum):
    """Why the steps of a stream can be trusted."""

    DECLARED = auto()
    """The model or the user says that it is meant for frames."""
    SHOWN = auto()
    """Time was followed through the graph, so any windows will do."""
    TRIAL = auto()
    """Pieces are to be checked against one run, before the first step."""


class Prepared(NamedTuple):
    session: Session
    conventions: Conventions
    pairs: list[StatePair]
    proof: Proof


def prepare(
    session: Session, state: State, outputs: Sequence[str] | None, *, framed: bool
) -> Prepared:
    conventions = Conventions(session.model)
    declared = conventions.declared
    if declared.timing is not None:
        return _converted(session, state)
    if state == {} or framed or declared.is_framed:
        found = pair_state(session, state)
        is_exposed = found[1].declared.rewritten and found[2] and not framed
        return Prepared(*found, Proof.TRIAL if is_exposed else Proof.DECLARED)
    pairs, proof = find_pairs(session, state or {}), Proof.TRIAL
    matcher = session.signature.match_state({pair.input: pair.output for pair in pairs})
    if all(any(matcher.cells(pair.input)) for pair in pairs):
        try:
            plan = _plan(session, state or {}, pairs, outputs)
        except NotStreamableError as error:
            proof = _without_a_plan(session, error, has_state=bool(pairs))
        else:
            if plan is not None and _is_needed(plan):
                return _converted(session.with_model(plan.to_model()), None)
            proof = Proof.SHOWN if plan is not None and plan.fixed is None else Proof.TRIAL
    found = pair_state(session, state)
    return Prepared(*found, proof)


def _converted(session: Session, state: State) -> Prepared:
    conventions = Conventions(session.model)
    declared = conventions.declared.state
    given = {name: output for name, output in (state or {}).items() if output is not None}
    if state == {} or not given.items() <= declared.items():
        raise InputError(
            "The model was made for streaming and declares its state. Leave out --state and "
            "--no-state, or stream the model that it was made from."
        )
    pairs = [StatePair(name, output, "declared") for name, output in declared.items()]
    return Prepared(session, conventions, pairs, Proof.SHOWN)


def _plan(
    session: Session,
    state: Mapping[str, str | None],
    pairs: Sequence[StatePair],
    outputs: Sequence[str] | None,
) -> StreamingPlan | None:
    """None if no input has an axis that could be time."""
    signature = session.signature.updated(
        {pair.input: {"role": Role.STATE, "source": pair.output} for pair in pairs}
    )
    named = [name for name, output in state.items() if output is None]
    lead = [name for name in named if free_axes(signature[name].shape)][:1]
    wanted = outputs and [*outputs, *(pair.output for pair in pairs)]
    with suppress(InputError):
        return plan_streaming(session.model, signature, lead or named[:1], None, wanted)
    return None


def _is_needed(plan: StreamingPlan) -> bool:
    """Cells alone only have their state exposed. A model of a fixed length takes frames, unless it
    is a filter that would give the same elements without the edges."""
    conversion = plan.conversion
    owners = [traits(state.call) for state in conversion.states if state.call]
    if plan.fixed is not None:
        is_filter = len(conversion.signals) == len(conversion.outputs) and all(
            y.length(plan.fixed) == plan.fixed * y.rate for y in conversion.signals.values()
        )
        slides = any(facts.convolves for facts in owners)
        return is_filter and slides and not conversion.known.has_tables
    return not plan.is_pointwise and not plan.is_recurrent


def _without_a_plan(session: Session, error: NotStreamableError, *, has_state: bool) -> Proof:
    """Raises, unless there is no whole run to differ from or a trial can tell."""
    if error.takes_one_length:
        return Proof.TRIAL
    # A short trial would miss what a long kernel reads.
    slides = any(traits(node).convolves for node in all_nodes(session.model))
    if not has_state and (error.certain or slides):
        raise ModelError(*error.args) from None
    return Proof.TRIAL
