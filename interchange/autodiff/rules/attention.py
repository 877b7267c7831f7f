"""Gradients of the operators around attention whose function bodies need known shapes.

Attention and LinearAttention are differentiated through their function bodies.
"""

from interchange import op
from interchange.autodiff.axes import END, count_up, product, quotient, reshaped, sizes_of
from interchange.autodiff.registry import decomposition
from interchange.autodiff.rules.slicing import pad_axes
from interchange.builder.sizes import Size, as_shape, rank_of, reshape_like, size_of
from interchange.builder.value import Value


@decomposition("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Value:
    # Heads lie before the positions in four dimensions, and after them in three.
    inner: Size = num_heads if num_heads and rank_of(x) != 4 else 1
    if rank_of(x) is None:
        inner = op.where(op.equal(op.shape(op.shape(x)), 3), inner, 1)
    width = quotient(size_of(x, -1), inner)
    leading = [size_of(x, 0), product(sizes_of(x, 1, -2)), size_of(x, -2), inner]
    heads, half = reshaped(x, *leading, width), quotient(rotary_embedding_dim or width, 2)
    cut = as_shape([2 * half])
    rotated, rest = op.slice(heads, [0], cut, [4]), op.slice(heads, cut, [END], [4])
    pairs = reshaped(rotated, *leading, *((half, 2) if interleaved else (2, half)))
    axis = 5 if interleaved else 4
    real, imaginary = (op.gather(pairs, part, axis=axis) for part in (0, 1))
    cos, sin = (
        op.unsqueeze(table if positions is None else op.gather(table, positions), [1, 3])
        for table in (cos, sin)
    )
    parts = (real * cos - imaginary * sin, real * sin + imaginary * cos)
    turned = op.concat(*(op.unsqueeze(part, [axis]) for part in parts), axis=axis)
    return reshape_like(op.concat(reshape_like(turned, rotated), rest, axis=-1), x)


@decomposition("CausalConvWithState")
def causal_conv_with_state(
    x: Value,
    w: Value,
    b: Value | None = None,
    past: Value | None = None,
    *,
    activation: str,
    dilation: int,
) -> tuple[Value, Value]:
    length, taps = size_of(x, 2), size_of(w, 2)
    history = (taps - 1) * dilation
    whole = pad_axes(x, {2: (history, 0)}) if past is None else op.concat(past, x, axis=2)
    places = op.unsqueeze(count_up(length), [1]) + count_up(taps) * dilation
    y = op.reduce_sum(op.gather(whole, places, axis=2) * w, [3], keepdims=0)
    y = y if b is None else y + op.unsqueeze(b, [1])
    state = op.slice(whole, as_shape([length]), [END], [2])
    return y if activation == "none" else y * op.sigmoid(y), state
