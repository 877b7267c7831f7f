"""Finds the node at which rounding error stops being small."""

from functools import partial
from typing import Any

import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.numerics.deviation import measure
from executor.validation.numerics.lockstep import in_step
from executor.validation.numerics.reference import Feeds
from executor.validation.numerics.rounding import RoundingNoise
from executor.validation.numerics.tolerance import Tolerance
from interchange.errors import ExecutionError
from interchange.graph.flow import upstream

# No run is closer to another than float32's seven digits, or further than ten times the signal.
_BEST_DB, _WORST_DB = 140.0, -20.0
# A node amplifies if it loses a digit and a half at once, and leaves fewer than four.
_JUMP_DB, _POOR_DB = 30.0, 80.0


def first_amplifier(
    prepared: PreparedModel, feeds: Feeds, tolerance: Tolerance, output: ir.Value
) -> ir.Node | None:
    """The node before `output` where a disturbed run loses most against an undisturbed one."""
    snr: dict[ir.Value | None, float] = {}
    losses: dict[ir.Node, float] = {}

    def visit(value: ir.Value, disturbed: Any, plain: Any) -> None:
        node = value.producer()
        assert node is not None
        found = measure(disturbed, plain, tolerance=tolerance).snr_db
        snr[value] = max(_WORST_DB, min(found, _BEST_DB))
        inherited = min((snr.get(source, _BEST_DB) for source in node.inputs), default=_BEST_DB)
        if snr[value] < _POOR_DB:
            losses[node] = max(losses.get(node, 0), inherited - snr[value])

    plain = partial(prepared.reference.native, feeds)
    disturbed = partial(prepared.reference.disturbed, feeds, RoundingNoise(tolerance, 0))
    values = upstream([output]) - prepared.constants
    try:
        in_step(plain, disturbed, {value: value for value in values}, visit)
    except ExecutionError:
        return None
    return next((node for node, loss in losses.items() if loss >= _JUMP_DB), None)
