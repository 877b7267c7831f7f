"""The operators that onnxruntime adds, which its optimisers and quantisers write."""

from functools import partial

from interchange.operators.traits import MICROSOFT, Into, State, describe

_describe = partial(describe, domain=MICROSOFT)
_summing = partial(_describe, accumulates=True)
_product = partial(_summing, contracts=True)
_requantizing = partial(_describe, quantizes=True)

FUSED_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Clip": ("min", "max"),
    "Selu": ("alpha", "gamma"),
}
"""What may follow a fused product, with the names of its parameters in order."""

# It keeps these in the default domain.
describe("Affine", elementwise=True, defaults={"alpha": 1.0, "beta": 0.0})
describe("ImageScaler", elementwise=True, defaults={"scale": 1.0, "bias": ()})
describe("ParametricSoftplus ScaledTanh", elementwise=True, approximated=True)
_RMS = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
describe("SimplifiedLayerNormalization", accumulates=True, defaults=_RMS)

# The attributes that an operator passes on to a standard one have that one's defaults.
_GEMM = {"alpha": 1.0, "transA": 0, "transB": 0}
_LAYOUT = {"channels_last": 0}
_EPSILON = {"epsilon": 1e-12}
_SCORES = {"scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
_PROJECTED = _SCORES | {"qkv_hidden_sizes": (), "do_rotary": 0, "past_present_share_buffer": 0}
_ROTARY = {"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0, "scale": 1.0}
_GROUPED = {
    "scale": 0.0,
    "softcap": 0.0,
    "local_window_size": -1,
    "smooth_softmax": -1,
    "causal": 1,
    "do_rotary": 0,
    "rotary_interleaved": 0,
    "qk_output": 0,
    "qk_norm_epsilon": 1e-6,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
    "sliding_window_cache": 0,
}
_DELTA = {"scale": 0.0, "update_rule": "gated_delta"}
_GATES = {
    "beta_activation": "none",
    "gate_activation": "none",
    "gate_lower_bound": -5.0,
    "qk_l2_norm": 0,
}
_CAUSAL_CONVOLUTION = {
    **dict.fromkeys(("channels_last", "input_channel_offset", "input_channels"), 0),
    **dict.fromkeys(("state_length", "state_update_capacity", "state_window"), 0),
    "activation": "none",
    "dilation": 1,
    "ndim": 1,
    "state_channels_last": -1,
}
_EXPERTS = {
    "k": 1,
    "normalize_routing_weights": 0,
    "activation_type": "relu",
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "swiglu_fusion": 0,
}

_describe("BiasGelu FastGelu Gelu", elementwise=True, approximated=True)
_describe("QuickGelu", elementwise=True, approximated=True, defaults={"alpha": 1.702})
_describe("BiasAdd", elementwise=True)
_describe("BiasSplitGelu", approximated=True)
_product("FusedConv", defaults={"activation": "", "activation_params": ()})
_product("FusedGemm", defaults={"activation": ""})
_product("FusedMatMul TransposeMatMul", defaults=_GEMM | {"transBatchA": 0, "transBatchB": 0})
_product("NhwcConv")
_product("GemmFastGelu", approximated=True)
_summing("CDist", defaults={"metric": "sqeuclidean"})
_summing("GroupNorm", defaults={"channels_last": 1, "epsilon": 1e-5})
_summing("SkipLayerNormalization SkipSimplifiedLayerNormalization", defaults=_EPSILON)
_describe("MurmurHash3", elementwise=True, defaults={"positive": 1, "seed": 0})
_describe("Tokenizer")

_EMBEDDINGS = {0: Into(2, 0), 1: Into(4, 0)}
_embedding = partial(_summing, indices=_EMBEDDINGS, masks=[7], defaults=_EPSILON)
_embedding("EmbedLayerNormalization", indices=_EMBEDDINGS | {8: Into(3, 0)})
_embedding("QEmbedLayerNormalization", quantized_inputs=range(2, 7), settings=range(8, 13))
_summing("Attention", attends=True, masks=[3], defaults=_PROJECTED)
_summing("MultiHeadAttention", attends=True, masks=[4], defaults=_SCORES)
_summing(
    "GroupQueryAttention",
    attends=True,
    in_place={3: 1, 4: 2},
    settings=[7, 8],
    indices={9: Into(7, 0)},
    defaults=_GROUPED,
)
_describe("RotaryEmbedding", settings=[2, 3], indices={1: Into(2, 0)}, defaults=_ROTARY)
_describe(
    "MRotaryEmbedding",
    settings=[2, 3],
    indices={1: Into(2, 0)},
    defaults=_ROTARY | {"mrope_layout": 0},
)
_summing("LinearAttention", attends=True, defaults=_DELTA)
_summing("GatedDeltaNet", approximated=True, defaults=_DELTA | _GATES)
_summing("GatedRMSNorm", approximated=True, defaults={"activation": "silu", "epsilon": 1e-5})
_product("CausalConvWithState", convolves=True, approximated=True, defaults=_CAUSAL_CONVOLUTION)
_product("MoE", approximated=True, defaults=_EXPERTS)
_product(
    "QMoE",
    approximated=True,
    quantized_inputs=[2, 5, 8],
    settings=[3, 6, 9],
    defaults=_EXPERTS | {"expert_weight_bits": 4, "quant_type": "int"},
)

_product("MatMulBnb4", quantized_inputs=[1], settings=[2], defaults={"transB": 1})
_product("MatMulNBits", quantized_inputs=[1], settings=[2, 3], defaults={"bits": 4})
_describe(
    "GatherBlockQuantized",
    quantized_inputs=[0],
    settings=[2],
    indices={1: Into(0, "gather_axis")},
    defaults={"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
)
_product("DynamicQuantizeMatMul", dynamic_scale=True, quantized_inputs=[1], settings=[2])
_product("MatMulIntegerToFloat", quantized_inputs=[0, 1], settings=[2, 3])
_summing(
    "QAttention",
    attends=True,
    quantized_inputs=[0, 1],
    settings=[3, 4],
    masks=[5],
    defaults=_PROJECTED,
)
_product(
    "DynamicQuantizeLSTM",
    approximated=True,
    dynamic_scale=True,
    quantized_inputs=[1, 2],
    settings=[8, 10],
    lengths=[4],
    states=(State("h", 5, 1), State("c", 6, 2)),
    defaults={"direction": "forward"},
)

_describe("DequantizeLinear", quantized_inputs=[0], settings=[1], defaults={"axis": 1})
_requantizing("QuantizeLinear", settings=[1], defaults={"axis": 1})
_requantizing("QLinearAdd QLinearMul", quantized_inputs=[0, 3], settings=[1, 4, 6])
_unary = partial(_requantizing, quantized_inputs=[0], settings=[1, 3])
_unary("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax")
_unary("QLinearAveragePool QLinearGlobalAveragePool", defaults=_LAYOUT)
_requantizing("QLinearWhere", quantized_inputs=[1, 4], settings=[2, 5, 7])
_requantizing("QLinearConcat", quantized_inputs=range(2, 2**31, 3), settings=range(0, 2**31, 3))
_integer_product = partial(_product, quantizes=True, quantized_inputs=[0, 3])
_integer_product("QLinearConv", settings=[1, 4, 6], defaults=_LAYOUT)
_integer_product("QGemm", settings=[1, 4, 7], defaults=_GEMM)
