"""Small models made of some of a model's nodes, with the values that those nodes met."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from executor.runtimes.quirks import RECURRENT
from executor.validation.numerics.expectation import Expectation
from executor.validation.numerics.reference import Reference
from interchange.graph.extraction import extract
from interchange.graph.queries import declared_shape, node_label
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
    has_dynamic_shapes: bool


def side_by_side(
    model: ir.Model, cases: Sequence[NodeRun], constants: Collection[ir.Value]
) -> tuple[Example, list[list[str]]]:
    """One model in which each case is a node of its own, and the names of each one's outputs.

    Nothing connects the nodes, so none inherits another's error and none can be fused.
    """
    graph = ir.Graph([], [], nodes=[], opset_imports=dict(model.opset_imports), name="replay")
    feeds: dict[str, Any] = {}
    names = []
    for number, case in enumerate(cases):
        suffix = f"#{number}" if len(cases) > 1 else ""
        copies: dict[ir.Value | None, ir.Value | None] = {None: None}
        for index, (value, array) in enumerate(zip(case.node.inputs, case.inputs, strict=False)):
            if value is not None and value not in copies:
                copy = copies[value] = _value(f"{value.name}{suffix}", array, array.shape)
                if value in constants:
                    copy.const_value = to_tensor(np.asarray(array, order="C"), copy.name)
                    graph.register_initializer(copy)
                    continue
                # Runtimes choose among their recurrent kernels by what they know of the shape.
                if case.has_dynamic_shapes and case.node.op_type in RECURRENT and not index:
                    copy.shape = ir.Shape([None, None, *array.shape[2:]])
                graph.inputs.append(copy)
                feeds[copy.name or ""] = np.asarray(array, order="C")
        outputs = [
            _value(f"{value.name}{suffix}", array, None) if value.name else ir.Value(name="")
            for value, array in zip(case.node.outputs, case.outputs, strict=False)
        ]
        node = case.node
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


def values_met(
    node: ir.Node, inputs: Sequence[Any], outputs: Sequence[Any]
) -> Iterator[tuple[ir.Value, Any]]:
    """Each value that a node read or computed, with what it held, from the arguments of a hook."""
    pairs = (*zip(node.inputs, inputs, strict=False), *zip(node.outputs, outputs, strict=False))
    return ((value, array) for value, array in pairs if value is not None)


def _shape_for(value: ir.Value, array: Array) -> Sequence[Dim]:
    """The array's shape, dynamic where the model leaves it so: that steers an optimiser."""
    declared = declared_shape(value)
    if declared is None or len(declared) != array.ndim:
        return array.shape
    pairs = zip(declared, array.shape, strict=True)
    return [size if isinstance(dim, int) else None for dim, size in pairs]


def _value(name: str, array: Array, shape: Sequence[int] | None) -> ir.Value:
    return ir.val(name, onnx_type(array.dtype), shape)
