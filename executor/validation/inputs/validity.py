"""Whether a sample stays within what is defined for a model, so that any difference is a fault."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from executor.validation.graphs.prepared import PreparedModel
from executor.validation.graphs.submodels import NodeRun
from executor.validation.numerics.tolerance import SENTINEL, is_float
from executor.validation.unspecified import open_points
from interchange.operators import traits


class Hazards:
    """A hook that lists overflow, NaN and unspecified results. A sample must add none.

    Unless the other side `follows_onnx`, the order of ties in a TopK is a hazard too.
    """

    def __init__(self, prepared: PreparedModel, *, follows_onnx: bool) -> None:
        self._prepared, self._follows_onnx = prepared, follows_onnx
        self.found: set[tuple[ir.Node, str]] = set()

    def __call__(self, node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        if node.outputs[0] not in self._prepared.varying:
            return
        facts, reasons = traits(node), set()
        for array in (x for x in outputs if isinstance(x, np.ndarray)):
            if not array.size:
                reasons.add("empty")
            elif is_float(array) and facts.rounds:
                largest = min(float(ml_dtypes.finfo(array.dtype).max) / 2, SENTINEL)  # type: ignore[no-untyped-call]
                if np.isnan(size := float(np.abs(array).max())) or size > largest:
                    reasons.add("NaN" if np.isnan(size) else "overflow")
        if facts.orders and facts.sizes and not self._follows_onnx:
            ordered = np.sort(inputs[0], node.attributes.get_int("axis", -1))
            if not np.diff(ordered, axis=node.attributes.get_int("axis", -1)).all():
                reasons.add("ties")
        reasons |= open_points(NodeRun(node, inputs, outputs), self._prepared.model.opset_imports)
        self.found.update((node, reason) for reason in reasons)
