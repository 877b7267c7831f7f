"""One trial of some feeds on the reference, and what it showed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np
import onnx_ir as ir

from executor.validation.inputs.constraints import is_branching
from executor.validation.inputs.recipes import Recipe

HEAVY_BYTES = 2**30  # A model that computes more than this gets one set of sizes, not two.
TINY_BYTES = 2**16  # A model that computes less than this meets too few values in one sample.


class TooCostly(Exception):
    """Ends a run that computes more than it may."""


@dataclass
class Attempt:
    recipe: Recipe
    most_bytes: float = inf
    feeds: dict[str, Any] = field(default_factory=dict)
    progress: int = 0
    bytes_computed: int = 0
    branches: set[tuple[ir.Node, bool]] = field(default_factory=set)
    shapes: dict[ir.Value | None, tuple[int, ...]] = field(default_factory=dict)
    error: str | None = None
    is_meaningful: bool = False
    """No output is empty or holds NaN."""
    is_heavy: bool = False
    """It stands in for a run that was too heavy."""

    def watch(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        self.progress += 1
        for value, array in zip(node.outputs, outputs, strict=False):
            if isinstance(array, np.ndarray):
                self.shapes[value] = array.shape
                self.bytes_computed += array.nbytes if node.inputs else 0
        if node.inputs and isinstance(inputs[0], np.ndarray):
            self.shapes.setdefault(node.inputs[0], inputs[0].shape)
        if is_branching(node):
            self.branches.add((node, bool(inputs[0].item())))
        if self.bytes_computed > self.most_bytes:
            raise TooCostly
