"""Tiny models for the tests of files, limits and the command line."""

import numpy as np
import onnx
from onnx import numpy_helper

WIDTH = 32


def parse(text, *, opset=18, ml=False):
    """A model from a graph in ONNX's text syntax."""
    imports = f'"": {opset}, "local": 1' + ', "ai.onnx.ml": 3' * ml
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")


def weights(seed=0, width=WIDTH):
    return np.random.default_rng(seed).normal(size=(width, width)).astype(np.float32)


def linear(seed=0, width=WIDTH):
    """y = -(x @ weights(seed))."""
    model = parse(f"g (float[n,{width}] x) => (float[n,{width}] y) {{h = MatMul(x, w) y = Neg(h)}}")
    model.graph.initializer.append(numpy_helper.from_array(weights(seed, width), "w"))
    return model


def identity(declared):
    """A model that returns its input `x`, which is declared as in `float[n,3]`."""
    return parse(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def endless_loop():
    """A loop that only running it shows to be endless: it goes on while x is below 1e30."""
    return parse("""g (float x) => (float y) <bool go = {1}, float top = {1e30}> {
        y = Loop("", go, x) <body = step (int64 i, bool c, float s) => (bool more, float t) {
            t = Neg(s)
            more = Less(t, top)
        }>
    }""")


def save_external(model, path, location="weights.bin"):
    """Saves with onnx's own writer."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location=location)
    return path
