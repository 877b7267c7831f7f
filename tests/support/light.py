"""Gives the onnx package's light models, whose weights are constant fills, random weights."""

from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"


def light_model(name):
    """The model with seeded initializers, scaled to keep its activations of order one."""
    model = onnx.load(_FOLDER / f"light_{name}.onnx")
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    fills = [node for node in graph.node if node.op_type == "ConstantOfShape"]
    shapes = {key: array.shape for key, array in stored.items() if array.dtype == np.float32}
    shapes |= {node.output[0]: tuple(stored[node.input[0]]) for node in fills}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    readers = {key: node for node in reversed(nodes) for key in node.input}

    rng = np.random.default_rng(0)
    arrays = stored | {
        key: _uniform(rng, shape, *_centre_and_spread(key, shape, readers))
        for key, shape in shapes.items()
        if key in readers
    }
    weights = [numpy_helper.from_array(a, key) for key, a in arrays.items() if key in readers]
    inputs = [value for value in graph.input if value.name not in stored]
    filled = onnx.helper.make_graph(nodes, name, inputs, graph.output, weights)
    return onnx.helper.make_model(filled, opset_imports=model.opset_import, ir_version=4)


def _uniform(rng, shape, centre, spread):
    return centre + spread * (2 * rng.random(shape, np.float32) - 1)


def _centre_and_spread(name, shape, readers):
    node = readers[name]
    if node.op_type in ("Unsqueeze", "Reshape"):
        return _centre_and_spread(node.output[0], shape, readers)
    match node.op_type, list(node.input).index(name):
        case "Conv", 1 if shape[1] == 1:
            return 0, (2 / int(prod(shape[1:]))) ** 0.5  # No rectifier follows a depthwise one.
        case "Conv" | "Gemm", 1:
            # Max pooling raises the level, so stay a little under He's gain of 6.
            fan_in = prod(shape[1:]) if node.op_type == "Conv" else shape[-1]
            return 0, (5 / int(fan_in)) ** 0.5
        case "BatchNormalization", 1 if readers[node.output[0]].op_type == "Sum":
            return 0.4, 0.1  # At full scale each residual sum would double the variance.
        case ("BatchNormalization", 1 | 4) | ("Mul", _):
            return 1, 0.2
        case _:
            return 0, 0.1
