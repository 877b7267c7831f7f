"""Every form means the same as its node on the reference, for seeded settings and values."""

from functools import cache

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from interchange.files import as_model
from interchange.transforms.forms import FORMS
from interchange.transforms.rewriting import rewrite

SEEDS = range(10)


class Draw:
    """Makes one node. Arrays become inputs of free sizes, and lists become constants."""

    def __init__(self, seed):
        self.rng, self.is_static = np.random.default_rng(seed), seed % 3 == 0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def numbers(self, low, high, *shape, dtype=np.int64):
        return self.rng.integers(low, high + 1, shape).astype(dtype)

    def list(self, low, high, count):
        return self.numbers(low, high, count).tolist()

    def floats(self, *shape, scale=1):
        return (scale * self.rng.normal(size=shape)).astype(np.float32)

    def tied(self, *shape):
        return self.numbers(-4, 4, *shape, dtype=np.float32) / 2

    def node(self, op_type, *inputs, outputs=1, domain="", **attributes):
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        feeds = {n: x for n, x in zip(names, inputs, strict=True) if type(x) is np.ndarray}
        stored = [
            onnx.numpy_helper.from_array(np.asarray(x[0] if type(x) is tuple else x), name)
            for name, x in zip(names, inputs, strict=True)
            if name and name not in feeds
        ]
        results = [f"y{at}" for at in range(outputs)]
        node = onnx.helper.make_node(op_type, names, results, domain=domain, **attributes)
        declared = [
            onnx.helper.make_tensor_value_info(
                name,
                onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
                x.shape if self.is_static else [None] * x.ndim,
            )
            for name, x in feeds.items()
        ]
        ends = [onnx.ValueInfoProto(name=name) for name in results]
        graph = onnx.helper.make_graph([node], "g", declared, ends, stored)
        opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def window(d, rank, pools=False):
    kernel = d.list(2, 3, rank)
    settings = {"strides": d.list(1, 3, rank), "dilations": d.list(1, 2, rank)}
    if d.pick(0, 1):
        return kernel, settings | {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return kernel, settings | {"pads": d.list(0, 1, 2 * rank)} | ({"ceil_mode": 1} if pools else {})


def convolution(d, op_type):
    rank = d.pick(1, 2)
    (kernel, settings), x = window(d, rank), d.floats(2, 4, *d.list(5, 8, rank))
    if op_type == "ConvTranspose":
        settings["output_padding"] = [d.pick(0, stride - 1) for stride in settings["strides"]]
    return d.node(op_type, x, (d.floats(4, 2, *kernel),), d.floats(4), group=2, **settings)


def pool(d, op_type, **more):
    rank = d.pick(1, 2)
    kernel, settings = window(d, rank, pools=True)
    return d.node(
        op_type, d.tied(2, 2, *d.list(5, 8, rank)), kernel_shape=kernel, **settings, **more
    )


def cell(d, op_type):
    gates, states, count = {"LSTM": (4, 2, 3), "GRU": (3, 1, 2), "RNN": (1, 1, 1)}[op_type]
    direction, layout = d.pick("forward", "reverse", "bidirectional"), d.pick(0, 0, 1)
    sides = 1 + (direction == "bidirectional")
    settings = d.pick(
        {},
        {},
        {"clip": 0.7},
        {"activations": ["Softsign", "LeakyRelu", "Elu", "Tanh", "Relu", "Tanh"][: sides * count]},
    )
    weights = (
        d.floats(sides, 3 * gates, 2),
        d.floats(sides, 3 * gates, 3),
        d.floats(sides, 6 * gates),
    )
    first = [d.floats(*((4, sides) if layout else (sides, 4)), 3) for _ in range(states)]
    peepholes = [d.floats(sides, 9)] * (states > 1)
    lengths = d.pick(None, *[d.numbers(1, 5, 4, dtype=np.int32)] * 3)
    inputs = d.floats(*((4, 5) if layout else (5, 4)), 2), *weights, lengths, *first, *peepholes
    return d.node(
        op_type,
        *inputs,
        outputs=1 + states,
        hidden_size=3,
        direction=direction,
        layout=layout,
        **settings,
    )


def resize(d):
    coordinates = (
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
    )
    mode = d.pick("nearest", "linear", "cubic")
    settings = {"nearest_mode": d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")}
    if mode != "nearest":
        settings = {"antialias": d.pick(0, 1), "exclude_outside": d.pick(0, 1)}
    scales = (np.float32([d.pick(0.5, 0.6, 1, 1.5), d.pick(1 / 3, 2, 2.5)]),)
    target = d.pick([scales], [None, d.list(1, 12, 2)], [None, d.numbers(1, 12, 2)])
    x, where = d.floats(2, *d.list(3, 11, 2)), d.pick(*coordinates)
    return d.node(
        "Resize",
        x,
        None,
        *target,
        axes=[1, -1],
        mode=mode,
        coordinate_transformation_mode=where,
        **settings,
    )


def reduction(d, op_type, x):
    return d.node(op_type, x, d.pick(None, [-1], [0, 2], [1]), keepdims=d.pick(0, 1))


def body(text):
    return onnx.parser.parse_graph(text)


LOOP = body("""b (int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] r) {
    d = Identity(c) f = Cast <to = 1> (i) t = Add(s, f) r = Mul(t, x2) }""")
SCAN = body(
    "b (float[3] s, float[3] e) => (float[3] t, float[3] r) { t = Add(s, e) r = Mul(t, x0) }"
)
FAR = 2**63 - 1
INFINITE = np.float32([[[-np.inf] * 2, [np.inf] * 2, [1, -np.inf]]])


def scan(d):
    names = ("input_directions", "output_directions", "output_axes")
    settings = {f"scan_{name}": [d.pick(0, 1)] for name in names}
    return d.node(
        "Scan",
        d.floats(3),
        d.floats(3, 4),
        outputs=2,
        body=SCAN,
        num_scan_inputs=1,
        scan_input_axes=[1],
        **settings,
    )


def nonzero(d):
    return d.numbers(1, 4, 3) * d.rng.choice([-1, 1], 3)


NODES = [
    lambda d: convolution(d, "Conv"),
    lambda d: convolution(d, "ConvTranspose"),
    lambda d: pool(d, "MaxPool", outputs=d.pick(1, 2)),
    lambda d: pool(d, "AveragePool", count_include_pad=d.pick(0, 1)),
    lambda d: pool(d, "LpPool", p=d.pick(1, 2, 3)),
    *(lambda d, name=name: cell(d, name) for name in ("LSTM", "LSTM", "GRU", "RNN")),
    resize,
    lambda d: (d.floats(9), resize(d))[1],
    lambda d: reduction(
        d, d.pick("ReduceSum", "ReduceL2", "ReduceProd"), d.floats(2, d.pick(0, 3), 2)
    ),
    lambda d: reduction(d, d.pick("ReduceMax", "ReduceMin"), d.pick(INFINITE, d.floats(2, 0, 2))),
    lambda d: reduction(
        d, d.pick("ReduceSum", "ReduceMean", "ReduceMax"), d.numbers(-(2**58), 2**58, 2, 3, 2)
    ),
    lambda d: reduction(d, "ReduceProd", d.numbers(-9, 9, 2, 3, 2)),
    lambda d: reduction(d, "ReduceLogSumExp", d.floats(2, 3, 2, scale=200)),
    lambda d: d.node(
        d.pick("Softmax", "LogSoftmax", "Hardmax"), d.tied(2, 5, 3), axis=d.pick(0, -2, -1)
    ),
    lambda d: d.node(
        d.pick("ArgMax", "ArgMin"),
        d.tied(4, 9),
        axis=d.pick(0, -1),
        keepdims=d.pick(0, 1),
        select_last_index=d.pick(0, 1),
    ),
    lambda d: d.node(
        "TopK", d.tied(9, 9), [4], outputs=2, axis=d.pick(0, -1), largest=d.pick(0, 1)
    ),
    lambda d: d.node(
        "CumSum", d.floats(3, 4), d.pick(0, -1), exclusive=d.pick(0, 1), reverse=d.pick(0, 1)
    ),
    lambda d: d.node(
        "LayerNormalization", d.floats(2, 3, 4), d.floats(4), d.floats(4), axis=d.pick(1, -1)
    ),
    lambda d: d.node("InstanceNormalization", d.floats(2, 3, 4), d.floats(3), d.floats(3)),
    lambda d: d.node("BatchNormalization", d.floats(2, 3, 4), *np.abs(d.floats(4, 3))),
    lambda d: d.node("LRN", d.floats(2, 5, 2, 2), size=d.pick(2, 3, 4), alpha=0.7),
    lambda d: d.node("GlobalAveragePool", d.floats(2, 3, 4)),
    lambda d: d.node(
        "Slice",
        d.floats(5, 6),
        d.pick(d.list(-9, 9, 2), d.numbers(-9, 9, 2)),
        [d.pick(FAR, -FAR, 3), -2],
        [-1, 0],
        [d.pick(-1, 1), d.pick(-2, 2)],
    ),
    lambda d: d.node("Pad", d.floats(5, 6), d.list(-2, 2, 4), d.floats()),
    lambda d: d.node(
        "Pad", d.floats(3, 4), d.list(0, 7, 4), mode=d.pick("edge", "reflect", "wrap")
    ),
    lambda d: d.node(
        d.pick("Gather", "GatherElements"),
        d.numbers(0, 9, 4, 5, dtype=np.uint8),
        d.numbers(-4, 3, 3, 2),
        axis=d.pick(0, -1),
    ),
    lambda d: d.node(
        "GatherND", d.floats(4, 5, 2), d.numbers(-2, 1, 4, 2), batch_dims=d.pick(0, 1)
    ),
    lambda d: d.node(
        "ScatterElements",
        d.floats(4, 5),
        d.numbers(-4, 3, 3, 2),
        d.floats(3, 2),
        axis=d.pick(0, -1),
        reduction="add",
    ),
    lambda d: d.node(
        "ScatterND",
        d.floats(3, 2, 2),
        (d.numbers(-2, 1, 6, 2),),
        d.floats(6, 2),
        reduction=d.pick("add", "mul", "max", "min"),
    ),
    lambda d: d.node(
        "ReverseSequence",
        d.floats(4, 4, 2),
        d.numbers(0, 4, 4),
        **d.pick({}, {"batch_axis": 0, "time_axis": 1}),
    ),
    lambda d: d.node("Trilu", d.floats(2, 3, 4), d.numbers(-2, 2), upper=d.pick(0, 1)),
    lambda d: d.node("OneHot", d.numbers(-5, 5, 2, 3), 4, d.floats(2), axis=d.pick(0, 1, -1)),
    lambda d: d.node("Flatten", d.floats(2, d.pick(0, 3), 4), axis=d.pick(0, 2, -1, 3)),
    lambda d: d.node("Reshape", d.floats(1, 1), d.pick([1], [1, 1, 1])),
    lambda d: d.node("Tile", d.floats(2, 3), d.numbers(0, 3, 2)),
    lambda d: d.node("Clip", d.floats(9), d.pick(None, d.floats()), d.pick(None, d.floats())),
    lambda d: d.node(
        d.pick("Sum", "Mean", "Max", "Min"),
        *[d.floats(3, 1), d.floats(4), d.floats()][: d.pick(2, 3)],
    ),
    lambda d: d.node("Where", *(d.floats(3, 9) > 0)),
    lambda d: d.node("Div", d.numbers(-9, 9, 4, 3, dtype=np.int32), nonzero(d).astype(np.int32)),
    lambda d: d.node("Mod", d.numbers(-9, 9, 4, 3), nonzero(d), fmod=d.pick(0, 1)),
    lambda d: d.node("Pow", d.numbers(-999, 999, 5), d.pick(2, 5)),
    lambda d: d.node(d.pick("Round", "Sign"), d.tied(20)),
    lambda d: d.node(d.pick("Softplus", "Sigmoid", "Tanh"), d.floats(20, scale=40)),
    lambda d: d.node("IsNaN", np.float32([1, np.nan, np.inf])),
    lambda d: d.node("IsInf", INFINITE, detect_negative=d.pick(0, 1), detect_positive=d.pick(0, 1)),
    lambda d: d.node(
        "Gemm",
        *d.floats(3, 3, 3),
        alpha=d.pick(1.0, 0.5),
        beta=2.0,
        transA=d.pick(0, 1),
        transB=d.pick(0, 1),
    ),
    lambda d: d.node(
        "MatMul", d.floats(*d.pick([3], [2, 2, 3])), d.floats(*d.pick([3], [2, 3, 4]))
    ),
    lambda d: d.node(
        "MatMulInteger",
        d.numbers(0, 255, 2, 9, dtype="u1"),
        d.numbers(-128, 127, 9, 2, dtype="i1"),
        None,
        d.pick(None, d.numbers(-9, 9, dtype="i1")),
    ),
    lambda d: d.node("Cast", d.numbers(-(2**20), 2**20, 30), to=d.pick(2, 3, 4, 5, 9)),
    lambda d: d.node("Cast", d.floats(9, scale=5), to=6),
    lambda d: d.node(
        "Cast",
        d.floats(300) * np.float32(10) ** d.numbers(-9, 5, 300, dtype="f"),
        to=d.pick(10, 16),
    ),
    lambda d: d.node(
        "QuantizeLinear",
        d.tied(4, 3) * 99,
        *d.pick([np.float32([1, 2, 0.5]), np.int8([1, 0, -3])], [(np.float32(1),)]),
    ),
    lambda d: d.node("Tanh", d.floats(5).astype(np.float16)),
    lambda d: d.node("FastGelu", d.floats(2, 5), d.floats(5), domain="com.microsoft"),
    lambda d: d.node(
        "Loop", d.pick(0, 3, d.numbers(0, 3)), d.pick(None, True), d.floats(3), outputs=2, body=LOOP
    ),
    scan,
]


@cache
def cases():
    drawn = (make(Draw(seed + 100 * n)) for n, make in enumerate(NODES) for seed in SEEDS)
    return [
        (as_model(model), feeds, ex.Session(model, "reference").run(feeds))
        for model, feeds in drawn
    ]


def name_of(rule):
    return f"{rule.function.__module__.rpartition('.')[2]}.{rule.function.__name__}"


@pytest.mark.parametrize("rule", FORMS, ids=name_of)
def test_a_form_means_the_same(rule):
    applied = 0
    for original, feeds, expected in cases()[:: 1 if rule.patterns else 3]:
        if not rule.matches(original.graph[0]) or not rewrite(model := as_model(original), rule):
            continue
        applied += 1
        for name, y in ex.Session(model, "reference").run(feeds).items():
            right, case = expected[name], f"{original.graph[0]} on {feeds}"
            assert (y.dtype, y.shape) == (right.dtype, right.shape), case
            if y.dtype == np.float32:
                np.testing.assert_allclose(y, right, rtol=2e-5, atol=2e-5, err_msg=case)
            else:
                np.testing.assert_array_equal(y, right, err_msg=case)
        assert {node.domain for node in ix.to_proto(model).graph.node} <= {
            "",
            original.graph[0].domain,
        }
    assert applied
