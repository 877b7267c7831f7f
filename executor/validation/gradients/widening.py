"""A model in a half type as the same function in float32."""

from copy import deepcopy

import numpy as np
import onnx_ir as ir

from executor.reference.precision import TYPE_ATTRIBUTES
from interchange.files.weights import replace_tensors
from interchange.graph.queries import all_graphs
from interchange.tensors import HALF_TYPES, onnx_type, to_array

_HALF_CODES = frozenset(map(onnx_type, HALF_TYPES))


def widen_half_types(model: ir.Model) -> None:
    """Changes a model in place.

    A rule writes its constants in the type of its tensors. In float16, a slope of 0.2 is off in
    its fourth digit and a threshold moves, however wide the gradient is then computed.
    """
    replace_tensors(model, _widened)
    for graph in all_graphs(model):
        results = (value for node in graph for value in node.outputs)
        for value in (*graph.inputs, *graph.initializers.values(), *results):
            if value.dtype in _HALF_CODES:
                value.type = deepcopy(value.type)  # Other models may share it.
                value.dtype = ir.DataType.FLOAT
        for node in (node for node in graph if not node.domain):
            for name in TYPE_ATTRIBUTES.intersection(node.attributes):
                if node.attributes[name].value in _HALF_CODES:
                    node.attributes[name] = ir.AttrInt64(name, ir.DataType.FLOAT)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if tensor.dtype not in _HALF_CODES:
        return tensor
    array = to_array(tensor).astype(np.float32)
    return ir.Tensor(array, name=tensor.name, doc_string=tensor.doc_string)
