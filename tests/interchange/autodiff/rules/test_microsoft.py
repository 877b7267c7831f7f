"""Gradients of onnxruntime's fused operators, against finite differences of the kernels."""

from dataclasses import replace
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import executor as ex
import interchange as ix
from interchange import op
from tests.support import gradient_cases
from tests.support.gradient_cases import each_case, normal, positive
from tests.support.gradients import assert_close, assert_gradients, is_float
from tests.support.nodes import assert_same, node_model, run_onnxruntime
from tests.support.published import model_feeds, model_path

case = partial(gradient_cases.case, domain="com.microsoft", opset=1, order=1)
X, V, W = normal(2, 3, 4), normal(4), normal(4, 12) / 2
IDS, MASK = np.int32([[4, 0, 2], [1, 1, 3]]), np.int32([[1, 1, 1], [1, 0, 1]])
MASKS = (None, MASK, np.int32([3, 2]), np.int32([3, 3, 1, 0]), np.int32([np.tri(3)] * 2))
TABLES = normal(5, 4), normal(3, 4)
attention = partial(case, "Attention", X, num_heads=2, ranked=[3])
# onnxruntime refuses tables of unknown size.
embedding = partial(case, "EmbedLayerNormalization", IDS, onnxruntime=False)
multi_head = partial(case, "MultiHeadAttention", X, num_heads=2, ranked=[1, 2, 4])


def u8(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def scales(*shape):
    return positive(*shape) / 50


def grouped(time, lengths, total, *more, past=0, packed=False, **attributes):
    batch = len(lengths)
    qkv = [normal(batch, time, 64), *normal(2, batch, time, 32)]
    qkv = [np.concatenate(qkv, 2), None, None] if packed else qkv
    cache = normal(2, batch, 2, past, 16) if past else [None, None]
    inputs = *qkv, *cache, np.int32(lengths) - 1, np.int32(total), *more
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", *inputs, outputs=3, fixed=[7, 8], **heads, **attributes)


nbits = partial(case, "MatMulNBits", N=5, block_size=16)
ANGLES = np.cos(normal(8, 8)), np.sin(normal(8, 8))

CASES = [
    case("Gelu", X, order=2),
    case("BiasGelu", X, V),
    case("FastGelu", X, V, order=2),
    case("QuickGelu", X),
    case("BiasAdd", X, V, normal(2, 3, 4, seed=1), onnxruntime=False),
    case("BiasSplitGelu", X, V, onnxruntime=False),
    case("GemmFastGelu", X, W, normal(12), onnxruntime=False),
    case("FusedMatMul", X, normal(2, 3, 5), transA=1, alpha=0.5),
    case("FusedMatMul", normal(3, 2, 4), normal(5, 2, 4), transBatchA=1, transBatchB=1, transB=1,
         ranked=[0, 1]),
    case("TransposeMatMul", V, normal(5, 4), transA=1, transB=1, ranked=[0]),
    case("FusedGemm", normal(4, 3), W, normal(12), transA=1, beta=0.5, activation="Relu"),
    case("FusedGemm", normal(3, 4), W, activation="Selu", activation_alpha=1.5,
         activation_gamma=2.0),
    case("FusedGemm", normal(3, 4), W, activation="ScaledTanh", activation_alpha=1.5,
         activation_beta=0.5),
    case("FusedConv", normal(1, 2, 4), normal(2, 1, 2), normal(2), normal(1, 2, 3), group=2,
         activation="Clip", activation_params=[-1.0, 2.0], ranked=[1]),
    case("FusedConv", normal(1, 2, 4, 4), normal(3, 2, 2, 2), strides=[2, 2],
         activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case("SimplifiedLayerNormalization", X, normal(3, 4), axis=1, outputs=2, domain="", opset=14),
    case("LayerNormalization", X, V, normal(4, seed=1), domain="", opset=11),
    case("ScaledTanh", X, alpha=2.0, beta=0.5, domain="", opset=9),
    case("SkipLayerNormalization", X, normal(3, 4), V, V, V, epsilon=0.1, outputs=4),
    case("SkipLayerNormalization", X, normal(2, 3, 4, seed=1), V, order=2),
    case("SkipSimplifiedLayerNormalization", X, normal(2, 3, 4, seed=1), V, V, outputs=4),
    embedding(MASK, *TABLES, normal(2, 4), V, V, MASK, outputs=3),
    embedding(None, *TABLES, None, V, V, None, np.int32([[2, 0, 0]]), outputs=2),
    *(attention(W, normal(12), mask) for mask in MASKS),
    attention(normal(4, 10), normal(10), None, None, normal(1, 2, 3, 3), scale=0.1,
              qkv_hidden_sizes=[2, 2, 6], order=2),
    attention(W, normal(12), np.int32([[1, 0, 1, 1, 1]] * 2), normal(2, 2, 2, 2, 2),
              unidirectional=1, mask_filter_value=-3.0, outputs=2),
    multi_head(normal(2, 5, 4), normal(2, 5, 6), normal(14), np.int32([5, 2])),
    multi_head(normal(2, 2, 5, 2), normal(2, 2, 5, 2, seed=1), normal(12)),
    multi_head(X[::-1], normal(2, 3, 4, seed=1), None, None, normal(2, 1, 3, 5), normal(2, 2, 2, 2),
               normal(2, 2, 2, 2, seed=1), unidirectional=1, outputs=3),
    multi_head(normal(2, 5, 2, 2, 2), onnxruntime=False),
    case("MultiHeadAttention", normal(2, 3, 2, 3, 4), num_heads=2, onnxruntime=False),
    attention(W, normal(12), np.int32([[np.tri(5)]] * 2), onnxruntime=False),
    case("RotaryEmbedding", normal(2, 3, 8), np.array([2]), normal(6, 2), positive(6, 2),
         fixed=[2, 3], ranked=[0, 1]),
    case("RotaryEmbedding", normal(2, 2, 3, 8), IDS.astype(np.int64), normal(6, 2), positive(6, 2),
         interleaved=1, rotary_embedding_dim=4, num_heads=2, fixed=[2, 3], ranked=[0, 1]),
    grouped(4, [4, 4], 4, packed=True, local_window_size=2, softcap=2.0),
    grouped(1, [6, 3], 6, *ANGLES, past=5, do_rotary=1, smooth_softmax=1),
    grouped(2, [5], 5, None, None, None, normal(1, 1, 2, 5), normal(4), past=3, scale=0.5),
    grouped(3, [3], 3, *ANGLES, do_rotary=1, rotary_interleaved=1),
    grouped(3, [3, 3], 3, *ANGLES, np.int64([[1, 1, 2], [0, 4, 5]]), do_rotary=1),
    grouped(4, [4, 1], 4, local_window_size=2),
    case("NhwcConv", normal(1, 4, 4, 2), normal(3, 2, 2, 2), ranked=[0, 1], onnxruntime=False),
    case("GroupNorm", normal(1, 2, 3, 4), V, normal(4, seed=1), groups=2, activation=1,
         ranked=[0, 1, 2], onnxruntime=False),
    case("CDist", X[0], X[1], metric="euclidean"),
    nbits(normal(2, 3, 40), u8(5, 3, 8), scales(5, 3), K=40, order=2),
    nbits(normal(3, 40), u8(5, 3, 8), scales(15), u8(5, 2), None, normal(5), K=40,
          onnxruntime=False),
    nbits(normal(3, 32), u8(5, 2, 8), scales(5, 2), normal(5, 2), np.int32(range(32)) % 2, K=32),
    nbits(normal(3, 32), u8(5, 2, 16), scales(5, 2), u8(5, 2), K=32, bits=8),
    nbits(normal(3, 32), u8(5, 2, 4), scales(5, 2), K=32, bits=2),
    *(case("MatMulBnb4", normal(3, 24), u8(60), scales(8), K=24, N=5, block_size=16,
           quant_type=kind) for kind in (0, 1)),
    case("GatherBlockQuantized", u8(4, 24), np.int32([[3, -1], [0, 9]]), scales(4, 3), u8(4, 2),
         block_size=16, ranked=[0, 1], onnxruntime=False),
    case("GatherBlockQuantized", u8(5, 32), IDS, scales(5, 2), block_size=16, bits=8,
         ranked=[0, 1]),
    case("DequantizeLinear", np.uint8([[1, 9], [4, 2]]), np.float32([0.5, 2]), np.uint8([3, 1]),
         axis=1),
]  # fmt: skip


@each_case(CASES)
def test_gradient(case, knowledge):
    case.check(knowledge)


def one_node(op_type, *inputs, **attributes):
    return node_model(op_type, *inputs, domain="com.microsoft", opset=1, **attributes)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "cause"),
    [
        ("Attention", (X, W), {"num_heads": 2, "do_rotary": 1}, "with do_rotary"),
        ("Attention", (X, W), {"num_heads": 2, "invented": 1}, "with invented"),
        ("FusedGemm", (X[0], W), {"activation": "Invented"}, "with the activation 'Invented'"),
        ("FusedGemm", (X[0], W), {"invented": 1}, "no attribute 'invented'"),
        ("Inverse", (W[:, :4],), {}, r"(?s)No gradient rule.*com\.microsoft\.Inverse"),
    ],
)
def test_what_has_no_rule_is_named(op_type, inputs, attributes, cause):
    with pytest.raises(ix.GradientError, match=cause):
        ix.grad(one_node(op_type, *inputs, **attributes)[0], wrt="x0")


def test_a_dynamically_quantized_product_has_a_gradient_only_straight_through():
    levels, scale, zero = np.uint8(W * 20 + 128), np.float32([0.05]), np.uint8([128])
    model, feeds = one_node("DynamicQuantizeMatMul", X, levels, scale, zero)
    with pytest.raises(
        ix.GradientError, match=r"DynamicQuantizeMatMul\), unless with straight_through"
    ):
        ix.grad(model, wrt="x0")
    backward, g = ix.grad(model, wrt="x0", straight_through=True), normal(2, 3, 12)
    gradient = run_onnxruntime(ix.to_proto(backward), feeds | {"y0_grad": g})[-1]
    assert_same(gradient, g @ ((levels.astype(np.float32) - 128) * scale).T)


@pytest.mark.parametrize(
    "row", [row for row in CASES if "Normalization" in row.op_type or "Attention" in row.op_type]
)
def test_half_precision_gives_the_same_gradients(row):
    def gradients(dtype):
        inputs = [x.astype(dtype) if is_float(x) else x for x in row.inputs]
        model, feeds, wrt = replace(row, inputs=inputs).model("static")
        session = ex.Session(ix.grad(model, of="y0", wrt=wrt), "reference")
        seed = normal(*ex.Session(model, "reference").run(feeds)["y0"].shape)
        results = session.run(feeds | {"y0_grad": seed.astype(dtype)})
        return [results[f"{name}_grad"] for name in wrt]

    for half, single in zip(gradients(np.float16), gradients(np.float32), strict=True):
        assert half.dtype == np.float16
        np.testing.assert_allclose(half, single, atol=2e-2 * max(np.abs(single).max(), 1))


def test_a_large_quantised_weight_is_unpacked_in_parts_and_never_stored_as_floats():
    packed, x = u8(20_000, 4, 16), normal(2, 128)
    inputs = x, packed, scales(20_000, 4), u8(20_000, 2)
    model, feeds = one_node(
        "MatMulNBits", *inputs, K=128, N=20_000, block_size=32, constants=(1, 2, 3)
    )
    backward, g = ix.to_proto(ix.grad(model, wrt="x0")), normal(2, 20_000)
    assert backward.ByteSize() < 1.01 * model.ByteSize()
    (weights,) = run_onnxruntime(
        *one_node(
            "MatMulNBits", np.eye(128, dtype="f"), *inputs[1:], K=128, N=20_000, block_size=32
        )
    )
    assert_close(run_onnxruntime(backward, feeds | {"y0_grad": g})[-1], g @ weights.T)


def test_the_scales_of_a_table_of_int4_have_a_gradient():
    levels, zeros = (
        (u8(*shape) % 16 - 8).astype("i1").astype(ml_dtypes.int4) for shape in [(20, 6), (2, 6)]
    )
    layout = {"block_size": 16, "gather_axis": 1, "quantize_axis": 0, "constants": (0, 3)}
    model, feeds = one_node("GatherBlockQuantized", levels, IDS, scales(2, 6), zeros, **layout)
    model.opset_import[0].version = 21
    assert_gradients(model, feeds)


STEP, ZERO = np.float32(0.05), np.uint8(128)
GRID = STEP, ZERO
FILTERS = u8(3, 3, 2) // 16 + 120


def real(levels):
    return (np.float32(levels) - 128) * STEP


# "q" stands for the quantised input, its scale and its zero point.
@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "in_floats"),
    [
        ("QLinearAdd", ("q", u8(4) // 4 + 96, *GRID, *GRID), {}, lambda x: x + 1),
        ("QLinearMul", ("q", FILTERS[0, 0, :1], *GRID, *GRID), {},
         lambda x: x * real(FILTERS[0, 0, :1])),
        ("QLinearLeakyRelu", ("q", *GRID), {"alpha": 0.25}, lambda x: op.leaky_relu(x, alpha=0.25)),
        ("QLinearSigmoid", ("q", *GRID), {}, op.sigmoid),
        ("QLinearSoftmax", ("q", *GRID), {"opset_": 13, "axis": 1},
         lambda x: op.softmax(x, axis=1)),
        ("QLinearSoftmax", ("q", *GRID), {"opset_": 11, "axis": 1},
         lambda x: op.softmax(x.reshape(2, 12)).reshape(2, 3, 4)),
        ("QLinearAveragePool", ("q", *GRID), {"kernel_shape": [2]},
         lambda x: op.average_pool(x, kernel_shape=[2])),
        ("QLinearGlobalAveragePool", ("q", *GRID), {"channels_last": 1},
         lambda x: op.reduce_mean(x, [1])),
        ("QLinearConcat", (*GRID, "q", "q"), {"axis": 1}, lambda x: op.concat(x, x, axis=1)),
        ("QLinearWhere", (X > 0, "q", u8(2, 3, 4), *GRID, *GRID), {},
         lambda x: op.where(X > 0, x, 0)),
        ("QLinearConv", ("q", FILTERS, *GRID, *GRID), {}, lambda x: op.conv(x, real(FILTERS))),
        ("QGemm", ("q", FILTERS[0], *GRID, None, *GRID), {"transA": 1, "alpha": 0.5},
         lambda x: x.T @ real(FILTERS[0]) / 2),
    ],
)  # fmt: skip
def test_an_integer_operator_goes_straight_through_as_its_float_form(
    op_type, inputs, attributes, in_floats
):
    x = real(np.round(X / STEP) + 128)[0 if op_type == "QGemm" else ...]
    stored = {
        f"c{at}": np.asarray(c) for at, c in enumerate(inputs) if not isinstance(c, str | None)
    }
    names = [f"c{at}" if f"c{at}" in stored else c or "" for at, c in enumerate(inputs)]
    names = [n for name in names for n in ([name, "step", "zero"] if name == "q" else [name])]
    attributes = {name.rstrip("_"): value for name, value in attributes.items()}
    model, _ = node_model("Identity", x)
    model.graph.ClearField("node")
    model.graph.node.extend([
        helper.make_node("QuantizeLinear", ["x0", "step", "zero"], ["q"]),
        helper.make_node(op_type, names, ["r"], domain="com.microsoft", **attributes),
        helper.make_node("DequantizeLinear", ["r", "step", "zero"], ["y0"]),
    ])  # fmt: skip
    stored |= {"step": np.asarray(STEP), "zero": np.asarray(ZERO)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(c, n) for n, c in stored.items())
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert_straight_through(
        model, ix.build({"y0": in_floats(ix.input("x0", "float32", x.shape))}), x
    )


def assert_straight_through(quantized, in_floats, x):
    feeds = {"x0": x, "y0_grad": normal(*ex.Session(in_floats).run({"x0": x})["y0"].shape)}
    found, expected = (
        ex.Session(ix.grad(model, "y0", "x0", straight_through=True)).run(feeds)["x0_grad"]
        for model in (quantized, in_floats)
    )
    assert_close(found, expected)


def test_quantised_attention_goes_straight_through_as_the_float_one():
    levels, bias, x = u8(4, 12) // 4 + 96, normal(12), real(np.round(X / STEP) + 128)
    inputs = x, levels, bias, STEP, STEP, MASK, ZERO, ZERO
    model, _ = one_node("QAttention", *inputs, num_heads=2, constants=range(1, 8))
    model.graph.node[0].input[0] = "q"
    model.graph.node.insert(0, helper.make_node("QuantizeLinear", ["x0", "x3", "x6"], ["q"]))
    plain, _ = one_node("Attention", x, real(levels), bias, MASK, num_heads=2, constants=(1, 2, 3))
    assert_straight_through(model, plain, x)


def test_a_quantised_lstm_goes_straight_through_as_the_float_one():
    w, r, ranges = u8(1, 4, 8) // 8 + 112, u8(1, 2, 8) // 8 + 112, [STEP[None], ZERO[None]] * 2
    inputs = X, w, r, *[None] * 5, *ranges
    model, _ = one_node(
        "DynamicQuantizeLSTM", *inputs, hidden_size=2, constants=(1, 2, *range(8, 12))
    )
    plain, _ = node_model("LSTM", X, real(w).mT, real(r).mT, hidden_size=2, constants=(1, 2))
    assert_straight_through(model, plain, X)


def test_a_fused_node_inside_a_branch():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18, "com.microsoft": 1]>
        g (bool c, float[B,S,4] x, float[4,12] w) => (float[B,S,4] y) {
            y = If(c) <
                then_branch = a () => (float[B,S,4] t) {
                    t = com.microsoft.Attention<num_heads = 2>(x, w)
                },
                else_branch = b () => (float[B,S,4] e) { e = com.microsoft.Gelu(x) }
            >
        }
    """)
    for taken in (True, False):
        assert ex.check_gradients(model, wrt="x", feeds={"c": taken, "x": X, "w": W}).ok


def by_a_session(source, target):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = target
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def by_the_transformer_optimizer(source, target):
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(source, "bert").save_model_to_file(target)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("optimize", [by_a_session, by_the_transformer_optimizer])
def test_optimized_minilm_has_the_gradients_of_the_original(optimize, tmp_path):
    source, target, feeds = (
        str(model_path("minilm")),
        str(tmp_path / "m.onnx"),
        model_feeds("minilm"),
    )
    optimize(source, target)
    assert any(node.domain == "com.microsoft" for node in ix.load(target).graph)
    inputs = {name: ix.input(name, "int64", ["batch", "tokens"]) for name in feeds}
    (y,) = ex.Session(ix.build(ix.as_function(target)(**inputs))).run(feeds).values()
    assert_close(y, ex.Session(source).run(feeds)["last_hidden_state"])

    wrt = ["embeddings.word_embeddings.weight", "encoder.layer.0.output.LayerNorm.weight"]
    feeds["last_hidden_state_grad"] = normal(*y.shape)
    fused, plain = (ex.Session(ix.grad(path, wrt=wrt)).run(feeds) for path in (target, source))
    for name in wrt:
        assert_close(fused[f"{name}_grad"], plain[f"{name}_grad"], name)
