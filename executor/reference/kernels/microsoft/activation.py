"""The Gelu family, and the experimental operators that onnx dropped but old files still hold."""

from collections.abc import Sequence

import numpy as np

from executor.reference.kernels.arguments import per_channel
from executor.reference.kernels.microsoft import microsoft_kernel, plus, standard
from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.tensors import Array


@microsoft_kernel("Gelu")
@microsoft_kernel("BiasGelu")
@computes_wide
def gelu(x: Array, bias: Array | None = None) -> Array:
    return standard("Gelu", plus(x, bias))


@microsoft_kernel("FastGelu")
@computes_wide
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return standard("Gelu", plus(x, bias), approximate="tanh")


@microsoft_kernel("QuickGelu")
def quick_gelu(x: Array, *, alpha: float) -> Array:
    return standard("Swish", x, opset=24, alpha=alpha)


@microsoft_kernel("BiasSplitGelu")
@computes_wide
def bias_split_gelu(x: Array, bias: Array) -> Array:
    values, gates = np.split(x + bias, 2, axis=-1)
    return np.asarray(values * gelu(gates))


@microsoft_kernel("BiasAdd")
@computes_wide
def bias_add(x: Array, bias: Array, skip: Array) -> Array:
    return np.asarray(x + bias + skip)


@kernel("Affine")
@computes_wide
def affine(x: Array, *, alpha: float, beta: float) -> Array:
    return alpha * x + beta


@kernel("ScaledTanh")
@computes_wide
def scaled_tanh(x: Array, *, alpha: float, beta: float) -> Array:
    return np.asarray(alpha * np.tanh(beta * x))


@kernel("ParametricSoftplus")
@computes_wide
def parametric_softplus(x: Array, *, alpha: float, beta: float) -> Array:
    return np.asarray(alpha * np.logaddexp(beta * x, 0))


@kernel("ImageScaler")
@computes_wide
def image_scaler(x: Array, *, bias: Sequence[float], scale: float) -> Array:
    return plus(scale * x, per_channel(np.array(bias, x.dtype), x) if bias else None)
