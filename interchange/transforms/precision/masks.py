"""Constants that stand for minus infinity before a softmax, and that a half type cannot hold."""

import numpy as np
import onnx_ir as ir

from interchange.files.weights import replace_tensors
from interchange.graph.constants import stored_tensor, stored_values
from interchange.graph.moves import readers
from interchange.operators import traits
from interchange.tensors import Array, to_array, to_tensor

MASKED = 1e4
"""What BERT subtracts. It silences any score, and a few of them still add up within float16."""


def mask_values(model: ir.Model, limit: float) -> set[float]:
    """The finite float32 numbers beyond `limit` that are added to scores or put in their place."""
    found: set[float] = set()
    for graph in model.graphs():
        holders = [(value, stored_tensor(value)) for value in stored_values(graph)]
        holders += [(n.outputs[0], n.attributes.get_tensor("value")) for n in graph if n.inputs]
        for value, tensor in holders:
            huge = _beyond(tensor, limit)
            if len(huge) == 1 and any(_scores(node) for node, _ in readers(value, _passes)):
                found.update(huge.tolist())
    return found


def clamp(model: ir.Model, values: set[float]) -> None:
    """Works in place, on every constant: some models compare a mask with its own value."""

    def clamped(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if values.isdisjoint(_beyond(tensor, MASKED).tolist()):
            return tensor
        array = to_array(tensor)
        changed = np.where(np.isin(array, list(values)), np.sign(array) * np.float32(MASKED), array)
        return to_tensor(changed, tensor.name)

    replace_tensors(model, clamped)


def _beyond(tensor: ir.TensorProtocol | None, limit: float) -> Array:
    if tensor is None or tensor.dtype != ir.DataType.FLOAT:
        return np.empty(0)
    array = to_array(tensor)
    if -limit <= array.min(initial=0) and array.max(initial=0) <= limit:
        return np.empty(0)
    return np.unique(array[(abs(array) > limit) & np.isfinite(array)])


def _passes(node: ir.Node, index: int) -> bool:
    facts = traits(node)
    return facts.elementwise or index in facts.moves or (facts.exact and index == 0)


def _scores(node: ir.Node) -> bool:
    facts = traits(node)
    return facts.attends or (facts.saturates_at is not None and not facts.elementwise)
