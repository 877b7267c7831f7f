"""Gradients of Fourier transforms."""

from interchange.autodiff.axes import (
    count_up,
    element,
    known_integers,
    product,
    reshaped,
    scalar,
    sizes_of,
)
from interchange.autodiff.dtypes import converted
from interchange.autodiff.registry import Gradients, decomposition, discrete, vjp
from interchange.autodiff.rules.slicing import pad_axes
from interchange.builder import op
from interchange.builder.leaves import constant
from interchange.builder.sizes import Size, as_shape, filled, shape_of, size_of
from interchange.builder.value import Value

discrete("MelWeightMatrix")


@vjp("DFT")
def dft(
    g: Value,
    y: Value,
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Gradients:
    along = constant(-2, "int64") if axis is None else axis
    known = known_integers(along)

    def size(v: Value) -> Size:
        return size_of(v, known[0]) if known else op.gather(op.shape(v), op.reshape(along, [1]))

    if onesided and not inverse:
        count = size(x) if length is None else converted(op.reshape(length, [1]), along.dtype)
    else:
        count = size(y)
    if inverse:
        back = op.dft(g, None, along, onesided=onesided) / scalar(count, g.dtype)
    else:
        back = op.dft(g, scalar(count), along, inverse=1) * scalar(count, g.dtype)
    if inverse and onesided:
        # All but the lowest and the Nyquist frequency also stood for their mirror images.
        bins = op.cum_sum(filled(shape_of(back), 1, along.dtype), along, exclusive=1)
        back = op.where((bins > 0) & (bins * 2 < count), back + back, back)
    missing, parts = size(x) - size(back), size_of(x, -1) - 2
    if known:
        return pad_axes(back, {known[0]: (0, missing), -1: (0, parts)})
    return op.pad(
        back, as_shape([0, 0, missing, parts]), None, as_shape([op.reshape(along, [1]), -1])
    )


@decomposition("STFT")
def stft(
    x: Value,
    step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int,
) -> Value:
    size = size_of(x, 1)
    length = size if window is None else size_of(window, 0)
    length = length if frame_length is None else _as_size(frame_length)
    hop = _as_size(step)
    starts = op.range(constant(0, "int64"), scalar(size - length + 1), scalar(hop))
    places = op.unsqueeze(starts, [1]) + count_up(length)
    # Exporters also write a real signal without its last axis.
    signal = reshaped(x, size_of(x, 0), size, product(sizes_of(x, 2)))
    frames = op.gather(signal, places, axis=1)
    if window is not None:
        frames = frames * op.reshape(window, [-1, 1])
    return op.dft(frames, None, 2, onesided=onesided)


def _as_size(number: Value) -> Size:
    return element(op.reshape(number, [1]), 0)
