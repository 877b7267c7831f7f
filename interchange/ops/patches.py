"""Sliding windows as a dimension of their own."""

from interchange.builder import op
from interchange.builder.leaves import as_value
from interchange.builder.sizes import as_shape
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import Sizes, Steps, axis_of, per_axis, positive, sizes_from, spread
from interchange.ops.creation import arange
from interchange.ops.padding import pad
from interchange.ops.promotion import with_upcast

__all__ = ["fold", "unfold"]


def windows(input: Operand, dimension: int, size: int, step: int) -> Value:
    """The windows of `size` along a dimension, `step` apart, with their elements in a new last
    dimension. This is PyTorch's method `unfold`, which is not its function."""
    x = as_value(input)
    axis = axis_of(x, dimension)
    y = _windows(x, axis, positive(size, "size"), positive(step, "step"), 1)
    return y.movedim(axis + 1, -1)


def _windows(x: Value, axis: int, size: int, step: int, dilation: int) -> Value:
    room = x.size(axis) - (size - 1) * dilation
    if isinstance(room, int) and room < 1:
        raise BuildError(f"A window of {size} does not fit dimension {axis} of {x.type}.")
    return op.gather(x, arange(0, room, step)[:, None] + arange(size) * dilation, axis=axis)


def _settings(size: Steps, dilation: Steps, padding: Steps, stride: Steps) -> list[list[int]]:
    given = {"kernel_size": size, "dilation": dilation, "padding": padding, "stride": stride}
    return [per_axis(name, steps, 2, int(name != "padding")) for name, steps in given.items()]


def unfold(
    input: Operand, kernel_size: Steps, dilation: Steps = 1, padding: Steps = 0, stride: Steps = 1
) -> Value:
    """The patches of [batch, channels, h, w], as columns: [batch, channels * kh * kw, patches]. The
    batch is optional."""
    x = as_value(input)
    if x.ndim not in (3, 4):
        raise BuildError(f"unfold needs [batch, channels, h, w], not {x.type}.")
    kernel, dilations, (high, wide), strides = _settings(kernel_size, dilation, padding, stride)
    y = pad(x, [wide, wide, high, high])
    for axis in (1, 0):
        y = _windows(y, x.ndim - 2 + axis, kernel[axis], strides[axis], dilations[axis])
    return y.permute(*range(x.ndim - 2), -3, -1, -4, -2).flatten(-2).flatten(-4, -2)


def fold(
    input: Operand,
    output_size: Sizes,
    kernel_size: Steps,
    dilation: Steps = 1,
    padding: Steps = 0,
    stride: Steps = 1,
) -> Value:
    """Adds the patches that `unfold` gives into an image of `output_size`."""
    x, sizes = as_value(input), sizes_from(spread("fold", [output_size]))
    if x.ndim not in (2, 3) or len(sizes) not in (1, 2):
        raise BuildError(f"fold needs [batch, elements, patches] and two sizes, not {x.type}.")
    kernel, dilations, pads, strides = _settings(kernel_size, dilation, padding, stride)
    shape = as_shape(sizes * (2 // len(sizes)))
    y = with_upcast(
        lambda v: op.col2_im(v, shape, kernel, dilations=dilations, pads=pads * 2, strides=strides),
        x if x.ndim == 3 else x[None],
    )
    return y if x.ndim == 3 else y.squeeze(0)
