"""Run-time checks hold on a runtime whose Gather does not raise, as CUDA's does not."""

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix


def lenient(model):
    """The same model, in which each look-up with computed indices reads the first entry."""
    proto = ix.to_proto(model)
    stored = {tensor.name for tensor in proto.graph.initializer}
    nodes = []
    for node in proto.graph.node:
        if node.op_type in ("Gather", "GatherElements") and node.input[1] not in stored:
            index = f"{node.output[0]} index"
            nodes.append(onnx.helper.make_node("Sub", [node.input[1]] * 2, [index]))
            node.input[1] = index
        nodes.append(node)
    graph = proto.graph
    parts = (nodes, graph.name, graph.input, graph.output, graph.initializer)
    graph.CopyFrom(onnx.helper.make_graph(*parts))
    return proto


def one_hot():
    return ix.build({"y": ix.one_hot(ix.input("n", "int64", ["batch"]), 3)}), {}


def cross_entropy():
    model = ix.build({"y": ix.input("x", "float32", ["batch", 3]) * ix.parameter(np.ones(3, "f"))})
    step = ix.training_step(model, "cross_entropy")
    step.graph.inputs[[value.name for value in step.graph.inputs].index("target")].name = "n"
    return step, {"x": np.ones((2, 3)), **ix.initial_state(step, model)}


def recurrent_gradient():
    x, lengths = ix.input("x", "float32", ["time", 2, 1]), ix.input("n", "int32", [2])
    weight = np.ones((1, 1, 1), np.float32)
    y = ix.op.rnn(x, weight, weight, None, lengths, hidden_size=1)[0]
    return ix.build({"g": ix.gradients(y.sum(), [x])[0]}), {"x": np.ones((2, 2, 1))}


BACKENDS = [
    "cpu",
    "reference",
    pytest.param("openvino", marks=pytest.mark.peers),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("build", [one_hot, cross_entropy, recurrent_gradient])
def test_a_value_out_of_range_is_an_error(build, backend):
    model, feeds = build()
    session = ex.Session(lenient(model), backend)
    session.run(feeds | {"n": [0, 2]})
    for wrong in (3, -4):
        with pytest.raises(ix.ExecutionError, match=" must "):
            session.run(feeds | {"n": [1, wrong]})
