"""Operators, grouped by how they treat rounding and the values that pass through them."""


def _family(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Runtimes approximate these to within a few spacings at 1, however small the result.
APPROXIMATED = _family(
    "Acos Acosh Asin Asinh Atan Atanh BiasGelu Celu Cos Elu Erf FastGelu GRU Gelu LSTM Log "
    "LogSoftmax Mish QuickGelu RNN Selu Sigmoid Sin Sinh Softplus Swish Tanh"
)
# The error of a sum follows the size of its terms, not that of its result.
SUMMING = _family(
    "Attention AveragePool BatchNormalization Conv ConvTranspose CumSum DFT Einsum FusedConv "
    "FusedGemm FusedMatMul GRU Gemm GlobalAveragePool GridSample GroupNormalization "
    "InstanceNormalization LSTM LayerNormalization MatMul MultiHeadAttention RNN ReduceMean "
    "ReduceSum Resize STFT SkipLayerNormalization"
)
# Each element of the result is one of the first input's, at most in another type.
REARRANGING = _family(
    "Cast CastLike Expand Flatten Gather Identity Pad Reshape ReverseSequence Slice Split Squeeze "
    "Tile Transpose Unsqueeze"
)
# These move or choose values, and round none.
EXACT = (REARRANGING - {"Cast", "CastLike"}) | _family(
    "Abs Concat Constant ConstantOfShape Dropout GatherElements GatherND If Loop Max MaxPool Min "
    "Neg ReduceMax ReduceMin Relu Scan TopK Where"
)
# These order their inputs, and the specification does not say where NaN stands.
ORDERING = _family(
    "ArgMax ArgMin Clip GlobalMaxPool Hardmax Max MaxPool Min ReduceMax ReduceMin Relu Sign TopK"
)
