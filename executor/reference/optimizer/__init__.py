"""Rewrites of a plan that save time and memory. A run with a hook uses none of them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from executor.reference.optimizer.fusion import fuse
from executor.reference.optimizer.in_place import write_in_place
from executor.reference.optimizer.sizes import remember_sizes
from executor.reference.steps import Step


def optimized(
    steps: Sequence[Step], constants: Mapping[int, Any], outputs: Collection[int], float64: bool
) -> list[Step]:
    """Steps that leave the same values in the `outputs` slots, up to rounding."""
    fused = fuse(steps, constants, outputs)
    return write_in_place(remember_sizes(fused, constants, outputs, float64), outputs)
