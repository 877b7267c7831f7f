"""A whole picture or recording as the value of an input."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import BinaryIO, cast

import numpy as np
import onnx_ir as ir

from executor.conversion import as_array
from executor.data import audio, images
from executor.data.resampling import Resampler
from executor.data.table_feeds import fitted
from executor.feeds import fits
from executor.ports import Port
from interchange.errors import InputError
from interchange.tensors import Array, describe_tensor

MEDIA_SUFFIXES = (*images.SUFFIXES, *audio.SUFFIXES)


@dataclass
class Media:
    """How pictures and audio are prepared. `note` is told all that is done to them."""

    image: Mapping[str, str] = field(default_factory=dict)
    rate: int | None = None
    """The rate that audio is resampled to. The first recording sets it, if nothing else has."""
    note: Callable[[str], object] = logging.getLogger("onnxloom").info
    model: ir.Model | None = None

    def __post_init__(self) -> None:
        self.image = images.image_options(self.image)

    def stated_rate(self) -> int | None:
        """The rate that was given, that the model declares, or that a recording has had."""
        if self.rate is None and self.model is not None:
            from interchange.signatures.recognition import Conventions  # It loads the builder.

            self.rate = Conventions(self.model).declared.rate
        return self.rate

    def read(self, file: BinaryIO, source: str, port: Port, *, is_image: bool) -> Array:
        if port.dtype == np.uint8 and not self.image and _takes_any_bytes(port):
            self.note(f"{source}: given as its encoded bytes, for the model to decode.")
            return np.frombuffer(file.read(), np.uint8)
        if is_image:
            values, steps = images.read_image(file, source, port, self.image)
        else:
            values, steps = self._recording(file, source, port)
        values = as_array(values, port.dtype, source)
        shown = describe_tensor(values.dtype, values.shape)
        self.note(f"{source}: {', '.join(steps)}. {port.name!r} gets {shown}.")
        return values

    def _recording(self, file: BinaryIO, source: str, port: Port) -> tuple[Array, list[str]]:
        sound = audio.read_audio(cast(BufferedIOBase, file), source, file.read(12))
        assert sound.rate is not None
        if (rate := self.stated_rate()) is None:
            self.rate = rate = sound.rate
            self.note(audio.unknown_rate(rate))
        resampler = None if sound.rate == rate else Resampler(sound.rate, rate)
        sound, steps = audio.adapted(sound, source, port, rate, resampler)
        samples = np.concatenate([np.zeros((0, sound.channels), np.float32), *sound.blocks])
        if not len(samples):
            raise InputError(f"{source} holds no samples.")
        if port.shape is None:
            return samples.T, steps
        for layout in (samples.T, samples):
            if fits(port, (values := fitted(layout, port)).shape) and _runs_along_time(
                values, port
            ):
                return values, steps
        raise InputError(
            f"{source} has {len(samples):,} samples at {self.rate} Hz, which do not fit the input "
            f"{port.name!r} ({port.describe()}). `onnxloom stream` cuts audio into frames. A model "
            "that takes features, such as a spectrogram, needs those in a .npy file."
        )


def _takes_any_bytes(port: Port) -> bool:
    """Whether an input is declared as that of a decoder is, such as ImageDecoder."""
    return port.shape is None or (len(port.shape) == 1 and not isinstance(port.shape[0], int))


def _runs_along_time(values: Array, port: Port) -> bool:
    """Samples never go along an axis that is named as a batch."""
    return "batch" not in str((port.shape or ("",))[0]).lower() or values.shape[:1] == (1,)
