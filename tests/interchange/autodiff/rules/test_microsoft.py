"""Gradients of onnxruntime's fused operators, against finite differences of the kernels."""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest

import executor as ex
import interchange as ix
from tests.support import gradient_cases
from tests.support.gradient_cases import each_case, normal
from tests.support.gradients import assert_close, is_float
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
        ("Attention", (X, W), {"num_heads": 2, "invented": 1}, "with the attribute '?invented"),
        ("MultiHeadAttention", (normal(2, 3, 2, 3, 4),), {"num_heads": 2}, "with packed_inputs"),
        ("FusedGemm", (X[0], W), {"activation": "Invented"}, "with the activation 'Invented'"),
        ("FusedGemm", (X[0], W), {"invented": 1}, "no attribute 'invented'"),
        ("CDist", (X[0], X[1]), {}, r"(?s)No gradient rule.*com\.microsoft\.CDist"),
    ],
)
def test_what_has_no_rule_is_named(op_type, inputs, attributes, cause):
    with pytest.raises(ix.GradientError, match=cause):
        ix.grad(one_node(op_type, *inputs, **attributes)[0], wrt="x0")


def test_a_dynamically_quantized_product_has_a_gradient_only_straight_through():
    levels, scale, zero = np.uint8(W * 20 + 128), np.float32([0.05]), np.uint8([128])
    model, feeds = one_node("DynamicQuantizeMatMul", X, levels, scale, zero)
    with pytest.raises(ix.GradientError, match=r"com\.microsoft\.DynamicQuantizeMatMul"):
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
