"""Small stateful models, written without our builder."""

import wave

import numpy as np
import onnx
from onnx import numpy_helper

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def parsed(text, opset=18, **weights):
    """A model from a graph in ONNX's text syntax, with seeded weights of the given shapes."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> model {text}')
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        array = rng.normal(0, 0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def accumulator(state="total", returned="total_next"):
    """`y` is the running sum of `x`, doubled."""
    return parsed(f"""(float[batch, 2] x, float[batch, 2] "{state}")
        => (float[batch, 2] y, float[batch, 2] "{returned}") {{
        "{returned}" = Add(x, "{state}")
        y = Add("{returned}", "{returned}")
    }}""")


def hidden_cell(op_type="LSTM", *, attributes="", before="", inputs="", after="y = Identity(z)"):
    """A cell from x [batch, time, 3] to z [batch, time, 4], which neither takes nor gives state."""
    rows, sides = 4 * GATES[op_type], 1 + ("bidirectional" in attributes)
    return parsed(
        f"""(float[batch, time, 3] x) => (float[?, ?, ?] y) <int64[3] flat = {{0, 0, -1}}> {{
        t = Transpose <perm = [1, 0, 2]> (x)
        {before}
        s = {op_type} <hidden_size = 4{attributes}> (t, W, R{inputs})
        u = Transpose <perm = [2, 0, 1, 3]> (s)
        z = Reshape(u, flat)
        {after}
    }}""",
        W=(sides, rows, 3),
        R=(sides, rows, 4),
        learned=(1, 1, 4),
    )


def echo(shape="[1, n]"):
    """Returns its frame, beside a count of the steps."""
    return parsed(f"""(float{shape} input, float[1] count) => (float[?] frame, float[1] count_next)
        <int64[1] flat = {{-1}}, float one = {{1}}> {{
        frame = Reshape(input, flat)
        count_next = Add(count, one)
    }}""")


def write_wav(path, samples, rate=16000):
    """16-bit samples, of shape [samples] or [samples, channels]."""
    samples = np.asarray(samples, "<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return path
