"""Extra outputs that show an index or a length out of range, where a runtime would not say so."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx_ir as ir

from executor.runtimes.explanations import empty_input
from interchange.errors import ExecutionError
from interchange.graph.constants import constant_tensor
from interchange.graph.queries import node_label
from interchange.operators.traits import Into, traits
from interchange.tensors import Array

if TYPE_CHECKING:
    from interchange.builder.value import Value
    from interchange.transforms.rewriting import Rewriter

_Check = Callable[[Array], None]


class Probe(NamedTuple):
    """An extra output, and a check that raises if it shows that the results are garbage."""

    name: str
    check: _Check


def needs_probe(node: ir.Node) -> bool:
    return bool(traits(node).states) or _computed_indices(node) is not None


def add_probes(model: ir.Model) -> list[Probe]:
    """Probes for the main graph's recurrent nodes, and for its look-ups along one axis."""
    from interchange.transforms.rewriting import Rewriter  # Slow to import, and rarely needed.

    probes, rewriter = [], Rewriter(model)
    for node in list(filter(needs_probe, model.graph)):
        for values, check in _probes(rewriter, node):
            model.graph.outputs.extend(values)
            probes += [Probe(value.name or "", check) for value in values]
    return probes


def _computed_indices(node: ir.Node) -> ir.Value | None:
    indices = node.inputs[1] if traits(node).indices == {1: Into(0)} else None
    if indices is None or indices.is_graph_input():
        return indices
    return indices if constant_tensor(indices) is None else None


def _probes(rewriter: "Rewriter", node: ir.Node) -> Iterator[tuple[list[ir.Value], _Check]]:
    from interchange.builder import op

    label = f"{node_label(node)} ({node.op_type})"
    axis = node.attributes.get_int("layout" if traits(node).states else "axis", 0)

    def extremes(data: "Value", integers: "Value") -> "Value":
        flat = op.reshape(op.cast(integers, to=np.int64), [-1])
        padded = op.concat(flat, [0], axis=0)  # Runtimes disagree on the extremes of nothing.
        parts = op.reduce_min(padded), op.reduce_max(padded), op.shape(flat), op.shape(data)
        return op.concat(*parts, axis=0)

    def check_steps(shape: Array) -> None:
        if shape[axis] == 0:
            raise empty_input(label, "this runtime may return stray memory")

    def check_lengths(probed: Array) -> None:
        least, most, _, *shape = probed.tolist()
        if least < 0 or most > shape[axis]:
            raise ExecutionError(
                f"{label}: lengths must lie between 0 and {shape[axis]}, the number of steps, but "
                f"one is {least or most}."
            )

    def check_indices(probed: Array) -> None:
        least, most, count, *shape = probed.tolist()
        if count and not -(size := shape[axis]) <= least <= most < size:
            index = most if most >= size else least
            raise ExecutionError(f"{label}: index {index} is out of range for a size of {size}.")

    if (data := node.inputs[0]) is None:
        return
    if (indices := _computed_indices(node)) is not None:
        yield rewriter.insert(node, extremes, data, indices), check_indices
        return
    yield rewriter.insert(node, op.shape, data), check_steps
    for position, value in enumerate(node.inputs):
        if value is not None and position in traits(node).lengths:
            yield rewriter.insert(node, extremes, data, value), check_lengths
