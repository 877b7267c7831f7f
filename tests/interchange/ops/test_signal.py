"""Windows, spectra and mel filters against SciPy, NumPy, librosa and torchaudio's results."""

import numpy as np
import pytest
from scipy import signal

import interchange as ix
from tests.support.expressions import assert_computes, placeholders

SIGNAL = np.random.default_rng(0).normal(size=(2, 1000)).astype("float32")


@pytest.mark.parametrize("length", [1, 2, 7, 400])
@pytest.mark.parametrize("periodic", [True, False])
def test_windows_match_scipy(length, periodic):
    kinds = {name: name for name in ("hann", "hamming", "blackman", "bartlett")}
    kinds["kaiser"] = ("kaiser", 12)
    ours = [getattr(ix, f"{name}_window")(length, periodic, dtype="float64") for name in kinds]
    expected = [signal.get_window(kind, length, periodic) for kind in kinds.values()]
    assert_computes(ours, expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("n_fft", [64, 400, 51])
@pytest.mark.parametrize(("dtype", "atol"), [("float32", 3e-5), ("float64", 1e-11)])
def test_stft_matches_numpy_and_istft_undoes_it(n_fft, dtype, atol):
    (x,), feeds = placeholders([SIGNAL.astype(dtype)])
    framing = {"n_fft": n_fft, "hop_length": 20, "window": ix.hann_window(n_fft, dtype=dtype)}
    spectrum = ix.stft(x, **framing)
    padded = np.pad(SIGNAL.astype("float64"), [(0, 0), (n_fft // 2, n_fft // 2)], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft, 1)[:, ::20]
    exact = np.fft.rfft(frames * signal.get_window("hann", n_fft)).mT
    expected = [np.stack([exact.real, exact.imag], -1).astype(dtype), SIGNAL.astype(dtype)]
    back = ix.istft(spectrum, **framing, length=x.size(1))
    assert_computes([spectrum, back], expected, feeds, rtol=0, atol=atol)


def test_a_mel_filter_rises_to_its_corner_between_bins():
    # The one filter from 0 to 1 kHz peaks at 500 Hz, and an area of 1 makes it 1 / 500 high.
    bank = ix.mel_filters(sr=2000, n_fft=10, n_mels=1, dtype="float64")
    assert_computes(bank, np.array([[0, 0.4, 0.8, 0.8, 0.4, 0]]) / 500, rtol=1e-12, atol=1e-15)


@pytest.mark.peers
@pytest.mark.parametrize("norm", ["slaney", None])
@pytest.mark.parametrize("htk", [False, True])
def test_mel_filters_match_librosa(htk, norm):
    import librosa

    for sr, n_fft, n_mels, fmin, fmax in [(16000, 400, 80, 0, None), (22050, 1023, 40, 1200, 8000)]:
        given = {"sr": sr, "n_fft": n_fft, "n_mels": n_mels, "fmin": fmin, "fmax": fmax}
        expected = librosa.filters.mel(**given, htk=htk, norm=norm)
        assert_computes(ix.mel_filters(**given, htk=htk, norm=norm), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "recorded"),
    [
        ((None, "htk"), [0.84441, 0.15559, 0.12803, 0.87197, 0.0, 0.68059, 0.0, 0.29168]),
        (
            ("slaney", "slaney"),
            [0.0011372, 1.5042e-05, 0.000168, 0.0005663, 0.0, 0.00044951, 0.0, 0.00019265],
        ),
    ],
)
def test_melscale_fbanks_gives_what_torchaudio_2_11_gave(options, recorded):
    bank = ix.melscale_fbanks(6, 20.0, 3800.0, 2, 8000, *options)
    assert_computes(bank[1:5].flatten(), np.float32(recorded), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ix.stft(x, 64, window=ix.hann_window(32)), "win_length=64 samples"),
        (lambda x: ix.stft(x, 2048, center=False), "shorter than one frame"),
        (lambda x: ix.stft(x, 2048), "too short for reflect padding"),
        (lambda x: ix.stft(x[None], 64), "needs a real signal"),
        (lambda x: ix.istft(ix.stft(x, 64), 128), "needs 65 bins"),
        (lambda x: ix.istft(ix.stft(x, 64), 64, 65), "leave gaps"),
        (lambda x: ix.mel_filters(16000, 400, norm="area"), "one of 'slaney', None"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ix.BuildError, match=message):
        call(ix.constant(SIGNAL))
