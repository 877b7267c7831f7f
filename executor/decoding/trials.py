"""Tests by short runs whether a faster way to feed a decoder leaves its results as they are."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from executor.decoding.decoder import Decoder
from executor.decoding.rows import Rows
from interchange.errors import ExecutionError, InputError
from interchange.graph.queries import all_nodes
from interchange.operators import traits
from interchange.tensors import Array

Start: TypeAlias = Callable[[Sequence[Sequence[int]], str], tuple[Rows, Array]]
"""Reads prompts that are padded on one side, and gives their rows and the logits that follow."""

# Tokens that any vocabulary has.
_LONG, _SHORT = [3, 1, 4, 2, 5, 1, 3, 4], [4, 2]
# How far logits may move, as a share of their range, when only the order of the arithmetic changes.
# Where a model rounds its activations to 8 or 16 bits, such a change flips some roundings.
_SHARE, _NARROW_SHARE = 1e-4, 3e-2


def padding_side(decoder: Decoder, start: Start) -> str | None:
    """The side on which prompts can be padded to share a batch, if there is one.

    Most decoders want the left. Fused attention counts the mask, and so wants the right.
    """

    def two_steps(prompts: list[list[int]], side: str) -> Array:
        rows, logits = start(prompts, side)
        return np.stack([logits[-1], rows.advance(np.ones((len(prompts), 1), np.int64))[-1, 0]])

    if "side" not in decoder.trials:
        errors = {}
        for side in ("left", "right") if decoder.first.stage.takes_rows else ():
            with suppress(ExecutionError, InputError):
                errors[side] = _error(two_steps([_SHORT], side), two_steps([_LONG, _SHORT], side))
        sides = [side for side, error in errors.items() if error <= _allowed(decoder)]
        decoder.trials["side"] = min(sides, key=lambda s: max(errors[s], _SHARE), default=None)
    found: str | None = decoder.trials["side"]
    return found


def reads_ahead(rows: Rows) -> bool:
    """Whether the decoder of a single row takes several tokens in one run after its first."""
    decoder = rows.decoder

    def logits(tokens: list[int], *, at_once: bool) -> Array:
        trial = Rows(decoder, 1, rows.encoded)
        trial.start([_SHORT])
        return trial.advance(np.array([tokens]), kept=len(tokens), at_once=at_once).squeeze(0)

    if "ahead" not in decoder.trials:
        is_sound = False
        with suppress(ExecutionError, InputError):
            together, other = (logits([3, 1, last], at_once=True) for last in (5, 2))
            is_sound = (
                decoder.later.stage.takes_many
                and len(together) == 3
                and _error(together[:2], other[:2]) <= _SHARE
                and _error(logits([3, 1, 5], at_once=False), together) <= _allowed(decoder)
            )
        decoder.trials["ahead"] = is_sound
    return bool(decoder.trials["ahead"])


def _error(expected: Array, found: Array) -> float:
    is_finite = np.isfinite(expected)
    spread = np.ptp(expected[is_finite]) if is_finite.any() else 0
    return float(np.abs(expected[is_finite] - found[is_finite]).max(initial=0) / (spread or 1))


def _allowed(decoder: Decoder) -> float:
    model = decoder.later.stage.session.model
    facts = [traits(node) for node in all_nodes(model)]
    if any(fact.dynamic_scale for fact in facts):
        return _SHARE  # Its rows and steps truly depend on each other.
    floats = (v.dtype for v in model.graph.initializers.values() if v.dtype)
    has_halves = any(dtype.is_floating_point() and dtype.itemsize <= 2 for dtype in floats)
    return _NARROW_SHARE if has_halves or any(f.quantized_inputs for f in facts) else _SHARE
