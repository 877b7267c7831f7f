"""The operators of the default domain and of onnx's previews, by family."""

from functools import partial

from interchange.operators.traits import EVERY, Domain, Into, State, describe

POSITIVE, NONZERO, UNIT = Domain.POSITIVE, Domain.NONZERO, Domain.UNIT
_unary = partial(describe, elementwise=True)
_binary = partial(describe, elementwise=True, broadcasts=True)
_product = partial(describe, contracts=True, accumulates=True)
_reduction = partial(describe, reduces=True)
_recurrent = partial(_product, approximated=True, lengths=[4])

# Elementwise
_unary("Abs Neg", exact=True, allocates=True)
_unary("BitwiseNot Ceil Expm1 Floor IsInf IsNaN Log1p Round")
_unary("Cosh Exp Tan", allocates=True)
_unary("Asinh Atan Cos Sin Sinh", approximated=True)
_unary("Acos Asin Atanh", approximated=True, has_poles=True, domains={0: UNIT})
_unary("Acosh", approximated=True, has_poles=True)
_unary("Log", approximated=True, allocates=True, has_poles=True, domains={0: POSITIVE})
_unary("Sqrt", allocates=True, has_poles=True, domains={0: POSITIVE})
_unary("Reciprocal", has_poles=True, domains={0: NONZERO})
_unary("Sign", orders=True)
_unary("Clip", orders=True, allocates=True, settings=[1, 2])
_unary("Not", logical=True)
_binary("Add Mul Sum", commutative=True, allocates=True)
_binary("BitwiseAnd BitwiseOr BitwiseXor Mean", commutative=True)
_binary("BitShift StringConcat")
_binary("Mod", domains={1: NONZERO})
_binary("Sub", allocates=True)
_binary("Div", allocates=True, has_poles=True, domains={1: NONZERO})
_binary("Pow", has_poles=True, settings=[1])
_binary("Max Min", commutative=True, chooses=EVERY, orders=True)
_binary("And Or Xor", commutative=True, logical=True)
_binary("Equal", commutative=True, compares=True)
_binary("Greater GreaterOrEqual Less LessOrEqual", compares=True)
_binary("Where", chooses=[1, 2], allocates=True)

# Activations
_unary("Celu Elu Erf Gelu Mish Selu Softplus", approximated=True, allocates=True)
_unary("Swish", approximated=True)
_unary("Sigmoid", approximated=True, allocates=True, saturates_at=(0, 1))
_unary("Tanh", approximated=True, allocates=True, saturates_at=(-1, 1))
_unary("HardSigmoid", saturates_at=(0, 1))
_unary("HardSwish LeakyRelu PRelu Shrink Softsign ThresholdedRelu", allocates=True)
_unary("Relu", exact=True, allocates=True, orders=True)
_unary("GeGLU SwiGLU", approximated=True)
describe("Softmax", allocates=True, saturates_at=(0, 1))
describe("LogSoftmax", approximated=True)
describe("Hardmax", orders=True)

# Conversion and creation
_unary("Cast", moves=[0], converts=True)
_unary("CastLike", moves=[0], converts=True, unread=[1])
describe("BitCast Pack Unpack")
describe("Constant", exact=True)
describe("ConstantOfShape", exact=True, sizes=[0])
describe("Range", settings=[0, 1, 2], sizes=[1], sized_by_floats=True)
describe("EyeLike", unread=[0])
describe("Size", unread=[0], measures=True)
describe("Shape", unread=[0], measures=True, allocates=True)
describe("OneHot", settings=[1, 2], sized_by_floats=True)

# Shapes, slices and indices
_unary("Identity", moves=[0], is_view=True)
describe("DepthToSpace Flatten SpaceToDepth Squeeze Transpose Unsqueeze", moves=[0], is_view=True)
describe("Reshape", moves=[0], is_view=True, sizes=[1])
describe("Expand Tile", moves=[0], sizes=[1])
describe("Slice Split", moves=[0])
describe("Concat", moves=EVERY)
describe("Pad", moves=[0, 2], settings=[2])
describe("CenterCropPad Compress NonZero TensorScatter Trilu Unique", exact=True)
describe("ReverseSequence", moves=[0], lengths=[1])
describe("Gather GatherElements", moves=[0], indices={1: Into(0)})
describe("GatherND", moves=[0], indices={1: Into(0, None)})
describe("Scatter ScatterElements", indices={1: Into(0)})
describe("ScatterND", indices={1: Into(0, None)})
describe("TopK", chooses=[0], orders=True, sizes=[1])

# Reductions and pools
_reduction("ReduceL1 ReduceL2 ReduceMean ReduceSum ReduceSumSquare", accumulates=True)
_reduction("ReduceLogSum ReduceLogSumExp", accumulates=True, approximated=True)
_reduction("ReduceMax ReduceMin", chooses=[0], orders=True)
_reduction("ReduceProd")
describe("ArgMax ArgMin", orders=True)
describe("CumSum LogCumSumExp", accumulates=True)
describe("CumProd")
describe("AveragePool GlobalAveragePool GlobalLpPool LpPool", accumulates=True)
describe("GlobalMaxPool MaxPool", chooses=[0], orders=True)
describe("MaxUnpool")

# Products, normalisations and losses
_product("Conv ConvTranspose", convolves=True, allocates=True)
_product("CausalConvWithState DeformConv", convolves=True)
_product("Gemm MatMul", allocates=True)
_product("Einsum GroupedMatMul")
describe("Col2Im Det")
_recurrent("GRU RNN", states=(State("h", 5, 1),))
_recurrent("LSTM", states=(State("h", 5, 1), State("c", 6, 2)))
describe("Attention", accumulates=True, attends=True, masks=[3], lengths=[6])
describe("LinearAttention", accumulates=True, attends=True)
describe("RotaryEmbedding", settings=[1, 2], indices={3: Into(1, 0)})
describe(
    "BatchNormalization",
    accumulates=True,
    allocates=True,
    settings=[3, 4],
    running_statistics=[3, 4],
    domains={4: POSITIVE},
)
describe("InstanceNormalization LayerNormalization", accumulates=True, allocates=True)
describe("GroupNormalization", accumulates=True)
describe("LRN LpNormalization MeanVarianceNormalization RMSNormalization", accumulates=True)
describe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", settings=[2], indices={1: Into(0, 1)})

# Signals and pictures
describe("GridSample", accumulates=True)
describe("DFT", accumulates=True, cancels=True)
describe("STFT", accumulates=True, cancels=True, settings=[2])
describe("Resize", accumulates=True, settings=[1, 2], sizes=[3], sized_by_floats=True)
describe("Upsample", accumulates=True, settings=[1])
describe("MaxRoiPool RoiAlign", settings=[1])
describe("AffineGrid BlackmanWindow HammingWindow HannWindow MelWeightMatrix")
describe("ImageDecoder NonMaxSuppression")

# Quantisation
describe("QuantizeLinear", quantizes=True, settings=[1], domains={1: NONZERO})
describe("DynamicQuantizeLinear", quantizes=True, dynamic_scale=True)
describe("DequantizeLinear", quantized_inputs=[0], settings=[1])
describe("DequantizePacked")
_product("ConvInteger MatMulInteger", quantized_inputs=[0, 1])
_product("QLinearConv QLinearMatMul", quantizes=True, quantized_inputs=[0, 3], settings=[1, 4, 6])

# Random draws
describe("Bernoulli", random=True, domains={0: Domain.PROBABILITY})
describe("Multinomial RandomNormal RandomUniform", random=True)
describe("RandomNormalLike RandomUniformLike", random=True, unread=[0])
_unary("Dropout", exact=True, settings=[1], random_if=2)

# Control flow, containers and text
describe("If Scan", control_flow=True)
describe("Loop", control_flow=True, sizes=[0])
describe("ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase")
describe("SequenceInsert SequenceLength SequenceMap SplitToSequence")
describe("Optional OptionalGetElement OptionalHasElement")
describe("RegexFullMatch StringNormalizer StringSplit TfIdfVectorizer")

describe("FlexAttention", domain="ai.onnx.preview", accumulates=True)
describe("Adagrad Adam Gradient Momentum", domain="ai.onnx.preview.training")
