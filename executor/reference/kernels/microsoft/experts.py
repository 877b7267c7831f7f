"""Mixtures of experts: each token goes through the few perceptrons that a router picks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from executor.reference.kernels.activation import sigmoid
from executor.reference.kernels.arguments import check_choice
from executor.reference.kernels.microsoft import microsoft_kernel, refuse, refuse_changed, standard
from executor.reference.kernels.numerics import computes_wide
from interchange.operators.blocks import unpacked
from interchange.tensors import Array

Layer = Callable[[Array, int], Array]
"""Takes tokens, and the number of the expert."""


def _layer(weights: Callable[[int], Array], bias: Array | None) -> Layer:
    return lambda x, n: standard("MatMul", x, weights(n).T) + (0 if bias is None else bias[n])


def _activate(
    x: Array,
    *,
    activation_type: str,
    activation_alpha: float,
    activation_beta: float,
    swiglu_fusion: int,
    swiglu_limit: float = np.inf,
) -> Array:
    check_choice("activation_type", activation_type, ("relu", "gelu", "silu", "swiglu", "identity"))
    match activation_type:
        case "relu":
            return np.maximum(x, 0)
        case "gelu":
            return standard("Gelu", x, approximate="tanh")
        case "silu":
            return np.asarray(x * sigmoid(x))
        case "swiglu":
            check_choice("swiglu_fusion", swiglu_fusion, (1, 2))
            gate, up = (x[:, ::2], x[:, 1::2]) if swiglu_fusion == 1 else np.split(x, 2, axis=1)
            gate, up = gate.clip(max=swiglu_limit), up.clip(-swiglu_limit, swiglu_limit)
            return np.asarray(gate * sigmoid(activation_alpha * gate) * (up + activation_beta))
    return x


def _mix(
    x: Array,
    scores: Array,
    shares: Array,
    first: Layer,
    second: Layer,
    *,
    k: int,
    normalize_routing_weights: int,
    use_sparse_mixer: int = 0,
    swiglu_limit_after_activation: int = 0,
    **activation: Any,
) -> Array:
    refuse(
        use_sparse_mixer=use_sparse_mixer,
        swiglu_limit_after_activation=swiglu_limit_after_activation,
    )
    tokens = x.reshape(len(scores), x.shape[-1])
    picked = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    shares = np.take_along_axis(shares, picked, axis=1)
    if normalize_routing_weights:
        shares = shares / shares.sum(axis=1, keepdims=True)
    y = np.zeros_like(tokens)
    for expert in np.unique(picked):
        rows, places = np.nonzero(picked == expert)
        hidden = _activate(first(tokens[rows], expert), **activation)
        y[rows] += shares[rows, places, None] * second(hidden, expert)
    return y.reshape(x.shape)


@microsoft_kernel("MoE")
@computes_wide
def mixture_of_experts(
    x: Array,
    scores: Array,
    weights1: Array,
    bias1: Array | None,
    weights2: Array,
    bias2: Array | None = None,
    *third: Array | None,
    **attributes: Any,
) -> Array:
    refuse(fc3_experts_weights=any(each is not None for each in third))
    first, second = _layer(weights1.__getitem__, bias1), _layer(weights2.__getitem__, bias2)
    return _mix(x, scores, standard("Softmax", scores), first, second, **attributes)


@microsoft_kernel("QMoE")
@computes_wide
def quantized_mixture_of_experts(
    x: Array,
    scores: Array,
    *rest: Any,
    expert_weight_bits: int,
    quant_type: str,
    block_size: int = 0,
    accuracy_level: int = 0,  # permits less accuracy, which the reference has no use for
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Array:
    refuse_changed("QMoE", {"quant_type": quant_type})
    check_choice("expert_weight_bits", expert_weight_bits, (2, 4, 8))
    rest = (*rest, *[None] * 13)
    refuse(fc3_experts_weights=rest[6], weights_prepacked=weights_prepacked > 0)

    def layer(packed: Array, scales: Array, bias: Array | None, zeros: Array | None) -> Layer:
        def weights(n: int) -> Array:
            levels = unpacked(packed[n], expert_weight_bits).astype(x.dtype)
            blocks = levels.reshape(len(levels), -1, block_size or levels.shape[1])
            middle: Any = 2 ** (expert_weight_bits - 1)
            if zeros is not None:
                own = unpacked(zeros[n], expert_weight_bits)[..., : scales.shape[-1]]
                middle = own.reshape(len(levels), -1, 1)
            real = (blocks - middle) * scales[n].reshape(len(levels), -1, 1)
            return np.asarray(real.reshape(levels.shape))

        return _layer(weights, bias)

    shares = rest[12]
    if shares is None:  # The softmax is over the picked experts alone.
        shares, attributes["normalize_routing_weights"] = standard("Softmax", scores), 1
    layers = layer(*rest[:3], rest[9]), layer(*rest[3:6], rest[10])  # type: ignore[call-arg]
    return _mix(x, scores, shares, *layers, **attributes)
