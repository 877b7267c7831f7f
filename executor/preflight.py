"""The limits that can be checked before a run, which makes them hold on every backend.

The reference checks every tensor and every trip as it goes. Other runtimes cannot be watched from
outside, but the usual runaway is plain to see: its size is a constant or an input of the model.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from interchange.graph.constants import constant
from interchange.graph.moves import unmoved
from interchange.graph.queries import subgraphs
from interchange.limits import check_tensor_size, check_trips, current_limits
from interchange.operators import traits
from interchange.tensors import Array, DType

Feeds: TypeAlias = Mapping[str, Any]

_MOST_READ = 64  # No shape has more axes.


class Preflight:
    """The checks for one main graph. Creating it makes those that need no feeds."""

    def __init__(self, graph: ir.Graph) -> None:
        loops = (node for node in graph if traits(node).control_flow and traits(node).sizes)
        self._loops = list(filter(_runs_out_its_count, loops))
        self._fed_sizes = []
        for node in graph:
            if not node.domain and node.op_type in _SIZES:
                _check_size(node, {})
                sizes = (v for at, v in enumerate(node.inputs) if at not in traits(node).moves)
                if any(value and value.is_graph_input() for value in sizes):
                    self._fed_sizes.append(node)
        self.is_needed = bool(self._loops or self._fed_sizes)

    def check(self, feeds: Feeds, *, loops: bool) -> None:
        for node in self._fed_sizes:
            _check_size(node, feeds)
        for loop in self._loops if loops else ():
            count, condition = loop.inputs[:2]
            if condition is None or _is_true(_known(condition, feeds)):
                if count is None:
                    check_trips(current_limits().loop_trips + 1)
                elif (trips := _known(count, feeds)) is not None and trips.size == 1:
                    check_trips(trips.item())


def _source(value: ir.Value) -> ir.Value:
    return unmoved(value, through=lambda node, _: traits(node).is_view and traits(node).elementwise)


def _known(value: ir.Value | None, feeds: Feeds) -> Array | None:
    """A small numeric value that is fed, or that no node has to compute."""
    if value is None:
        return None
    value = _source(value)
    array = feeds.get(value.name or "") if value.is_graph_input() else constant(value, _MOST_READ)
    return array if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" else None


def _is_true(array: Array | None) -> bool:
    return array is not None and bool(array.all())


def _runs_out_its_count(loop: ir.Node) -> bool:
    """Whether a loop's body can never end it."""
    body = next(subgraphs(loop), None)
    if body is None or len(loop.inputs) < 2 or len(body.inputs) < 2 or not body.outputs:
        return False
    condition = _source(body.outputs[0])
    return condition is body.inputs[1] or _is_true(_known(condition, {}))


def _check_size(node: ir.Node, feeds: Feeds) -> None:
    shape = _SIZES[node.op_type](*(_known(value, feeds) for value in node.inputs))
    if shape is not None and shape.ndim == 1 and np.isfinite(shape).all() and (shape >= 0).all():
        check_tensor_size(shape, _element_type(node))


def _range_shape(*bounds: Array | None) -> Array | None:
    scalars = [float(bound.item()) for bound in bounds if bound is not None and bound.size == 1]
    if len(scalars) != 3 or not scalars[2]:
        return None
    return np.array([(scalars[1] - scalars[0]) / scalars[2]])


def _element_type(node: ir.Node) -> DType:
    """The type of a node's result, or the smallest type where the file does not say."""
    if len(node.inputs) > 1:
        declared = node.inputs[0].dtype if node.inputs[0] else None
    elif "value" in node.attributes:
        declared = getattr(node.attributes["value"].value, "dtype", None)
    else:
        declared = ir.DataType.FLOAT
    return declared.numpy() if declared else np.dtype(np.uint8)


# The shape of each operator's result, or one that is no larger, from its inputs' values.
_SIZES: dict[str, Callable[..., Array | None]] = {
    "ConstantOfShape": lambda *inputs: inputs[0] if inputs else None,
    "Expand": lambda *inputs: inputs[-1] if inputs else None,
    "Tile": lambda *inputs: inputs[1] if len(inputs) == 2 else None,
    "Range": _range_shape,
}
