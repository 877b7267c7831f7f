"""Audio: windows, the short-time Fourier transform, and mel filter banks.

ONNX has no complex tensors, so a spectrum holds (real, imaginary) pairs along its last dimension.
"""

import math

import numpy as np
from numpy.typing import DTypeLike

from interchange.builder import op
from interchange.builder.leaves import as_dtype, constant
from interchange.builder.sizes import as_shape
from interchange.builder.types import may_be_equal
from interchange.builder.value import Operand, Value
from interchange.errors import BuildError
from interchange.ops.arguments import SizeLike, as_size, choice, flag, positive
from interchange.ops.convolution import conv1d
from interchange.ops.creation import arange, ones, zeros
from interchange.ops.padding import pad
from interchange.ops.promotion import FLOAT64, promote, to, widened
from interchange.tensors import Array, DType

__all__ = [
    "bartlett_window",
    "blackman_window",
    "hamming_window",
    "hann_window",
    "istft",
    "kaiser_window",
    "mel_filters",
    "melscale_fbanks",
    "stft",
]

# Slaney's scale is linear up to 1 kHz, which is 15 mels, and then takes 27 for a factor of 6.4.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, math.log(6.4) / 27


def hann_window(
    window_length: int, periodic: bool = True, *, dtype: DTypeLike = "float32"
) -> Value:
    """One period of a raised cosine. Without `periodic` it is symmetric, as for filter design."""
    return hamming_window(window_length, periodic, 0.5, 0.5, dtype=dtype)


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DTypeLike = "float32",
) -> Value:
    """`alpha - beta * cos(...)` over one period."""
    return _window(alpha + beta * np.cos(np.pi * _places(window_length, periodic)), dtype)


def blackman_window(
    window_length: int, periodic: bool = True, *, dtype: DTypeLike = "float32"
) -> Value:
    """Blackman's sum of three cosines."""
    angles = np.pi * _places(window_length, periodic)
    return _window(0.42 + 0.5 * np.cos(angles) + 0.08 * np.cos(2 * angles), dtype)


def bartlett_window(
    window_length: int, periodic: bool = True, *, dtype: DTypeLike = "float32"
) -> Value:
    """A triangle that starts at 0."""
    return _window(1 - abs(_places(window_length, periodic)), dtype)


def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, *, dtype: DTypeLike = "float32"
) -> Value:
    """Kaiser's window, which narrows as `beta` grows."""
    places = _places(window_length, periodic)
    return _window(np.i0(beta * np.sqrt(1 - places**2)) / np.i0(beta), dtype)


def _places(length: int, periodic: bool) -> Array:
    """Where each sample lies, from -1 at the window's start to 1 at its end."""
    count = positive(length, "window_length", least=0)
    return np.linspace(-1, 1, count, endpoint=not flag(periodic, "periodic"))


def _window(samples: Array, dtype: DTypeLike) -> Value:
    if as_dtype(dtype).kind in "biu":
        raise BuildError(f"A window holds floats, not {as_dtype(dtype)}.")
    return constant(np.ones(1) if len(samples) == 1 else samples, dtype)


def stft(
    input: Operand,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Value:
    """The spectrum [batch, bins, frames, 2] of a real signal [batch, time]. The batch is optional.

    It holds pairs whatever `return_complex` says. The magnitude is `spectrum.norm(dim=-1)`, and
    the power `spectrum.square().sum(-1)`.
    """
    (signal,), dtype = widened(input)
    if signal.ndim not in (1, 2):
        raise BuildError(f"stft needs a real signal [time] or [batch, time], not {signal.type}.")
    hop, taper = _framing(n_fft, hop_length, win_length, window, signal.dtype)
    taper = taper / math.sqrt(n_fft) if normalized else taper
    x = signal if signal.ndim == 2 else signal[None]
    x = pad(x, [n_fft // 2] * 2, pad_mode) if center else x
    if isinstance(length := x.shape[1], int) and length < n_fft:
        raise BuildError(f"{signal.type} is shorter than one frame of n_fft={n_fft}.")
    bins = n_fft // 2 + 1 if onesided in (None, True) else n_fft
    if _has_fast_transform(n_fft):
        frames = op.stft(x[..., None], hop, taper, onesided=int(bins < n_fft))
        spectrum = frames.transpose(1, 2)
    else:
        filters = _fourier_basis(n_fft, bins, x.dtype) * taper
        rows = conv1d(x[:, None], filters[:, None], stride=hop)
        spectrum = rows.reshape(x.size(0), bins, 2, rows.size(2)).mT
    return to(spectrum if signal.ndim == 2 else spectrum.squeeze(0), dtype)


def istft(
    input: Operand,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: SizeLike = None,
    return_complex: bool = False,
) -> Value:
    """The signal whose `stft` is nearest to `input`, [batch, bins, frames, 2] with or without the
    batch. It is cut or padded to `length`. A sample that no window covers is NaN."""
    (given,), dtype = widened(input)
    hop, taper = _framing(n_fft, hop_length, win_length, window, given.dtype)
    if given.ndim not in (3, 4) or not may_be_equal(given.shape[-1:], (2,)):
        raise BuildError(f"istft needs pairs [batch, bins, frames, 2], not {given.type}.")
    is_half = given.shape[-3] != n_fft if onesided is None else onesided
    bins = n_fft // 2 + 1 if is_half else n_fft
    if not may_be_equal(given.shape[-3:-2], (bins,)):
        raise BuildError(f"With n_fft={n_fft}, istft needs {bins} bins, but got {given.type}.")
    if return_complex:
        raise BuildError("istft gives a real signal. Leave return_complex out.")
    if hop > (win_length or n_fft):
        raise BuildError(f"Frames that are hop_length={hop} apart leave gaps. Use a smaller hop.")
    spectrum = (given if given.ndim == 4 else given[None]).transpose(1, 2)
    frames = _inverse_transform(spectrum[:, :, : n_fft // 2 + 1], n_fft)
    frames = frames * (taper * math.sqrt(n_fft) if normalized else taper)
    start = n_fft // 2 if center else 0
    end = (-start or None) if length is None else start + as_size(length)
    weights = (taper * taper).expand(1, frames.size(1), n_fft)
    total, envelope = (_overlap_add(v, hop)[:, start:end] for v in (frames, weights))
    y = total / envelope
    y = y if length is None else pad(y, [0, as_size(length) - y.size(1)])
    return to(y if given.ndim == 4 else y.squeeze(0), dtype)


def _framing(
    n_fft: int, hop: int | None, length: int | None, window: Operand | None, dtype: DType
) -> tuple[int, Value]:
    """The hop, and the window in the middle of `n_fft` samples."""
    size = positive(n_fft, "n_fft")
    length = size if length is None else positive(length, "win_length")
    (taper,) = promote(ones(length) if window is None else window, dtype=dtype)
    if length > size or not may_be_equal(taper.type.shape, (length,)):
        raise BuildError(
            f"The window must have win_length={length} samples, and at most n_fft={size}, but is "
            f"{taper.type}."
        )
    before = (size - length) // 2
    taper = pad(taper, [before, size - length - before])
    taper = taper if taper.shape == (size,) else taper.reshape(size)
    return positive(size // 4 if hop is None else hop, "hop_length"), taper


def _has_fast_transform(size: int) -> bool:
    """At other sizes, onnxruntime's transform is slower and less accurate than a plain product."""
    return size.bit_count() == 1


def _fourier_basis(size: int, bins: int, dtype: DType) -> Value:
    """[2 * bins, size]: each bin's cosine, then its negated sine. A file holds just one period."""
    angles = np.arange(size) * (2 * np.pi / size)
    period = constant(np.stack([np.cos(angles), -np.sin(angles)], 1), dtype)
    phases = op.mod(arange(bins)[:, None] * arange(size), size)
    return op.gather(period, phases).mT.reshape(2 * bins, size)


def _inverse_transform(half: Value, size: int) -> Value:
    """Real frames [batch, frames, size] from the lower half of their spectra."""
    mirrored = slice(1, (size + 1) // 2)
    if _has_fast_transform(size):
        upper = half[:, :, mirrored].flip(2) * constant([1, -1], half.dtype)
        return op.dft(op.concat(half, upper, axis=2), None, 2, inverse=1)[..., 0]
    counts = np.ones((size // 2 + 1, 1))
    counts[mirrored] = 2
    scaled = half * constant(counts / size, half.dtype)
    return scaled.flatten(2) @ _fourier_basis(size, len(counts), half.dtype)


def _overlap_add(frames: Value, hop: int) -> Value:
    batch, count, size = frames.size()
    places = ((arange(count) * hop)[:, None] + arange(size)).reshape(1, count * size)
    total = zeros(batch, (count - 1) * hop + size, dtype=frames.dtype)
    places = op.expand(places, as_shape([batch, 1]))
    return op.scatter_elements(total, places, frames.flatten(1), axis=1, reduction="add")


def mel_filters(
    sr: float,
    n_fft: int,
    n_mels: int = 128,
    fmin: float = 0.0,
    fmax: float | None = None,
    htk: bool = False,
    norm: str | None = "slaney",
    dtype: DTypeLike = "float32",
) -> Value:
    """librosa's `filters.mel`, which Whisper uses: [n_mels, n_fft // 2 + 1]."""
    frequencies = np.arange(positive(n_fft, "n_fft") // 2 + 1) * (sr / n_fft)
    top = sr / 2 if fmax is None else fmax
    return constant(_triangles(frequencies, fmin, top, n_mels, htk, norm), dtype)


def melscale_fbanks(
    n_freqs: int,
    f_min: float,
    f_max: float,
    n_mels: int,
    sample_rate: int,
    norm: str | None = None,
    mel_scale: str = "htk",
    *,
    dtype: DTypeLike = "float32",
) -> Value:
    """torchaudio's mel filter bank: [n_freqs, n_mels]."""
    frequencies = np.linspace(0, sample_rate // 2, positive(n_freqs, "n_freqs"), dtype=FLOAT64)
    htk = choice(mel_scale, "mel_scale", ("htk", "slaney")) == "htk"
    return constant(_triangles(frequencies, f_min, f_max, n_mels, htk, norm).T, dtype)


def _triangles(
    frequencies: Array, low: float, high: float, count: int, htk: bool, norm: str | None
) -> Array:
    """Unlike those of MelWeightMatrix, their corners are not rounded to the nearest bin."""
    if not 0 <= low < high:
        raise BuildError(f"Mel filters need 0 <= lowest < highest frequency, not {low} and {high}.")
    mels = np.linspace(_mel(low, htk), _mel(high, htk), positive(count, "n_mels") + 2)
    corners = _hertz(mels, htk)
    banks = np.array([np.interp(frequencies, corners[i : i + 3], [0, 1, 0]) for i in range(count)])
    if choice(norm, "norm", ("slaney", None)):  # Each triangle gets an area of 1.
        banks *= 2 / (corners[2:] - corners[:-2])[:, None]
    return banks


def _mel(hertz: float, htk: bool) -> float:
    if htk:
        return 2595 * math.log10(1 + hertz / 700)
    ratio = hertz / _KNEE_HZ
    return _KNEE_MEL * ratio if ratio < 1 else _KNEE_MEL + math.log(ratio) / _LOG_STEP


def _hertz(mels: Array, htk: bool) -> Array:
    if htk:
        return 700 * (10 ** (mels / 2595) - 1)
    above = np.exp((mels - _KNEE_MEL) * _LOG_STEP)
    return _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, above)
