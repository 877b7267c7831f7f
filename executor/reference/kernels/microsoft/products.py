"""Products and convolutions fused with transposes, sums and activations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from executor.reference.kernels.arguments import check_choice
from executor.reference.kernels.microsoft import activation as activations
from executor.reference.kernels.microsoft import microsoft_kernel, plus, standard
from executor.reference.kernels.numerics import computes_wide
from interchange.operators.microsoft import FUSED_ACTIVATIONS
from interchange.tensors import Array

_DROPPED = {
    "ParametricSoftplus": activations.parametric_softplus,
    "ScaledTanh": activations.scaled_tanh,
}


def _activated(y: Array, activation: str, **parameters: Any) -> Array:
    given = {name: value for name, value in parameters.items() if value is not None}
    if not activation:
        return y
    if activation in _DROPPED:
        return _DROPPED[activation](y, **given)
    check_choice("activation", activation, FUSED_ACTIVATIONS)
    if activation == "Clip":
        return np.asarray(y.clip(**given))
    return standard(activation, y, **given)


@microsoft_kernel("FusedConv")
@computes_wide
def fused_conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    addend: Array | None = None,
    *,
    activation: str,
    activation_params: Sequence[float],
    **geometry: Any,
) -> Array:
    names = FUSED_ACTIVATIONS.get(activation, ())
    if len(activation_params) > len(names):
        raise ValueError(f"{activation!r} takes {len(names)} activation_params")
    y = plus(standard("Conv", x, w, b, **geometry), addend)
    return _activated(y, activation, **dict(zip(names, activation_params, strict=False)))


@microsoft_kernel("NhwcConv")
def nhwc_conv(x: Array, w: Array, b: Array | None = None, **geometry: Any) -> Array:
    y = standard("Conv", np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1), b, **geometry)
    return np.moveaxis(y, 1, -1)


@microsoft_kernel("FusedGemm")
@computes_wide
def fused_gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    activation: str,
    activation_alpha: float | None,
    activation_beta: float | None,
    activation_gamma: float | None,
    **attributes: Any,
) -> Array:
    y = standard("Gemm", a, b, c, **attributes)
    return _activated(
        y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma
    )


@microsoft_kernel("FusedMatMul")
@microsoft_kernel("TransposeMatMul")
@computes_wide
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float,
    transA: int,
    transB: int,
    transBatchA: int,
    transBatchB: int,
) -> Array:
    y = standard("MatMul", _arranged(a, transBatchA, transA), _arranged(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


def _arranged(x: Array, rows_lead: int, transposed: int) -> Array:
    if x.ndim < 2:
        return x
    x = np.moveaxis(x, 0, -2) if rows_lead else x
    return x.mT if transposed else x


@microsoft_kernel("GemmFastGelu")
@computes_wide
def gemm_fast_gelu(x: Array, w: Array, bias: Array | None = None) -> Array:
    return activations.fast_gelu(standard("MatMul", x, w), bias)


@microsoft_kernel("CDist")
def pairwise_distances(a: Array, b: Array, *, metric: str) -> Array:
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(a, b, metric), a.dtype)  # type: ignore[call-overload]
