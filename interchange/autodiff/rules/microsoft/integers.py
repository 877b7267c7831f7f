"""Operators on quantised activations, without their rounding. See `rules.quantization`."""

from typing import Any

from interchange.autodiff.dtypes import SINGLE, converted
from interchange.autodiff.registry import Gradients
from interchange.autodiff.rules import quantization
from interchange.autodiff.rules.microsoft import fused, plus, unrounded
from interchange.autodiff.rules.microsoft.attention import attend_projected
from interchange.autodiff.rules.microsoft.layers import (
    channels_back,
    channels_first,
    embed_layer_normalization,
)
from interchange.builder import op
from interchange.builder.calls import apply
from interchange.builder.expression import Call
from interchange.builder.sizes import as_shape, reshape_like, size_of
from interchange.builder.value import Value

fused("DequantizeLinear")(quantization.dequantize_linear)
unrounded("QuantizeLinear")(quantization.quantize_linear)


@unrounded("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, scale: Value, zero: Value | None = None, bias: Value | None = None
) -> Value:
    return plus(quantization.matmul_integer(a, b, None, zero) * scale, bias)


@unrounded("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = converted(quantization.matmul_integer(a, b, a_zero, b_zero), b_scale.dtype)
    return plus(sums * (a_scale * b_scale), bias)


@unrounded("QAttention")
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    *,
    call: Call,
    **attributes: Any,
) -> Gradients:
    y = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_projected(y, mask, past, call=call, **attributes)


@fused("QEmbedLayerNormalization")
def quantized_embedding(
    ids: Value, segment_ids: Value | None, *inputs: Any, epsilon: float
) -> Gradients:
    tables: list[Any] = [
        None if table is None else _real(table, scale, zero)
        for table, scale, zero in zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    ]
    return embed_layer_normalization(ids, segment_ids, *tables, epsilon=epsilon, mask_index_type=0)


@unrounded("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(x: Value, *inputs: Any, **attributes: Any) -> Gradients:
    def weights(levels: Value, *ranges: Value) -> Value:
        """They are stored transposed, with a scale for each direction or each of its columns."""
        scale, zero = (op.reshape(part, as_shape([size_of(levels, 0), 1, -1])) for part in ranges)
        return op.transpose(_real(levels, scale, zero), perm=[0, 2, 1])

    w, r = weights(inputs[0], *inputs[7:9]), weights(inputs[1], *inputs[9:])
    return apply("LSTM", [x, w, r, *inputs[2:7]], attributes, 3)


def _real(levels: Value, scale: Value, zero: Value | None = None) -> Value:
    levels = converted(levels, SINGLE)
    centered = levels if zero is None else levels - converted(zero, SINGLE)
    return centered * converted(scale, SINGLE)


def _levels(call: Call, y: Value, scale: Value, zero: Value | None = None) -> Value:
    return quantization.quantize_linear(y, scale, zero, axis=1, block_size=0, call=call)


@unrounded("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid")
def qlinear_unary(*inputs: Any, channels_last: int = 0, call: Call, **attributes: Any) -> Value:
    x = channels_first(_real(*inputs[:3]), channels_last)
    (y,) = apply(call.op_type.removeprefix("QLinear"), [x], attributes)
    return _levels(call, channels_back(y, channels_last), *inputs[3:])


@unrounded("QLinearSoftmax")
def qlinear_softmax(*inputs: Any, opset: int, axis: int = -1, call: Call) -> Value:
    x = _real(*inputs[:3])
    if opset < 13:  # All the axes from `axis` on counted as one.
        return _levels(call, reshape_like(op.softmax(op.flatten(x, axis=axis)), x), *inputs[3:])
    return _levels(call, op.softmax(x, axis=axis), *inputs[3:])


@unrounded("QLinearAdd", "QLinearMul")
def qlinear_binary(*inputs: Any, call: Call) -> Value:
    (y,) = apply(
        call.op_type.removeprefix("QLinear"), [_real(*inputs[:3]), _real(*inputs[3:6])], {}
    )
    return _levels(call, y, *inputs[6:])


@unrounded("QLinearConcat")
def qlinear_concat(scale: Value, zero: Value, *triples: Value, axis: int, call: Call) -> Value:
    parts = (_real(*triples[first : first + 3]) for first in range(0, len(triples), 3))
    return _levels(call, op.concat(*parts, axis=axis), scale, zero)


@unrounded("QLinearWhere")
def qlinear_where(condition: Value, *inputs: Value, call: Call) -> Value:
    return _levels(call, op.where(condition, _real(*inputs[:3]), _real(*inputs[3:6])), *inputs[6:])


@unrounded("QLinearConv")
def qlinear_conv(x: Value, *inputs: Value, channels_last: int, **window: Any) -> Value:
    y = quantization.qlinear_conv(channels_first(x, channels_last), *inputs, **window)
    return channels_back(y, channels_last)


@unrounded("QGemm")
def qgemm(*inputs: Any, alpha: float, transA: int, transB: int, call: Call) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero = inputs[:6]
    c = inputs[6] if len(inputs) > 6 else None
    a, b = op.transpose(a) if transA else a, op.transpose(b) if transB else b
    sums = quantization.matmul_integer(a, b, a_zero, b_zero)
    y = (sums if c is None else sums + converted(c, SINGLE)) * (a_scale * b_scale * alpha)
    return _levels(call, y, *inputs[7:]) if inputs[7:] else y
