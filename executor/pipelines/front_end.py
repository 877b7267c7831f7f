"""From samples to what a speech model takes, as its preprocessor config declares."""

from typing import Any

import onnx_ir as ir

import interchange as ix
from executor.pipelines.folder import Folder
from interchange.errors import FileError

_LOG_MEL, _WAVEFORM = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"
_DEFAULTS = {"sampling_rate": 16000, "chunk_length": 30, "n_fft": 400, "hop_length": 160}
_SOURCE = "preprocessor_config.json"
# Whisper's constants: its highest frequency, its floor, and its range in powers of ten.
_TOP_HZ, _LEAST_POWER, _DECADES = 8000, 1e-10, 8
_LEAST_VARIANCE = 1e-7


class FrontEnd:
    """A log-mel spectrogram of a fixed length, or the waveform itself."""

    def __init__(self, folder: Folder) -> None:
        config = folder.config("processor_config.json", "feature_extractor")
        if not config:
            folder.text(_SOURCE, "speech")
            config = folder.config(_SOURCE)
        kind = config.get("feature_extractor_type")
        if kind not in (_LOG_MEL, _WAVEFORM):
            raise FileError(
                f"{folder.path(_SOURCE)} asks for the front end {kind!r}, which is not "
                f"implemented. There are {_LOG_MEL} and {_WAVEFORM}."
            )
        self.is_log_mel = kind == _LOG_MEL
        self._config: dict[str, Any] = {"feature_size": 80, **_DEFAULTS, **config}
        for key in ("feature_size", *_DEFAULTS):
            if not isinstance(self._config[key], int) or self._config[key] < 1:
                raise FileError(f"{folder.path(_SOURCE)} has {self._config[key]!r} for {key}.")
        for key in ("dither", "padding_value"):
            if config.get(key):
                raise FileError(f"{folder.path(_SOURCE)} sets {key}, which is not implemented.")
        self.rate: int = self._config["sampling_rate"]
        self.window: int = self._config["chunk_length"] * self.rate
        """The most samples of one run."""

    def __call__(self, audio: ix.Value) -> ix.Value:
        """The features of samples [batch, time] in [-1, 1]."""
        config = self._config
        if config.get("do_normalize", not self.is_log_mel):
            audio = audio - audio.mean(-1, keepdim=True)
            audio = audio / (audio.square().mean(-1, keepdim=True) + _LEAST_VARIANCE).sqrt()
        if not self.is_log_mel:
            return audio
        size = config["n_fft"]
        whole = ix.pad(audio, [0, self.window])[:, : self.window].reshape(-1, self.window)
        spectrum = ix.stft(whole, size, config["hop_length"], window=ix.hann_window(size))
        filters = ix.mel_filters(self.rate, size, config["feature_size"], fmax=_TOP_HZ)
        real, imaginary = spectrum[:, :, :-1, 0], spectrum[:, :, :-1, 1]
        levels = (filters @ (real * real + imaginary * imaginary)).clamp(_LEAST_POWER).log10()
        return (ix.maximum(levels, levels.amax((1, 2), keepdim=True) - _DECADES) + 4) / 4

    def model(self) -> ir.Model:
        return ix.build({"features": self(_audio())}, metadata=self._metadata())

    def before(self, model: ir.Model) -> ir.Model:
        """The model with this in front of its first input. Any other is a mask, and all ones."""
        features, (first, *masks) = self(_audio()), model.graph.inputs
        assert first.dtype is not None
        rows = [features.size(0), features.size(-1)]
        ones = {
            m.name or "": ix.ones(*rows, dtype=m.dtype.numpy())
            for m in masks
            if m.dtype and not m.is_initializer()
        }
        results = ix.as_function(model)(features.to(first.dtype.numpy()), **ones)
        return ix.build(results, metadata=self._metadata())

    def _metadata(self) -> dict[str, str]:
        return {"sampling_rate": str(self.rate)}


def _audio() -> ix.Value:
    return ix.input("audio", "float32", ["batch", "samples"])
