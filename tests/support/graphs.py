"""Small models for the tests of backends and of validation."""

import numpy as np
import onnx
import onnxruntime

import interchange as ix
from tests.support.nodes import node_model


def parse(graph, opset=18):
    """A model from a graph in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')


def recurrent_model(op_type, steps, batch, lengths=None, **attributes):
    """One recurrent node with dynamic time and batch, and its feeds."""
    rng = np.random.default_rng(0)
    rows = 4 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op_type]
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    shapes = (steps, batch, 3), (directions, rows, 3), (directions, rows, 4)
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    if lengths is not None:
        arrays += [None, np.array(lengths, np.int32)]
    model, feeds = node_model(
        op_type, *arrays, constants=(1, 2), outputs=2, hidden_size=4, **attributes
    )
    for value, names in zip(model.graph.input, (["time", "batch"], ["batch"]), strict=False):
        for dim, name in zip(value.type.tensor_type.shape.dim, names, strict=False):
            dim.dim_param = name
    return model, feeds


def with_weights(model, **shapes):
    """The model with random float32 weights of these names and shapes."""
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weight = rng.normal(0, 0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def perceptron():
    graph = """perceptron (float[batch,8] x) => (float[batch,4] y) {
        [first] a = MatMul(x, w1) [bias] b = Add(a, b1) [squash] c = Tanh(b)
        [second] d = MatMul(c, w2) [leak] e = LeakyRelu <alpha = 0.1> (d)
        [third] f = MatMul(e, w3) [last] y = Softmax(f) }"""
    return with_weights(parse(graph), w1=(8, 16), b1=(16,), w2=(16, 16), w3=(16, 4))


def branching():
    """Each branch takes a window of its own size, and one holds a loop."""
    graph = """branching (float[?,?] x, int64 sr) => (float[?,?] y)
        <int64 wide = {16000}, int64 trips = {3}, bool go = {1}> {
        is_wide = Equal(sr, wide)
        [choice] y = If(is_wide) <
            then_branch = t () => (float[?,?] p) { [wide] m = MatMul(x, w1) [sine] p = Sin(m) },
            else_branch = e () => (float[?,?] q) {
                [narrow] n = MatMul(x, w2)
                [repeat] q = Loop(trips, go, n) <body = b (int64 i, bool c, float[?,?] s)
                    => (bool d, float[?,?] u)
                    { d = Identity(c) [cosine] v = Cos(s) [grow] u = Add(v, s) }>
            }> }"""
    return with_weights(parse(graph), w1=(36, 4), w2=(18, 4))


def blamed(report):
    return [(fault.node, fault.cause) for fault in report.faults]


def noted(report, kind):
    return [note.node for note in report.notes if note.kind == kind]


def run_stock(model, feeds):
    """The outputs by name on onnxruntime itself, after onnx's strictest check."""
    proto = ix.to_proto(model)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def check_same_results(original, changed, feeds):
    expected, found = run_stock(original, feeds), run_stock(changed, feeds)
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-5, atol=1e-6, strict=True)
