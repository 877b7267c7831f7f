"""What the two kinds of speech model share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from executor.feeds import describe_ports, fits
from executor.pipelines.front_end import FrontEnd
from executor.pipelines.pipeline import Pipeline
from executor.pipelines.recordings import Recording
from executor.pipelines.transcripts import Segment
from interchange.errors import InputError, ModelError
from interchange.tensors import Array, describe_tensor

_LEAST_SECONDS = 0.1  # A model of waveforms fails on less than the reach of its convolutions.


class Transcriber(ABC):
    """Transcribes one recording with a pipeline."""

    language: str | None = None

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.session = pipeline, pipeline.first
        self._input, *self._masks = (port for port in self.session.inputs if port.is_required)
        if self._input.dtype is None or "float" not in self._input.dtype.name:
            raise InputError(
                f"{pipeline.folder.name} takes {describe_ports([self._input])}, and no audio. For "
                "text, use generate."
            )
        self.front_end: FrontEnd = pipeline.front_end
        size = (self._input.shape or [None])[-1]
        fixed = size if isinstance(size, int) and not self.front_end.is_log_mel else None
        self.rate, self.window = self.front_end.rate, fixed or self.front_end.window
        self.least = fixed or round(_LEAST_SECONDS * self.rate)

    @abstractmethod
    def segments(self, recording: Recording) -> Iterator[Segment]:
        """Their texts keep the spaces that join them."""

    def feeds(self, *windows: Array) -> dict[str, Array]:
        """The first model's inputs, with a row for each window. Shorter ones end in silence."""
        rows = [self._features(samples) for samples in windows]
        features = np.zeros((len(rows), *max(row.shape for row in rows)), self._input.dtype)
        for place, row in zip(features, rows, strict=True):
            place[..., : row.shape[-1]] = row
        if not fits(self._input, shape := (1, *features.shape[1:])):
            raise ModelError(
                f"{self.pipeline.folder.path('preprocessor_config.json')} is not the model's own: "
                f"it gives {describe_tensor(rows[0].dtype, shape)}, and the model takes "
                f"{describe_ports([self._input])}."
            )
        masks = (port for port in self._masks if self.session.signature[port.name].polarity)
        ones = {port.name: np.ones((len(rows), features.shape[-1]), port.dtype) for port in masks}
        return {self._input.name: features, **ones}

    def _features(self, samples: Array) -> Array:
        audio = np.pad(samples, (0, max(self.least - len(samples), 0)))[None]
        return np.asarray(self.pipeline.features.run({"audio": audio})["features"][0])
