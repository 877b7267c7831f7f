"""The operators that onnxruntime adds, which its optimisers and quantisers write."""

from functools import partial

from interchange.operators.traits import Into, State, describe

_describe = partial(describe, domain="com.microsoft")
_product = partial(_describe, contracts=True, accumulates=True)
_requantizing = partial(_describe, quantizes=True)

# It keeps these in the default domain.
describe("Affine ImageScaler", elementwise=True)
describe("ParametricSoftplus ScaledTanh", elementwise=True, approximated=True)
describe("SimplifiedLayerNormalization", accumulates=True)

_describe("BiasGelu FastGelu Gelu QuickGelu", elementwise=True, approximated=True)
_describe("BiasAdd", elementwise=True)
_describe("BiasSplitGelu", approximated=True)
_product("FusedConv FusedGemm FusedMatMul NhwcConv TransposeMatMul")
_product("GemmFastGelu", approximated=True)
_describe("CDist GroupNorm", accumulates=True)
_describe("SkipLayerNormalization SkipSimplifiedLayerNormalization", accumulates=True)
_describe("MurmurHash3 Tokenizer")

_EMBEDDINGS = {0: Into(2, 0), 1: Into(4, 0)}
_describe("EmbedLayerNormalization", accumulates=True, indices=_EMBEDDINGS, masks=[7])
_describe("QEmbedLayerNormalization", accumulates=True, indices=_EMBEDDINGS, masks=[7])
_describe("Attention", accumulates=True, masks=[3])
_describe("MultiHeadAttention", accumulates=True, masks=[4])
_describe("GroupQueryAttention", accumulates=True, settings=[7, 8])
_describe("RotaryEmbedding", settings=[2, 3], indices={1: Into(2, 0)})

_product("MatMulBnb4 MatMulNBits", quantized_inputs=[1], settings=[2, 3])
_describe("GatherBlockQuantized", settings=[2], indices={1: Into(0, "gather_axis")})
_product("DynamicQuantizeMatMul", dynamic_scale=True, quantized_inputs=[1], settings=[2])
_product("MatMulIntegerToFloat", dynamic_scale=True, quantized_inputs=[0, 1], settings=[2, 3])
_describe("QAttention", accumulates=True, quantized_inputs=[0, 1], settings=[3, 4], masks=[5])
_product(
    "DynamicQuantizeLSTM",
    approximated=True,
    dynamic_scale=True,
    quantized_inputs=[1, 2],
    settings=[8, 10],
    lengths=[4],
    states=(State("h", 5, 1), State("c", 6, 2)),
)

_describe("DequantizeLinear", quantized_inputs=[0], settings=[1])
_requantizing("QuantizeLinear", settings=[1])
_requantizing("QLinearAdd QLinearMul", quantized_inputs=[0, 3], settings=[1, 4, 6])
_requantizing("QLinearLeakyRelu QLinearSigmoid", quantized_inputs=[0], settings=[1, 3])
_requantizing("QLinearAveragePool QLinearGlobalAveragePool", quantized_inputs=[0], settings=[1, 3])
_requantizing("QLinearSoftmax", quantized_inputs=[0], settings=[1, 3])
_requantizing("QLinearWhere", quantized_inputs=[1, 4], settings=[2, 5, 7])
_requantizing("QLinearConcat", quantized_inputs=range(2, 2**31, 3), settings=range(0, 2**31, 3))
_product("QLinearConv", quantizes=True, quantized_inputs=[0, 3], settings=[1, 4, 6])
_product("QGemm", quantizes=True, quantized_inputs=[0, 3], settings=[1, 4, 7])
