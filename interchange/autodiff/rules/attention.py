"""The gradient of RotaryEmbedding, whose function body needs known shapes.

Attention and LinearAttention are differentiated through their function bodies.
"""

from interchange.autodiff.axes import END, product, quotient, reshaped, sizes_of
from interchange.autodiff.registry import decomposition
from interchange.builder import op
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
