"""Operators on quantised activations: dequantise, compute in floats, and quantise again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from executor.reference.kernels.microsoft import microsoft_kernel, plus, standard
from executor.reference.kernels.microsoft.dynamic_quantization import integer_product
from executor.reference.kernels.microsoft.normalization import embed_layer_normalization
from interchange.tensors import Array, DType


@microsoft_kernel("DequantizeLinear")
def dequantized(x: Array, scale: Array, zero_point: Array | None = None, *, axis: int = 1) -> Array:
    return standard("DequantizeLinear", x, scale, zero_point, axis=axis)


@microsoft_kernel("QuantizeLinear")
def quantize(x: Array, scale: Array, zero_point: Array | None = None, *, axis: int = 1) -> Array:
    return standard("QuantizeLinear", x, scale, zero_point, axis=axis)


def _requantized(y: Array, scale: Array, zero_point: Array | None, dtype: DType) -> Array:
    return quantize(y, scale, np.zeros(scale.shape, dtype) if zero_point is None else zero_point)


def _unary(op_type: str) -> Callable[..., Array]:
    def compute(
        x: Array,
        x_scale: Array,
        x_zero_point: Array | None,
        y_scale: Array,
        y_zero_point: Array | None = None,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Array:
        real = dequantized(x, x_scale, x_zero_point)
        y = standard(op_type, np.moveaxis(real, -1, 1) if channels_last else real, **attributes)
        y = np.moveaxis(y, 1, -1) if channels_last else y
        return _requantized(y, y_scale, y_zero_point, x.dtype)

    return compute


def _binary(op_type: str) -> Callable[..., Array]:
    def compute(
        a: Array,
        a_scale: Array,
        a_zero_point: Array | None,
        b: Array,
        b_scale: Array,
        b_zero_point: Array | None,
        y_scale: Array,
        y_zero_point: Array | None = None,
    ) -> Array:
        operands = dequantized(a, a_scale, a_zero_point), dequantized(b, b_scale, b_zero_point)
        return _requantized(standard(op_type, *operands), y_scale, y_zero_point, a.dtype)

    return compute


for _op_type in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"):
    microsoft_kernel(f"QLinear{_op_type}")(_unary(_op_type))
for _op_type in ("Add", "Mul"):
    microsoft_kernel(f"QLinear{_op_type}")(_binary(_op_type))


@microsoft_kernel("QLinearSoftmax")
def qlinear_softmax(*inputs: Array | None, opset: int, axis: int = -1) -> Array:
    return _unary("Softmax")(*inputs, opset=opset, axis=axis)


@microsoft_kernel("QLinearConcat")
def qlinear_concat(y_scale: Array, y_zero_point: Array, *triples: Array, axis: int) -> Array:
    parts = (dequantized(*triples[first : first + 3]) for first in range(0, len(triples), 3))
    return quantize(standard("Concat", *parts, axis=axis), y_scale, y_zero_point)


@microsoft_kernel("QLinearWhere")
def qlinear_where(condition: Array, *inputs: Array) -> Array:
    y = standard("Where", condition, dequantized(*inputs[:3]), dequantized(*inputs[3:6]))
    return quantize(y, *inputs[6:])


@microsoft_kernel("QLinearConv")
def qlinear_conv(x: Array, *inputs: Array, channels_last: int, **geometry: Any) -> Array:
    channel_axis = -1 if channels_last else 1
    y = standard("QLinearConv", np.moveaxis(x, channel_axis, 1), *inputs, **geometry)
    return np.moveaxis(y, 1, channel_axis)


@microsoft_kernel("QGemm")
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero_point: Array | None = None,
    *,
    alpha: float,
    transA: int,
    transB: int,
) -> Array:
    sums = integer_product(a.T if transA else a, b.T if transB else b, a_zero_point, b_zero_point)
    y = plus(sums, c).astype(a_scale.dtype) * (alpha * a_scale * b_scale)
    return y if y_scale is None else _requantized(y, y_scale, y_zero_point, a.dtype)


@microsoft_kernel("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    input_ids: Array, segment_ids: Array | None, *inputs: Any, epsilon: float
) -> tuple[Array, Array]:
    tables, mask, scales, zero_points = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
    real: list[Any] = [
        None if table is None else dequantized(table, scale, zero_point)
        for table, scale, zero_point in zip(tables, scales, zero_points, strict=True)
    ]
    return embed_layer_normalization(input_ids, segment_ids, *[*real, mask], epsilon=epsilon)[:2]
