"""Each way of looking across time, against onnxruntime's run on the whole series."""

import numpy as np
import pytest

import executor as ex
import interchange as ix
from tests.support.sequences import parsed
from tests.support.streams import assert_equal_results, assert_streams, in_windows, whole_run

WEIGHTS = {"w1": (2, 2, 1), "w2": (2, 2, 2), "w3": (2, 2, 3), "w4": (2, 2, 4), "w5": (2, 2, 5)}
WEIGHTS |= {"g3": (2, 1, 3), "b": (2,), "block": (2, 2, 3), "table": (64,), "m": (2, 2)}
WEIGHTS |= {"W": (1, 8, 2), "R": (1, 8, 2), "first": (1, 2, 2), "frame": (8,)}
CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},
    int64[1] back = {-3}, int64[1] end = {9223372036854775807}, int64[1] four = {4},
    int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64 last = {-1}, float half = {0.5}"""
SHAPE = (2, 2, None)


def model_of(body, constants="", shape="batch, 2, time", opset=19):
    used = {
        name: size
        for name, size in WEIGHTS.items()
        if name in body.replace(",", " ").replace(")", " ").replace("(", " ").split()
    }
    listed = f"{CONSTANTS}, {constants}" if constants else CONSTANTS
    return parsed(f"(float[{shape}] x) => (y) <{listed}> {{ {body} }}", opset, **used)


def pad(before, after):
    return f"int64[6] pads = {{0, 0, {before}, 0, 0, {after}}}"


SLIDING = [
    "y = Conv <pads = [2, 0]> (x, w3, b)",
    "y = Conv <pads = [1, 1]> (x, w3)",
    "y = Conv (x, w5)",
    "y = Conv <pads = [7, 6]> (x, w3, b)",
    "y = Conv <pads = [3, 1], dilations = [3], strides = [2]> (x, w3)",
    "y = Conv <strides = [3]> (x, w1)",
    "y = Conv <strides = [5], pads = [1, 0]> (x, w2)",
    "y = Conv <group = 2, pads = [0, 2]> (x, g3)",
    'y = Conv <auto_pad = "SAME_UPPER"> (x, w4)',
    'y = Conv <auto_pad = "SAME_LOWER"> (x, w4)',
    'y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (x, w4)',
    'y = Conv <auto_pad = "VALID", strides = [2]> (x, w3)',
    "y = ConvTranspose (x, w3, b)",
    "y = ConvTranspose <strides = [2], pads = [1, 1]> (x, w4, b)",
    "y = ConvTranspose <strides = [3], pads = [0, 2], dilations = [2]> (x, w3)",
    "y = ConvTranspose <strides = [4], output_padding = [1]> (x, w2, b)",
    "y = ConvTranspose <strides = [2], pads = [3, 4], output_padding = [1]> (x, w5, b)",
    'y = ConvTranspose <strides = [2], auto_pad = "SAME_UPPER"> (x, w3)',
    'y = ConvTranspose <strides = [2], auto_pad = "SAME_LOWER", group = 2> (x, g3)',
    "y = MaxPool <kernel_shape = [3], pads = [2, 1]> (x)",
    "y = MaxPool <kernel_shape = [3], strides = [2], ceil_mode = 1> (x)",
    "y = MaxPool <kernel_shape = [2], strides = [2], dilations = [2]> (x)",
    "y = AveragePool <kernel_shape = [4], strides = [2], pads = [1, 2]> (x)",
    "y = AveragePool <kernel_shape = [3], pads = [1, 1], count_include_pad = 1> (x)",
    """y = AveragePool <kernel_shape = [4], strides = [3], pads = [1, 1], count_include_pad = 1,
    ceil_mode = 1> (x)""",
    "y = LpPool <kernel_shape = [3], strides = [2], pads = [1, 1]> (x)",
]


@pytest.mark.parametrize("body", SLIDING)
@pytest.mark.parametrize("before", ["s = Identity(x)", "s = Conv <pads = [1, 1]> (x, w3, b)"])
def test_windows(before, body):
    assert_streams(model_of(f"{before} {body.replace('(x', '(s')}"), SHAPE)


@pytest.mark.parametrize("axis", [2, 3])
@pytest.mark.parametrize(
    "body",
    [
        "y = Conv <pads = [1, 2, 0, 1], strides = [2, 3], dilations = [1, 2]> (x, k)",
        'y = Conv <auto_pad = "SAME_UPPER"> (x, k)',
        "y = ConvTranspose <pads = [1, 0, 0, 1], strides = [2, 3], output_padding = [1, 0]> (x, k)",
        "y = AveragePool <kernel_shape = [3, 2], pads = [1, 1, 1, 0], strides = [2, 2]> (x)",
        "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)",
    ],
)
def test_two_dimensions(body, axis):
    shape = "time, 8" if axis == 2 else "8, time"
    model = parsed(f"(float[1, 2, {shape}] x) => (y) {{ {body} }}", k=(2, 2, 3, 2))
    assert_streams(model, (1, 2, None, 8) if axis == 2 else (1, 2, 8, None))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("widths", [(4, 0), (2, 2), (0, 3), (5, 6)])
@pytest.mark.parametrize(
    "then", ["Identity(p)", "Conv <strides = [2]> (p, w5)", "Conv <pads = [1, 1]> (p, w3)"]
)
def test_padding(mode, widths, then):
    body = f'p = Pad <mode = "{mode}"> (x, pads, half) y = {then}'
    assert_streams(model_of(body, pad(*widths)), SHAPE)


@pytest.mark.parametrize(
    ("body", "constants", "latency", "field"),
    [
        ("p = Pad (x, pads) y = Conv (p, w5)", pad(4, 0), 0, 5),
        ('p = Pad <mode = "edge"> (x, pads) y = Conv (p, w5)', pad(4, 0), 0, 5),
        ('p = Pad <mode = "reflect"> (x, pads) y = Conv (p, w5)', pad(2, 2), 2, 5),
        ("c = Conv <pads = [3, 3]> (x, w4) y = Slice(c, zero, back, two)", "", 0, 4),
        ("c = Conv <pads = [4, 4], dilations = [2]> (x, w5) y = Add(c, x)", "", 4, 9),
        (
            "c = Conv <strides = [2], pads = [2, 0]> (x, w3) y = Conv <pads = [2, 0]> (c, w3)",
            "",
            0,
            7,
        ),
        ("y = CumSum (x, i2)", "", 0, None),
    ],
)
def test_the_latency_is_the_least_possible(body, constants, latency, field):
    timing = assert_streams(model_of(body, constants), SHAPE)
    assert (timing.latency, timing.receptive_field) == (latency, field)


LENGTH = "shape = Shape(x) n = Gather(shape, two)"
CELL = "t = Transpose <perm = [2, 0, 1]> (s)"
OTHERS = {
    "both ends cut": ("y = Slice(x, two, back, two)", ""),
    "every third": ("y = Slice(x, one, end, two, three)", ""),
    "negative pads": ("y = Pad(x, pads)", pad(-2, -1)),
    "cut to another's length": (
        f"{LENGTH} c = Conv <pads = [4, 4]> (x, w3) d = Slice(c, zero, n, two) y = Mul(d, x)",
        "",
    ),
    "padded to a multiple": (
        f"""{LENGTH} m1 = Neg(n) more = Mod(m1, four) widths = Concat <axis = 0> (zero, more)
        p = Pad(x, widths, "", two) c = Conv <strides = [4]> (p, w4)
        u = ConvTranspose <strides = [4]> (c, w4) d = Slice(u, zero, n, two) y = Add(d, x)""",
        "",
    ),
    "stored samples around": ("y = Concat <axis = 2> (block, x, block)", ""),
    "running sum": ("s = Conv(x, w3, b) y = CumSum <exclusive = 1> (s, i2)", ""),
    "running mean": (
        """shape = Shape(x) n = Gather(shape, i2) stop = Add(n, i1) r = Range(i1, stop, i1)
        count = Cast <to = 1> (r) s = CumSum(x, last) y = Div(s, count)""",
        "",
    ),
    "table of positions": (f"{LENGTH} p = Slice(table, zero, n) y = Add(x, p)", ""),
    "pixel shuffle": (
        """t = Transpose <perm = [0, 2, 1]> (x) r = Reshape(t, to)
        s = Concat <axis = 1> (r, r) y = Conv(s, w3)""",
        "int64[3] to = {0, 1, -1}",
    ),
    "batch and time as one": (
        """s = Conv(x, w3) t = Transpose <perm = [0, 2, 1]> (s) shape = Shape(t)
        f = Flatten <axis = 2> (t) g = Gemm(f, m, b) y = Reshape(g, shape)""",
        "",
    ),
    "spectrogram": (
        """r = ReduceSum <keepdims = 0> (x, one) p = Pad <mode = "reflect"> (r, pads)
        u = Unsqueeze(p, two) y = STFT(u, hop, frame)""",
        "int64[4] pads = {0, 4, 0, 4}, int64 hop = {3}",
    ),
    "late cell": (
        f's = Conv(x, w5, b) {CELL} y = LSTM <hidden_size = 2> (t, W, R, "", "", first)',
        "",
    ),
    "last state": (
        f"""s = Conv <pads = [1, 3]> (x, w5, b) {CELL}
        all, h = LSTM <hidden_size = 2> (t, W, R) y = MatMul(h, m)""",
        "",
    ),
    "last step": (
        "s = Conv <strides = [2]> (x, w3) l = Gather <axis = 2> (s, last) y = Tanh(l)",
        "",
    ),
    "cell along features": (
        "t = Transpose <perm = [1, 2, 0]> (x) y = LSTM <hidden_size = 2> (t, W, R)",
        "",
    ),
    "scan": (
        """s = Conv <pads = [0, 2]> (x, w3, b)
        h, y = Scan <num_scan_inputs = 1, scan_input_axes = [2], scan_output_axes = [-1],
            body = step (float[2, 2] old, float[2, 2] e) => (float[2, 2] new, float[2, 2] out) {
                d = Mul(old, half) new = Add(d, e) out = Tanh(new)
        }> (m, s)""",
        "",
    ),
    "quantised": (
        """q = QuantizeLinear(x, half, level) c = ConvInteger <pads = [1, 1]> (q, k, level)
        y = Cast <to = 1> (c)""",
        "uint8 level = {100}, uint8[1, 2, 3] k = {1, 2, 3, 4, 5, 6}",
    ),
}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("name", OTHERS)
def test_other_ways_across_time(name, backend):
    assert_streams(model_of(*OTHERS[name]), SHAPE, backend=backend)


@pytest.mark.parametrize("scale", [2, 3, 0.5, 1.5])
@pytest.mark.parametrize(
    "settings",
    [
        'mode = "nearest"',
        'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"',
        'mode = "linear"',
        'mode = "linear", coordinate_transformation_mode = "asymmetric"',
    ],
)
def test_resizing(settings, scale):
    body = f's = Conv <pads = [1, 1]> (x, w3, b) y = Resize <{settings}> (s, "", scales)'
    assert_streams(model_of(body, f"float[3] scales = {{1, 1, {scale}}}"), SHAPE)


@pytest.mark.parametrize(
    ("body", "constants", "reason"),
    [
        ("y = InstanceNormalization(x, b, b)", "", "InstanceNormalization 'y' mixes all of time"),
        ("a = ReduceMean(x, two) y = Sub(x, a)", "", "ReduceMean 'a' mixes all of time"),
        ("y = Softmax(x)", "", "Softmax 'y' mixes"),
        ("y = CumSum <reverse = 1> (x, i2)", "", "CumSum 'y' is reverse"),
        ("y = Slice(x, end, zero, two, back)", "", "reverses time"),
        ("y = Slice(x, zero, three, two)", "", "keeps a fixed part"),
        ('y = Pad <mode = "wrap"> (x, pads)', pad(1, 1), "each end"),
        (f"{LENGTH} f = Cast <to = 1> (n) y = Div(x, f)", "", "Div 'y' computes with the length"),
        (
            f"{LENGTH} k = Min(n, cap) y = Slice(x, zero, k, two)",
            "int64[1] cap = {500}",
            "Slice 'y'",
        ),
        (
            "l = Slice(x, back, end, two) a = ReduceMax(l, two) y = Sub(x, a)",
            "",
            "only known at its end",
        ),
        ("y, scale, level = DynamicQuantizeLinear(x)", "", "range of the whole series"),
        ("y = Concat <axis = 2> (x, x)", "", "after the end"),
        (
            """y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners">
            (x, "", s)""",
            "float[3] s = {1, 1, 2}",
            "align_corners=False",
        ),
    ],
)
def test_what_needs_all_of_time_is_refused_by_node(body, constants, reason):
    with pytest.raises(ix.ModelError, match=f"{reason}.*--no-state"):
        ix.make_streaming(model_of(body, constants))


def test_same_padding_that_follows_the_parity_of_the_length_is_refused_at_the_other():
    model = model_of('y = Conv <auto_pad = "SAME_UPPER", strides = [2]> (x, w3)')
    assert_streams(model, SHAPE, lengths=[20])
    with pytest.raises(ix.InputError, match=r"21 samples.*Conv 'y'.*Make it 22"):
        assert_streams(model, SHAPE, lengths=[21])


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_series_shorter_than_the_delay(length):
    body = "c = Conv <pads = [8, 8], dilations = [4]> (x, w5, b) y = Conv <pads = [1, 1]> (c, w3)"
    assert_streams(model_of(body), SHAPE, lengths=[length], strides=[1, 7])


def test_a_model_of_a_fixed_length_takes_any():
    body = """c = Conv <pads = [1, 1]> (x, w3) t = Transpose <perm = [0, 2, 1]> (c)
        r = Reshape(t, to) y = Gemm(r, m)"""
    fixed, free = (
        model_of(body, f"int64[2] to = {{{rows}, 2}}", f"1, 2, {time}")
        for rows, time in ((12, 12), (-1, "time"))
    )
    feeds = {"x": np.random.default_rng(0).normal(size=(1, 2, 31)).astype(np.float32)}
    stream = ex.Stream(ex.Session(ix.make_streaming(fixed)))
    assert_equal_results(in_windows(stream, feeds, 4), whole_run(free, feeds))


def test_an_axis_that_nothing_tells_is_asked_for():
    model = parsed("(float[1, 2, 9, 9] x) => (y) { y = Conv(x, k) }", k=(2, 2, 3, 3))
    with pytest.raises(ix.InputError, match=r"axes \[2, 3\]"):
        ix.make_streaming(model)
    assert_streams(model, (1, 2, None, 9), lengths=[9], axis=-2)


def test_the_file_itself_rejects_a_window_that_is_no_multiple_of_the_stride():
    session = ex.Session(ix.make_streaming(model_of("y = Conv <strides = [2]> (x, w4)")))
    feeds = {"x": np.ones((1, 2, 5), np.float32), "state_0": np.zeros((1, 2, 2), np.float32)}
    with pytest.raises(ix.ExecutionError, match="must_be_a_multiple_of_2"):
        session.run(feeds)


@pytest.mark.parametrize("equation", ["bct,dc->bdt", "...ct,dc->...td", "...ct,cd"])
def test_einsum_over_channels(equation):
    body = f's = Conv <pads = [2, 0]> (x, w3) y = Einsum <equation = "{equation}"> (s, m)'
    assert_streams(model_of(body), SHAPE)


@pytest.mark.parametrize("op_type", ["DepthToSpace", "SpaceToDepth"])
def test_blocks_change_the_rate(op_type):
    model = model_of(f"y = {op_type} <blocksize = 2> (x)", shape="batch, 4, 2, time")
    assert_streams(model, (2, 4, 2, None), lengths=(36, 48), axis=3)
