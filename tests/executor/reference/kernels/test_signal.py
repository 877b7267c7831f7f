"""Fourier transforms, windows and the mel filter bank."""

import numpy as np
import pytest

import interchange as ix
from tests.support.draws import compute, draws
from tests.support.nodes import assert_same

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def test_dft_agrees_with_onnxruntime():
    for draw in draws(60):
        node = {"inverse": draw.flag(), "onesided": draw.flag(), **TOLERANCE}
        parts = 1 + node["inverse"] if node["onesided"] else draw.integer(1, 2)
        x = draw.array((2, *draw.whole(draw.integer(1, 2), 2, 9), parts))
        axis = draw.integer(1, x.ndim - 2) - x.ndim * draw.flag()
        length = draw.choice(None, np.int64(draw.integer(2, 12)))
        if node["inverse"] and node["onesided"]:
            # onnxruntime does not cut or pad the spectrum to fit other lengths, as PyTorch does.
            length = draw.choice(None, np.int64(2 * x.shape[axis] - 1))
        # onnxruntime crashes if the last input is listed but omitted.
        inputs = [x] if length is None else [x, length]
        draw.check("DFT", *inputs, opset=17, axis=axis, **node)
        draw.check("DFT", *inputs, opset=20, **node)
        draw.check("DFT", x, length, np.int64(axis), opset=20, **node)


def test_stft_agrees_with_onnxruntime():
    for draw in draws(30):
        length, step = draw.whole(2, 2, 9)
        x, window = draw.array((2, 20, 1)), draw.array(length)
        given = draw.choice((window, None), (None, length), (window, length))
        draw.check(
            "STFT", draw.choice(x, x[..., 0]), step, *given, onesided=draw.flag(), **TOLERANCE
        )


def test_stft_of_a_complex_signal_is_a_dft_of_each_frame():
    x = next(draws(1)).array((1, 6, 2), "float64")
    frames = (x[..., 0] + 1j * x[..., 1]).reshape(1, 2, 3)
    spectra = frames @ np.exp(-2j * np.pi * np.outer(range(3), range(3)) / 3)
    y = compute("STFT", x, 3, None, 3, onesided=0)
    assert_same(y, np.stack([spectra.real, spectra.imag], -1), rtol=1e-12, atol=1e-12)
    with pytest.raises(ix.Error, match="no one-sided spectrum"):
        compute("STFT", x, 3, None, 3)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_window_agrees_with_onnxruntime(op_type):
    for draw in draws(8):
        node = {"periodic": draw.flag(), "output_datatype": draw.choice(1, 11)}
        draw.check(op_type, np.int64(draw.integer(2, 30)), **node)


def test_mel_weight_matrix_agrees_with_onnxruntime():
    for draw in draws(30):
        sizes = map(np.int64, (draw.integer(1, 40), draw.choice(16, 255, 400, 512), 16000))
        edges = np.float32(draw.choice(0, 20, 300)), np.float32(draw.choice(4000, 7600))
        draw.check("MelWeightMatrix", *sizes, *edges)


@pytest.mark.peers
def test_stft_agrees_with_pytorch():
    import torch

    for draw in draws(20):
        length, step = draw.whole(2, 2, 12).tolist()
        x, window = draw.array((2, 40), "float64"), draw.array(length, "float64")
        given = {"window": torch.tensor(window), "center": False, "return_complex": True}
        expected = torch.view_as_real(torch.stft(torch.tensor(x), length, step, **given).mT)
        assert_same(compute("STFT", x[..., None], step, window), expected.numpy(), atol=1e-10)


@pytest.mark.peers
def test_real_inverse_transform_agrees_with_pytorch():
    import torch

    for draw in draws(20):
        x, length = draw.array((2, draw.integer(2, 8), 2), "float64"), draw.integer(2, 16)
        expected = torch.fft.irfft(torch.view_as_complex(torch.tensor(x)), length)[..., None]
        assert_same(compute("DFT", x, length, inverse=1, onesided=1), expected.numpy(), atol=1e-10)
