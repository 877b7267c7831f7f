"""Extra outputs that show an index or a length out of range, where a runtime would not say so."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import onnx_ir as ir

from executor.runtimes.explanations import empty_input
from interchange.errors import ExecutionError
from interchange.graph.insertion import Inserter
from interchange.graph.queries import node_label
from interchange.operators.traits import Into, traits
from interchange.tensors import Array

_Check = Callable[[Array], None]


class Probe(NamedTuple):
    """An extra output, and a check that raises if it shows that the results are garbage."""

    name: str
    check: _Check


def needs_probe(node: ir.Node) -> bool:
    return bool(traits(node).states) or _computed_indices(node) is not None


def add_probes(model: ir.Model) -> list[Probe]:
    """Probes for the main graph's recurrent nodes, and for its look-ups along one axis."""
    probes = []
    for node in list(filter(needs_probe, model.graph)):
        for value, check in _probes(node):
            model.graph.outputs.append(value)
            probes.append(Probe(value.name or "", check))
    return probes


def _computed_indices(node: ir.Node) -> ir.Value | None:
    indices = node.inputs[1] if traits(node).indices == {1: Into(0)} else None
    if indices is None or indices.is_graph_input():
        return indices
    return indices if ir.convenience.get_const_tensor(indices) is None else None


def _probes(node: ir.Node) -> Iterator[tuple[ir.Value, _Check]]:
    add = Inserter(node, "probe")
    label = f"{node_label(node)} ({node.op_type})"
    axis = node.attributes.get_int("layout" if traits(node).states else "axis", 0)

    def extremes(integers: ir.Value) -> ir.Value:
        flat = add("Reshape", add("Cast", integers, to=ir.DataType.INT64), [-1])
        padded = add("Concat", flat, [0], axis=0)  # Runtimes disagree on the extremes of nothing.
        parts = add("ReduceMin", padded), add("ReduceMax", padded), add("Shape", flat)
        return add("Concat", *parts, add("Shape", node.inputs[0]), axis=0)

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

    if (indices := _computed_indices(node)) is not None:
        yield extremes(indices), check_indices
        return
    yield add("Shape", node.inputs[0]), check_steps
    for position, value in enumerate(node.inputs):
        if value is not None and position in traits(node).lengths:
            yield extremes(value), check_lengths
