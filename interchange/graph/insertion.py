"""Adds a few nodes in the middle of a graph that is already built."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from interchange.graph.queries import node_label
from interchange.tensors import to_tensor


class Inserter:
    """Makes nodes just before `anchor`. Their names start with its own and with `purpose`."""

    def __init__(self, anchor: ir.Node, purpose: str) -> None:
        self._anchor = anchor
        stem = next((value.name for value in anchor.outputs if value.name), node_label(anchor))
        self._names = (f"{stem}/{purpose}_{number}" for number in count())

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """The output of a new node. Inputs that are not values become constants."""
        return self.node(op_type, inputs, attributes).outputs[0]

    def node(
        self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], outputs: int = 1
    ) -> ir.Node:
        values = [
            value if value is None or isinstance(value, ir.Value) else self.constant(value)
            for value in inputs
        ]
        results = [ir.Value(name=next(self._names)) for _ in range(outputs)]
        node = ir.node(op_type, values, attributes, outputs=results, name=results[0].name)
        self._anchor.prepend(node)
        return node

    def constant(self, array: Any) -> ir.Value:
        return self("Constant", value=to_tensor(np.asarray(array)))

    def replace_anchor(self, results: Sequence[ir.Value]) -> None:
        """Removes the anchor. `results` take over the names, types and uses of its outputs."""
        anchor = self._anchor
        for old, new in zip(anchor.outputs, results, strict=False):
            if old.name:
                old.replace_all_uses_with(new, replace_graph_outputs=True)
                new.name, new.type, new.shape = old.name, old.type, old.shape
        assert anchor.graph is not None
        anchor.graph.remove(anchor, safe=True)
