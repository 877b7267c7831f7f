"""Convolutions, with PyTorch's layout and keywords."""

from collections.abc import Callable, Sequence
from functools import partial

from interchange.builder import op
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import Steps, in_dimensions, integer, per_axis, positive
from interchange.ops.creation import arange
from interchange.ops.linear_algebra import alike, einsum
from interchange.ops.padding import pad
from interchange.ops.promotion import FLOAT64, with_upcast

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


def conv1d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Steps = 1,
    padding: Steps | str = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Value:
    """Correlates [batch, in, length] with [out, in / groups, kernel]. The batch is optional."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Steps = 1,
    padding: Steps | str = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Value:
    """Correlates [batch, in, h, w] with [out, in / groups, kh, kw]. The batch is optional."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Steps = 1,
    padding: Steps | str = 0,
    dilation: Steps = 1,
    groups: int = 1,
) -> Value:
    """Correlates [batch, in, d, h, w] with [out, in / groups, kd, kh, kw], as `conv2d` does."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


def _convolve(
    count: int,
    input: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Steps,
    padding: Steps | str,
    dilation: Steps,
    groups: int,
) -> Value:
    x, w, *b = alike(f"conv{count}d", input, weight, bias=bias)
    _check_channels(count, x, w, b, integer(groups, "groups"))
    if x.type.shape is not None and x.ndim == count + 1:
        return _convolve(count, x[None], w, bias, stride, padding, dilation, groups).squeeze(0)
    strides = per_axis("stride", stride, count, least=1)
    dilations = per_axis("dilation", dilation, count, least=1)
    kernel = w.shape[2:]
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilations, strict=True) if isinstance(k, int)]
    if padding == "same" and max(strides) > 1:
        raise BuildError(f"padding='same' needs a stride of 1, not {stride}.")
    if padding == "same" and len(spans) < count:
        x, pads = _padded_for_any_kernel(x, w, dilations), [0] * 2 * count
    elif padding == "same":
        pads = [(span - 1) // 2 for span in spans] + [span // 2 for span in spans]
    else:
        pads = per_axis("padding", 0 if padding == "valid" else padding, count, least=0) * 2
    for axis, size in enumerate((x.type.shape or ())[2:] if len(spans) == count else ()):
        if isinstance(size, int) and size + pads[axis] + pads[count + axis] < spans[axis]:
            raise BuildError(f"A kernel that spans {spans} does not fit {x.type} padded by {pads}.")
    if x.dtype == FLOAT64:
        y = _by_windows(x, w, strides, pads, dilations, groups)
        return y + b[0].reshape(-1, *[1] * count) if b else y
    conv = partial(op.conv, strides=strides, pads=pads, dilations=dilations, group=groups)
    return with_upcast(conv, x, w, *b)


def _padded_for_any_kernel(x: Value, w: Value, dilations: list[int]) -> Value:
    """`x` with the padding that keeps its size under a kernel whose size is dynamic."""
    totals = (op.shape(w, start=2) - 1) * dilations
    before = op.div(totals, 2)
    return op.pad(x, op.concat([0, 0], before, [0, 0], totals - before, axis=0))


def _check_channels(count: int, x: Value, w: Value, b: Sequence[Value], groups: int) -> None:
    shape = x.type.shape
    fits = x.type.is_float and groups > 0 and w.ndim == count + 2
    fits = fits and (shape is None or len(shape) - count in (1, 2))
    if fits:
        out, each = w.shape[:2]
        fits = all(may_be_equal(v.type.shape, (out,)) for v in b)
        fits &= not isinstance(out, int) or out % groups == 0
        if shape and isinstance(each, int):
            fits &= may_be_equal((shape[-count - 1],), (each * groups,))
    if not fits:
        raise _mismatch("conv", count, "out, in / groups", [x, w, *b], groups)


def _mismatch(stem: str, count: int, channels: str, given: list[Value], groups: int) -> BuildError:
    types = ", ".join(str(v.type) for v in given)
    return BuildError(
        f"{stem}{count}d needs floats [batch, in{', size' * count}], a weight [{channels}"
        f"{', kernel' * count}] and a bias [out], but got {types} with groups={groups}."
    )


def _by_windows(
    x: Value, w: Value, strides: list[int], pads: list[int], dilations: list[int], groups: int
) -> Value:
    """onnxruntime has no Conv for float64, so this gathers each window and multiplies."""
    count = len(strides)
    windows = op.pad(x, pads, axes=list(range(2, 2 + count))) if any(pads) else x
    windows = windows.reshape(x.size(0), groups, w.size(1), *windows.size()[2:])
    for axis in reversed(range(count)):
        offsets = arange(w.size(2 + axis)) * dilations[axis]
        reach = (w.size(2 + axis) - 1) * dilations[axis]
        starts = arange(0, windows.size(3 + axis) - reach, strides[axis])
        windows = op.gather(windows, starts[:, None] + offsets, axis=3 + axis)
    filters = w.reshape(groups, w.size(0) // groups, *w.size()[1:])
    equation = f"ngc{'akbldm'[: 2 * count]},gfc{'klm'[:count]}->ngf{'abd'[:count]}"
    return einsum(equation, windows, filters).flatten(1, 2)


def _conv_transpose(count: int) -> Callable[..., Value]:
    def conv_transpose(
        input: Operand,
        weight: Operand,
        bias: Operand | None = None,
        stride: Steps = 1,
        padding: Steps = 0,
        output_padding: Steps = 0,
        groups: int = 1,
        dilation: Steps = 1,
    ) -> Value:
        """A transposed convolution of [batch, in, ...] and a weight [in, out / groups, ...].
        The batch is optional."""
        x, w, *b = alike(f"conv_transpose{count}d", input, weight, bias=bias)
        each = w.shape[1] if w.ndim == count + 2 else 0
        outputs = each * positive(groups, "groups") if isinstance(each, int) else None
        if (
            not (x.type.is_float and each != 0 and x.ndim - count in (1, 2))
            or not may_be_equal((x.shape[-count - 1],), w.shape[:1])
            or not all(may_be_equal(v.shape, (outputs,)) for v in b)
        ):
            raise _mismatch("conv_transpose", count, "in, out / groups", [x, w, *b], groups)
        strides = per_axis("stride", stride, count, least=1)
        dilations = per_axis("dilation", dilation, count, least=1)
        pads = per_axis("padding", padding, count, least=0)
        extra = per_axis("output_padding", output_padding, count, least=0)
        if any(e >= max(s, d) for e, s, d in zip(extra, strides, dilations, strict=True)):
            raise BuildError(f"output_padding {extra} must be below the stride or the dilation.")
        operator = partial(op.conv_transpose, strides=strides, dilations=dilations, group=groups)
        planes = x if x.ndim == count + 2 else x[None]
        if all(e < s for e, s in zip(extra, strides, strict=True)):
            y = with_upcast(partial(operator, pads=pads * 2, output_padding=extra), planes, w, *b)
        else:  # onnxruntime takes only an output_padding below the stride.
            ends = [n for p, e in zip(pads[::-1], extra[::-1], strict=True) for n in (-p, e - p)]
            y = pad(with_upcast(operator, planes, w), ends)
            y = y + b[0].reshape(-1, *[1] * count) if b else y
        return y if x is planes else y.squeeze(0)

    return conv_transpose


conv_transpose1d: Callable[..., Value] = in_dimensions(1, _conv_transpose)
conv_transpose2d: Callable[..., Value] = in_dimensions(2, _conv_transpose)
conv_transpose3d: Callable[..., Value] = in_dimensions(3, _conv_transpose)
