"""The gradient of RotaryEmbedding, whose function body needs known shapes.

Attention and LinearAttention are differentiated through their function bodies.
"""

from interchange.autodiff.axes import product, quotient, reshaped, run_time_rank, sizes_of
from interchange.autodiff.registry import decomposition
from interchange.builder import op
from interchange.builder.calls import apply, assume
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
        inner = op.where(op.equal(run_time_rank(x), 3), inner, 1)
    width = quotient(size_of(x, -1), inner)
    leading = [size_of(x, 0), product(sizes_of(x, 1, -2)), size_of(x, -2), inner]
    cos, sin = (
        op.unsqueeze(table if positions is None else op.gather(table, positions), [1, 3])
        for table in (cos, sin)
    )
    heads = reshaped(x, *leading, width)
    return reshape_like(
        rotate_pairs(heads, cos, sin, interleaved, rotary_embedding_dim or width), x
    )


def rotate_pairs(x: Value, cos: Value, sin: Value, interleaved: int, size: Size) -> Value:
    """Turns the first `size` elements of the last axis. The angles broadcast to half of those."""
    half, width = quotient(size, 2), size_of(x, -1)
    if not (isinstance(half, int) and isinstance(width, int) and 2 * half == width):
        turning, rest = apply("Split", [x, as_shape([2 * half, width - 2 * half])], {"axis": -1}, 2)
        return op.concat(_rotated(turning, cos, sin, interleaved, half), rest, axis=-1)
    return _rotated(x, cos, sin, interleaved, half)


def _rotated(x: Value, cos: Value, sin: Value, interleaved: int, half: Size) -> Value:
    pairs = reshaped(x, *sizes_of(x, 0, -1), half, 2) if interleaved else x
    if interleaved:
        cos, sin = op.unsqueeze(cos, [-1]), op.unsqueeze(sin, [-1])
    a, b = op.split(pairs, axis=-1, num_outputs=2)

    def times(part: Value, factor: Value) -> Value:
        return assume(part * factor, part.type)

    turned = op.concat(times(a, cos) - times(b, sin), times(a, sin) + times(b, cos), axis=-1)
    return reshape_like(turned, x)
