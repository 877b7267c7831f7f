"""Small models made of some of a model's nodes, with the values that those nodes met."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from executor.reference.program import Hook
from executor.validation.graphs.prepared import PreparedModel
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Reference
from interchange.errors import ExecutionError
from interchange.files.weights import alias
from interchange.graph.extraction import extract
from interchange.graph.queries import declared_shape, node_label
from interchange.operators import traits
from interchange.tensors import Array, Dim, onnx_type, to_tensor


@dataclass
class Example:
    """A model that stands alone, its feeds, and what it should give."""

    model: ir.Model
    feeds: dict[str, Any]
    expected: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, expectation: Expectation) -> Self:
        return cls(expectation.reference.model, dict(expectation.feeds), expectation.expected())

    def solve(self) -> Expectation:
        """Runs the reference, and fills in what is expected."""
        expectation = Expectation(Reference(self.model), self.feeds)
        self.expected = expectation.expected()
        return expectation


@dataclass(eq=False)
class NodeRun:
    """One node, as the reference ran it once."""

    node: ir.Node
    inputs: Sequence[Any]
    outputs: Sequence[Any]

    def arrays(self) -> list[Any]:
        return [x for x in (*self.inputs, *self.outputs) if x is not None]


def side_by_side(
    prepared: PreparedModel, runs: Sequence[NodeRun], *, fixes_sizes: bool = False
) -> tuple[Example, list[list[str]]]:
    """One model in which each run is a node of its own, and the names of each one's outputs.

    Nothing connects the nodes, so none inherits another's error and none can be fused. With
    `fixes_sizes`, integers that follow from shapes alone are constants.
    """
    model = prepared.model
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(model.opset_imports), name="replay")
    feeds: dict[str, Any] = {}
    names = []
    for number, run in enumerate(runs):
        node = run.node
        suffix = f"#{number}" if len(runs) > 1 else ""
        copies: dict[ir.Value | None, ir.Value | None] = {None: None}
        for index, (value, array) in enumerate(zip(node.inputs, run.inputs, strict=False)):
            if value is not None and value not in copies:
                copy = copies[value] = _value(f"{value.name}{suffix}", array, array.shape)
                is_size = fixes_sizes and array.dtype.kind == "i" and value not in prepared.varying
                if value in prepared.constants or is_size:
                    copy.const_value = _stored(value, array, copy.name)
                    graph.register_initializer(copy)
                    continue
                # Runtimes choose among their recurrent kernels by what they know of the shape.
                if traits(node).states and not index and value in prepared.dynamic:
                    copy.shape = ir.Shape([None, None, *array.shape[2:]])
                graph.inputs.append(copy)
                feeds[copy.name or ""] = np.asarray(array, order="C")
        outputs = [
            _value(f"{value.name}{suffix}", array, None) if value.name else ir.Value(name="")
            for value, array in zip(node.outputs, run.outputs, strict=False)
        ]
        inputs = [copies[value] for value in node.inputs]
        attributes = node.attributes.values()
        label = node_label(node)
        graph.append(
            ir.Node(node.domain, node.op_type, inputs, attributes, outputs=outputs, name=label)
        )
        graph.outputs.extend(value for value in outputs if value.name)
        names.append([value.name or "" for value in outputs])
    return Example(ir.Model(graph, ir_version=max(model.ir_version, 4)), feeds), names


def cut_out(
    model: ir.Model,
    nodes: Sequence[ir.Node],
    outputs: Sequence[ir.Value],
    values: Mapping[str, Any],
    constants: Collection[str],
) -> Example:
    """A connected group of nodes. `values` has what it reads, by name, but for stored weights."""
    piece = extract(model, nodes, outputs)
    graph = piece.graph
    feeds = {}
    for value in list(graph.inputs):
        name = value.name or ""
        if name not in values:
            continue
        feed = values[name]
        if isinstance(feed, list) and feed and isinstance(feed[0], np.ndarray):
            value.type = ir.SequenceType(ir.TensorType(onnx_type(feed[0].dtype)))
        elif isinstance(feed, np.ndarray):
            feed = np.asarray(feed, order="C")
            value.type = ir.TensorType(onnx_type(feed.dtype))
            value.shape = ir.Shape(_shape_for(value, feed))
            if name in constants and not value.is_initializer():
                graph.inputs.remove(value)
                value.const_value = to_tensor(feed, name)
                graph.register_initializer(value)
                continue
        feeds[name] = feed
    return Example(piece, feeds)


def recorded(
    run: Callable[[Hook], object],
    wanted: Collection[ir.Value | None],
    last: ir.Value | None,
    trip: int = 1,
) -> dict[ir.Value | None, Any]:
    """What some values held when `last` was computed for a given time, or the run ended."""
    left = trip
    found: dict[ir.Value | None, Any] = {}

    def record(node: ir.Node, inputs: Sequence[Any], outputs: list[Any]) -> None:
        nonlocal left
        if left:
            for values, arrays in (node.inputs, inputs), (node.outputs, outputs):
                pairs = zip(values, arrays, strict=False)
                found.update((v, x) for v, x in pairs if v is not None and v in wanted)
            left -= last in node.outputs

    with suppress(ExecutionError):
        run(record)
    return found


def declare_rank(value: ir.Value, result: Any) -> None:
    """Gives an output the type and rank of a result, if that is a tensor."""
    if isinstance(result, np.ndarray):
        value.type = ir.TensorType(onnx_type(result.dtype))
        value.shape = ir.Shape([None] * result.ndim)


def _shape_for(value: ir.Value, array: Array) -> Sequence[Dim]:
    """The array's shape, dynamic where the model leaves it so: that steers an optimiser."""
    declared = declared_shape(value)
    if declared is None or len(declared) != array.ndim:
        return array.shape
    pairs = zip(declared, array.shape, strict=True)
    return [size if isinstance(dim, int) else None for dim, size in pairs]


def _value(name: str, array: Array, shape: Sequence[int] | None) -> ir.Value:
    return ir.val(name, onnx_type(array.dtype), shape)


def _stored(value: ir.Value, array: Array, name: str | None) -> ir.TensorProtocol:
    """A weight that is mapped stays so, and then need not be copied for a runtime."""
    if value.const_value is None or not value.is_initializer() or value.is_graph_input():
        return to_tensor(np.asarray(array, order="C"), name)
    tensor = alias(value.const_value)
    tensor.name = name
    return tensor
