"""onnxruntime's own operators, judged by onnxruntime."""

import ml_dtypes
import numpy as np
import pytest

import interchange as ix
from tests.support.nodes import assert_same, node_model, run_onnxruntime, run_reference

RNG = np.random.default_rng(0)


def f(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def u8(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


def s7(*shape):
    """Seven bits, since without VNNI onnxruntime's products of uint8 and int8 saturate."""
    return RNG.integers(-64, 64, shape, np.int8)


def scales(*shape):
    return RNG.uniform(0.01, 0.03, shape).astype(np.float32)


def q(*shape):
    return u8(*shape), scales(), np.uint8(RNG.integers(100, 150))


def i32(values):
    return np.array(values, np.int32)


def case(op_type, *inputs, **attributes):
    return pytest.param(op_type, inputs, attributes, id=op_type)


def microsoft_model(op_type, *inputs, domain="com.microsoft", **attributes):
    return node_model(op_type, *inputs, opset=1 if domain else 9, domain=domain, **attributes)


def lstm(sides, columns, lengths, **attributes):
    weights = [s7(sides, 3, 16), s7(sides, 4, 16), f(sides, 32)]
    state = [f(sides, 3, 4), f(sides, 3, 4), f(sides, 12)]
    ranges = [scales(sides, *columns), np.zeros((sides, *columns), np.int8)] * 2
    inputs = f(5, 3, 3), *weights, lengths, *state, *ranges
    return case("DynamicQuantizeLSTM", *inputs, hidden_size=4, outputs=3, **attributes)


def grouped(time, lengths, total, *more, past=0, packed=False, **attributes):
    batch = len(lengths)
    qkv = [f(batch, time, 64), f(batch, time, 32), f(batch, time, 32)]
    qkv = [np.concatenate(qkv, 2), None, None] if packed else qkv
    cache = [f(batch, 2, past, 16) if past else None for _ in "kv"]
    inputs = *qkv, *cache, i32(lengths) - 1, i32(total), *more
    return case(
        "GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=3, **attributes
    )


def experts(op_type, bits=0, block=0, zeros=False, **attributes):
    wide = 32 * (2 if attributes.get("activation_type") == "swiglu" else 1)
    sizes = (wide, 32), (32, 32)
    if not bits:
        layers = [x for n, k in sizes for x in (f(4, n, k) / 6, f(4, n))]
        return case(op_type, f(2, 3, 32), f(6, 4), *layers, **attributes)
    blocks = (32 // block,) if block else ()
    layers = [
        x
        for n, k in sizes
        for x in (u8(4, n, k * bits // 8), scales(4, n, *blocks) / bits, f(4, n))
    ]
    if zeros:
        layers += [None] * 3 + [u8(4, n, 32 // block * bits // 8) for n, _ in sizes]
    attributes |= {"expert_weight_bits": bits} | ({"block_size": block} if block else {})
    return case(op_type, f(2, 3, 32), f(6, 4), *layers, **attributes)


def delta(*leading, starts=None, rows=2, per_key=(), more=(), **attributes):
    qkv = f(*leading, 2, 4) / 2, f(*leading, 2, 4) / 2, f(*leading, 4, 3)
    gates = -scales(*leading, 4, *per_key) * 20, scales(*leading, 4) * 20
    inputs = *qkv, starts, *gates, f(rows, 4, 3, 4), *more
    return case("GatedDeltaNet", *inputs, outputs=2, **attributes)


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
X, MASK = f(2, 3, 8), i32([[1, 1, 1], [1, 0, 1]])
OUT = np.float32(0.02), np.uint8(120)
IDS = i32([[4, 0, 2], [1, 1, 3]])
TEXT = np.array([["one two, three", "é;a  bc"], ["", "x"]], object)
MASKS = (
    None,
    MASK,
    i32([3, 1]),
    i32([3, 2, 1, 0]),
    i32(RNG.random((2, 3, 3)) < 0.7) | i32(np.eye(3)),
)
FLOAT_CASES = [
    case("Gelu", X),
    case("BiasGelu", X, f(8)),
    case("FastGelu", X),
    case("FastGelu", X, f(8)),
    case("QuickGelu", X),
    case("QuickGelu", X, alpha=1.0),
    case("LayerNormalization", X, f(8), f(8), domain=""),
    case("SimplifiedLayerNormalization", X, f(3, 8), axis=1, domain="", outputs=2),
    case("SkipLayerNormalization", X, f(2, 3, 8), f(8), f(8), f(8), epsilon=0.1, outputs=4),
    case("SkipLayerNormalization", X, f(3, 8), f(8)),
    case("SkipSimplifiedLayerNormalization", X, f(2, 3, 8), f(8), f(8), epsilon=0.1, outputs=4),
    case("EmbedLayerNormalization", IDS, MASK, f(5, 8), f(4, 8), f(2, 8), f(8), f(8), MASK,
         outputs=3),
    case("EmbedLayerNormalization", IDS, None, f(5, 8), f(4, 8), None, f(8), f(8), None,
         i32([[3, 1, 0]]), outputs=2),
    case("FusedMatMul", X, f(2, 3, 5), transA=1, alpha=0.5),
    case("FusedMatMul", f(3, 2, 4, 8), f(5, 2, 4, 8), transBatchA=1, transBatchB=1, transB=1),
    case("FusedMatMul", f(8), f(5, 8), transA=1, transB=1),
    case("TransposeMatMul", X, f(5, 8), transB=1),
    case("FusedGemm", f(4, 3), f(4, 5), f(5), transA=1, beta=0.5, activation="Relu"),
    case("FusedGemm", f(3, 4), f(4, 5), activation="Selu", activation_alpha=1.5,
         activation_gamma=2.0),
    case("FusedGemm", f(3, 4), f(4, 5), activation="ScaledTanh", activation_alpha=1.5,
         activation_beta=0.5),
    *(
        case("FusedConv", f(2, 4, 5, 5), f(6, 2, 3, 3), f(6), f(2, 6, 3, 3), group=2, pads=[1] * 4,
             strides=[2, 2], activation=name, **({"activation_params": values} if values else {}))
        for name, values in {"Tanh": [], "LeakyRelu": [0.2], "Clip": [-1.0, 2.0],
                             "HardSigmoid": [0.3, 0.4]}.items()
    ),
    *(case("Attention", X, f(8, 24), f(24), mask, num_heads=2) for mask in MASKS),
    case("Attention", X, f(8, 20), f(20), None, None, f(1, 2, 3, 3), num_heads=2,
         qkv_hidden_sizes=[4, 4, 12], scale=0.1),
    case("Attention", X, f(8, 24), f(24), i32([[1, 0, 1, 1, 1]] * 2), f(2, 2, 2, 2, 4), num_heads=2,
         unidirectional=1, mask_filter_value=-3.0, outputs=2),
    case("MultiHeadAttention", X, f(2, 5, 8), f(2, 5, 4), f(20), i32([5, 2]), num_heads=2),
    case("MultiHeadAttention", X, f(2, 2, 5, 4), f(2, 2, 5, 4), f(24), num_heads=2),
    case("MultiHeadAttention", X, X, f(2, 3, 8), None, None, f(2, 1, 3, 5), f(2, 2, 2, 4),
         f(2, 2, 2, 4), num_heads=2, unidirectional=1, outputs=3),
    case("MultiHeadAttention", X, X, f(2, 3, 8), f(24), None, f(2, 1, 3, 5), f(2, 2, 7, 4),
         f(2, 2, 7, 4), i32([2]), num_heads=2, unidirectional=1, outputs=3),
    case("RotaryEmbedding", X, np.array([2]), f(6, 2), f(6, 2)),
    case("RotaryEmbedding", f(2, 2, 3, 8), IDS.astype(np.int64), f(6, 2), f(6, 2), interleaved=1,
         rotary_embedding_dim=4, num_heads=2),
    grouped(4, [4, 4], 4, packed=True, local_window_size=2, softcap=2.0),
    grouped(1, [6, 3], 6, f(8, 8), f(8, 8), past=5, do_rotary=1, smooth_softmax=1),
    grouped(4, [4, 2], 4),
    grouped(4, [4, 2], 4, causal=0),
    grouped(4, [4, 4], 4, f(9, 8), f(9, 8), np.array([[2, 0, 1, 5]] * 2), do_rotary=1),
    grouped(1, [9, 3], 9, past=3, local_window_size=3, sliding_window_cache=1),
    grouped(6, [6], 6, past=4, local_window_size=3, sliding_window_cache=1),
    grouped(3, [10], 10, past=4, local_window_size=3, sliding_window_cache=1),
    *(case("MRotaryEmbedding", f(2, 3, 24), RNG.integers(0, 9, (3, 2, 3)), f(9, 6), f(9, 6),
           num_heads=2, mrope_section=[3, 2, 1],
           mrope_layout=n, interleaved=n, scale=1.0 + n) for n in (0, 1)),
    case("GatedRMSNorm", X, f(4), f(2, 3, 8)),
    case("GatedRMSNorm", X, f(8), f(2, 3, 8), activation="sigmoid", epsilon=0.1),
    case("CausalConvWithState", X, f(3, 1, 3), f(3), f(2, 3, 2), activation="silu", outputs=2),
    case("CausalConvWithState", f(2, 5, 2, 3), f(6, 1, 3), channels_last=1, dilation=2, outputs=2),
    case("LinearAttention", X, f(2, 3, 4), f(2, 3, 5), q_num_heads=2, kv_num_heads=1,
         update_rule="linear", outputs=2),
    case("LinearAttention", X, X / 3, f(2, 3, 12), f(2, 4, 4, 3), -scales(2, 3, 4), f(2, 3, 4),
         q_num_heads=2, kv_num_heads=4, outputs=2),
    delta(6),
    delta(2, 3, per_key=[4], qk_l2_norm=1, beta_activation="sigmoid", scale=0.3),
    delta(6, starts=i32([0, 1, 6]), more=(f(4), f(4)), gate_activation="softplus"),
    delta(2, 3, more=(f(4), f(4)), gate_activation="sigmoid"),
    case("GatedDeltaNet", f(6, 28) / 2, None, None, None, -scales(6, 4), scales(6, 4),
         f(2, 4, 3, 4), outputs=2),
    *(experts("MoE", activation_type=name, k=2) for name in ("relu", "gelu", "silu", "identity")),
    experts("MoE", **SWIGLU, normalize_routing_weights=1, swiglu_limit=1.0, activation_beta=1.0),
    experts("QMoE", 4, **SWIGLU, activation_alpha=1.7),
    experts("QMoE", 8, 16, **SWIGLU, normalize_routing_weights=1),
    experts("QMoE", 4, 16, zeros=True, **SWIGLU),
    grouped(2, [5], 5, None, None, None, f(1, 1, 2, 5), f(4), past=3, scale=0.5),
    case("CDist", f(3, 4), f(5, 4), metric="euclidean"),
    case("Affine", X, alpha=2.0, beta=0.5, domain=""),
    case("ScaledTanh", X, alpha=2.0, beta=0.5, domain=""),
    case("ParametricSoftplus", X, alpha=2.0, beta=0.5, domain=""),
    case("ImageScaler", f(1, 2, 3, 3), scale=2.0, bias=[1.0, -1.0], domain=""),
]  # fmt: skip
OTHER_CASES = [
    case("DynamicQuantizeMatMul", X, s7(8, 5), scales(5), None, f(5)),
    case("DynamicQuantizeMatMul", X, u8(8, 5), scales(), u8()),
    case("MatMulIntegerToFloat", u8(2, 3, 8), u8(8, 5), scales(), scales(5), u8(), u8(5), f(5)),
    case("QAttention", u8(2, 3, 8), s7(8, 24), f(24), scales(), scales(24), MASK, u8(),
         num_heads=2),
    case("QEmbedLayerNormalization", IDS, MASK, u8(5, 8), u8(4, 8), u8(2, 8), u8(8), u8(8), MASK,
         *scales(5), *u8(5), outputs=2),
    lstm(1, (), None),
    lstm(1, (16,), None, direction="reverse", clip=1.0),
    lstm(2, (16,), None, direction="bidirectional"),
    lstm(2, (), i32([3, 3, 3]), direction="bidirectional"),
    case("QGemm", *q(4, 3), *q(5, 4), i32(range(5)) * 99, transA=1, transB=1, alpha=0.5),
    case("DequantizeLinear", *q(2, 3)),
    case("MatMulNBits", f(2, 3, 40), u8(5, 3, 8), scales(5, 3), K=40, N=5, block_size=16),
    case("MatMulNBits", f(3, 40), u8(5, 3, 8), scales(5, 3), u8(5, 2), None, f(5), K=40, N=5,
         block_size=16, constants=(1, 2, 3)),
    case("MatMulNBits", f(3, 32), u8(5, 2, 8), scales(5, 2), f(5, 2), i32(range(32)) % 2, K=32, N=5,
         block_size=16, constants=(1, 2)),
    case("MatMulNBits", f(3, 64), u8(5, 2, 32), scales(5, 2), u8(5, 2), K=64, N=5, block_size=32,
         bits=8, constants=(1, 2, 3)),
    case("MatMulNBits", f(3, 64), u8(5, 2, 8), scales(5, 2), K=64, N=5, block_size=32, bits=2),
    *(
        case("MatMulBnb4", f(3, 24), u8(60), scales(8), K=24, N=5, block_size=16, quant_type=kind)
        for kind in (0, 1)
    ),
    case("GatherBlockQuantized", u8(4, 24), i32([[3, -1], [0, 9]]), scales(4, 3), u8(4, 2),
         block_size=16),
    case("GatherBlockQuantized", u8(4, 32), IDS % 4, scales(4, 2), block_size=16, bits=8),
    case("GatherBlockQuantized", (s7(20, 6) // 8).astype(ml_dtypes.int4), IDS, scales(2, 6),
         (s7(2, 6) // 8).astype(ml_dtypes.int4), block_size=16, gather_axis=1, quantize_axis=0,
         constants=(0, 2, 3)),
    case("Tokenizer", TEXT, mark=1, mincharnum=1, pad_value="#", separators=[" ", "[;,]"]),
    case("Tokenizer", TEXT, mark=0, mincharnum=2, pad_value="", tokenexp=r"\w+"),
    case("Tokenizer", TEXT[0], mark=0, mincharnum=1, pad_value="#", separators=[""]),
    case("MurmurHash3", TEXT, seed=3),
    case("MurmurHash3", IDS - 2, positive=0),
]  # fmt: skip
REQUANTIZING_CASES = [
    case("QuantizeLinear", X, *OUT),
    case("QLinearAdd", *q(4, 1, 8), *q(5, 8), *OUT),
    case("QLinearMul", s7(9, 8), scales(), s7(), s7(8), scales(), s7(), OUT[0], s7()),
    case("QLinearSigmoid", *q(9, 8), np.float32(1 / 256), np.uint8(0)),
    case("QLinearLeakyRelu", *q(9, 8), *OUT, alpha=0.3),
    case("QLinearSoftmax", *q(4, 3, 8), np.float32(1 / 256), np.uint8(0), axis=1, opset_=13),
    case("QLinearSoftmax", *q(4, 3, 8), np.float32(1 / 256), np.uint8(0), axis=1, opset_=11),
    case("QLinearAveragePool", *q(2, 5, 5, 3), *OUT, kernel_shape=[3, 2], pads=[1] * 4,
         channels_last=1),
    case("QLinearGlobalAveragePool", *q(4, 9, 3, 3), *OUT),
    case("QLinearConcat", *OUT, *q(3, 8), *q(5, 8), axis=0),
    case("QLinearWhere", X > 0, *q(3, 8), *q(8), *OUT),
    case("QLinearConv", *q(1, 5, 5, 2), *q(3, 2, 2, 2), *OUT, channels_last=1),
    case("QGemm", *q(9, 4), s7(4, 5), scales(5), np.zeros(5, np.int8), i32(range(5)), *OUT),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), FLOAT_CASES + OTHER_CASES)
def test_operator_agrees_with_onnxruntime(op_type, inputs, attributes):
    model, feeds = microsoft_model(op_type, *inputs, **attributes)
    expected = run_onnxruntime(model, feeds, optimize=False)
    for ours, theirs in zip(run_reference(model, feeds), expected, strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), REQUANTIZING_CASES)
def test_levels_agree_with_onnxruntime_except_at_rounding_ties(op_type, inputs, attributes):
    model, feeds = microsoft_model(op_type, *inputs, **attributes)
    for attribute in model.graph.node[0].attribute:
        attribute.name = attribute.name.rstrip("_")
    (ours,), (theirs,) = run_reference(model, feeds), run_onnxruntime(model, feeds)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    errors = np.abs(ours.astype(int) - theirs)
    assert errors.max() <= 1
    assert errors.mean() < 0.03


@pytest.mark.parametrize(("op_type", "inputs", "attributes"), FLOAT_CASES)
def test_float64_precision_reaches_fused_operators(op_type, inputs, attributes):
    model, feeds = microsoft_model(op_type, *inputs, **attributes)
    wide = run_reference(model, feeds, precision="float64")[0]
    assert_same(wide, run_reference(model, feeds)[0].astype(np.float64))
    assert (wide != wide.astype(np.float32)).any()


def test_quantized_lstm_with_ragged_rows_agrees_to_a_level_of_its_state():
    # onnxruntime lets rows that have ended widen the range in which the others are quantised.
    op_type, inputs, attributes = lstm(2, (), i32([5, 2, 3]), direction="bidirectional").values
    model, feeds = microsoft_model(op_type, *inputs, **attributes)
    for ours, theirs in zip(
        run_reference(model, feeds), run_onnxruntime(model, feeds), strict=True
    ):
        assert_same(ours, theirs, atol=2 / 255)


def test_grouped_attention_normalises_each_head_before_it_rotates_it():
    op_type, (q, k, *rest), attributes = grouped(3, [3], 3, f(8, 8), f(8, 8), do_rotary=1).values

    def normalised(x, weight):
        heads = x.reshape(-1, 16)
        heads = heads / np.sqrt(np.square(heads).mean(1, keepdims=True) + 1e-6)
        return (heads * weight).reshape(x.shape)

    weights = f(16), f(16)
    fused = microsoft_model(op_type, q, k, *rest, *[None] * 5, *weights, **attributes)
    plain = microsoft_model(op_type, *map(normalised, (q, k), weights), *rest, **attributes)
    for ours, theirs in zip(run_reference(*fused), run_onnxruntime(*plain), strict=True):
        assert_same(ours, theirs)


def test_operators_that_only_gpus_run_equal_their_formulas():
    def run(op_type, *inputs, **attributes):
        return run_reference(*microsoft_model(op_type, *inputs, **attributes))[0]

    def gelu(op_type, x):
        return run_onnxruntime(*microsoft_model(op_type, x))[0]

    bias, w, image = f(8), f(8, 8), f(2, 3, 3, 8)
    assert_same(run("BiasAdd", X, bias, -X), np.broadcast_to(bias, X.shape))
    assert_same(run("GemmFastGelu", X, w, bias), gelu("FastGelu", X @ w + bias))
    values, gates = np.split(X + bias, 2, -1)
    assert_same(run("BiasSplitGelu", X, bias), values * gelu("Gelu", gates))
    assert_same(run("NhwcConv", image, w[:, None, None], bias), image @ w.T + bias)
    groups = image.reshape(2, 9, 2, 4)
    y = (groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)
    y = y.reshape(image.shape) * w[0] + bias
    assert_same(run("GroupNorm", image, w[0], bias, groups=2, activation=1), y / (1 + np.exp(-y)))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        case("Attention", X, f(8, 24), f(24), num_heads=2, do_rotary=1),
        case("Attention", X, f(8, 24), f(24), num_heads=2, invented=1),
        case("FusedGemm", f(3, 4), f(4, 5), activation="Invented"),
        grouped(4, [4], 4, qk_output=1),
    ],
)
def test_what_is_not_computed_is_refused(op_type, inputs, attributes):
    with pytest.raises(ix.Error, match=r"do_rotary|[iI]nvented|qk_output"):
        run_reference(*microsoft_model(op_type, *inputs, **attributes))


@pytest.mark.parametrize("block_size", [20, 32])
def test_blocks_of_another_size_than_stated_are_refused(block_size):
    inputs = f(2, 16), u8(4, 1, 8), scales(4, 1)
    model, feeds = microsoft_model("MatMulNBits", *inputs, K=16, N=4, block_size=block_size)
    with pytest.raises(Exception, match=r"block size|expected to have shape"):
        run_onnxruntime(model, feeds)
    with pytest.raises(ix.Error, match=r"weights of shape \(4, "):
        run_reference(model, feeds)
