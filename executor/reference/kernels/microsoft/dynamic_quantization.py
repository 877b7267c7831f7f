"""Integer products with float results, on activations that are quantised as the model runs."""

from typing import Any

import numpy as np

from executor.reference.kernels.microsoft import microsoft_kernel, plus, standard, standard_outputs
from executor.reference.kernels.microsoft.attention import attend_projected
from interchange.tensors import Array


def integer_product(
    a: Array, b: Array, a_zero_point: Array | None, b_zero_point: Array | None
) -> Array:
    return standard("MatMulInteger", a, b, a_zero_point, b_zero_point)


@microsoft_kernel("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    bias: Array | None = None,
) -> Array:
    wide = np.result_type(b_scale, np.float32)
    sums = integer_product(a, b, a_zero_point, b_zero_point).astype(wide)
    sums *= np.multiply(a_scale, b_scale, dtype=wide)
    return plus(sums, bias).astype(b_scale.dtype, copy=False)


@microsoft_kernel("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero_point: Array | None = None, bias: Array | None = None
) -> Array:
    levels, scale, zero_point = standard_outputs("DynamicQuantizeLinear", a)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero_point, b_zero_point, bias)


@microsoft_kernel("QAttention")
def quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero_point: Array | None = None,
    weight_zero_point: Array | None = None,
    past: Array | None = None,
    **attributes: Any,
) -> tuple[Array, Array | None]:
    projected = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias
    )
    return attend_projected(projected, mask, past, **attributes)


@microsoft_kernel("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Array,
    w: Array,
    r: Array,
    b: Array | None,
    lengths: Array | None,
    h: Array | None,
    c: Array | None,
    peepholes: Array | None,
    w_scale: Array,
    w_zero_point: Array,
    r_scale: Array,
    r_zero_point: Array,
    *,
    direction: str,
    **attributes: Any,
) -> tuple[Array, Array, Array]:
    """X is quantised once, but the hidden state anew at each step: so take one step at a time."""
    w, r = _real_weights(w, w_scale, w_zero_point), _real_weights(r, r_scale, r_zero_point)
    steps, rows = len(x), np.arange(x.shape[1])
    lengths = np.full(len(rows), steps) if lengths is None else lengths
    if ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must lie between 0 and {steps}, the number of steps")
    y = np.zeros((steps, len(r), len(rows), r.shape[2]), x.dtype)
    h, c = (np.zeros(y.shape[1:], x.dtype) if s is None else s.copy() for s in (h, c))
    x = _rounded(x[: lengths.max(initial=0)])
    for side in range(len(r)):
        for step in range(len(x)):
            live = rows[step < lengths]
            times = lengths[live] - 1 - step if side or direction == "reverse" else step
            state = np.broadcast_to(_rounded(h[side, live]), h[:, live].shape), c[:, live]
            _, new_h, new_c = standard_outputs(
                "LSTM",
                *(x[times, live][None], w, r, b, None, *state, peepholes),
                direction=direction,
                **attributes,
            )
            y[times, side, live] = h[side, live] = new_h[side]
            c[side, live] = new_c[side]
    h[:, lengths == 0] = c[:, lengths == 0] = 0
    return y, h, c


def _real_weights(levels: Array, scale: Array, zero_point: Array) -> Array:
    """These are stored transposed, with a scale for each direction or for each of its columns."""
    scale, zero_point = (value.reshape(len(levels), 1, -1) for value in (scale, zero_point))
    return np.asarray((levels.astype(scale.dtype) - zero_point) * scale).mT


def _rounded(x: Array) -> Array:
    levels, scale, zero_point = standard_outputs("DynamicQuantizeLinear", x)
    return np.asarray((levels.astype(x.dtype) - zero_point) * scale, x.dtype)
