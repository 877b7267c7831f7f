"""One-node models, and plain onnxruntime as an independent judge."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import executor as ex


def node_model(op_type, *inputs, opset=18, domain="", outputs=1, constants=(), **attributes):
    """A model of one node, and its feeds. An input of None is omitted.

    Inputs are named x0, x1, ... and outputs y0, y1, ...; `constants` lists the positions of the
    inputs to store as initializers.
    """
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    stored = [onnx.numpy_helper.from_array(arrays.pop(f"x{i}"), f"x{i}") for i in constants]
    node = helper.make_node(
        op_type,
        ["" if x is None else f"x{i}" for i, x in enumerate(inputs)],
        [f"y{i}" for i in range(outputs)],
        name="node",
        domain=domain,
        **attributes,
    )
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    graph = helper.make_graph([node], op_type, declared, results, stored)
    opsets = [helper.make_opsetid(name, v) for name, v in ({"": 18} | {domain: opset}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), arrays


def run_reference(model, feeds, **settings):
    """The outputs of the reference executor, in order."""
    return list(ex.Session(model, "reference", **settings).run(feeds).values())


def run_onnxruntime(model, feeds, *, threads=1, optimize=True):
    """The outputs of plain onnxruntime on a ModelProto, in order."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, feeds)


def assert_same(actual, expected, *, rtol=1e-4, atol=1e-5):
    """Asserts equal type and shape, and values that are close (floats) or equal (the rest)."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        wide = (actual.astype(np.float64), expected.astype(np.float64))
        np.testing.assert_allclose(*wide, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)
