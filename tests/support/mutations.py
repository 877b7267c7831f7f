"""Copies of a model with one thing changed."""

import numpy as np
import onnx

_OPERATORS = {
    "Add": "Sub",
    "Div": "Mul",
    "Erf": "Tanh",
    "Mul": "Add",
    "Relu": "Abs",
    "ReduceMean": "ReduceMax",
    "Sigmoid": "Tanh",
    "Tanh": "Softsign",
}


def copied(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


def renamed(model):
    """A copy in which no tensor keeps its name."""
    copy = copied(model)
    for graph in graphs_of(copy.graph):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name += "'"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [name and f"{name}'" for name in names]
    return copy


def mutate(graph, kind, rng):
    """Changes the operator, an attribute or a weight of one node in place, and returns the node."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    if kind == "operator":
        node = _pick(rng, [node for node in graph.node if node.op_type in _OPERATORS])
        node.op_type = _OPERATORS[node.op_type]
    elif kind == "attribute":
        node = _pick(rng, [node for node in graph.node if node.op_type in ("Gemm", "Softmax")])
        name, value = ("alpha", 1.01) if node.op_type == "Gemm" else ("axis", 2)
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])
    else:
        layers = [n for n in graph.node if n.op_type in ("Conv", "Gemm", "MatMul")]
        node = _pick(rng, [node for node in layers if node.input[1] in stored])
        tensor = stored[node.input[1]]
        weight = onnx.numpy_helper.to_array(tensor)
        changed = weight * rng.normal(1, 0.01, weight.shape).astype(np.float32)
        tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))
    return node


def _pick(rng, nodes):
    return nodes[rng.integers(len(nodes))]
