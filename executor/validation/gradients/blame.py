"""Finds the nodes whose own gradient is wrong, by checking each alone on the values that it saw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from executor.validation.gradients.differences import compare_derivatives, open_in_float64
from executor.validation.numerics.tolerance import is_float, scale_of
from interchange.autodiff.selection import DifferentiableModel
from interchange.errors import GradientError
from interchange.files import as_model
from interchange.graph.flow import downstream
from interchange.graph.queries import dependencies, named_values, node_label, subgraphs
from interchange.tensors import Array, onnx_type, to_array, to_tensor

# Relative to a tensor's scale: ten times the largest step of the finite differences.
_OFF_THE_KINK = 1e-3


@dataclass(frozen=True)
class GradientFault:
    """A node whose rule disagrees with finite differences, and the input for which it does."""

    node: str
    op_type: str
    input: str
    analytic: float
    numeric: float


def blame(
    model: ir.Model,
    of: Sequence[str],
    wrt: Collection[str],
    feeds: Mapping[str, Any],
    *,
    seed: int,
    rtol: float,
) -> list[GradientFault]:
    """The faulty nodes between `wrt` and `of`, in the order in which they ran."""
    session = open_in_float64(model, seed)
    graph = session.model.graph
    tensors = named_values(graph)
    active = downstream(graph, {tensors[name] for name in wrt})
    # A hook is not told what a node's bodies capture, so those values are kept as they appear.
    captured = {v for node in graph.all_nodes() if any(subgraphs(node)) for v in dependencies(node)}
    seen = {tensors[name]: feed for name, feed in session.check_feeds(feeds).items()}
    faults: dict[ir.Node, list[GradientFault]] = {}

    def check(node: ir.Node, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        seen.update(
            pair for pair in zip(node.outputs, outputs, strict=False) if pair[0] in captured
        )
        inner = (child for body in subgraphs(node) for child in body.all_nodes())
        if node in faults or active.isdisjoint(node.outputs) or any(map(faults.get, inner)):
            return
        values = seen | {v: x for v, x in zip(node.inputs, inputs, strict=False) if v is not None}
        results = zip(node.outputs, outputs, strict=False)
        floats = [value.name or "" for value, result in results if is_float(result)]
        faults[node] = _check_node(model, node, values, floats, active, seed, rtol)

    session.run(feeds, of, hook=check)
    return [fault for found in faults.values() for fault in found]


def _check_node(
    model: ir.Model,
    node: ir.Node,
    values: Mapping[ir.Value, Any],
    of: Sequence[str],
    active: Collection[ir.Value],
    seed: int,
    rtol: float,
) -> list[GradientFault]:
    arrays = {
        value: values.get(value, value.const_value and to_array(value.const_value))
        for value in dependencies(node)
    }
    if not of or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        return []
    feeds = {v.name or "": x for v, x in arrays.items() if v in active and is_float(x)}
    stored = {v.name or "": x for v, x in arrays.items() if v.name not in feeds}
    alone = _alone(model, node, feeds, stored, of)
    faults = []
    for name, x in feeds.items():
        check = partial(compare_derivatives, alone, of, [name], seed=seed, rtol=rtol)
        try:
            (found,) = check(feeds)
            if found.verdict == "kink":  # It would hide a rule that is wrong on either side.
                noise = np.random.default_rng([seed, 1]).normal(size=x.shape)
                (found,) = check(feeds | {name: x + _OFF_THE_KINK * (scale_of(x) or 1) * noise})
        except GradientError:
            continue  # The node reads only the shape of this input.
        if found.verdict == "wrong":
            label = node_label(node)
            faults.append(GradientFault(label, node.op_type, name, found.analytic, found.numeric))
    return faults


def _alone(
    model: ir.Model,
    node: ir.Node,
    feeds: Mapping[str, Array],
    stored: Mapping[str, Array],
    outputs: Sequence[str],
) -> ir.Model:
    """A model of one node, in float64 throughout."""
    helper = onnx.helper
    wide = {name: x.astype(np.float64) if is_float(x) else x for name, x in stored.items()}
    graph = helper.make_graph(
        [ir.serde.serialize_node(node)],
        "node",
        [helper.make_tensor_value_info(n, onnx_type(x.dtype), x.shape) for n, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [ir.serde.serialize_tensor(to_tensor(array, name)) for name, array in wide.items()],
    )
    opsets = [helper.make_opsetid(*pair) for pair in model.opset_imports.items()]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
    return DifferentiableModel(as_model(proto)).to_model()
