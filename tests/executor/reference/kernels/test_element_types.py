"""Each operator gives the same small numbers in every element type that its schema allows."""

import numpy as np
import onnx
import pytest

from tests.support.draws import compute, floats, ints

X = floats([1, 0], [1, 1])
ONE, TRUE = np.float32(1), np.array([True, False])
# The float32 inputs are the ones whose type is varied.
NODES = {
    **dict.fromkeys(["Abs", "Sign", "Relu", "IsNaN", "IsInf", "NonZero", "Hardmax"], ((X,), {})),
    **dict.fromkeys(["Identity", "Transpose", "Flatten", "Squeeze", "Shape", "Size"], ((X,), {})),
    **dict.fromkeys(["Trilu", "Unique", "EyeLike", "Dropout", "ArgMax", "Bernoulli"], ((X,), {})),
    **dict.fromkeys(["ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceL1"], ((X,), {})),
    **dict.fromkeys(["ReduceMean", "ReduceL2", "ReduceSumSquare"], ((X[0],), {})),
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min"], ((X, ONE), {})),
    **dict.fromkeys(["Sum", "Mean", "Equal", "Less", "PRelu", "Clip"], ((X, ONE), {})),
    **dict.fromkeys(["CumSum", "CumProd"], ((X, np.int64(0)), {"exclusive": 1})),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND"], ((X, ints([1, 0])), {})),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "CenterCropPad"], ((X[0], ints(2)), {})),
    "Shrink": ((X,), {}),
    "Where": ((TRUE, X, ONE), {}),
    "Compress": ((X, TRUE), {}),
    "Concat": ((X, X), {"axis": 0}),
    "Split": ((X, ints(2)), {}),
    "Unsqueeze": ((X, ints(0)), {}),
    "Slice": ((X, ints(1), ints(2)), {}),
    "Pad": ((X, ints(1, 0, 0, 1), ONE), {}),
    "OneHot": ((ints(1, 0), np.int64(2), floats(0, 1)), {}),
    "Range": ((np.float32(0), np.float32(3), ONE), {}),
    "TopK": ((np.tile(X, 9), ints(2)), {"outputs": 2}),
    "ScatterElements": ((X, ints([1, 0]), X[:1]), {}),
    "ScatterND": ((X, ints([1]), X[:1]), {}),
    "TensorScatter": ((X[None], X[None, 1:]), {}),
    "ReverseSequence": ((X, ints(1, 2)), {}),
    "SpaceToDepth": ((X[None, None],), {"blocksize": 2}),
}


def _is_varied(x):
    return x.dtype == np.float32


def _as_type(x, name):
    if name == "string":
        return np.where(x == 0, "", x.astype(int).astype(str)).astype(object)
    code = onnx.TensorProto.DataType.Value(name.upper())
    # float8e8m0 has no zero, so there it is a NaN that is moved about.
    return np.asarray(x).astype(onnx.helper.tensor_dtype_to_np_dtype(code))


@pytest.mark.parametrize("op_type", NODES)
def test_every_allowed_type(op_type):
    inputs, node = NODES[op_type]

    def run(inputs):
        result = compute(op_type, *inputs, opset=29, **node)
        return result[0] if "outputs" in node else result

    expected, schema = run(inputs), onnx.defs.get_schema(op_type)
    formal = schema.inputs[list(map(_is_varied, inputs)).index(True)]
    names = {name[len("tensor(") : -1] for name in formal.types if name.startswith("tensor")}
    for name in sorted(names):
        typed = [_as_type(x, name) if _is_varied(x) else x for x in inputs]
        actual = run(typed)
        wanted = _as_type(expected, name) if _is_varied(expected) else expected
        assert (actual.dtype, repr(actual.tolist())) == (wanted.dtype, repr(wanted.tolist())), name
