"""Brings a model into the plain form that a change of precision starts from."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from interchange.builder.calls import apply
from interchange.builder.value import Value
from interchange.graph.editing import discard_unused, hide_unfeedable_inputs
from interchange.graph.inlining import inline_functions
from interchange.graph.naming import Names
from interchange.graph.queries import all_values, node_label
from interchange.tensors import FLOAT_TYPES, Array
from interchange.transforms.opsets import set_opset
from interchange.transforms.rewriting import equivalent, rewrite

LEAST_WEIGHT = 256
"""Elements. Below this, the nodes that widen a tensor take as many bytes as narrowing it saves."""


def prepare(model: ir.Model, opset: int, fed: Collection[str] = ()) -> list[str]:
    """Works in place. Afterwards each weight is an initializer, and a name means one tensor.

    The opset is raised to `opset`. A weight that is also listed as an input stops being one, unless
    it is among `fed`. Returns the names of those.
    """
    hide_unfeedable_inputs(model)
    inline_functions(model)
    if model.opset_imports.get("", 0) < opset:
        set_opset(model, opset)
    inputs = model.graph.inputs
    fixed = [value for value in inputs if is_weight(value) and value.name not in fed]
    for value in fixed:
        inputs.remove(value)
    names = sorted(value.name or "" for value in fixed)
    rewrite(model, _folded)
    _rename_duplicates(model)
    LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=LEAST_WEIGHT)(model)
    for graph in model.graphs():
        discard_unused(list(graph.initializers.values()))
    return names


def is_weight(value: ir.Value) -> bool:
    tensor = value.const_value if value.is_initializer() else None
    return (
        tensor is not None and tensor.size >= LEAST_WEIGHT and tensor.dtype.numpy() in FLOAT_TYPES
    )


def _rename_duplicates(model: ir.Model) -> None:
    """Two branches may use one name. The main graph comes first, and keeps its own."""
    values = all_values(model)
    names, seen = Names(value.name or "" for value in values), set()
    for value in values:
        if value.name in seen:
            value.name = names.unique(value.name or "")
        seen.add(value.name)
    labels = Names()
    for node in model.graph.all_nodes():
        node.name = labels.unique(node_label(node))


def _is_only_reader(node: ir.Node) -> bool:
    """Of a Conv's result, and with no outputs of a training step."""
    (source, *_), (_, *statistics) = node.inputs, node.outputs
    return source is not None and len(source.uses()) == 1 and not statistics


_STATISTICS = "scale", "offset", "mean", "variance"


@equivalent(
    ("BatchNormalization", ("Conv", "x", "weight"), *_STATISTICS),
    ("BatchNormalization", ("Conv", "x", "weight", "bias"), *_STATISTICS),
    when=_is_only_reader,
)
def _folded(
    x: Value,
    *,
    weight: Array,
    bias: Array | None,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    epsilon: float,
    momentum: float,
    training_mode: int | None,
    **attributes: Any,
) -> Value | None:
    """An integer kernel ends at the Conv, so a normalisation after it would stay in floats."""
    if training_mode or scale.ndim != 1:
        return None
    factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    shift = offset + factor * ((0 if bias is None else bias) - mean)
    filters = weight * factor.reshape(-1, *[1] * (weight.ndim - 1))
    return apply("Conv", [x, filters.astype(x.dtype), shift.astype(x.dtype)], attributes)[0]
