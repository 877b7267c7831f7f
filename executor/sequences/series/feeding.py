"""Decides how each series becomes frames of an input, and says what it decided."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from executor.data.conversion import as_array
from executor.sequences.recognition import Conventions
from executor.sequences.roles import likely_axes
from executor.sequences.series.audio import RawFormat, full_scale
from executor.sequences.series.layout import Layout, fit
from executor.sequences.series.resampling import resampled
from executor.sequences.series.sources import Series, open_series
from executor.session import Session
from executor.signature import Port
from interchange.errors import InputError
from interchange.streaming import Declaration
from interchange.tensors import FLOAT_TYPES, Array

Note: TypeAlias = Callable[[str], object]


@dataclass(frozen=True)
class Feed:
    """One series, converted for its input."""

    port: Port
    name: str
    blocks: Iterator[Array]
    sample: tuple[int, ...]
    layout: Layout
    rows: int
    is_table: bool

    def value(self, samples: Array, framing: Declaration) -> Array:
        """The input's value for the samples of one step."""
        if not framing.stacked:
            return self.layout.shaped(samples)
        window = framing.window or 1
        return sliding_window_view(samples.ravel(), window + framing.context)[::window].copy()


def open_feeds(
    session: Session,
    sources: Mapping[str, Any],
    rate: int | None,
    raw: RawFormat | None,
    note: Note,
    stack: ExitStack,
) -> tuple[list[Feed], Declaration]:
    """The series at the model's rate, and what the model declares for that rate."""
    graph, conventions = session.model.graph, Conventions(session)
    declared = conventions.declared
    ports = [port for name in sources for port in session.inputs if port.name == name]
    axes = [declared.time_axis if declared.input in (None, p.name) else None for p in ports]
    opened = [
        open_series(sources[p.name], p, likely_axes(graph, p).time if a is None else a, raw, stack)
        for p, a in zip(ports, axes, strict=True)
    ]
    heard = next((s.audio.rate for s in opened if s.audio and s.audio.rate), None)
    framing = conventions.at(rate or (heard if heard in conventions.rates else None))
    is_known = bool(rate or framing.rate)
    framing = replace(framing, rate=rate or framing.rate or heard)
    if conventions.name:
        note(f"The model is recognised as {conventions.name}.")
    if heard and not is_known:
        note(f"The model's rate is not known, so it gets {heard} Hz. --rate N would resample.")
    feeds = []
    for port, axis, series in zip(ports, axes, opened, strict=True):
        if series.audio:
            series = _as_model_hears(series, port, framing.rate, note)
        layout = fit(graph, port, series.name, series.shape, axis)
        blocks = _typed(series, port, bool(declared.rate or conventions.name), note)
        shape = layout.shaped(np.zeros((1, *series.shape))).shape
        batch = likely_axes(graph, port).batch
        rows = 1 if batch is None else shape[batch]
        feeds.append(Feed(port, series.name, blocks, series.shape, layout, rows, series.is_table))
    return feeds, framing


def _as_model_hears(series: Series, port: Port, rate: int | None, note: Note) -> Series:
    audio = series.audio
    assert audio is not None
    blocks, channels = series.blocks, audio.channels
    steps = [f"{audio.kind}, {channels} channel{'s' * (channels > 1)}"]
    if audio.rate or rate:
        steps.append(f"{audio.rate} Hz" if audio.rate else f"taken to be {rate} Hz (see --raw)")
    if channels > 1 and channels not in (port.shape or ()):
        blocks, channels = (block.mean(1, keepdims=True) for block in blocks), 1
        steps.append("mixed down to one")
    if audio.rate and rate and audio.rate != rate:
        blocks = resampled(blocks, audio.rate, rate)
        steps.append(f"resampled to {rate} Hz")
    if port.dtype is not None and port.dtype.kind == "i":
        half = 2.0 ** (8 * port.dtype.itemsize - 1)
        blocks = (np.rint(block.astype(float) * half).clip(-half, half - 1) for block in blocks)
        steps.append(f"scaled to the range of {port.dtype}")
    else:
        steps.append("scaled to [-1, 1]")
    note(f"{series.name}: {', '.join(steps)}.")
    return Series(series.name, blocks, (channels,), audio)


def _typed(series: Series, port: Port, is_sound: bool, note: Note) -> Iterator[Array]:
    has_said = False
    for block in series.blocks:
        if is_sound and port.dtype in FLOAT_TYPES and block.dtype in (np.int16, np.int32):
            if not has_said:
                note(f"{series.name}: {block.dtype} samples, scaled to [-1, 1].")
            block, has_said = full_scale(block), True
        if series.audio and not np.isfinite(block).all():
            raise InputError(f"{series.name} holds NaN or infinity, which would spoil the state.")
        yield as_array(block, port.dtype, series.name)
