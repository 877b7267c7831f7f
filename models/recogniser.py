"""A small recogniser of convolutions, an LSTM and CTC: `python models/recogniser.py`.

It learns to write down generated signals, in which each letter is a tone of a random length under
noise. The file takes samples, and has its spectrogram inside.
"""

from itertools import groupby

import numpy as np
import onnx_ir as ir

import executor as ex
import interchange as ix
from interchange import nn
from interchange.tensors import Array

LETTERS, RATE, SAMPLES, MOST_LETTERS = "abcde", 4000, 2400, 4
FFT, HOP, MELS, WIDTH = 128, 40, 16, 32
BLANK = 0


def make_batch(rng: np.random.Generator, batch: int) -> dict[str, Array]:
    lengths = rng.integers(1, MOST_LETTERS + 1, batch)
    labels = rng.integers(1, len(LETTERS) + 1, (batch, MOST_LETTERS))
    audio = rng.normal(0, 0.1, (batch, SAMPLES)).astype(np.float32)
    for row, own, length in zip(audio, labels, lengths, strict=True):
        end = 0
        for label in own[:length]:
            start = end + rng.integers(160, 240)
            end = start + rng.integers(200, 360)
            pitch = 300 * label * rng.uniform(0.95, 1.05)
            row[start:end] += np.sin(2 * np.pi * pitch * np.arange(end - start) / RATE)
    return {"audio": audio, "target": labels, "target_lengths": lengths}


class Recogniser(nn.Module):
    def __init__(self) -> None:
        self.front = nn.Sequential(
            nn.Conv1d(MELS, WIDTH, 5, stride=2, padding=2),
            nn.BatchNorm1d(WIDTH),
            nn.GELU(),
            nn.Dropout(0.1),
        )
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, len(LETTERS) + 1)

    def forward(self, audio: ix.Value) -> ix.Value:
        """The logits [batch, frames, labels]."""
        power = ix.stft(audio, FFT, HOP, window=ix.hann_window(FFT)).square().sum(-1)
        features = (ix.mel_filters(RATE, FFT, MELS) @ power + 1e-3).log()
        return self.head(self.lstm(self.front(features).transpose(1, 2))[0])


def ctc(logits: ix.Value) -> ix.Value:
    target = ix.input("target", "int64", ["batch", MOST_LETTERS])
    lengths = ix.input("target_lengths", "int64", ["batch"])
    frames = ix.full_like(lengths, 1) * logits.size(1)
    return ix.ctc_loss(logits.log_softmax(-1).transpose(0, 1), target, frames, lengths, BLANK)


def train(samples: int = 2048, epochs: int = 4, seed: int = 0) -> ir.Model:
    nn.manual_seed(seed)
    model = ix.build({"logits": Recogniser()(ix.input("audio", "float32", ["batch", "samples"]))})
    data = make_batch(np.random.default_rng(seed), samples)
    return ex.train(model, data, ctc, lr=0.01, epochs=epochs, batch_size=16, threads=1).model


def accuracy(model: ir.Model, seed: int = 1) -> float:
    """The share of fresh signals that are written down without a mistake."""
    audio, labels, lengths = make_batch(np.random.default_rng(seed), 200).values()
    paths = ex.Session(model).run({"audio": audio})["logits"].argmax(2)
    heard = ([label for label, _ in groupby(path) if label != BLANK] for path in paths)
    said = (own[:length].tolist() for own, length in zip(labels, lengths, strict=True))
    return float(np.mean([a == b for a, b in zip(heard, said, strict=True)]))


if __name__ == "__main__":
    ix.save(trained := train(), "recogniser.onnx")
    print(f"recogniser.onnx: {accuracy(trained):.1%} of the signals are written down right")
