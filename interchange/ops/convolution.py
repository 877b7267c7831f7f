"""Convolutions, with PyTorch's layout and keywords."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from interchange.builder import op
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import integer
from interchange.ops.creation import arange
from interchange.ops.linear_algebra import alike, einsum
from interchange.ops.promotion import FLOAT64, carried

__all__ = ["conv1d", "conv2d"]

Steps = int | Sequence[int]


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
    x, w, *b = alike(f"conv{count}d", input, weight, *([] if bias is None else [bias]))
    _check_channels(count, x, w, b, integer(groups, "groups"))
    if x.type.shape is not None and x.ndim == count + 1:
        return _convolve(count, x[None], w, bias, stride, padding, dilation, groups).squeeze(0)
    strides = _per_axis("stride", stride, count, least=1)
    dilations = _per_axis("dilation", dilation, count, least=1)
    kernel = w.shape[2:]
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilations, strict=True) if isinstance(k, int)]
    if padding == "same" and max(strides) > 1:
        raise BuildError(f"padding='same' needs a stride of 1, not {stride}.")
    if padding == "same" and len(spans) < count:
        x, pads = _padded_for_any_kernel(x, w, dilations), [0] * 2 * count
    elif padding == "same":
        pads = [(span - 1) // 2 for span in spans] + [span // 2 for span in spans]
    else:
        pads = _per_axis("padding", 0 if padding == "valid" else padding, count, least=0) * 2
    for axis, size in enumerate((x.type.shape or ())[2:] if len(spans) == count else ()):
        if isinstance(size, int) and size + pads[axis] + pads[count + axis] < spans[axis]:
            raise BuildError(f"A kernel that spans {spans} does not fit {x.type} padded by {pads}.")
    if x.dtype == FLOAT64:
        y = _by_windows(x, w, strides, pads, dilations, groups)
        return y + b[0].reshape(-1, *[1] * count) if b else y
    conv = partial(op.conv, strides=strides, pads=pads, dilations=dilations, group=groups)
    return carried(conv, x, w, *b)


def _padded_for_any_kernel(x: Value, w: Value, dilations: list[int]) -> Value:
    """`x` with the padding that keeps its size under a kernel whose size is dynamic."""
    totals = (op.shape(w, start=2) - 1) * dilations
    before = op.div(totals, 2)
    return op.pad(x, op.concat([0, 0], before, [0, 0], totals - before, axis=0))


def _per_axis(name: str, given: Any, count: int, least: int) -> list[int]:
    listed = given if isinstance(given, list | tuple) else [given]
    steps = [integer(step, name) for step in listed]
    if len(steps) not in (1, count) or min(steps) < least:
        raise BuildError(f"{name} must be 1 or {count} integers from {least} up, not {given!r}.")
    return steps * (count // len(steps))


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
        given = ", ".join(str(v.type) for v in (x, w, *b))
        raise BuildError(
            f"conv{count}d needs floats [batch, in{', size' * count}], a weight [out, in / groups"
            f"{', kernel' * count}] and a bias [out], but got {given} with groups={groups}."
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
    equation = "ngcak,gfck->ngfa" if count == 1 else "ngcakbl,gfckl->ngfab"
    return einsum(equation, windows, filters).flatten(1, 2)
