"""Completes the frames that are fed to a model whose framing is known."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from executor.session import Session
from interchange.errors import InputError
from interchange.signatures.recognition import Conventions
from interchange.tensors import Array


class FrameGuard:
    """Supplies the rate and the context where they are left out, and refuses a wrong width.

    Such mistakes raise nothing in the model itself: its results are just poor.
    """

    def __init__(self, session: Session, conventions: Conventions) -> None:
        declared = conventions.declared
        self._conventions = conventions
        self._port = next(port for port in session.inputs if port.name == declared.input)
        self._rate_input = declared.rate_input
        self.name = self._port.name
        meaning = session.signature[self.name]
        self.batch_axis = meaning.batch_axis
        self._axis = -1 if meaning.time_axis is None else meaning.time_axis

    def __call__(
        self, feeds: Mapping[str, Any], context: Array | None
    ) -> tuple[Mapping[str, Any], Array | None]:
        """The completed feeds, and the context for the next step if it is ours to keep."""
        frame, rate = feeds.get(self.name), feeds.get(self._rate_input or "")
        if frame is None:
            return feeds, context
        frame = np.asarray(frame)
        if frame.ndim != len(self._port.shape or frame.shape) or not frame.ndim:
            return feeds, context  # The session explains that.
        told = None if rate is None else np.asarray(rate).ravel().tolist()[0]
        framing = self._conventions.at(told)
        if self._rate_input and rate is None:
            feeds = {**feeds, self._rate_input: framing.rate}
        width, window = frame.shape[self._axis], framing.window
        if not framing.context or window is None or width == window + framing.context:
            return feeds, None
        if width != window or framing.stacked:
            raise InputError(
                f"A frame of {self.name!r} is {framing.context} samples of context and {window} "
                f"new ones, but this one has {width}. Feed {window + framing.context}"
                + (" samples." if framing.stacked else f", or the {window} new ones alone.")
            )
        frame = np.moveaxis(frame, self._axis, -1)
        if context is None:
            context = np.zeros((*frame.shape[:-1], framing.context), frame.dtype)
        if context.shape != (*frame.shape[:-1], framing.context):
            raise InputError("The number of rows or the rate has changed. Call reset() first.")
        joined = np.concatenate([context, frame], axis=-1)
        return {**feeds, self.name: np.moveaxis(joined, -1, self._axis)}, joined[..., window:]
