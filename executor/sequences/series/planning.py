"""Settles the window and the context, from what is asked for and what the model says."""

from typing import NamedTuple

import onnx_ir as ir

from executor.sequences.series.feeding import Feed
from executor.sequences.stream import Stream
from interchange.errors import InputError
from interchange.graph.moves import moves, readers
from interchange.operators import traits
from interchange.signatures.streaming import Declaration


class Plan(NamedTuple):
    window: int | None
    """None where nothing asks for one, and any will do."""
    context: int
    stacked: bool
    """Whether the model takes several frames at a step, one in each row."""
    can_vary: bool
    """Whether the model may take a window of another size."""
    is_free: bool
    """Whether it does not matter where the frames are cut."""


def plan_frames(
    stream: Stream, lead: Feed, declared: Declaration, window: int | None, context: int | None
) -> Plan:
    """The frames for the `lead` series, which any others follow."""
    session, port, fixed = stream.session, lead.port, lead.layout.width
    if stream.timing:
        return Plan(window, 0, stacked=False, can_vary=True, is_free=True)
    if declared.input not in (None, port.name):
        declared = Declaration(rewritten=declared.rewritten)
    if context == 0 and declared.context and declared.input:
        raise InputError(
            f"The model needs {declared.context} samples of context, and gives poor results "
            "without. Leave out --context."
        )
    is_framed = window or context or declared.window is not None
    is_guess = session.signature[port.name].known("time_axis") is None and not is_framed
    if lead.is_table and is_guess and fixed and fixed > 1:
        raise InputError(
            f"A row of {lead.name} does not fill the input {port.name!r} ({port.describe()}). Add "
            f"the missing columns, or if {fixed} rows make a frame, say so with --window {fixed}."
        )
    context = declared.context if context is None else context
    window = window or declared.window or (fixed and fixed - context)
    can_vary = not fixed and declared.window is None
    value = next(value for value in session.model.graph.inputs if value.name == port.name)
    is_free = can_vary and (
        stream.takes_any_window or declared.rewritten or _goes_into_a_cell(value)
    )
    if window is None and not is_free:
        raise InputError(
            f"The model does not say how many samples of {port.name!r} ({port.describe()}) one "
            "step takes. Give that with --window N."
        )
    if window is not None and (window < 1 or fixed not in (None, window + context)):
        raise InputError(
            f"The input {port.name!r} ({port.describe()}) takes {fixed} samples at a step, not a "
            f"window of {window} and a context of {context}. Make them add up."
        )
    return Plan(window, context, declared.stacked, can_vary, is_free)


def _goes_into_a_cell(value: ir.Value) -> bool:
    """Whether a cell gets the samples one by one, past nothing that gathers them into frames."""

    def passes(node: ir.Node, index: int) -> bool:
        facts = traits(node)
        is_layer = index == 0 and node.op_type in ("MatMul", "LayerNormalization")
        is_moved = moves(node, index) and not facts.sizes and not facts.settings
        return facts.elementwise or is_layer or is_moved or index in facts.indices

    return any(traits(node).states for node, _ in readers(value, passes))
