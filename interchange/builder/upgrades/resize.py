"""Upsample, and the versions of Resize that placed their samples differently."""

from functools import partial
from typing import Any

import numpy as np

from interchange.builder import op
from interchange.builder.known_values import exact_value
from interchange.builder.leaves import as_value
from interchange.builder.upgrades.registry import upgrade
from interchange.builder.value import Value


@upgrade("Upsample", before=11)
def upsample(x: Value, scales: Any, *, mode: str) -> Value:
    resized = partial(op.resize, coordinate_transformation_mode="asymmetric")
    scales = as_value(scales, np.float32)
    if mode != "nearest":
        return resized(x, None, scales, mode=mode.removeprefix("bi"))
    # Runtimes take the nearest element from above where they shrink an axis, else from below.
    known = exact_value(scales.term)
    if known is not None and (known.min() >= 1 or known.max() <= 1):
        return resized(x, None, scales, nearest_mode="floor" if known.min() >= 1 else "ceil")
    shrunk = resized(x, None, op.min(scales, 1), nearest_mode="ceil")
    return resized(shrunk, None, op.max(scales, 1), nearest_mode="floor")


@upgrade("Resize", before=13)
def resize(x: Value, *inputs: Value | None, **attributes: Any) -> Value:
    if "nearest_mode" not in attributes:
        assert inputs[0] is not None
        return upsample(x, inputs[0], **attributes)
    # An empty tensor stood for an input that is now omitted.
    given = [None if value is None or value.type.shape == (0,) else value for value in inputs]
    if attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn":
        return _resize_at_midpoints(x, *given[1:], **attributes)
    return op.resize(x, *given, **attributes)


def _resize_at_midpoints(
    x: Value, scales: Value | None, sizes: Value | None = None, **attributes: Any
) -> Value:
    # The places (i + 0.5) / scale are the odd ones of an asymmetric resize to twice the length.
    attributes["coordinate_transformation_mode"] = "asymmetric"
    if sizes is not None:
        steps = op.where(op.equal(sizes, op.shape(x)), 1, 2)
        doubled = op.resize(x, None, None, op.mul(sizes, steps), **attributes)
    else:
        assert scales is not None
        steps = op.where(op.equal(scales, 1), 1, 2)
        doubled = op.resize(x, None, op.mul(scales, op.cast(steps, to="float32")), **attributes)
    return op.slice(doubled, op.sub(steps, 1), op.shape(doubled), None, steps)
