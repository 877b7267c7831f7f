"""Attention by a recurrent state, and the convolution and the norm that stand around it."""

from itertools import pairwise
from typing import Any

import numpy as np

from executor.reference.kernels.activation import sigmoid
from executor.reference.kernels.arguments import check_choice
from executor.reference.kernels.microsoft import (
    microsoft_kernel,
    refuse,
    refuse_changed,
    standard,
    standard_outputs,
)
from executor.reference.kernels.numerics import computes_wide
from interchange.tensors import Array

_OPSET = 27  # The standard took two of these operators in here.
_L2_EPSILON = 1e-12


def _shared(x: Array, size: int, heads: int) -> Array:
    """[batch, time, heads * size], from as many heads or from fewer that each serve several."""
    own = x.reshape(*x.shape[:2], x.shape[2] // size, size)
    return own.repeat(heads // own.shape[2], axis=2).reshape(*x.shape[:2], heads * size)


@microsoft_kernel("LinearAttention")
def linear_attention(
    q: Array,
    k: Array,
    v: Array,
    past: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float,
    update_rule: str,
    state_window: int = 0,
    chunk_size: int = 0,  # only a hint
) -> tuple[Array, Array]:
    refuse(state_window=state_window)
    size, heads = q.shape[2] // q_num_heads, max(q_num_heads, kv_num_heads)
    y, state, _ = standard_outputs(
        "LinearAttention",
        *(_shared(q, size, heads), _shared(k, size, kv_num_heads), v, past, decay, beta),
        opset=_OPSET,
        q_num_heads=heads,
        kv_num_heads=kv_num_heads,
        scale=scale,
        update_rule=update_rule,
    )
    return y, state


@microsoft_kernel("GatedDeltaNet")
@computes_wide
def gated_delta_net(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    starts: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    past: Array | None = None,
    a_log: Array | None = None,
    dt_bias: Array | None = None,
    *capture: Array | None,
    beta_activation: str,
    gate_activation: str,
    gate_lower_bound: float,
    qk_l2_norm: int,
    scale: float,
    update_rule: str,
    state_update_capacity: int = 0,
    chunk_size: int = 0,  # only a hint
) -> tuple[Array, Array]:
    """LinearAttention for each request, whose tokens follow each other on one axis."""
    refuse(
        state_update_capacity=state_update_capacity,
        capture_count=any(x is not None for x in capture),
    )
    check_choice("beta_activation", beta_activation, ("none", "sigmoid"))
    if k is None or v is None:
        if past is None:
            raise ValueError("packed queries, keys and values need initial_state")
        heads, width, size = past.shape[1:]
        keys = (q.shape[-1] - heads * width) // 2
        parts = zip(np.split(q, [keys, 2 * keys], axis=-1), (size, size, width), strict=True)
        q, k, v = (x.reshape(*x.shape[:-1], x.shape[-1] // n, n) for x, n in parts)
    if qk_l2_norm:
        q, k = (x / np.sqrt(np.square(x).sum(-1, keepdims=True) + _L2_EPSILON) for x in (q, k))
    if decay is not None:
        decay = decay.reshape(*v.shape[:-1], -1)
        decay = _log_decay(decay, a_log, dt_bias, gate_activation, gate_lower_bound)
    if beta is not None and beta_activation == "sigmoid":
        beta = sigmoid(beta)
    tokens = int(np.prod(v.shape[:-2]))
    if starts is None:
        if v.ndim == 3 and past is None:
            raise ValueError("without cu_seqlens, the batch size must come from initial_state")
        starts = np.linspace(0, tokens, 1 + len(v if v.ndim == 4 or past is None else past))
    flat: list[Any] = [x if x is None else x.reshape(1, tokens, -1) for x in (q, k, v, decay, beta)]
    results = []
    for row, (start, end) in enumerate(pairwise(starts.round().astype(int))):
        own: list[Any] = [x if x is None else x[:, start:end] for x in flat]
        own.insert(3, None if past is None else past[row : row + 1].mT)
        counts = {"q_num_heads": q.shape[-2], "kv_num_heads": v.shape[-2]}
        results.append(linear_attention(*own, **counts, scale=scale, update_rule=update_rule))
    ys, states = zip(*results, strict=True)
    return np.concatenate(ys, axis=1).reshape(v.shape), np.concatenate(states).mT


def _log_decay(
    x: Array, a_log: Array | None, dt_bias: Array | None, activation: str, lower_bound: float
) -> Array:
    """Takes and gives [..., heads, 1 or head size]."""
    check_choice("gate_activation", activation, ("none", "softplus", "qwen", "sigmoid", "kda"))
    if activation == "none":
        return x
    if a_log is None or dt_bias is None:
        raise ValueError(f"gate_activation {activation!r} needs a_log and dt_bias")
    rate, x = np.exp(a_log)[:, None], x + dt_bias.reshape(len(a_log), -1)
    is_bounded = activation in ("sigmoid", "kda")
    return np.asarray(lower_bound * sigmoid(rate * x) if is_bounded else -rate * np.logaddexp(x, 0))


@microsoft_kernel("CausalConvWithState")
def causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past: Array | None = None,
    *,
    activation: str,
    channels_last: int,
    dilation: int,
    **further: Any,
) -> tuple[Array, Array]:
    refuse_changed("CausalConvWithState", further)
    inner = x.shape[2:]
    if channels_last:
        x = x.reshape(*x.shape[:2], len(weight)).mT
        past = None if past is None else past.reshape(*past.shape[:2], len(weight)).mT
    attributes: dict[str, Any] = {"activation": activation, "dilation": dilation}
    y, state = standard_outputs(
        "CausalConvWithState", x, weight, bias, past, opset=_OPSET + 2, **attributes
    )
    if channels_last:
        y, state = (z.mT.reshape(len(z), z.shape[2], *inner) for z in (y, state))
    return y, state


@microsoft_kernel("GatedRMSNorm")
@computes_wide
def gated_rms_norm(
    x: Array, scale: Array, gate: Array, *, activation: str, epsilon: float
) -> Array:
    check_choice("activation", activation, ("silu", "swish", "sigmoid"))
    groups = x.reshape(x.size // len(scale), len(scale))
    y = standard("RMSNormalization", groups, scale, epsilon=epsilon).reshape(x.shape)
    return np.asarray(y * sigmoid(gate) * (1 if activation == "sigmoid" else gate))
