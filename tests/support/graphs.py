"""Small models for the tests of backends and of validation."""

import numpy as np
import onnx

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
