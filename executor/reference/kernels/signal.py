"""Fourier transforms, windows and the mel filter bank."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from executor.reference.kernels.arguments import allocate, checked_axis
from executor.reference.kernels.numerics import computes_wide
from executor.reference.registry import kernel
from interchange.limits import check_tensor_size
from interchange.tensors import Array, numpy_type


@kernel("DFT", since=17)
@computes_wide
def dft(
    x: Array,
    dft_length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Array:
    along = checked_axis(-2 if axis is None else axis.item(), x.ndim)
    if along == x.ndim - 1:
        raise ValueError("the last axis holds real and imaginary parts, and cannot be transformed")
    signal = _from_parts(x)
    size = x.shape[along]
    length = 2 * (size - 1) if inverse and onesided else size
    length = length if dft_length is None else dft_length.item()
    check_tensor_size((*x.shape[:along], length, *signal.shape[along + 1 :], 2), x.dtype)
    if inverse and onesided:
        return np.fft.irfft(signal, length, along)[..., None].astype(x.dtype)
    if inverse:
        return _to_parts(np.fft.ifft(signal, length, along), x)
    return _to_parts(_spectrum(signal, length, along, onesided), x)


@kernel("STFT", since=17)
@computes_wide
def stft(
    x: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    if x.ndim not in (2, 3):
        raise ValueError("the signal must have the shape [batch, length, 1 or 2]")
    # Exporters also write a real signal without its last axis.
    signal = _from_parts(x if x.ndim == 3 else x[..., None])
    length = x.shape[1] if window is None else len(window)
    length = length if frame_length is None else frame_length.item()
    if window is not None and window.shape != (length,):
        raise ValueError(f"the window must have the frame's length, {length}")
    step = frame_step.item()
    if step < 1 or not 0 < length <= x.shape[1]:
        raise ValueError(f"frames of {length} every {step} do not fit {x.shape[1]} samples")
    frames = sliding_window_view(signal, length, 1)[:, ::step]
    check_tensor_size((*frames.shape, 2), x.dtype)
    return _to_parts(
        _spectrum(frames if window is None else frames * window, length, 2, onesided), x
    )


def _spectrum(signal: Array, length: int, axis: int, onesided: int) -> Array:
    # Rounding in float32 would drown the quiet frequencies, and with them their phases.
    signal = signal.astype(np.promote_types(signal.dtype, np.float64))
    if not onesided:
        return np.fft.fft(signal, length, axis)
    if np.iscomplexobj(signal):
        raise ValueError("a complex signal has no one-sided spectrum; set onesided=0")
    return np.fft.rfft(signal, length, axis)


def _from_parts(x: Array) -> Array:
    """The real or complex signal that the last axis spells out."""
    if x.shape[-1] not in (1, 2):
        raise ValueError("the last axis must have size 1 (real) or 2 (complex)")
    if x.shape[-1] == 2:
        x = np.ascontiguousarray(x).view(np.promote_types(x.dtype, np.complex64))
    return x[..., 0]


def _to_parts(values: Array, like: Array) -> Array:
    return np.stack([values.real, values.imag], -1, dtype=like.dtype)


def _cosine_window(size: Array, periodic: int, datatype: int, *coefficients: float) -> Array:
    count = size.item()
    window = allocate((count,), np.dtype(np.float64), 0)
    angles = 2 * np.pi * np.arange(count) / (count if periodic else count - 1)
    for order, coefficient in enumerate(coefficients):
        window += coefficient * np.cos(order * angles)
    return window.astype(numpy_type(datatype))


@kernel("HannWindow", since=17)
def hann_window(size: Array, *, output_datatype: int, periodic: int) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@kernel("HammingWindow", since=17)
def hamming_window(
    size: Array,
    *,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
    output_datatype: int,
    periodic: int,
) -> Array:
    # Opset 29 made the coefficients attributes, with other defaults.
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@kernel("BlackmanWindow", since=17)
def blackman_window(size: Array, *, output_datatype: int, periodic: int) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@kernel("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: int,
) -> Array:
    bands, length, rate = num_mel_bins.item(), dft_length.item(), sample_rate.item()
    check_tensor_size((length // 2 + 1, bands + 2), np.float64)
    hertz = np.array([lower_edge_hertz.item(), upper_edge_hertz.item()], np.float64)
    if rate <= 0 or not 0 <= hertz[0] <= hertz[1] or (length + 1) * hertz[1] // rate > length // 2:
        raise ValueError("the edges must rise, and lie between 0 and half the sample rate")
    # The node tests fix these two details: the top edge is left out, and corners lie on bins.
    lowest, highest = 2595 * np.log10(1 + hertz / 700)
    mels = np.linspace(lowest, highest, bands + 2, endpoint=False)
    corners = np.floor((length + 1) * 700 * (10 ** (mels / 2595) - 1) / rate)
    low, peak, high = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - low) / (peak - low), (high - bins) / (high - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(numpy_type(output_datatype))
